package hf_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/quant/quanttest"
	"github.com/hotseat/hotseat/internal/progress"
)

// describeAndOpen gives all that is said on the way to running a model.
func describeAndOpen(t *testing.T, source hf.Source) (m *hf.Manifest, said []string) {
	t.Helper()
	report := func(e progress.Event) {
		if e.Stage == progress.Note || e.Stage == progress.Warning {
			said = append(said, strings.Replace(e.Text, source.Model, "MODEL", 1))
		}
	}
	_, err := hf.Describe(t.Context(), source, report)
	must(t, err)
	m, err = hf.Open(t.Context(), source, report)
	must(t, err)
	return m, said
}

func TestAMultimodalCheckpointIsItsTextModel(t *testing.T) {
	want := values(t, open(t, hf.Source{Model: hftest.Write(t, mixture)}))
	for _, change := range [][2]string{{"model.", "model.language_model."}, {"", "language_model."}, {"", ""}} {
		m := mixture
		m.Edit = func(tensors []hftest.Tensor) []hftest.Tensor {
			return adding("model.visual.blocks.0.attn.qkv.weight", "vision_tower.x.lora_A.weight", "mtp.layers.0.norm.weight")(renaming(change[0], change[1])(tensors))
		}
		got, said := describeAndOpen(t, hf.Source{Model: asMultimodal(t, m, nil)})
		same(t, values(t, got), want)
		same(t, said, []string{"running only the text model of MODEL, without its vision tower"})

		got, said = describeAndOpen(t, hf.Source{Model: hftest.Write(t, m)})
		same(t, values(t, got), want)
		same(t, said, []string{"running only the text model of MODEL, without its multi-token prediction layers or its vision tower"})
	}
}

func TestAQuantizedTextModelMayKeepItsNestedNames(t *testing.T) {
	m := mixture
	m.Edit = renaming("model.", "model.language_model.")
	f := quanttest.Named("ModelOpt NVFP4")
	f.Config = `{"quant_algo": "MIXED_PRECISION", "quantized_layers": {"model.language_model.layers": {"quant_algo": "NVFP4"}}}`
	dir, _ := f.Write(t, m)
	opened := open(t, hf.Source{Model: dir})
	same(t, quantizedRoles(&opened.Config), "qkvz rates out experts shared")
	described, err := hf.Describe(t.Context(), hf.Source{Model: dir}, nil)
	must(t, err)
	same(t, described.Config, opened.Config)
}

func TestShardsOfWhatIsSkippedAreNotFetched(t *testing.T) {
	m := mixture
	m.Shards = 2
	dir := asMultimodal(t, m, nil)
	var contents map[string]object
	must(t, folder.ReadJSON(filepath.Join(dir, index), &contents))
	for tensor, shard := range map[string]string{"model.visual.norm.weight": "vision.safetensors", "mtp.fc.weight": "mtp.safetensors"} {
		contents["weight_map"][tensor] = shard
		write(t, dir, shard, "never read")
	}
	hftest.WriteJSON(t, filepath.Join(dir, index), contents)
	hub := hftest.NewHub(t, dir)
	source := hf.Source{Model: hftest.HubModel, Env: hub.Env(t)}
	same(t, len(open(t, source).Files), 2)
	if names := downloaded(hub); slices.Contains(names, "vision.safetensors") || slices.Contains(names, "mtp.safetensors") {
		t.Errorf("downloaded %v", names)
	}
	source.Env = source.Env.With("HF_HUB_OFFLINE=1")
	same(t, len(open(t, source).Files), 2)
	must(t, os.Remove(filepath.Join(dir, "mtp.safetensors")))
	same(t, len(open(t, hf.Source{Model: dir}).Files), 2)
}

func TestOnlyTheLayersThatTheConfigCountsPredictFurtherTokens(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{Layers: 3, Heads: 1})
	editConfig(t, dir, object{"num_hidden_layers": 1, "num_nextn_predict_layers": 1})
	_, said := describeAndOpen(t, hf.Source{Model: dir})
	same(t, said, []string{
		"running only the text model of MODEL, without its multi-token prediction layers",
		"ignoring 9 stored tensors that config.json doesn't call for, such as model.layers.2.input_layernorm.weight",
	})
}

func TestOnlyALayerThatBorrowsACacheMayHaveIdleKeys(t *testing.T) {
	m := hftest.Model{Arch: "gemma4_text", Heads: 1, Config: object{
		"num_kv_shared_layers": 1, "layer_types": []string{"full_attention", "full_attention"}, "global_head_dim": 16, "hidden_size_per_layer_input": 0,
	}}
	const attention = "model.layers.1.self_attn."
	m.Edit = adding(attention+"k_proj.weight", attention+"v_proj.weight_scale", attention+"k_norm.weight")
	_, said := listen(t, hftest.Write(t, m))
	same(t, said, "")
	m.Edit = adding("model.layers.0.self_attn.k_proj.bias")
	_, err := hf.Open(t.Context(), hf.Source{Model: hftest.Write(t, m)}, nil)
	hftest.Refused(t, err, "layers.0.self_attn.k_proj.bias has no place")
}
