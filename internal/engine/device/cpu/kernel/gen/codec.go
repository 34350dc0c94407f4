package main

import "fmt"

// codec is one way to multiply by quantized weights.
type codec struct {
	values
	scales
	int16s bool // The inputs are pairs of int16, not float32.
}

// codecs has every format with float32 inputs, for plans in float32. In 16-bit plans all but E4M3 take int16.
var codecs = []codec{
	{e4m3, float32Scales, false},
	{uint4, plainScales("Float32"), false},
	{uint8s, plainScales("Float32"), false},
	{e2m1, e8m0Scales, false},
	{e2m1, e4m3Scales, false},
	{uint4, plainScales("BFloat16"), true},
	{uint4, plainScales("Float16"), true},
	{uint8s, plainScales("BFloat16"), true},
	{uint8s, plainScales("Float16"), true},
	{e2m1, e8m0Scales, true},
	{e2m1, e4m3Scales, true},
}

func (c codec) name() string {
	return c.values.encoding + "Scaled" + c.scales.name + map[bool]string{true: "ByInt16"}[c.int16s]
}

// key is the codec as package kernel writes it.
func (c codec) key() string {
	return fmt.Sprintf("codec{arch.%s, arch.%s, dtype.%s, %t}", c.values.encoding, c.scales.encoding, c.scales.dtype, c.int16s)
}

// inputs is how many 32-bit words of each row a line takes.
func (c codec) inputs() int { return c.factorBits() / c.bits }

// factorBits is the width of a decoded value.
func (c codec) factorBits() int { return map[bool]int{false: 32, true: 16}[c.int16s] }

// unit is what a product of a decoded value and a decoded scale must be multiplied by.
func (c codec) unit() float32 {
	switch c.values {
	case e4m3:
		return e4m3Unit * c.scales.unit
	case e2m1: // Twice the value is in a factor's highest byte.
		return c.scales.unit / float32(int(2)<<(c.factorBits()-8))
	}
	return c.scales.unit
}

// values is an encoding of weights.
type values struct {
	encoding string
	bits     int
	zeros    bool // It has zero points.
}

var (
	uint4  = values{"Uint4", 4, true}
	uint8s = values{"Uint8", 8, true}
	e2m1   = values{"E2M1", 4, false}
	e4m3   = values{"E4M3", 8, false}
)

// e4m3Unit makes up for the exponent of a float16, whose bias is greater by 8.
const e4m3Unit = 256

// float16sOfE4M3 is the bits of two float16s that E4M3 values set.
const float16sOfE4M3 = 0xbf80bf80

// twiceE2M1 is the values of E2M1, doubled to make them signed bytes.
var twiceE2M1 = [16]byte{0, 1, 2, 3, 4, 6, 8, 12, 0, 256 - 1, 256 - 2, 256 - 3, 256 - 4, 256 - 6, 256 - 8, 256 - 12}

// decoder loads the constants that decoding needs. What it returns gives a strip's
// factors for one word of input. With int16 inputs, those are a value from each half of a lane's word.
func (c codec) decoder(m machine) func(line address, input int) []*vector {
	if c.values == e4m3 {
		return func(line address, input int) []*vector {
			return m.loadE4M3(line.plus(input/2*2*stripLanes), input%2)
		}
	}
	var (
		table *vector
		to    int // The bit of a factor that a value is moved to.
	)
	if c.values == e2m1 {
		table, to = m.table(twiceE2M1), c.factorBits()-8
	}
	bits := uint32(1<<c.bits-1) << to
	if c.int16s {
		bits |= bits << 16
	}
	mask := m.constant(bits)
	return func(line address, input int) []*vector {
		return loadStrip(m, line, 4, func(from address) *vector {
			v, at := m.load(from), input*c.bits
			if at < to {
				m.shiftLeft(v, to-at)
			} else if at > to {
				m.shiftRight(v, at-to, c.factorBits())
			}
			if alone := to == 0 && at+c.bits == c.factorBits(); !alone {
				m.apply(and, v, mask)
			}
			if table != nil {
				m.lookUp(v, table)
			}
			if !c.int16s {
				m.toFloat(v)
			}
			return v
		})
	}
}

// loadStrip loads a strip's worth of numbers of a size.
func loadStrip(m machine, first address, size int, load func(address) *vector) (vectors []*vector) {
	for lane := 0; lane < stripLanes; lane += m.lanes() {
		vectors = append(vectors, load(first.plus(lane*size)))
	}
	return vectors
}

// scales is an encoding of scales. load gives a strip's, of the group at pointer.
type scales struct {
	name, encoding, dtype string
	unit                  float32
	load                  func(m machine, pointer integer, strip int) []*vector
}

var (
	float32Scales = scales{"Float32", "Float32", "Float32", 1, inRowOrder(4, machine.load)}
	e8m0Scales    = scales{"E8M0", "E8M0", "Float32", 1, inRowOrder(1, highBits(1, 23))}
	e4m3Scales    = scales{"E4M3", "E4M3", "Float32", e4m3Unit, func(m machine, pointer integer, strip int) []*vector {
		return m.loadE4M3(address{pointer, 0}, strip)
	}}
)

func plainScales(dtype string) scales {
	return scales{dtype, "Plain", dtype, 1, map[string]func(machine, integer, int) []*vector{
		"Float32":  float32Scales.load,
		"Float16":  inRowOrder(2, machine.loadFloat16),
		"BFloat16": inRowOrder(2, highBits(2, 16)),
	}[dtype]}
}

func inRowOrder(size int, load func(machine, address) *vector) func(machine, integer, int) []*vector {
	return func(m machine, pointer integer, strip int) []*vector {
		return loadStrip(m, address{pointer, strip * stripLanes * size}, size, func(from address) *vector { return load(m, from) })
	}
}

// highBits loads numbers that are some of the bits of a float32.
func highBits(size, shift int) func(machine, address) *vector {
	return func(m machine, from address) *vector {
		v := m.loadUnsigned(from, size)
		m.shiftLeft(v, shift)
		return v
	}
}

var loadZeros = inRowOrder(1, func(m machine, from address) *vector {
	v := m.loadUnsigned(from, 1)
	m.toFloat(v)
	return v
})
