package main

// machine is what the kernels ask of a processor. Its methods add instructions
// to one function. Those that take a dst change it in place.
type machine interface {
	integers
	quantizedMachine

	lanes() int     // Of float32 in a vector.
	registers() int // For vectors.

	zero() *vector
	constant(bits uint32) *vector // In every lane.
	argument(name string) *vector // A float32, in every lane.
	load(from address) *vector
	store(to address, v *vector)
	clone(v *vector) *vector

	apply(op operation, dst, v *vector) // dst = dst op v
	multiplyAdd(dst, a, b *vector)      // dst += a·b, rounded once.
	shiftLeft(dst *vector, bits int)
	shiftRight(dst *vector, bits, width int) // Of unsigned numbers of 16 or 32 bits.
	above(v, x, threshold *vector) *vector   // v where x > threshold, and 0 elsewhere.
	result(op operation, v *vector)          // Returns op over all of v's lanes.

	loadFloat16(from address) *vector
	storeFloat16(to address, v *vector)

	// A product walks several rows of inputs together. It reads each row's in
	// order, at an offset from where it was last advanced to.
	startRows(first, stride integer, rows int)
	input(row, offset int) *vector // 32 bits, in every lane.
	advanceRows(bytes int)

	leave()
}

// integers is the part of a machine that counts and addresses.
type integers interface {
	loadArgument(dst integer, name string)
	loadField(dst, pointer integer, offset string)
	add(dst, n integer)
	addConstant(dst integer, n int)
	take(n, from integer) // Lowers n to at most from, and then from by n.
	prefetch(pointer, offset integer)
	// repeat runs body while count is positive, taking step from it each time.
	repeat(count integer, step int, body func())
}

// quantizedMachine is the part of a machine that decodes quantized numbers and multiplies int16s.
type quantizedMachine interface {
	loadIntegers(from address, t integerType) *vector // One for each lane, as int32.
	toFloat(dst *vector)                              // From int32.

	// loadE4M3 reads a strip's worth of pairs of bytes, and gives the first or the
	// second of each. It widens them as float16s, so they are 256 times too small.
	loadE4M3(from address, which int) []*vector

	table(entries [16]byte) *vector
	lookUp(dst, table *vector) // Replaces each byte, which is below 16, with that entry.

	// storeInt16 stores a strip's worth of whole numbers. order is a table that rearranges the bytes of every 8.
	storeInt16(to address, vectors []*vector, order *vector)

	// dotInt16 adds the dot product of each lane's pairs to its int32 sum.
	// A vector of those is kept in int16Sums parts, which start as zeros and which totalInt16 joins.
	dotInt16(parts []*vector, a, b *vector)
	int16Sums() int
	totalInt16(parts []*vector) *vector
}

// bfloat16Machine is a machine with arithmetic on bfloat16.
type bfloat16Machine interface {
	dotPairs(dst, a, b *vector) // Each lane of dst gains the dot product of a pair.
	storeBFloat16(to address, v *vector)
}

// integer is a general register. A kernel may use the first integerCount, and
// a machine keeps those after them for its rows.
type integer int

const integerCount = 10

type address struct {
	base   integer
	offset int
}

func (a address) plus(bytes int) address { return address{a.base, a.offset + bytes} }

type integerType int

const (
	int8s integerType = iota
	uint8s
	uint16s
)

type operation int

const (
	add operation = iota
	subtract
	multiply
	divide
	and
	atLeast   // The greater. A NaN in dst stays.
	atMost    // The lesser. A NaN in dst stays.
	maxNumber // The greater. A NaN in v is ignored.
)
