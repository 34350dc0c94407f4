package hf_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/quant/quanttest"
)

// The loader's tests check the values of quantized checkpoints. These check what is known before any is read.
var small = hftest.Model{Layers: 1, Hidden: 64, Heads: 2, FFN: 288, Vocab: 264}

// edited writes a small model of a format, with a change to its tensors.
func edited(t *testing.T, f quanttest.Format, edit func([]hftest.Tensor) []hftest.Tensor) string {
	m := small
	m.Edit = edit
	dir, _ := f.Write(t, m)
	return dir
}

func TestTheConfigAloneGivesTheFormats(t *testing.T) {
	for _, f := range quanttest.Formats() {
		dir, _ := f.Write(t, small)
		m, said := listen(t, dir)
		same(t, said, "")
		same(t, m.Config.Head.Format.Quantized(), f.Head)
		data, err := json.Marshal(m)
		must(t, err)
		var sent *hf.Manifest
		must(t, json.Unmarshal(data, &sent))
		same(t, sent, m)

		must(t, os.Remove(filepath.Join(dir, "model.safetensors")))
		described, err := hf.Describe(t.Context(), hf.Source{Model: dir}, nil)
		must(t, err)
		same(t, described.Config, m.Config)
	}
}

func TestEachFaultyTensorOfEachFormatIsNamed(t *testing.T) {
	const module = "model.layers.0.mlp.down_proj."
	for _, f := range quanttest.Formats() {
		t.Run(f.Name, func(t *testing.T) {
			var all []hftest.Tensor
			edited(t, f, func(tensors []hftest.Tensor) []hftest.Tensor { all = tensors; return tensors })
			refused := func(tensors []hftest.Tensor, want ...string) {
				t.Helper()
				m := small
				m.Config, m.Edit = object{"quantization_config": json.RawMessage(f.Config)}, func([]hftest.Tensor) []hftest.Tensor { return tensors }
				_, err := hf.Open(t.Context(), hf.Source{Model: hftest.Write(t, m)}, nil)
				hftest.Refused(t, err, want...)
			}
			for i, tensor := range all {
				suffix, ok := strings.CutPrefix(tensor.Name, module)
				if !ok {
					continue
				}
				symmetric := strings.Contains(f.Config, "gptq") && !strings.Contains(f.Config, `"sym": false`)
				if optional := suffix == "weight_shape" || suffix == "g_idx" || suffix == "qzeros" && symmetric; !optional {
					refused(slices.Delete(slices.Clone(all), i, i+1), "has no tensor "+tensor.Name+",")
				}
				changed := slices.Clone(all)
				changed[i].Shape, changed[i].Data = append([]int64{2}, tensor.Shape...), slices.Repeat(tensor.Data, 2)
				refused(changed, tensor.Name+" has the shape [2")
				changed[i] = tensor
				changed[i].Type = map[string]string{"F32": "U32", "I32": "F32", "BF16": "I16", "F16": "I16", "I64": "F64", "F8_E4M3": "F8_E5M2", "I8": "U8", "U8": "I8", "F8_E8M0": "I8"}[tensor.Type]
				refused(changed, tensor.Name+" is stored as "+changed[i].Type)
			}
			refused(append(slices.Clone(all), hftest.Tensor{Name: module + "pre_quant_scale", Shape: []int64{288}, DType: dtype.Float32}), module+"pre_quant_scale has no place")
		})
	}
}

func TestConfigsThatMisstateTheCheckpoint(t *testing.T) {
	for _, test := range []struct{ format, config, want string }{
		{"AWQ", `null`, "q_proj.qweight is stored as I32, so its module is quantized, but config.json has no quantization_config"},
		{"fp8 by block", `{"quant_method": "fp8", "weight_block_size": [128, 128], "ignored_layers": ["down_proj"]}`, "down_proj.weight is stored as F8_E4M3"},
		{"fp8 by block", `{"quant_method": "fp8", "weight_block_size": [64, 64]}`, "gate_proj.weight_scale_inv has the shape [3 1], but config.json and its fp8 quantization call for [5 1]"},
		{"GPTQ asymmetric", `{"quant_method": "gptq", "bits": 4, "group_size": 16}`, `q_proj.qzeros contradicts the "sym: true"`},
		{"fp8 by tensor", `{"quant_method": "fp8", "ignored_layers": ["k_proj"]}`, "k_proj.weight is unquantized, and matrices that multiply the same input must have one format"},
		{"fp8 by tensor", `{"quant_method": "hqq"}`, `config.json: quantization_config: quant_method "hqq" isn't supported`},
		{"AWQ", `{"quant_method": "awq", "group_size": 24}`, "model.layers.0.self_attn.q_proj: a group of 24 weights isn't supported"},
	} {
		dir := edited(t, quanttest.Named(test.format), nil)
		editConfig(t, dir, object{"quantization_config": json.RawMessage(test.config)})
		_, err := hf.Open(t.Context(), hf.Source{Model: dir}, nil)
		hftest.Refused(t, err, test.want)
	}
}

func TestUndeclaredDescActIsRefused(t *testing.T) {
	dir := edited(t, quanttest.Named("GPTQ asymmetric"), func(tensors []hftest.Tensor) []hftest.Tensor {
		for _, tensor := range tensors {
			if last := len(tensor.Data) - 4; strings.HasSuffix(tensor.Name, "g_idx") {
				tensor.Data[0], tensor.Data[last] = tensor.Data[last], tensor.Data[0]
			}
		}
		return tensors
	})
	_, err := hf.Open(t.Context(), hf.Source{Model: dir}, nil)
	hftest.Refused(t, err, `q_proj.g_idx contradicts the "desc_act: false"`)
}

func TestModulesThatWereLeftPlainLoadAsTheyAre(t *testing.T) {
	leaving := func(module string, shape ...int64) hf.Source {
		return hf.Source{Model: edited(t, quanttest.Named("AWQ"), func(tensors []hftest.Tensor) []hftest.Tensor {
			tensors = slices.DeleteFunc(tensors, func(t hftest.Tensor) bool { return strings.HasPrefix(t.Name, module) })
			return append(tensors, hftest.Tensor{Name: module + "weight", Shape: shape, DType: dtype.Float16})
		})}
	}
	source := leaving("model.layers.0.mlp.down_proj.", 64, 288)
	described, err := hf.Describe(t.Context(), source, nil)
	must(t, err)
	for _, m := range []*hf.Manifest{described, open(t, source)} {
		dense := m.Config.Layers[0].FFN.Dense
		same(t, []arch.Format{dense.In.Format, dense.Out.Format}, []arch.Format{{Values: arch.Uint4, Group: 32, Zeros: true}, {}})
	}
	_, err = hf.Open(t.Context(), leaving("model.layers.0.mlp.up_proj.", 288, 64), nil)
	hftest.Refused(t, err, "gate_proj.weight is INT4 (groups of 32, zero points), but model.layers.0.mlp.up_proj.weight is unquantized")
}

func TestAQuantizedLayerMayHaveABiasOfZeros(t *testing.T) {
	withBiases := func(last byte) hf.Source {
		down := make([]byte, 2*64)
		down[len(down)-1] = last
		return hf.Source{Model: edited(t, quanttest.Named("GPTQ"), func(tensors []hftest.Tensor) []hftest.Tensor {
			return append(tensors,
				hftest.Tensor{Name: "model.layers.0.mlp.up_proj.bias", Shape: []int64{288}, DType: dtype.Float16},
				hftest.Tensor{Name: "model.layers.0.mlp.down_proj.bias", Shape: []int64{64}, Type: "F16", Data: down})
		})}
	}
	same(t, open(t, withBiases(0)).Config, open(t, hf.Source{Model: edited(t, quanttest.Named("GPTQ"), nil)}).Config)
	_, err := hf.Open(t.Context(), withBiases(0x3c), nil)
	hftest.Refused(t, err, "down_proj.bias has no place")
}

func TestAQuantizedHeadIsNotTied(t *testing.T) {
	dir := edited(t, quanttest.Named("GPTQ"), nil)
	editConfig(t, dir, object{"tie_word_embeddings": true})
	c := open(t, hf.Source{Model: dir}).Config
	same(t, []any{c.TiedHead, c.Head.Format}, []any{false, arch.Format{Values: arch.Uint4, Group: 32}})
}

func TestWhereTheQuantizationIsDescribed(t *testing.T) {
	f := quanttest.Named("ModelOpt NVFP4")
	want := open(t, hf.Source{Model: edited(t, f, nil)}).Config
	for _, config := range []object{
		{"quantization_config": nil},
		{"quantization_config": object{}},
		{"quantization_config": object{"quant_method": "modelopt"}},
		{"quantization_config": nil, "compression_config": json.RawMessage(f.Config)},
	} {
		dir := edited(t, f, nil)
		editConfig(t, dir, config)
		if config["compression_config"] == nil {
			write(t, dir, "hf_quant_config.json", `{"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4", "exclude_modules": ["lm_head"]}}`)
		}
		same(t, open(t, hf.Source{Model: dir}).Config, want)
	}
}

func TestTheQuantizationOption(t *testing.T) {
	plain, gptq := hftest.Write(t, small), edited(t, quanttest.Named("GPTQ"), nil)
	same(t, open(t, hf.Source{Model: gptq, Quantization: "gptq_marlin"}), open(t, hf.Source{Model: gptq}))
	same(t, open(t, hf.Source{Model: plain, Quantization: "fp8"}).Config.Quantization(), "FP8 (a scale for each row, FP8 inputs)")
	cacheOnly := hftest.Write(t, small)
	editConfig(t, cacheOnly, object{"quantization_config": object{"quant_method": "compressed-tensors", "kv_cache_scheme": object{"type": "float"}}})
	same(t, open(t, hf.Source{Model: cacheOnly, Quantization: "fp8"}).Config, open(t, hf.Source{Model: plain, Quantization: "fp8"}).Config)
	for want, source := range map[string]hf.Source{
		"is quantized with gptq, not fp8": {Model: gptq, Quantization: "fp8"},
		"is not quantized with awq":       {Model: plain, Quantization: "awq"},
	} {
		_, err := hf.Describe(t.Context(), source, nil)
		hftest.Refused(t, err, want)
		same(t, errors.Is(err, fault.BadOption), true)
	}
	_, err := hf.Open(t.Context(), hf.Source{Model: hftest.Write(t, hftest.Model{FFN: 100}), Quantization: "fp8"}, nil)
	hftest.Refused(t, err, "down_proj: a quantized matrix of 100 columns")
}
