package kernel

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// A quantized matrix keeps its bytes as they come, and its tiles decode them in
// registers. A tile sums the products of one group of inputs, scales that sum,
// and adds it to the output. So a scale costs one multiplication for its whole group.

// StripType gives the type whose strips have the layout that values of an encoding need.
// Integers and E2M1 fill a 32-bit word of each lane. E4M3 goes in pairs, each in
// the place of a float16, since it is widened through that type.
func StripType(values arch.Encoding, t dtype.Type) dtype.Type {
	switch values {
	case arch.Plain:
		return t
	case arch.E4M3:
		return dtype.Float16
	}
	return dtype.Float32
}

// factorIndex finds the scale or the zero point of one of a panel's rows. A group's Width
// numbers are in order of row, except that E4M3 goes in pairs, of one from each strip.
func factorIndex(e arch.Encoding, row, group int) int {
	if e == arch.E4M3 {
		row = row%Lanes*2 + row/Lanes
	}
	return group*Width + row
}

// SetFactors writes the scales or the zero points of one of a panel's rows, from a group on. Each has size bytes.
func SetFactors(panel []byte, e arch.Encoding, size, row, group int, numbers []byte) {
	for i, at := 0, factorIndex(e, row, group)*size; i < len(numbers); i, at = i+size, at+Width*size {
		for b := range size {
			panel[at+b] = numbers[i+b]
		}
	}
}

// codec is what a quantized tile is specialized for.
type codec struct {
	values arch.Encoding
	scales arch.Encoding
	dtype  dtype.Type // Of plain scales, and else float32.
	int16s bool       // The inputs are staged by stageInt16.
}

// groups is how a quantized tile walks a panel.
type groups struct {
	groupLines          int // Of each strip. The last group may have fewer.
	scaleStep, zeroStep int // Bytes from one group's to the next's.
}

// quantization is a format, as its tiles see it. They take every plane, so
// for one that the format lacks they get a constant row, with a step of 0.
type quantization struct {
	groups
	scales, zeros []byte

	bits     int     // Of a value.
	greatest float32 // Of an int16 input, or 0 if the inputs are float32.
	summed   bool    // The tile takes each group's sum of int16 inputs, for the zero points.
}

// longestGroup is the inputs that a tile sums at once where a format has no groups.
const longestGroup = 128

var noRowScales = ones(dtype.Float32)

func ones(t dtype.Type) []byte {
	one := make([]byte, t.Size())
	t.Put(one, 0, 1)
	return bytes.Repeat(one, Width)
}

// QuantizedMultiplier gives the product for weights of a format, in a plan of dtype t, if there is one.
func (s *Set) QuantizedMultiplier(f arch.Format, t dtype.Type) (Multiplier, bool) {
	c, bits := codec{f.Values, f.Scales, dtype.Float32, t != dtype.Float32}, f.Values.Bits(t)
	group := cmp.Or(f.Group, longestGroup)
	q := &quantization{groups: groups{groupLines: group * bits / 32}, bits: bits, summed: f.Values != arch.E2M1}
	switch {
	case f.Group > 0:
		q.scaleStep = Width * f.Scales.Bits(t) / 8
	case f.Values == arch.E4M3:
		c.scales, q.scales = arch.Float32, ones(dtype.Float32)
	default:
		c.scales, q.scales = arch.Plain, ones(t)
	}
	if c.scales == arch.Plain {
		c.dtype = t
	}
	if f.Zeros {
		q.zeroStep = Width
	} else {
		q.zeros = bytes.Repeat([]byte{1 << (bits - 1)}, Width)
	}
	if c.int16s = c.int16s && s.quantized[c] != nil; c.int16s {
		q.greatest = greatestInt16(f.Values, group)
	}
	tiles := s.quantized[c]
	return Multiplier{Operand: dtype.Float32, tiles: tiles, quantization: q}, tiles != nil && slices.Contains([]int{0, 16, 32, 64, 128}, f.Group)
}

func (q *quantization) prepare(p *Product) {
	p.groups = q.groups
	if q.scaleStep == 0 {
		p.Scales = q.scales
	}
	if q.zeroStep == 0 {
		p.Zeros = q.zeros
	}
	if len(p.RowScales) == 0 {
		p.RowScales = noRowScales
	}
}
