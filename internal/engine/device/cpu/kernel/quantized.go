package kernel

import (
	"bytes"
	"cmp"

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

// SetFactors writes the scales or the zero points of one of a panel's rows, from a group on.
// Each has size bytes. The panel has Width of them for each group, in order of row.
func SetFactors(panel []byte, size, row, group int, numbers []byte) {
	for i, at := 0, (group*Width+row)*size; i < len(numbers); i, at = i+size, at+Width*size {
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

// panel is a quantized Product as its tiles see it. They take every plane,
// so for one that the format lacks they get one group's constants, and a step of 0.
type panel struct {
	values, scales, zeros, rowScales []byte
	bias                             []float32

	groupLines          int // Of each strip. The last group may have fewer.
	scaleSize           int
	scaleStep, zeroStep int // Bytes from one group's to the next's.
}

// quantization is what a Multiplier knows of a quantized format.
type quantization struct {
	blank panel // Its sizes, and the constants.

	bits     int     // Of a value.
	greatest float32 // Of an int16 input, or 0 if the inputs are float32.
	summed   bool    // The tile takes each group's sum of int16 inputs, for the zero points.

	// If widen is not nil, many rows go to multiplyWidened.
	widen func(p *Product, out []float32)
	set   *Set
}

// longestGroup is also how many inputs a tile sums at once where a format has no groups.
const longestGroup = 128

// QuantizedMultiplier gives the product for weights of a format, in a plan of dtype t, if there is one.
func (s *Set) QuantizedMultiplier(f arch.Format, t dtype.Type) (Multiplier, bool) {
	c, group := codec{f.Values, f.Scales, dtype.Float32, t != dtype.Float32}, cmp.Or(f.Group, longestGroup)
	if f.Group == 0 && f.Values == arch.E4M3 {
		c.scales = arch.Float32
	}
	if c.scales == arch.Plain {
		c.dtype = t
	}
	c.int16s = c.int16s && s.quantized[c] != nil
	if s.quantized[c] == nil || group%Lanes != 0 || group > longestGroup {
		return Multiplier{}, false
	}

	q := &quantization{bits: f.Values.Bits(t), summed: f.Values != arch.E2M1}
	q.blank = panel{
		scales: ones(c.dtype), zeros: bytes.Repeat([]byte{1 << (q.bits - 1)}, Width), rowScales: ones(dtype.Float32),
		groupLines: group * q.bits / 32, scaleSize: c.scales.Bits(t) / 8,
	}
	if c.int16s {
		q.greatest = greatestInt16(f.Values, group)
	}
	if f.Values == arch.E4M3 && t != dtype.Float32 {
		q.widen, q.set = s.widenE4M3, s
	}
	return Multiplier{Operand: dtype.Float32, tiles: s.quantized[c], quantization: q}, true
}

func ones(t dtype.Type) []byte {
	one := make([]byte, t.Size())
	t.Put(one, 0, 1)
	return bytes.Repeat(one, Width)
}

func (q *quantization) prepare(p *Product) {
	p.panel = q.blank
	p.panel.values, p.panel.bias = p.W, p.Bias[:]
	if len(p.Scales) > 0 {
		p.panel.scales, p.panel.scaleStep = p.Scales, Width*q.blank.scaleSize
	}
	if len(p.Zeros) > 0 {
		p.panel.zeros, p.panel.zeroStep = p.Zeros, Width
	}
	if len(p.RowScales) > 0 {
		p.panel.rowScales = p.RowScales
	}
}

// eachStrip makes a tile of one that has only enough registers for a panel's first strip.
func eachStrip(half tile) tile {
	return func(p *Product, out []float32, x []byte) {
		half(p, out, x)
		first, second := p.panel, &p.panel
		second.values, second.bias = first.values[LineBytes:], first.bias[Lanes:]
		second.scales, second.zeros, second.rowScales = first.scales[Lanes*first.scaleSize:], first.zeros[Lanes:], first.rowScales[4*Lanes:]
		half(p, out[Lanes:], x)
		p.panel = first
	}
}
