package quanttest

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/dtype"
)

// whole, as a block's side, is more than any matrix's.
const whole = 1 << 20

// Formats lists every format, with each variation that changes what is stored.
func Formats() []Format {
	const dynamicFP8, staticFP8 = `{"num_bits": 8, "type": "float", "strategy": "token", "dynamic": true}`, `{"num_bits": 8, "type": "float", "strategy": "tensor"}`
	ct := func(name, format, weights, inputs string, write func(*layer)) Format {
		return Format{Name: "compressed-tensors " + name, write: write, Config: fmt.Sprintf(`{"quant_method": "compressed-tensors", "format": %q, "ignore": ["lm_head"],
			"config_groups": {"group_0": {"targets": ["Linear"], "weights": {%s}, "input_activations": %s}}}`, format, weights, inputs)}
	}
	return []Format{
		{"fp8 by tensor", `{"quant_method": "fp8"}`, false, fp8(whole, whole, "weight_scale", "F32")},
		{"fp8 by part", `{"quant_method": "fp8", "activation_scheme": "static"}`, false, static(fp8ByPart)},
		{"fp8 by block", `{"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}`, false, fp8(128, 128, "weight_scale_inv", "F32")},
		{"fp8 by odd block", `{"quant_method": "fp8", "weight_block_size": [20, 96]}`, false, fp8(20, 96, "weight_scale_inv", "BF16")},
		{"fp8 by block, with powers of two", `{"quant_method": "fp8", "weight_block_size": [32, 32], "scale_fmt": "ue8m0"}`, false, fp8ByExponents},
		ct("FP8 by tensor", "float-quantized", `"type": "float", "strategy": "tensor"`, staticFP8, static(fp8(whole, whole, "weight_scale", "BF16"))),
		ct("FP8 by channel", "float-quantized", `"type": "float", "strategy": "channel"`, dynamicFP8, fp8(1, whole, "weight_scale", "BF16")),
		ct("FP8 by block", "naive-quantized", `"type": "float", "strategy": "block", "block_structure": [32, 64]`, "null", fp8(32, 64, "weight_scale", "F16")),
		ct("W8A8", "int-quantized", `"strategy": "channel"`, `{"type": "int", "strategy": "token", "dynamic": true}`, signed(false)),
		ct("W8A8 asymmetric", "int-quantized", `"strategy": "channel", "symmetric": false`, `{"type": "int", "strategy": "tensor"}`, static(signed(true))),
		ct("INT4", "pack-quantized", `"num_bits": 4, "strategy": "group", "group_size": 32, "actorder": "weight"`, "null", packed(4, 32, false)),
		ct("INT4 asymmetric", "pack-quantized", `"num_bits": 4, "strategy": "group", "group_size": 48, "symmetric": false`, "null", packed(4, 48, true)),
		ct("INT4 asymmetric by channel", "pack-quantized", `"num_bits": 4, "strategy": "channel", "symmetric": false`, "null", packed(4, whole, true)),
		ct("INT4 asymmetric by tensor", "pack-quantized", `"num_bits": 4, "strategy": "tensor", "symmetric": false`, "null", packedByTensor),
		ct("INT8 by channel", "pack-quantized", `"num_bits": 8, "strategy": "channel"`, "null", packed(8, whole, false)),
		ct("INT8 asymmetric", "pack-quantized", `"num_bits": 8, "strategy": "group", "group_size": 16, "symmetric": false`, "null", packed(8, 16, true)),
		ct("MXFP4", "mxfp4-pack-quantized", `"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32`, "null", mxfp4("U8")),
		ct("MXFP4 with typed scales", "mxfp4-pack-quantized", `"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32`, "null", mxfp4("F8_E8M0")),
		ct("NVFP4", "nvfp4-pack-quantized", `"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16`,
			`{"num_bits": 4, "type": "float", "strategy": "tensor_group", "dynamic": "local"}`, nvfp4CT),
		{"AWQ", `{"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM", "zero_point": true}`, false, awq(32)},
		{"AWQ by channel", `{"quant_method": "awq", "bits": 4, "group_size": -1, "zero_point": false}`, false, awq(whole)},
		{"GPTQ", `{"quant_method": "gptq", "bits": 4, "group_size": 32, "lm_head": true}`, true, gptq(4, 32, false, 1)},
		{"GPTQ asymmetric", `{"quant_method": "gptq", "bits": 4, "group_size": 16, "sym": false}`, false, gptq(4, 16, true, 1)},
		{"GPTQ v2", `{"quant_method": "gptq", "bits": 4, "group_size": 256, "sym": false, "checkpoint_format": "gptq_v2"}`, false, gptq(4, 256, true, 0)},
		{"GPTQ of 8 bits", `{"quant_method": "gptq", "bits": 8, "group_size": 64, "sym": false, "desc_act": true, "static_groups": true, "lm_head": true}`, true, gptq(8, 64, true, 1)},
		{"GPTQ by channel", `{"quant_method": "gptq", "bits": 8, "group_size": -1, "desc_act": true}`, false, gptq(8, whole, false, 1)},
		{"ModelOpt FP8", `{"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["lm_head"]}`, false, static(fp8(whole, whole, "weight_scale", "F32"))},
		{"ModelOpt FP8 by channel", `{"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN", "ignore": []}`, true, fp8(1, whole, "weight_scale", "F32")},
		{"ModelOpt FP8 by block", `{"quant_algo": "FP8_PB_WO", "ignore": ["lm_*"]}`, false, func(l *layer) {
			fp8(128, 128, "weight_scale", "F32")(l)
			scales := &l.tensors[1]
			scales.Shape = []int64{scales.Shape[0], 1, scales.Shape[1], 1}
		}},
		{"ModelOpt NVFP4", `{"quant_algo": "NVFP4", "group_size": 16}`, false, static(nvfp4ModelOpt)},
		{"ModelOpt mixed", `{"quant_algo": "MIXED_PRECISION", "quantized_layers": {"self_attn": {"quant_algo": "FP8"}, "linear_attn": {"quant_algo": "FP8"},
			"mlp": {"quant_algo": "W4A16_NVFP4"}, "lm_head": {"quant_algo": "W4A16_NVFP4", "group_size": 16}}}`, true, func(l *layer) {
			if strings.Contains(l.name, "_attn") {
				static(fp8ByPart)(l)
			} else {
				nvfp4ModelOpt(l)
			}
		}},
	}
}

// OnlyExperts is gpt-oss's MXFP4. It is not among Formats, since it leaves a dense model as it is.
var OnlyExperts = Format{"MXFP4 blocks", `{"quant_method": "mxfp4"}`, false, func(l *layer) {
	value, exponents := l.fp4("blocks"), l.draw(1, 32, l.e8m0)
	l.tensors[0].Shape = []int64{int64(l.n), int64(l.k / 32), 16}
	l.matrix("scales", "U8", exponents)
	l.define(func(n, k int) float64 { return math.Ldexp(value(n, k), int(exponents.at(n, k/32))-127) })
}}

// Named gives one of Formats.
func Named(name string) Format {
	formats := Formats()
	return formats[slices.IndexFunc(formats, func(f Format) bool { return f.Name == name })]
}

func static(write func(*layer)) func(*layer) {
	return func(l *layer) {
		write(l)
		l.scalar("input_scale", 3)
	}
}

func e4m3(bits float64) float64 { return float64(dtype.FromE4M3(uint8(bits))) }

func fp8(tall, wide int, suffix, kind string) func(*layer) {
	return func(l *layer) {
		values, scales := l.draw(1, 1, l.e4m3), l.draw(tall, wide, l.scale)
		l.matrix("weight", "F8_E4M3", values)
		l.matrix(suffix, kind, scales)
		l.define(func(n, k int) float64 { return e4m3(values.at(n, k)) * scales.at(n/tall, k/wide) })
	}
}

func fp8ByPart(l *layer) {
	values := l.draw(1, 1, l.e4m3)
	l.matrix("weight", "F8_E4M3", values)
	scale := l.partScales("weight_scale")
	l.define(func(n, k int) float64 { return e4m3(values.at(n, k)) * scale(n) })
}

func fp8ByExponents(l *layer) {
	values, exponents := l.draw(1, 1, l.e4m3), l.draw(32, 32, l.e8m0)
	l.matrix("weight", "F8_E4M3", values)
	l.matrix("weight_scale_inv", "F8_E8M0", exponents)
	l.define(func(n, k int) float64 { return math.Ldexp(e4m3(values.at(n, k)), int(exponents.at(n/32, k/32))-127) })
}

// integers draws unsigned values, with a scale and a zero point for each group, and defines the weights by them.
func (l *layer) integers(bits, group int, asymmetric bool) (values, scales, zeros grid) {
	zero := func() float64 { return math.Ldexp(1, bits-1) }
	if asymmetric {
		zero = l.below(1 << bits)
	}
	values, scales, zeros = l.draw(1, 1, l.below(1<<bits)), l.draw(1, group, l.scale), l.draw(1, group, zero)
	l.define(func(n, k int) float64 { return (values.at(n, k) - zeros.at(n, k/group)) * scales.at(n, k/group) })
	return values, scales, zeros
}

func (g grid) less(x float64) grid {
	return newGrid(g.rows, g.cols, func(row, col int) float64 { return g.at(row, col) - x })
}

func signed(asymmetric bool) func(*layer) {
	return func(l *layer) {
		values, scales, zeros := l.integers(8, whole, asymmetric)
		l.matrix("weight", "I8", values.less(128))
		l.matrix("weight_scale", "F32", scales)
		if asymmetric {
			l.matrix("weight_zero_point", "I8", zeros.less(128))
		}
	}
}

func packed(bits, group int, asymmetric bool) func(*layer) {
	return func(l *layer) {
		values, scales, zeros := l.integers(bits, group, asymmetric)
		l.matrix("weight_packed", "I32", values.words(inOrder(bits)...))
		l.matrix("weight_scale", "BF16", scales)
		l.store("weight_shape", "I64", grid{numbers: []float64{float64(l.n), float64(l.k)}}, 2)
		if asymmetric {
			l.matrix("weight_zero_point", "I32", zeros.transposed().words(inOrder(bits)...).transposed())
		}
	}
}

// packedByTensor writes INT4 with one zero point, which compressed-tensors leaves signed and doesn't pack.
func packedByTensor(l *layer) {
	values, scale, zero := l.draw(1, 1, l.below(16)), l.scale(), l.below(16)()
	l.matrix("weight_packed", "I32", values.words(inOrder(4)...))
	l.scalar("weight_scale", scale)
	l.store("weight_zero_point", "I8", grid{numbers: []float64{zero - 8}}, 1)
	l.define(func(n, k int) float64 { return (values.at(n, k) - zero) * scale })
}

func awq(group int) func(*layer) {
	return func(l *layer) {
		values, scales, zeros := l.integers(4, group, true)
		l.matrix("qweight", "I32", values.transposed().words(0, 2, 4, 6, 1, 3, 5, 7))
		l.matrix("scales", "F16", scales.transposed())
		l.matrix("qzeros", "I32", zeros.transposed().words(0, 2, 4, 6, 1, 3, 5, 7))
	}
}

// gptq subtracts from the zero points before it adds them into words, so that a zero borrows, as it does in GPTQModel.
func gptq(bits, group int, asymmetric bool, less float64) func(*layer) {
	return func(l *layer) {
		values, scales, zeros := l.integers(bits, group, asymmetric)
		l.matrix("qweight", "I32", values.words(inOrder(bits)...).transposed())
		l.matrix("scales", "F16", scales.transposed())
		l.matrix("qzeros", "I32", zeros.transposed().less(less).words(inOrder(bits)...))
		l.store("g_idx", "I32", newGrid(1, l.k, func(_, k int) float64 { return float64(k / group) }), l.k)
	}
}

// fp4 stores random values, and gives them.
func (l *layer) fp4(suffix string) func(n, k int) float64 {
	codes := l.draw(1, 1, l.below(16))
	l.matrix(suffix, "U8", newGrid(l.n, l.k/2, func(n, k int) float64 { return codes.at(n, 2*k) + 16*codes.at(n, 2*k+1) }))
	return func(n, k int) float64 { return float64(dtype.FromE2M1(uint8(codes.at(n, k)))) }
}

func mxfp4(scalesType string) func(*layer) {
	return func(l *layer) {
		value, exponents := l.fp4("weight_packed"), l.draw(1, 32, l.e8m0)
		l.matrix("weight_scale", scalesType, exponents)
		l.define(func(n, k int) float64 { return math.Ldexp(value(n, k), int(exponents.at(n, k/32))-127) })
	}
}

func nvfp4CT(l *layer) {
	value, scales := l.fp4("weight_packed"), l.draw(1, 16, l.below(0x7f))
	l.matrix("weight_scale", "F8_E4M3", scales)
	global := l.partScales("weight_global_scale")
	l.scalar("input_global_scale", 3)
	l.define(func(n, k int) float64 { return value(n, k) * e4m3(scales.at(n, k/16)) / global(n) })
}

func nvfp4ModelOpt(l *layer) {
	value, scales, global := l.fp4("weight"), l.draw(1, 16, l.below(0x7f)), l.scale()
	l.matrix("weight_scale", "F8_E4M3", scales)
	l.scalar("weight_scale_2", global)
	l.define(func(n, k int) float64 { return value(n, k) * e4m3(scales.at(n, k/16)) * global })
}
