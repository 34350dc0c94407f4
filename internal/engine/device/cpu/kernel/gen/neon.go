package main

import "fmt"

// neon is the Advanced SIMD that every arm64 has. Go's assembler knows little
// of its floating point, so that is encoded here.
type neon struct{ *function }

// neonConstants points at the pool. The registers just below it are the linker's and the system's.
const neonConstants integer = 19

func newNEON(f *function) machine {
	f.emit("MOVD $constants<>(SB), R%d", neonConstants)
	return neon{f}
}

// instruction is the encoding of one on four float32 lanes, with its registers left as 0.
type instruction struct {
	name string
	bits uint32
}

var neonOperations = map[operation]instruction{
	add: {"FADD", 0x4e20d400}, subtract: {"FSUB", 0x4ea0d400}, multiply: {"FMUL", 0x6e20dc00}, divide: {"FDIV", 0x6e20fc00},
	and: {"AND", 0x4e201c00}, atLeast: {"FMAX", 0x4e20f400}, atMost: {"FMIN", 0x4ea0f400}, maxNumber: {"FMAXNM", 0x4e20c400},
}

// neonPairwise are the forms that combine neighbouring lanes.
var neonPairwise = map[operation]instruction{add: {"FADDP", 0x6e20d400}, maxNumber: {"FMAXNMP", 0x6e20c400}}

var (
	neonGreater = instruction{"FCMGT", 0x6ea0e400}
	neonWiden   = instruction{"FCVTL", 0x0e217800}
	neonNarrow  = instruction{"FCVTN", 0x0e216800}

	neonWidenHigh = instruction{"FCVTL2", 0x4e217800}
	neonToFloat   = instruction{"SCVTF", 0x4e21d800}
	neonToInteger = instruction{"FCVTNS", 0x4e21a800}

	// These take 16-bit numbers.
	neonHalve           = instruction{"SSHR #1", 0x4f1f0400}
	neonMultiplyAddLow  = instruction{"SMLAL", 0x0e608000}
	neonMultiplyAddHigh = instruction{"SMLAL2", 0x4e608000}
)

// neonExtensions each double the width of a vector's first integers.
var neonExtensions = map[integerType][]instruction{
	int8s:   {{"SXTL", 0x0f08a400}, {"SXTL", 0x0f10a400}},
	uint8s:  {{"UXTL", 0x2f08a400}, {"UXTL", 0x2f10a400}},
	uint16s: {{"UXTL", 0x2f10a400}},
}

// encode takes the registers in Arm's order, the destination first.
func (m neon) encode(in instruction, registers ...*vector) {
	format, operands := "%s // "+in.name, []any{late(func() string {
		bits := in.bits
		for i, v := range registers {
			bits |= uint32(v.register) << []int{0, 5, 16}[i]
		}
		return fmt.Sprintf("WORD $%#08x", bits)
	})}
	for _, v := range registers {
		format, operands = format+" V%v", append(operands, v)
	}
	m.emit(format, operands...)
}

// fresh is emit for an instruction whose last operand is a new vector.
func (m neon) fresh(format string, operands ...any) *vector {
	v := new(vector)
	m.emit(format, append(operands, v)...)
	return v
}

func (neon) lanes() int     { return 4 }
func (neon) registers() int { return 32 }

func (m neon) loadArgument(dst integer, name string) { m.emit("MOVD %s, R%d", m.frame(name), dst) }
func (m neon) add(dst, n integer)                    { m.emit("ADD R%d, R%d", n, dst) }
func (m neon) addConstant(dst integer, n int)        { m.emit("ADD $%d, R%d", n, dst) }

func (m neon) loadField(dst, pointer integer, offset string) {
	m.emit("MOVD %s(R%d), R%d", offset, pointer, dst)
}

func (m neon) prefetch(pointer, offset integer) {
	m.emit("WORD $%#08x // PRFM PLDL1KEEP, [R%d, R%d]", 0xf8a06800|int(offset)<<16|int(pointer)<<5, pointer, offset)
}

func (m neon) take(n, from integer) {
	m.emit("CMP R%d, R%d", n, from)
	m.emit("CSEL LT, R%d, R%d, R%d", from, n, n)
	m.emit("SUB R%d, R%d", n, from)
}

func (m neon) repeat(count integer, step int, body func()) {
	m.loop(func(done string) { m.emit("CBZ R%d, %s", count, done) }, func(again string) {
		body()
		m.emit("SUBS $%d, R%d", step, count)
		m.emit("BGT %s", again)
	})
}

func (m neon) zero() *vector                { return m.fresh("VMOVI $0, V%v.B16") }
func (m neon) constant(bits uint32) *vector { return m.table(repeated(bits)) }
func (m neon) table(entries [16]byte) *vector {
	return m.load(address{neonConstants, m.constants.offset(entries)})
}
func (m neon) load(from address) *vector {
	return m.fresh("FMOVQ %d(R%d), F%v", from.offset, from.base)
}
func (m neon) store(to address, v *vector) { m.emit("FMOVQ F%v, %d(R%d)", v, to.offset, to.base) }
func (m neon) clone(v *vector) *vector     { return m.fresh("VMOV V%v.B16, V%v.B16", v) }

func (m neon) apply(op operation, dst, v *vector) { m.encode(neonOperations[op], dst, dst, v) }
func (m neon) multiplyAdd(dst, a, b *vector)      { m.emit("VFMLA V%v.S4, V%v.S4, V%v.S4", a, b, dst) }
func (m neon) shiftLeft(dst *vector, bits int)    { m.emit("VSHL $%d, V%v.S4, V%v.S4", bits, dst, dst) }

func (m neon) shiftRight(dst *vector, bits, width int) {
	lanes := map[int]string{16: "H8", 32: "S4"}[width]
	m.emit("VUSHR $%d, V%v.%s, V%v.%s", bits, dst, lanes, dst, lanes)
}

func (m neon) argument(name string) *vector {
	return m.fresh("VDUP V%v.S[0], V%v.S4", m.fresh("FMOVS %s, F%v", m.frame(name)))
}

func (m neon) above(v, x, threshold *vector) *vector {
	mask := new(vector)
	m.encode(neonGreater, mask, x, threshold)
	m.apply(and, mask, v)
	return mask
}

func (m neon) result(op operation, v *vector) {
	m.encode(neonPairwise[op], v, v, v)
	m.encode(neonPairwise[op], v, v, v)
	m.emit("FMOVS F%v, %s", v, m.frame("ret"))
}

func (m neon) loadFloat16(from address) *vector {
	v := m.fresh("FMOVD %d(R%d), F%v", from.offset, from.base)
	m.encode(neonWiden, v, v)
	return v
}

func (m neon) storeFloat16(to address, v *vector) {
	m.encode(neonNarrow, v, v)
	m.emit("FMOVD F%v, %d(R%d)", v, to.offset, to.base)
}

func (m neon) loadIntegers(from address, t integerType) *vector {
	v := m.fresh("%s %d(R%d), F%v", map[bool]string{false: "FMOVS", true: "FMOVD"}[t == uint16s], from.offset, from.base)
	for _, in := range neonExtensions[t] {
		m.encode(in, v, v)
	}
	return v
}

func (m neon) toFloat(dst *vector) { m.encode(neonToFloat, dst, dst) }

// loadE4M3 works as x86's does.
func (m neon) loadE4M3(from address, which int) (vectors []*vector) {
	mask := m.constant(float16sOfE4M3)
	for offset := 0; offset < 2*stripLanes; offset += 16 {
		low, v := new(vector), m.load(from.plus(offset))
		if which == 0 {
			m.emit("VSHL $8, V%v.H8, V%v.H8", v, v)
		}
		m.encode(neonHalve, v, v)
		m.apply(and, v, mask)
		m.encode(neonWiden, low, v)
		m.encode(neonWidenHigh, v, v)
		vectors = append(vectors, low, v)
	}
	return vectors
}

func (m neon) lookUp(dst, table *vector) { m.emit("VTBL V%v.B16, [V%v.B16], V%v.B16", dst, table, dst) }

func (m neon) storeInt16(to address, vectors []*vector, order *vector) {
	for i := 0; i < len(vectors); i += 2 {
		v, high := vectors[i], vectors[i+1]
		m.encode(neonToInteger, v, v)
		m.encode(neonToInteger, high, high)
		m.emit("VUZP1 V%v.H8, V%v.H8, V%v.H8", high, v, v)
		m.emit("VTBL V%v.B16, [V%v.B16], V%v.B16", order, v, v)
		m.store(to.plus(8*i), v)
	}
}

// NEON has no dot product of pairs, so each half of a pair has its own sum until the group ends.

func (neon) int16Sums() int { return 2 }

func (m neon) dotInt16(parts []*vector, a, b *vector) {
	m.encode(neonMultiplyAddLow, parts[0], a, b)
	m.encode(neonMultiplyAddHigh, parts[1], a, b)
}

func (m neon) totalInt16(parts []*vector) *vector {
	m.emit("VADDP V%v.S4, V%v.S4, V%v.S4", parts[1], parts[0], parts[0])
	return parts[0]
}

// Each row has a pointer of its own, which reading an input advances.

func (m neon) startRows(first, stride integer, rows int) {
	m.emit("MOVD R%d, R%d", first, integerCount)
	for row := 1; row < rows; row++ {
		m.emit("ADD R%d, R%d, R%d", stride, integerCount+row-1, integerCount+row)
	}
}

func (m neon) input(row, _ int) *vector { return m.fresh("VLD1R.P 4(R%d), [V%v.S4]", integerCount+row) }
func (neon) advanceRows(int)            {}
func (m neon) leave()                   { m.emit("RET") }
