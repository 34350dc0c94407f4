package kernel

import "github.com/hotseat/hotseat/internal/dtype"

// Decoding E4M3 takes most of the time of a tile's multiplications, and every pass would repeat it.
// So for many rows in a 16-bit plan, a chunk of the panel is widened to float32 once, with its
// scales, and the float32 tiles multiply by that. A float32 plan must sum in one order whatever the rows.

const (
	chunkInputs = 4 * longestGroup

	// widenAfter is how many passes make it worth widening.
	widenAfter = 2
)

// Widened is one thread's room for a widened chunk.
type Widened struct {
	weights [chunkInputs * Width]float32
	sums    [mostRows * Width]float32
	product Product
}

// mostRows is the most that any tile takes.
const mostRows = 12

var noBias [Width]float32

// multiplyWidened is Multiply, once p.panel is prepared.
func (q *quantization) multiplyWidened(p *Product, rows int) {
	const inputsPerLine, chunkLines = 4, chunkInputs / 4
	room, lines, m := p.Room, p.Lines, q.set.Multiplier(dtype.Float32)
	for row := range rows {
		copy(p.Out[row*p.OutStride:], p.Bias[:])
	}
	room.product = Product{
		OutStride: Width, Bias: &noBias, XStride: p.XStride,
		W: View[byte](room.weights[:]), Runs: oneRun, Step: 2 * LineBytes, Second: LineBytes,
	}
	p.ahead, p.drift = p.Ahead, 0
	for first := 0; first < lines; first += chunkLines {
		p.Lines, p.panel.values = min(chunkLines, lines-first), p.W[first*2*LineBytes:]
		if p.panel.scaleStep > 0 {
			p.panel.scales = p.Scales[first/p.panel.groupLines*p.panel.scaleStep:]
		}
		q.widen(p, room.weights[:])
		room.product.Lines = p.Lines * inputsPerLine
		for row, passes := 0, (rows+m.Rows()-1)/m.Rows(); passes > 0; passes-- {
			n := (rows - row + passes - 1) / passes
			m.tiles[n-1](&room.product, room.sums[:n*Width], p.X[row*p.XStride+4*first*inputsPerLine:])
			for i := range n {
				q.set.Add(p.Out[(row+i)*p.OutStride:][:Width], room.sums[i*Width:])
			}
			row += n
		}
	}
	p.Lines = lines
}

var oneRun = []int{0}
