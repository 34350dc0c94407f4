package hftest

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// RecurrentMixture is a small Qwen3.5-MoE: DeltaNet in all but its second layer, and experts in each. It splits into up to 4 ranks.
func RecurrentMixture() Model {
	return Model{Arch: "qwen3_5_moe_text", Layers: 3, Heads: 4, KVHeads: 2, Config: map[string]any{
		"layer_types":          []string{"linear_attention", "full_attention", "linear_attention"},
		"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_conv_kernel_dim": 4,
		"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32,
	}}
}

// Encoder is a small BERT that embeds. With none of sentence-transformers' files, it pools by the first token. See WritePipeline.
func Encoder() Model { return Model{Arch: "bert", Heads: 4, MaxPositions: 128} }

// CrossEncoder is the same with a classifier of one label, or of those named.
func CrossEncoder(labels ...string) Model {
	m, names := Encoder(), map[int]string{0: "LABEL_0"}
	maps.Insert(names, slices.All(labels))
	m.Config = map[string]any{"architectures": []string{"BertForSequenceClassification"}, "id2label": names}
	return m
}

// WritePipeline adds sentence-transformers' files to a model's folder, to pool by cls, mean or lasttoken, and then to normalize.
func WritePipeline(t testing.TB, dir, mode string) {
	t.Helper()
	WriteJSON(t, filepath.Join(dir, "modules.json"), []map[string]string{
		{"path": "", "type": "sentence_transformers.models.Transformer"},
		{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
		{"path": "2_Normalize", "type": "sentence_transformers.models.Normalize"},
	})
	must(t, os.MkdirAll(filepath.Join(dir, "1_Pooling"), 0o755))
	WriteJSON(t, filepath.Join(dir, "1_Pooling", "config.json"), map[string]string{"pooling_mode": mode})
}
