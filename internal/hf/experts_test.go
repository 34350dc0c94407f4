package hf_test

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/quant/quanttest"
)

// mixture has a layer of Gated DeltaNet and one of attention, each with experts and a shared expert.
var mixture = hftest.Model{Arch: "qwen3_5_moe_text", Hidden: 64, Heads: 4, KVHeads: 2, FFN: 32, Experts: 3, Vocab: 264}

type edit = func([]hftest.Tensor) []hftest.Tensor

func without(name string) edit {
	return func(tensors []hftest.Tensor) []hftest.Tensor {
		return slices.DeleteFunc(tensors, func(t hftest.Tensor) bool { return strings.HasSuffix(t.Name, name) })
	}
}

func changing(name string, change func(*hftest.Tensor)) edit {
	return func(tensors []hftest.Tensor) []hftest.Tensor {
		change(&tensors[slices.IndexFunc(tensors, func(t hftest.Tensor) bool { return strings.HasSuffix(t.Name, name) })])
		return tensors
	}
}

func adding(names ...string) edit {
	return func(tensors []hftest.Tensor) []hftest.Tensor {
		for _, name := range names {
			tensors = append(tensors, hftest.Tensor{Name: name, Shape: []int64{4}, DType: dtype.BFloat16})
		}
		return tensors
	}
}

func TestAFaultyExpertIsNamed(t *testing.T) {
	const experts = "model.layers.0.mlp.experts."
	block, none := quanttest.Named("compressed-tensors FP8 by block"), quanttest.Format{}
	flat := func(t *hftest.Tensor) { t.Shape = append([]int64{t.Shape[0] * t.Shape[1]}, t.Shape[2:]...) }
	for _, test := range []struct {
		format quanttest.Format
		arch   string
		way    int
		edit   edit
		want   string
	}{
		{none, "", 0, without("2.up_proj.weight"), "has no tensor " + experts + "2.up_proj.weight,"},
		{none, "", 0, without("0.gate_proj.weight"), "has no tensor " + experts + "0.gate_proj.weight,"},
		{none, "", 0, changing("1.down_proj.weight", flat), experts + "1.down_proj.weight has the shape [2048], but config.json calls for [64 32]"},
		{none, "", 0, changing("1.down_proj.weight", func(t *hftest.Tensor) { t.DType = dtype.Float32 }), experts + "1.down_proj.weight is F32"},
		{none, "", 0, adding(experts + "3.up_proj.weight"), experts + "3.up_proj.weight has no place"},
		{none, "", 0, adding(experts + "down_proj"), experts + "down_proj has no place"},
		{none, "", 1, changing("experts.down_proj", func(t *hftest.Tensor) { t.Shape = []int64{2, 64, 32} }), "has the shape [2 64 32], but config.json calls for [3 64 32]"},
		{none, "", 1, changing("experts.down_proj", func(t *hftest.Tensor) { t.Shape = []int64{3, 32, 64} }), experts + "down_proj has the shape [3 32 64]"},
		{none, "", 0, changing("conv1d.weight", flat), "conv1d.weight has the shape [128 4], but config.json calls for [128 1 4]"},
		{none, "", 0, without("A_log"), "has no tensor model.layers.0.linear_attn.A_log,"},
		{block, "", 0, without("2.gate_proj.weight_scale"), "has no tensor " + experts + "2.gate_proj.weight_scale,"},
		{block, "", 0, changing("2.down_proj.weight", flat), experts + "2.down_proj.weight has the shape [2048]"},
		{block, "", 0, changing("2.down_proj.weight_scale", func(t *hftest.Tensor) { t.Type = "BF16" }), "a layer's experts must be stored alike"},
		{block, "", 1, without("down_proj_scale"), "has no tensor " + experts + "down_proj_scale,"},
		{block, "", 1, changing("down_proj_scale", flat), experts + "down_proj_scale has the shape [6 1], but config.json and its compressed-tensors quantization call for [3 2 1]"},
		{quanttest.OnlyExperts, "gpt_oss", 0, without("gate_up_proj_scales"), "has no tensor " + experts + "gate_up_proj_scales,"},
		{quanttest.OnlyExperts, "gpt_oss", 0, without("down_proj_blocks"), "has no tensor " + experts + "down_proj_blocks,"},
		{quanttest.OnlyExperts, "gpt_oss", 0, without("down_proj_bias"), "has no tensor " + experts + "down_proj_bias,"},
		{quanttest.OnlyExperts, "gpt_oss", 0, changing("gate_up_proj_blocks", flat), "call for [3 64 2 16]"},
	} {
		m, dir := mixture, ""
		if m.Layers, m.Way, m.Edit = 1, test.way, test.edit; test.arch != "" {
			m.Arch = test.arch
		}
		if test.format.Name == "" {
			dir = hftest.Write(t, m)
		} else {
			dir, _ = test.format.Write(t, m)
		}
		_, err := hf.Open(t.Context(), hf.Source{Model: dir}, nil)
		hftest.Refused(t, err, test.want)
	}
}

// asMultimodal moves a model's config into a text_config, beside a vision tower's.
func asMultimodal(t *testing.T, m hftest.Model, more object) string {
	t.Helper()
	dir := hftest.Write(t, m)
	config := object{"architectures": []string{"Qwen3_5MoeForConditionalGeneration"}, "text_config": readConfig(t, dir), "vision_config": object{}}
	maps.Copy(config, more)
	hftest.WriteJSON(t, filepath.Join(dir, "config.json"), config)
	return dir
}

// quantizedRoles names the first layer's quantized matrices, and the head if it is one.
func quantizedRoles(c *arch.Config) string {
	names := map[arch.Role]string{
		arch.DeltaQuery: "qkvz", arch.WriteRate: "rates", arch.DeltaOut: "out", arch.Router: "router",
		arch.ExpertGate: "experts", arch.SharedGate: "shared", arch.Head: "head",
	}
	var quantized []string
	for _, tensor := range c.Tensors() {
		if name := names[tensor.Role]; name != "" && tensor.Layer == 0 && tensor.Format.Quantized() {
			quantized = append(quantized, name)
		}
	}
	return strings.Join(quantized, " ")
}

func TestAConfigsListsMayUseAnyOfAModulesNames(t *testing.T) {
	const layer = "model.language_model.layers.0."
	fp8 := func(list string) string { return `{"quant_method": "fp8", "modules_to_not_convert": [` + list + `]}` }
	ct := func(targets, ignore string) string {
		return `{"format": "float-quantized", "config_groups": {"g": {"targets": [` + targets + `], "weights": {"type": "float"}}}, "ignore": [` + ignore + `]}`
	}
	for section, want := range map[string]string{
		fp8(``): "qkvz rates out experts shared",
		fp8(`"` + layer + `linear_attn.in_proj_a", "` + layer + `linear_attn.in_proj_b"`): "qkvz out experts shared",
		fp8(`"language_model.model.layers.0.linear_attn", "shared_expert", "mlp.gate"`):   "experts",
		fp8(`"model.layers.0."`):          "",
		fp8(`"` + layer + `mlp.experts"`): "qkvz rates out shared",
		fp8(`"experts.gate_up_proj"`):     "qkvz rates out shared",
		ct(`"Linear"`, `"re:model[.]visual.*", "re:.*linear_attn.*", "re:.*mlp.gate$"`):       "experts shared head",
		ct(`"re:.*experts[.][0-9]+[.](gate|up|down)_proj$"`, ``):                              "experts",
		ct(`"Linear"`, `"language_model.lm_head", "`+layer+`linear_attn.out_proj"`):           "qkvz rates experts shared",
		`{"quant_algo": "NVFP4", "ignore": ["lm_head", "mtp*", "` + layer + `linear_attn*"]}`: "experts shared",
		`{"quant_algo": "MIXED_PRECISION", "quantized_layers": {"lm_head": {"quant_algo": "NVFP4"},
			"` + layer + `mlp.experts": {"quant_algo": "NVFP4"}, "` + layer + `linear_attn.out_proj": {"quant_algo": "FP8"}}}`: "out experts head",
		`{"quant_method": "gptq", "bits": 4, "group_size": 32, "dynamic": {"-:.*attn.*": {}, "-:.*shared_expert.*": {}}}`: "experts",
		`{"quant_method": "mxfp4"}`: "experts",
	} {
		dir := asMultimodal(t, mixture, object{"quantization_config": json.RawMessage(section)})
		m, err := hf.Describe(t.Context(), hf.Source{Model: dir, LoadFormat: "dummy"}, nil)
		must(t, err)
		if got := quantizedRoles(&m.Config); got != want {
			t.Errorf("%s quantizes %q, want %q", section, got, want)
		}
	}
}

func TestARouterIsQuantizedOnlyIfItIsStoredSo(t *testing.T) {
	m := mixture
	m.Arch = "qwen3_moe"
	for _, stored := range []bool{false, true} {
		if stored {
			m.Edit = func(tensors []hftest.Tensor) []hftest.Tensor {
				return append(without("layers.0.mlp.gate.weight")(tensors),
					hftest.Tensor{Name: "model.layers.0.mlp.gate.weight", Type: "F8_E4M3", Shape: []int64{3, 64}, Data: make([]byte, 3*64)},
					hftest.Tensor{Name: "model.layers.0.mlp.gate.weight_scale", DType: dtype.Float32})
			}
		}
		dir, _ := quanttest.Named("fp8 by tensor").Write(t, m)
		opened := open(t, hf.Source{Model: dir})
		same(t, opened.Config.Layers[0].FFN.Experts.Router.Format.Quantized(), stored)
		described, err := hf.Describe(t.Context(), hf.Source{Model: dir}, nil)
		must(t, err)
		same(t, described.Config, opened.Config)
	}
}

// ModelOpt stores one scale for a whole stack.
func TestAStacksExpertsMayShareAScalar(t *testing.T) {
	m := mixture
	m.Way, m.Edit = 1, changing("experts.down_proj_scale", func(t *hftest.Tensor) {
		t.Name, t.Shape, t.Data = strings.Replace(t.Name, "_scale", "_weight_scale", 1), nil, t.Data[:4]
	})
	dir, _ := quanttest.Named("ModelOpt FP8").Write(t, m)
	var places []int
	for _, w := range open(t, hf.Source{Model: dir}).Weights {
		if w.Param.Role == arch.ExpertDown && w.Packing.Plane == arch.RowScalePlane {
			places = append(places, len(slices.Compact(w.Offsets)))
		}
	}
	same(t, places, []int{1, 3})
}

// ModelOpt quantizes gpt-oss's stacks as other matrices, and then transposes them back. The down projections are square, so
// nothing but the packing tells.
func TestTransposedNVFP4StacksAreRefused(t *testing.T) {
	for _, name := range []string{"experts.gate_up_proj", "experts.down_proj"} {
		transpose := func(t *hftest.Tensor) { t.Shape = []int64{t.Shape[0], t.Shape[2], t.Shape[1]} }
		m := hftest.Model{Arch: "gpt_oss", Hidden: 64, Heads: 4, KVHeads: 2, FFN: 64, Experts: 4, Vocab: 264}
		m.Edit = func(tensors []hftest.Tensor) []hftest.Tensor {
			return changing(name, transpose)(changing(name+"_scale", transpose)(tensors))
		}
		dir, _ := quanttest.Named("ModelOpt NVFP4").Write(t, m)
		if _, err := hf.Open(t.Context(), hf.Source{Model: dir}, nil); err == nil || !strings.Contains(err.Error(), name+" has the shape") {
			t.Errorf("got %v, want a refusal of the shape of %s", err, name)
		}
	}
}

func TestAnExpertThatCalibrationNeverChoseHasNoInputScale(t *testing.T) {
	m := mixture
	m.Edit = without("experts.0.up_proj.input_scale")
	dir, _ := quanttest.Named("ModelOpt NVFP4").Write(t, m)
	_, said := listen(t, dir)
	same(t, said, "")
}

func TestGemmasQuantizersMayKeepExpertsInAModuleOfTheirOwn(t *testing.T) {
	m := hftest.Model{Arch: "gemma4_text", Layers: 1, Heads: 1, Experts: 3, Config: object{
		"enable_moe_block": true, "top_k_experts": 2, "global_head_dim": 16, "hidden_size_per_layer_input": 0,
	}}
	want := values(t, open(t, hf.Source{Model: hftest.Write(t, m)}))
	m.Edit = renaming(".experts.", ".moe.experts.")
	same(t, values(t, open(t, hf.Source{Model: hftest.Write(t, m)})), want)
}
