package quant_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/quant"
	"github.com/hotseat/hotseat/internal/hf/quant/quanttest"
)

// modules are those that the tests ask about.
var modules = []quant.Module{
	{Names: []string{"model.embed_tokens"}, Class: quant.Embedding},
	{Names: []string{"model.layers.1.self_attn.q_proj"}, Class: quant.Linear, InLayer: true},
	{Names: []string{"model.layers.1.mlp.gate_proj"}, Class: quant.Linear, InLayer: true},
	{Names: []string{"model.layers.10.mlp.gate_proj"}, Class: quant.Linear, InLayer: true},
	{Names: []string{"lm_head"}, Class: quant.Linear, Head: true},
}

const side = 768

// formats gives the format of each of the modules.
func formats(section string) (all []arch.Format, err error) {
	c, err := quant.Parse([]byte(section))
	if err != nil {
		return nil, err
	}
	for _, m := range modules {
		m.Rows, m.Cols = side, side
		s, err := c.Scheme(m)
		if err != nil {
			return nil, err
		}
		f, err := s.Format(side, side)
		if err != nil {
			return nil, err
		}
		if all = append(all, f); f.Quantized() && len(s.Tensors(side, side)) < len(f.Planes()) {
			panic("a plane has no tensor")
		}
	}
	return all, nil
}

func ct(format, group string) string {
	return fmt.Sprintf(`{"quant_method": "compressed-tensors", "format": %q, "config_groups": {"g": {"targets": ["Linear"], %s}}}`, format, group)
}

func TestSchemesReduceToFormats(t *testing.T) {
	for section, want := range map[string]arch.Format{
		`{"quant_method": "fp8"}`:                                                                         {Values: arch.E4M3, RowScales: true, FP8Inputs: true},
		`{"quant_method": "fp8", "weight_block_size": [128, 256]}`:                                        {Values: arch.E4M3, Group: 128, Scales: arch.Float32, FP8Inputs: true},
		`{"quant_algo": "FP8_PB_WO"}`:                                                                     {Values: arch.E4M3, Group: 128, Scales: arch.Float32},
		`{"quantization": {"quant_algo": "NVFP4"}}`:                                                       {Values: arch.E2M1, Group: 16, Scales: arch.E4M3, RowScales: true},
		`{"quantization": {"quant_algo": null, "kv_cache_quant_algo": "FP8"}}`:                            {},
		`{"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}`:                                {},
		`{"quant_method": "AWQ", "w_bit": 4.0, "q_group_size": 96.0}`:                                     {Values: arch.Uint4, Group: 32, Zeros: true},
		`{"quant_method": "gptq", "bits": 8, "group_size": -1, "desc_act": true}`:                         {Values: arch.Uint8, RowScales: true},
		`{"quant_method": "gptq", "bits": 4, "group_size": 1024, "sym": false, "desc_act": true}`:         {Values: arch.Uint4, Group: 128, Zeros: true},
		ct("float-quantized", `"weights": {"type": "float", "strategy": "channel"}`):                      {Values: arch.E4M3, RowScales: true},
		ct("int-quantized", `"weights": {"strategy": "channel"}, "input_activations": {"dynamic": true}`): {Values: arch.Uint8, RowScales: true},
		ct("mxfp4-pack-quantized", `"weights": {"type": "float", "num_bits": 4, "group_size": 32}`):       {Values: arch.E2M1, Group: 32, Scales: arch.E8M0},
		ct("dense", `"weights": null`):                                                                    {},
	} {
		if got, err := formats(section); err != nil || got[1] != want {
			t.Errorf("%s gives %#v, %v; want %#v", section, got, err, want)
		}
	}
}

func TestWhichModulesAreQuantized(t *testing.T) {
	const groups = `"format": "mixed-precision", "config_groups": {
		"a": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 128}},
		"b": {"targets": [%s], "format": "float-quantized", "weights": {"type": "float"}}}`
	// Each wants the bits of the modules' values, where 0 is unquantized.
	for section, want := range map[string]string{
		`{"quant_method": "fp8"}`: "0 8 8 8 0",
		`{"quant_method": "fp8", "modules_to_not_convert": ["model.layers.1", "mlp.gate"]}`:                                                               "0 0 0 8 0",
		`{"quant_method": "awq", "modules_to_not_convert": ["model.layers.*.self_attn"]}`:                                                                 "0 0 4 4 0",
		`{"quant_algo": "NVFP4", "ignore": ["model.layers.1.mlp*"]}`:                                                                                      "0 4 0 4 4",
		`{"quant_algo": "MIXED_PRECISION", "quantized_layers": {"model.layers.1": {"quant_algo": "FP8"}, "model.layers.1.mlp": {"quant_algo": "NVFP4"}}}`: "0 8 4 0 0",
		`{"quant_method": "gptq", "bits": 4, "modules_in_block_to_quantize": [["self_attn.q_proj"]]}`:                                                     "0 4 0 0 0",
		`{"quant_method": "gptq", "bits": 4, "lm_head": true, "dynamic": {"-:.*10.*": {}, "+:.*mlp": {"bits": 8}, "-:.*gate": {}, "head": {"bits": 8}}}`:  "0 4 8 0 4",
		`{` + fmt.Sprintf(groups, `"re:.*mlp"`) + `}`:                                                                                                     "0 4 8 8 4",
		`{"ignore": ["re:.*head$"], ` + fmt.Sprintf(groups, `"model.layers.10.mlp.gate_proj", "q_proj", "re:mlp"`) + `}`:                                  "0 4 4 8 0",
		`{"ignore": ["re:(?!.*mlp)"], ` + fmt.Sprintf(groups, ``) + `}`:                                                                                   "0 0 4 4 0",
	} {
		got, err := formats(section)
		var bits []string
		for _, f := range got {
			bits = append(bits, map[arch.Encoding]string{arch.Plain: "0", arch.E4M3: "8", arch.Uint8: "8", arch.E2M1: "4", arch.Uint4: "4"}[f.Values])
		}
		if strings.Join(bits, " ") != want {
			t.Errorf("%s gives %v, %v; want %s", section, bits, err, want)
		}
	}
}

var refusals = map[string]string{
	`{"quant_method": "bitsandbytes"}`:                                                               `quant_method "bitsandbytes" isn't supported`,
	`{"bits": 4, "group_size": 64}`:                                                                  "MLX",
	`"awq"`:                                                                                          "can't be a JSON string",
	`{"quant_method": "fp8", "fmt": "e5m2"}`:                                                         `fmt "e5m2"`,
	`{"quant_method": "fp8", "activation_scheme": "tensor"}`:                                         `activation_scheme "tensor"`,
	`{"quant_method": "fp8", "weight_block_size": [128, 0]}`:                                         "weight_block_size is [128 0]",
	`{"quant_method": "fp8", "weight_block_size": [8, 8]}`:                                           "a group of 8",
	`{"quant_method": "awq", "version": "gemv"}`:                                                     `version "gemv"`,
	`{"quant_method": "awq", "bits": "4"}`:                                                           "bits can't be a JSON string",
	`{"quant_method": "awq", "group_size": -2}`:                                                      "group_size is -2",
	`{"quant_method": "gptq", "bits": 3}`:                                                            "bits 3",
	`{"quant_method": "gptq", "bits": 4, "desc_act": true}`:                                          "desc_act",
	`{"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}`:                             `checkpoint_format "marlin"`,
	`{"quant_method": "gptq", "bits": 4, "dynamic": {"+:(": {}}}`:                                    `"(" is not a regular expression`,
	`{"quant_method": "gptq", "bits": 4, "dynamic": [1]}`:                                            "dynamic: expected an object",
	`{"quant_method": "modelopt"}`:                                                                   "quant_algo is missing",
	`{"quant_algo": "W4A8_AWQ"}`:                                                                     `quant_algo "W4A8_AWQ"`,
	`{"quant_algo": "NVFP4", "group_size": 32}`:                                                      "group_size 32",
	`{"quant_algo": "MIXED_PRECISION"}`:                                                              "quantized_layers is missing",
	`{"quant_algo": "MIXED_PRECISION", "quantized_layers": {"lm_head": {"quant_algo": "MXFP8"}}}`:    `lm_head: quant_algo "MXFP8"`,
	`{"quant_algo": "MIXED_PRECISION", "quantized_layers": {"embed_tokens": {"quant_algo": "FP8"}}}`: "a quantized embedding",
	`{"quant_method": "compressed-tensors", "sparsity_config": {"format": "sparse-24-bitmask"}}`:     "sparse-24-bitmask",
	`{"quant_method": "compressed-tensors", "transform_config": {"config_groups": {}}}`:              "transform_config",
	ct("marlin-24", `"weights": {"num_bits": 4}`):                                                    `the format "marlin-24"`,
	ct("dense", `"weights": {"type": "float"}`):                                                      `the format "dense"`,
	ct("mxfp8-quantized", `"weights": {"type": "float", "group_size": 32}`):                          `the format "mxfp8-quantized"`,
	ct("pack-quantized", `"weights": {"num_bits": 2}`):                                               "num_bits 2",
	ct("pack-quantized", `"weights": {"actorder": "group"}`):                                         "actorder group",
	ct("pack-quantized", `"weights": {"strategy": "token"}`):                                         `the strategy "token"`,
	ct("float-quantized", `"weights": {"type": "float", "symmetric": false}`):                        "not symmetric",
	ct("float-quantized", `"weights": {"type": "float"}, "output_activations": {}`):                  "output_activations",
	ct("nvfp4-pack-quantized", `"weights": {"type": "float", "num_bits": 4, "group_size": 64}`):      "group_size 64",
}

func TestRefusals(t *testing.T) {
	for section, want := range refusals {
		_, err := formats(section)
		hftest.Refused(t, err, want)
	}
}

func TestLimits(t *testing.T) {
	for list, want := range map[string]string{
		strings.Repeat(`"re:a", `, 4096) + `"re:a"`:  "limit of 4096 patterns",
		`"re:` + strings.Repeat("a", 16<<10+1) + `"`: "16384 bytes",
		`"re:(?=((.*)*)*!)"`:                         "took more than the limit",
	} {
		_, err := formats(`{"quant_method": "compressed-tensors", "ignore": [` + list + `]}`)
		hftest.Refused(t, err, want)
	}
	s, _ := quant.OnLoad().Scheme(modules[1])
	_, err := s.Format(1<<20+1, 8)
	hftest.Refused(t, err, "limit of 1048576")
}

// Whatever is accepted must be a format that devices know.
func FuzzParse(f *testing.F) {
	for section := range refusals {
		f.Add(section)
	}
	for _, format := range quanttest.Formats() {
		f.Add(format.Config)
	}
	f.Fuzz(func(t *testing.T, section string) {
		all, _ := formats(section)
		for _, f := range all {
			integer := f.Values == arch.Uint4 || f.Values == arch.Uint8
			if f.Group != 0 && (f.Group < 16 || 128%f.Group != 0) || f.Zeros && (!integer || f.Group == 0) || f.Quantized() && f.Group == 0 && !f.RowScales {
				t.Fatalf("%#v", f)
			}
		}
	})
}
