package kernel

import "github.com/hotseat/hotseat/internal/dtype"

// Width is how many outputs a Product gives each row: two strips' worth.
const Width = 2 * Lanes

// Product describes Out = Bias + X·Wᵀ, where W is two strips. Each output is
// one running sum, in order of input.
type Product struct {
	Out       []float32 // [rows, Width]
	OutStride int       // In values.
	Bias      *[Width]float32

	X       []byte // [rows, inputs], of the Multiplier's Operand type.
	XStride int    // In bytes.

	// The first strip is in runs of Lines lines, which start at the offsets in
	// Runs: one run for a weight, one for each block of a cache's values.
	W      []byte
	Runs   []int
	Lines  int
	Step   int // Bytes from one line of a run to the next.
	Second int // Bytes from a line of the first strip to the second's.
	Ahead  int // Bytes from a line to one that will be wanted soon. It need not exist.

	// A quantized W is a panel: one run, whose two strips' lines alternate. These
	// are its other planes, as SetFactors writes them, or empty if it lacks them.
	Scales, Zeros, RowScales []byte
	Room                     *Widened
	panel                    panel

	// What a tile prefetches: ahead of its first line, and drift more at each one after.
	ahead, drift int
}

// Multiplier computes Products for weights of one type.
type Multiplier struct {
	// Operand is the type of X: bfloat16 where the processor multiplies those, else float32.
	// A quantized one may stage its rows as int16, which takes less room than that.
	Operand dtype.Type

	tiles        []tile        // Element i takes i+1 rows.
	quantization *quantization // Nil for plain weights.
}

// A tile multiplies as many rows as have their sums in registers at once.
// It takes out and x in place of the Product's.
type tile func(p *Product, out []float32, x []byte)

// Rows is the most rows that share one pass over W.
func (m Multiplier) Rows() int { return len(m.tiles) }

// Stage writes a row of X for a multiplier, and fills the rest of dst.
func (s *Set) Stage(dst []byte, x []float32, m *Multiplier) {
	if q := m.quantization; q != nil && q.greatest > 0 {
		s.stageInt16(dst, x, q)
		return
	}
	n := len(s.Encode(dst, x, m.Operand))
	clear(dst[n:]) // A line takes two inputs, also the last of an odd number.
}

// Multiply computes p for a number of rows, in passes of nearly equal size.
//
// Only the first pass over W has to wait for memory. So each prefetches its share
// of what follows W, and memory works at an even pace all through the arithmetic.
func (m Multiplier) Multiply(p *Product, rows int) {
	if q := m.quantization; q != nil {
		if q.prepare(p); q.widen != nil && rows > widenAfter*m.Rows() {
			q.multiplyWidened(p, rows)
			return
		}
	}
	p.ahead, p.drift = p.Ahead, 0
	if rows <= m.Rows() {
		m.pass(p, 0, rows)
		return
	}
	passes := (rows + m.Rows() - 1) / m.Rows()
	share := p.Lines * p.Step / passes
	p.ahead, p.drift = p.Ahead+(passes-1)*share, (p.Step+passes-1)/passes-p.Step
	for row := 0; passes > 0; passes-- {
		n := (rows - row + passes - 1) / passes
		m.pass(p, row, n)
		row, p.ahead = row+n, p.ahead+share
	}
}

func (m Multiplier) pass(p *Product, first, rows int) {
	m.tiles[rows-1](p, p.Out[first*p.OutStride:][:(rows-1)*p.OutStride+Width], p.X[first*p.XStride:])
}
