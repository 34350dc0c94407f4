package quant

import (
	"cmp"
	"slices"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// Tensor is one of the tensors that a checkpoint stores for a quantized layer.
type Tensor struct {
	Names []string // What may follow the layer's name. The first is the usual one.
	Types []string // In safetensors' spelling.
	Shape []int64  // Sides of 1 may be added or dropped. It is nil for a scalar, of which a fused layer may have one for each part.

	Optional bool
	Unused   bool    // No device needs it.
	Packing  Packing // It is incomplete for floats, where the stored type decides: see PackingAs.
	Implied  *Implied
}

// Implied describes a tensor that isn't loaded because a setting fixes its content, as desc_act: false does g_idx's.
type Implied struct {
	By     string // The setting.
	Words  int    // How many of the tensor's first 32-bit words to check.
	Allows func(i int, word uint32) bool
}

var floats = []string{"BF16", "F16", "F32"}

const e8m0 = "F8_E8M0"

// PackingAs gives the tensor's packing when it is stored as one of its Types, whose elements have so many bits.
func (t Tensor) PackingAs(stored string, bits int) Packing {
	p := t.Packing
	switch {
	case p.Code == Float && stored == e8m0:
		p.Code, p.Bits = Exponent, 8
	case p.Bits == 0:
		p.Bits = bits
	}
	return p
}

const wordBits = 32

// Tensors lists what is stored for a layer whose size Format accepts, the values first.
// A fused layer's rows are those of all its parts.
func (s Scheme) Tensors(rows, cols int) []Tensor {
	f, _ := s.Format(rows, cols)
	l := layer{Scheme: s, format: f, rows: rows, cols: cols, bits: s.values.Bits(0)}
	switch s.container {
	case unquantized:
		return []Tensor{l.tensor(arch.ValuePlane, perWeight, asFloats, "weight")} // The loader will quantize it.
	case packedAWQ, packedGPTQ, packedGPTQv2:
		return l.byColumn()
	case packedBlocks:
		return l.blocks()
	}
	return slices.Concat(l.weights(), l.inputs())
}

// layer is a scheme applied to a matrix.
type layer struct {
	Scheme
	format           arch.Format
	rows, cols, bits int
}

// storage is a way to lay a plane's numbers out as a tensor of two dimensions.
type storage struct {
	types      []string
	code       Code
	bits       int
	transposed bool
	woven      bool // An element's numbers come from successive lines, not from along one.
}

var (
	asFloats = storage{types: floats, code: Float}
	asE4M3   = storage{types: []string{"F8_E4M3"}, bits: 8}
	asE8M0   = storage{types: []string{"U8", e8m0}, bits: 8}
	asInt8   = storage{types: []string{"I8"}, bits: 8, code: Signed}
)

func inBytes(bits int) storage { return storage{types: []string{"U8"}, bits: bits} }
func inWords(bits int) storage { return storage{types: []string{"I32"}, bits: bits} }

// tensor describes a stored tensor that has a number for each block of weights.
func (l layer) tensor(plane arch.Plane, each block, in storage, names ...string) Tensor {
	in.transposed = in.transposed || l.transposed
	tall, wide := cmp.Or(each.rows, l.rows), cmp.Or(each.cols, l.cols)
	p := Packing{Plane: plane, Code: in.code, Bits: in.bits, Transposed: in.transposed, Weave: 1, Tall: tall, Wide: 1}
	if plane == arch.ScalePlane || plane == arch.ZeroPlane {
		p.Wide = ceilDiv(wide, l.format.Group)
	}
	lines, length := ceilDiv(l.rows, tall), ceilDiv(l.cols, wide)
	if in.transposed {
		lines, length = length, lines
	}

	// An element of the tensor holds one number or several, and the last element may have room to spare.
	together := 1
	switch in.types[0] {
	case "I32":
		together = wordBits / in.bits
	case "U8":
		together = 8 / in.bits
	}
	if in.woven {
		lines = ceilDiv(lines, together)
		p.Lines, p.Length, p.Weave = lines*together, length, together
	} else {
		length = ceilDiv(length, together)
		p.Lines, p.Length = lines, length*together
	}
	t := Tensor{Names: names, Types: in.types, Packing: p}
	if each != perTensor {
		t.Shape = []int64{int64(lines), int64(length)}
	}
	return t
}

var perWeight = block{rows: 1, cols: 1}

func (l layer) scalePlane() arch.Plane {
	if l.format.Group == 0 {
		return arch.RowScalePlane
	}
	return arch.ScalePlane
}

// weights lists the tensors of the containers that store a matrix row by row.
func (l layer) weights() []Tensor {
	name, values, scales, zeros := "weight", asInt8, asFloats, asInt8
	switch {
	case l.values == arch.E4M3:
		values, scales.types = asE4M3, slices.Concat(floats, []string{e8m0}) // Some tools round FP8's scales to powers of two.
	case l.nvfp4():
		values, scales = inBytes(l.bits), asE4M3
	case l.values == arch.E2M1:
		values, scales = inBytes(l.bits), asE8M0
	case l.container == packedCT:
		values = inWords(l.bits)
		if l.block.rows == 1 {
			zeros = inWords(l.bits)
			zeros.woven = true
		}
	}
	if l.container == packedCT {
		name = "weight_packed"
	}
	scaleNames := []string{"weight_scale", "weight_scale_inv"} // Both multiply.
	if l.invName {
		slices.Reverse(scaleNames)
	}

	tensors := []Tensor{l.tensor(arch.ValuePlane, perWeight, values, name), l.tensor(l.scalePlane(), l.block, scales, scaleNames...)}
	if l.zeros {
		tensors = append(tensors, l.tensor(arch.ZeroPlane, l.block, zeros, "weight_zero_point"))
	}
	switch {
	case l.nvfp4() && l.container == packedCT:
		tensors = append(tensors, l.tensor(arch.RowScalePlane, perTensor, storage{types: floats, code: Reciprocal}, "weight_global_scale"))
	case l.nvfp4():
		tensors = append(tensors, l.tensor(arch.RowScalePlane, perTensor, asFloats, "weight_scale_2"))
	}
	if l.container == packedCT {
		tensors = append(tensors, Tensor{Names: []string{"weight_shape"}, Types: []string{"I64", "I32"}, Shape: []int64{2}, Optional: true, Unused: true})
	}
	return tensors
}

// inputs lists what calibration left of the layer's inputs. Devices scale each token by itself instead.
func (l layer) inputs() []Tensor {
	scale := Tensor{Names: []string{"input_scale", "activation_scale", "act_scale"}, Types: floats, Optional: !l.static, Unused: true}
	if l.nvfp4() && l.container == packedCT {
		scale.Names = []string{"input_global_scale"}
	}
	return []Tensor{scale, {Names: []string{"input_zero_point"}, Types: []string{"I8", "I32"}, Optional: true, Unused: true}}
}

// blocks lists the tensors of gpt-oss, which gives each group's bytes a side of their own.
func (l layer) blocks() []Tensor {
	values, scales := l.tensor(arch.ValuePlane, perWeight, inBytes(l.bits), "blocks"), l.tensor(arch.ScalePlane, l.block, asE8M0, "scales")
	values.Shape = append(slices.Clone(scales.Shape), mxfp4Group/2)
	return []Tensor{values, scales}
}

// byColumn lists the tensors of AWQ and GPTQ, which store a matrix column by column.
func (l layer) byColumn() []Tensor {
	values, scales := inWords(l.bits), asFloats
	values.transposed, scales.transposed = true, true
	zeros := values
	switch l.container {
	case packedAWQ:
		values.code, zeros.code = Shuffled, Shuffled
	case packedGPTQ:
		values.woven, zeros.code = true, LessOne
	default:
		values.woven = true
	}
	tensors := []Tensor{
		l.tensor(arch.ValuePlane, perWeight, values, "qweight"),
		l.tensor(l.scalePlane(), l.block, scales, "scales"),
	}
	if l.zeros {
		tensors = append(tensors, l.tensor(arch.ZeroPlane, l.block, zeros, "qzeros"))
	} else {
		tensors = append(tensors, l.symmetricZeros(zeros))
	}
	if l.container != packedAWQ {
		tensors = append(tensors, l.groupIndices())
	}
	return tensors
}

// symmetricZeros is the qzeros of symmetric GPTQ, which has the middle of the range for every group.
func (l layer) symmetricZeros(in storage) Tensor {
	t, ones := l.tensor(arch.RowScalePlane, l.block, in, "qzeros"), ^uint32(0)/(1<<l.bits-1)
	middle := ones << (l.bits - 1)
	t.Optional, t.Unused = true, true
	t.Implied = &Implied{By: "sym: true", Words: l.rows * l.bits / wordBits, Allows: func(_ int, word uint32) bool {
		return word == middle || word == middle-ones
	}}
	return t
}

// groupIndices is GPTQ's g_idx, which says the group of each column.
func (l layer) groupIndices() Tensor {
	t := Tensor{Names: []string{"g_idx"}, Types: []string{"I32"}, Shape: []int64{int64(l.cols)}, Optional: true, Unused: true}
	if size := l.block.cols; 0 < size && size < l.cols {
		t.Implied = &Implied{By: "desc_act: false", Words: l.cols, Allows: func(col int, group uint32) bool { return int(group) == col/size }}
	}
	return t
}
