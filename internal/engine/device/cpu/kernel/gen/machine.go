package main

// machine is what the kernels ask of a processor. Its methods add instructions
// to one function. Those that take a dst change it in place.
type machine interface {
	integers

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
	above(v, x, threshold *vector) *vector // v where x > threshold, and 0 elsewhere.
	result(op operation, v *vector)        // Returns op over all of v's lanes.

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
	prefetch(pointer, offset integer)
	// repeat runs body while count is positive, taking step from it each time.
	repeat(count integer, step int, body func())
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
