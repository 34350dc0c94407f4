package main

import (
	"fmt"
	"strings"
)

// x86 is AVX2 with FMA and F16C, or AVX-512.
type x86 struct {
	*function
	wide bool

	// Three rows share a pointer: they are at 0, 1 and 2 strides from it.
	rowPointers int
	rowStride   integer
}

func newAVX2(f *function) machine   { return &x86{function: f} }
func newAVX512(f *function) machine { return &x86{function: f, wide: true} }

var x86Integers = strings.Fields("AX BX CX DX SI DI R8 R9 R10 R11 R12 R13 R14 R15")

var x86Operations = map[operation]string{
	add: "VADDPS", subtract: "VSUBPS", multiply: "VMULPS", divide: "VDIVPS", and: "VANDPS",
	atLeast: "VMAXPS", atMost: "VMINPS", maxNumber: "VMAXPS",
}

// op emits an instruction in which V stands for the letter of a full register.
func (m *x86) op(name, format string, operands ...any) {
	letter := map[bool]string{false: "Y", true: "Z"}[m.wide]
	for i, operand := range operands {
		switch operand := operand.(type) {
		case integer:
			operands[i] = x86Integers[operand]
		case address:
			operands[i] = fmt.Sprintf("%d(%s)", operand.offset, x86Integers[operand.base])
		}
	}
	m.emit(name+" "+strings.ReplaceAll(format, "V", letter), operands...)
}

// fresh is op for an instruction whose last operand is a new vector.
func (m *x86) fresh(name, format string, operands ...any) *vector {
	v := new(vector)
	m.op(name, format+", V%v", append(operands, v)...)
	return v
}

func (m *x86) lanes() int     { return map[bool]int{false: 8, true: 16}[m.wide] }
func (m *x86) registers() int { return 2 * m.lanes() }

func (m *x86) loadArgument(dst integer, name string) { m.op("MOVQ", "%s, %s", m.frame(name), dst) }
func (m *x86) add(dst, n integer)                    { m.op("ADDQ", "%s, %s", n, dst) }
func (m *x86) addConstant(dst integer, n int)        { m.op("ADDQ", "$%d, %s", n, dst) }
func (m *x86) prefetch(pointer, offset integer)      { m.op("PREFETCHT0", "(%s)(%s*1)", pointer, offset) }

func (m *x86) loadField(dst, pointer integer, offset string) {
	m.op("MOVQ", "%s(%s), %s", offset, pointer, dst)
}

func (m *x86) take(n, from integer) {
	m.op("CMPQ", "%s, %s", from, n)
	m.op("CMOVQLT", "%s, %s", from, n)
	m.op("SUBQ", "%s, %s", n, from)
}

func (m *x86) repeat(count integer, step int, body func()) {
	m.loop(func(done string) {
		m.op("TESTQ", "%s, %s", count, count)
		m.emit("JLE %s", done)
	}, func(again string) {
		body()
		m.op("SUBQ", "$%d, %s", step, count)
		m.emit("JG %s", again)
	})
}

func (m *x86) zero() *vector {
	v := new(vector)
	m.op("VXORPS", "V%v, V%v, V%v", v, v, v)
	return v
}

func (m *x86) broadcast(operand string) *vector { return m.fresh("VBROADCASTSS", "%s", operand) }
func (m *x86) constant(bits uint32) *vector     { return m.broadcast(m.pooled(repeated(bits))) }
func (m *x86) pooled(entry [16]byte) string {
	return fmt.Sprintf("constants<>+%d(SB)", m.constants.offset(entry))
}
func (m *x86) argument(name string) *vector     { return m.broadcast(m.frame(name)) }
func (m *x86) load(from address) *vector        { return m.fresh("VMOVUPS", "%s", from) }
func (m *x86) store(to address, v *vector)      { m.op("VMOVUPS", "V%v, %s", v, to) }
func (m *x86) clone(v *vector) *vector          { return m.fresh("VMOVAPS", "V%v", v) }
func (m *x86) multiplyAdd(dst, a, b *vector)    { m.op("VFMADD231PS", "V%v, V%v, V%v", a, b, dst) }
func (m *x86) shiftLeft(dst *vector, bits int)  { m.op("VPSLLD", "$%d, V%v, V%v", bits, dst, dst) }
func (m *x86) loadFloat16(from address) *vector { return m.fresh("VCVTPH2PS", "%s", from) }

func (m *x86) storeFloat16(to address, v *vector) { m.op("VCVTPS2PH", "$0, V%v, %s", v, to) }

func (m *x86) shiftRight(dst *vector, bits, width int) {
	m.op(map[int]string{16: "VPSRLW", 32: "VPSRLD"}[width], "$%d, V%v, V%v", bits, dst, dst)
}

func (m *x86) apply(op operation, dst, v *vector) {
	first, second := v, dst
	if op >= atLeast { // If either is a NaN, these give their first operand.
		first, second = dst, v
	}
	m.op(x86Operations[op], "V%v, V%v, V%v", first, second, dst)
}

func (m *x86) above(v, x, threshold *vector) *vector {
	const greater = 0x1e
	if m.wide {
		m.op("VCMPPS", "$%#x, V%v, V%v, K1", greater, threshold, x)
		return m.fresh("VMOVAPS.Z", "V%v, K1", v)
	}
	mask := m.fresh("VCMPPS", "$%#x, V%v, V%v", greater, threshold, x)
	m.apply(and, mask, v)
	return mask
}

// result folds the upper half onto the lower until one lane is left.
func (m *x86) result(op operation, v *vector) {
	if m.wide {
		m.apply(op, v, m.fresh("VSHUFF32X4", "$0x4e, V%v, V%v", v, v))
		m.apply(op, v, m.fresh("VSHUFF32X4", "$0xb1, V%v, V%v", v, v))
	} else {
		m.apply(op, v, m.fresh("VPERM2F128", "$1, V%v, V%v", v, v))
	}
	m.apply(op, v, m.fresh("VPERMILPS", "$0x4e, V%v", v))
	m.apply(op, v, m.fresh("VPERMILPS", "$0xb1, V%v", v))
	m.op("VMOVSS", "X%v, %s", v, m.frame("ret"))
}

func (m *x86) startRows(first, stride integer, rows int) {
	m.rowPointers, m.rowStride = (rows+2)/3, stride
	m.op("MOVQ", "%s, %s", first, integer(integerCount))
	for i := integer(integerCount + 1); i < integerCount+integer(m.rowPointers); i++ {
		m.op("LEAQ", "(%s)(%s*2), %s", i-1, stride, i)
		m.add(i, stride)
	}
}

func (m *x86) input(row, offset int) *vector {
	operand := fmt.Sprintf("%d(%s)", offset, x86Integers[integerCount+row/3])
	if row%3 > 0 {
		operand += fmt.Sprintf("(%s*%d)", x86Integers[m.rowStride], row%3)
	}
	return m.broadcast(operand)
}

func (m *x86) advanceRows(bytes int) {
	for i := range m.rowPointers {
		m.addConstant(integer(integerCount+i), bytes)
	}
}

func (m *x86) loadIntegers(from address, t integerType) *vector {
	return m.fresh([]string{int8s: "VPMOVSXBD", uint8s: "VPMOVZXBD", uint16s: "VPMOVZXWD"}[t], "%s", from)
}

func (m *x86) toFloat(dst *vector) { m.op("VCVTDQ2PS", "V%v, V%v", dst, dst) }

// loadE4M3 moves each byte to the top of its pair. A shift that copies the sign
// then puts the exponent in place, and a mask clears that copy and the other byte.
func (m *x86) loadE4M3(from address, which int) []*vector {
	v := new(vector)
	m.op("VMOVUPS", "%s, Y%v", from, v)
	if which == 0 {
		m.op("VPSLLW", "$8, Y%v, Y%v", v, v)
	}
	m.op("VPSRAW", "$1, Y%v, Y%v", v, v)
	m.op("VANDPS", "Y%v, Y%v, Y%v", m.constant(float16sOfE4M3), v, v)
	if m.wide {
		m.op("VCVTPH2PS", "Y%v, Z%v", v, v)
		return []*vector{v}
	}
	low := m.fresh("VCVTPH2PS", "X%v", v)
	m.op("VEXTRACTF128", "$1, Y%v, X%v", v, v)
	m.op("VCVTPH2PS", "X%v, Y%v", v, v)
	return []*vector{low, v}
}

func (m *x86) table(entries [16]byte) *vector {
	return m.fresh(map[bool]string{false: "VBROADCASTF128", true: "VBROADCASTF32X4"}[m.wide], "%s", m.pooled(entries))
}

func (m *x86) lookUp(dst, table *vector) { m.op("VPSHUFB", "V%v, V%v, V%v", dst, table, dst) }

func (m *x86) storeInt16(to address, vectors []*vector, order *vector) {
	for _, v := range vectors {
		m.op("VCVTPS2DQ", "V%v, V%v", v, v)
	}
	v := vectors[0]
	if m.wide {
		m.op("VPMOVDW", "Z%v, Y%v", v, v)
	} else { // Packing works within halves, so the middle quarters must change places.
		m.op("VPACKSSDW", "Y%v, Y%v, Y%v", vectors[1], v, v)
		m.op("VPERMQ", "$0xd8, Y%v, Y%v", v, v)
	}
	m.op("VPSHUFB", "Y%v, Y%v, Y%v", order, v, v)
	m.op("VMOVUPS", "Y%v, %s", v, to)
}

func (m *x86) int16Sums() int                     { return 1 }
func (m *x86) totalInt16(parts []*vector) *vector { return parts[0] }

func (m *x86) dotInt16(parts []*vector, a, b *vector) {
	m.op("VPADDD", "V%v, V%v, V%v", m.fresh("VPMADDWD", "V%v, V%v", a, b), parts[0], parts[0])
}

func (m *x86) leave() {
	m.emit("VZEROUPPER")
	m.emit("RET")
}

func (m *x86) dotPairs(dst, a, b *vector) {
	m.emit("%s // VDPBF16PS Z%v, Z%v, Z%v", evex(0x52, dst, a, b), b, a, dst)
}

func (m *x86) storeBFloat16(to address, v *vector) {
	m.emit("%s // VCVTNEPS2BF16 Z%v, Y%v", evex(0x72, v, new(vector), v), v, v)
	m.op("VMOVUPS", "Y%v, %s", v, to)
}

// evex encodes EVEX.512.F3.0F38.W0 with three registers, which is the form of
// the BF16 instructions that Go's assembler lacks. The prefix holds the high
// bits of each register's number, inverted.
func evex(opcode int, dst, a, b *vector) late {
	return func() string {
		reg, vvvv, rm := dst.register, a.register, b.register
		not := func(register, bit int) int { return ^register >> bit & 1 }
		p0 := not(reg, 3)<<7 | not(rm, 4)<<6 | not(rm, 3)<<5 | not(reg, 4)<<4 | 0b10
		p1 := ^vvvv&15<<3 | 0b110
		p2 := 0b10<<5 | not(vvvv, 4)<<3
		modRM := 0b11<<6 | reg&7<<3 | rm&7
		return fmt.Sprintf("LONG $0x%02x%02x%02x62; WORD $0x%02x%02x", p2, p1, p0, modRM, opcode)
	}
}
