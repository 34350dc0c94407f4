package main

import (
	"fmt"
	"math"
)

// codec is one way to multiply by quantized weights.
type codec struct {
	values
	scales
	int16s bool // The inputs are pairs of int16, not float32.
}

// codecs has every format with float32 inputs, for plans in float32. In 16-bit plans all but E4M3 take int16.
var codecs = []codec{
	{e4m3, float32Scales, false},
	{fourBits, plainFloat32s, false},
	{eightBits, plainFloat32s, false},
	{e2m1, e8m0Scales, false},
	{e2m1, e4m3Scales, false},
	{fourBits, plainBFloat16s, true},
	{fourBits, plainFloat16s, true},
	{eightBits, plainBFloat16s, true},
	{eightBits, plainFloat16s, true},
	{e2m1, e8m0Scales, true},
	{e2m1, e4m3Scales, true},
}

func (c codec) name() string {
	return c.values.encoding + "Scaled" + c.scales.name + map[bool]string{true: "ByInt16"}[c.int16s]
}

// key is the codec as package kernel writes it.
func (c codec) key() string {
	return fmt.Sprintf("codec{arch.%s, arch.%s, dtype.%s, %t}", c.values.encoding, c.scales.encoding, c.dtype, c.int16s)
}

// inputs is how many 32-bit words of each row a line takes.
func (c codec) inputs() int { return c.factorBits() / c.bits }

// factorBits is the width of a decoded value.
func (c codec) factorBits() int { return map[bool]int{false: 32, true: 16}[c.int16s] }

// unit is what a decoded value must be multiplied by.
func (c codec) unit() float32 {
	switch c.values {
	case e4m3: // The exponent of a float16 has a bias that is greater by 8.
		return 256
	case e2m1: // Twice the value is in a factor's highest byte.
		return 1 / float32(int(2)<<(c.factorBits()-8))
	}
	return 1
}

// values is an encoding of weights.
type values struct {
	encoding string
	bits     int
	zeros    bool // It has zero points.
}

var (
	fourBits  = values{"Uint4", 4, true}
	eightBits = values{"Uint8", 8, true}
	e2m1      = values{"E2M1", 4, false}
	e4m3      = values{"E4M3", 8, false}
)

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
		return loadVectors(m, line, stripLanes, 4, func(m machine, from address) *vector {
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

// loadVectors loads n numbers of a size.
func loadVectors(m machine, first address, n, size int, load func(machine, address) *vector) (vectors []*vector) {
	for lane := 0; lane < n; lane += m.lanes() {
		vectors = append(vectors, load(m, first.plus(lane*size)))
	}
	return vectors
}

// scales is an encoding of scales.
type scales struct {
	name, encoding, dtype string
	size                  int
	widen                 func(machine, address) *vector
}

var (
	float32Scales  = scales{"Float32", "Float32", "Float32", 4, machine.load}
	plainFloat32s  = scales{"Float32", "Plain", "Float32", 4, machine.load}
	plainFloat16s  = scales{"Float16", "Plain", "Float16", 2, machine.loadFloat16}
	plainBFloat16s = scales{"BFloat16", "Plain", "BFloat16", 2, func(m machine, from address) *vector {
		v := m.loadIntegers(from, uint16s)
		m.shiftLeft(v, 16)
		return v
	}}
	e8m0Scales = scales{"E8M0", "E8M0", "Float32", 1, func(m machine, from address) *vector {
		v := m.loadIntegers(from, uint8s)
		m.shiftLeft(v, 23)
		return v
	}}

	// These become the sign, the low bits of the exponent and the high bits of the fraction of a float32, whose bias is greater by 120.
	e4m3Scales = scales{"E4M3", "E4M3", "Float32", 1, func(m machine, from address) *vector {
		v := m.loadIntegers(from, int8s)
		m.shiftLeft(v, 20)
		m.apply(and, v, m.constant(0x87f00000))
		m.apply(multiply, v, m.constant(math.Float32bits(0x1p120)))
		return v
	}}
)

func widenZeros(m machine, from address) *vector {
	v := m.loadIntegers(from, uint8s)
	m.toFloat(v)
	return v
}
