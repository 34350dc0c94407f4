package quant

import "github.com/hotseat/hotseat/internal/hf/arch"

// Packing says how a stored tensor holds one plane of a matrix. Every format's tensors are described this way.
//
// The tensor is Lines lines of Length numbers, with no gaps. Numbers of four or eight bits
// fill a byte or a 32-bit word from its lowest bits. The plane's number at (row, col) is number
//
//	Index(line, along), where line, along = (First+row)/Tall, col/Wide, or the reverse if Transposed.
type Packing struct {
	Plane arch.Plane
	Code  Code
	Bits  int // Of each number.

	Lines, Length int
	Transposed    bool // A line runs down the matrix, not across it.
	Weave         int  // So many lines in a row take turns, a number each, to fill a word. It is 1 if a word lies along a line.

	Tall, Wide int // Each number stands for so many of the plane's rows and columns.
	First      int // How many rows of other parameters come before this one's, in a fused tensor.
}

// Code is what separates a stored number from the one that a device takes.
type Code uint8

// The codes.
const (
	Verbatim   Code = iota
	Float           // It may need rounding to another type. Among values, it is a weight that has yet to be quantized.
	Reciprocal      // A Float that divides the weights.
	Exponent        // An E8M0 that stands in for a Float.
	Signed          // An int8, which is centred on zero, not on half of the values' range.
	Shuffled        // A word holds numbers 0, 2, 4, 6, 1, 3, 5 and 7 of its eight, as in AWQ.
	LessOne         // One was subtracted from each number of a word, by a single subtraction that may borrow, as in GPTQ.
)

// Index counts the numbers that are stored before one. It is the sum of Index(line, 0) and Index(0, along).
func (p *Packing) Index(line, along int) int {
	if p.Code == Shuffled {
		along = along&^7 | along&1<<2 | along&7>>1
	}
	return (line/p.Weave*p.Length+along)*p.Weave + line%p.Weave
}

// Interlocked reports whether the plane's values are stored by column, several to a word, as AWQ's and GPTQ's are.
func (p *Packing) Interlocked() bool {
	return p.Plane == arch.ValuePlane && p.Transposed && (p.Code == Shuffled || p.Weave > 1)
}

// Bytes is the size of so many lines, which must be a multiple of Weave.
func (p *Packing) Bytes(lines int) int64 { return int64(lines) * int64(p.Length) * int64(p.Bits) / 8 }
