// Package hftest gives tests their models: random ones of any shape, tiny ones
// with answers from transformers, and real ones from the Hub.
package hftest

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/folder"
)

// Model is the shape of a random model. Each zero field takes a tiny default.
type Model struct {
	Seed         int64
	Arch         string     // A model_type; llama by default.
	Layers       int        // 2
	Hidden       int        // 16 for each head
	Heads        int        // 8
	KVHeads      int        // Heads
	FFN          int        // Twice Hidden
	Vocab        int        // Tokens; ids from there up have no text.
	MaxPositions int        // 2048
	DType        dtype.Type // BFloat16
	Tied         bool
	MTP          bool // It has its family's MTP head.

	// Experts, if not 0, is how many a family with experts has. Each is as wide as FFN, and a token takes two.
	// If the family has Gated DeltaNet, that is in every other layer, with as many value heads as Heads.
	Experts int

	Bin    bool // PyTorch's zip format, not safetensors.
	Shards int  // 1
	Way    int  // If a family's checkpoints keep a tensor in several ways, which one: 0 is the usual.

	Config map[string]any          // Keys to add to config.json, or to replace in it.
	Edit   func([]Tensor) []Tensor // Changes the tensors before they are written.
}

// Write makes a model's folder, which lasts as long as the test. The same Model
// gives the same bytes. Its tokenizer has a token for each byte, with the byte's
// value as its id, then BOS and EOS, and a chat template. Unless the head is
// tied, EOS has a logit of zero, so that greedy decoding runs to its limit.
func Write(t testing.TB, m Model) string {
	t.Helper()
	dir := t.TempDir()
	m.DType = cmp.Or(m.DType, dtype.BFloat16)
	WriteJSON(t, filepath.Join(dir, "config.json"), m.config())
	WriteJSON(t, filepath.Join(dir, "generation_config.json"), map[string]any{"bos_token_id": BOS, "eos_token_id": EOS})
	writeTokenizer(t, dir)

	var values map[string]json.RawMessage
	must(t, folder.ReadJSON(filepath.Join(dir, "config.json"), &values))
	config, err := arch.Parse(values)
	must(t, err)
	if m.MTP {
		config.AddMTP(values)
	}
	tensors := m.tensors(&config)
	if m.Edit != nil {
		tensors = m.Edit(tensors)
	}
	m.writeShards(t, dir, tensors)
	return dir
}

func (m Model) config() map[string]any {
	heads := cmp.Or(m.Heads, 8)
	hidden := cmp.Or(m.Hidden, 16*heads)
	layers, ffn, positions := cmp.Or(m.Layers, 2), cmp.Or(m.FFN, 2*hidden), cmp.Or(m.MaxPositions, 2048)
	config := map[string]any{
		"model_type": cmp.Or(m.Arch, "llama"), "torch_dtype": m.DType, "tie_word_embeddings": m.Tied,
		"vocab_size": cmp.Or(m.Vocab, Tokens), "bos_token_id": BOS, "eos_token_id": EOS,
	}
	if m.Arch == "gpt2" {
		maps.Copy(config, map[string]any{"n_layer": layers, "n_embd": hidden, "n_head": heads, "n_inner": ffn, "n_positions": positions})
	} else {
		maps.Copy(config, map[string]any{"num_hidden_layers": layers, "hidden_size": hidden, "num_attention_heads": heads, "max_position_embeddings": positions})
		if m.Arch == "opt" {
			config["ffn_dim"] = ffn
		} else {
			maps.Copy(config, map[string]any{"intermediate_size": ffn, "num_key_value_heads": cmp.Or(m.KVHeads, heads), "head_dim": hidden / heads})
		}
	}
	if m.Experts > 0 {
		maps.Copy(config, map[string]any{
			"num_experts": m.Experts, "num_local_experts": m.Experts, "num_experts_per_tok": 2,
			"moe_intermediate_size": ffn, "shared_expert_intermediate_size": ffn,
			"full_attention_interval": 2, "linear_num_value_heads": heads, "linear_num_key_heads": cmp.Or(m.KVHeads, heads),
			"linear_key_head_dim": 16, "linear_value_head_dim": 16,
		})
	}
	maps.Copy(config, m.Config)
	return config
}

// WriteJSON writes v to a file.
func WriteJSON(t testing.TB, path string, v any) {
	t.Helper()
	data, err := json.MarshalIndent(v, "", " ")
	must(t, err)
	must(t, os.WriteFile(path, data, 0o644))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Refused fails the test unless err is an error whose message has each of the parts.
func Refused(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error %q lacks %q", err, part)
		}
	}
}
