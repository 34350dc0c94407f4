package cuda

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// matrix is [rows, stride] narrow values, or the tiles of quantized.cuh. The two
// halves of a gated matrix, or of a gated vector's one row, are each padded by themselves.
// A stack is count of those, one below the other.
type matrix struct {
	card         *card
	at           nvidia.Address
	rows, stride int
	count        int // 1 unless it is a stack.
	use          layout.Use
	half         int // The unpadded size of each half, or 0.

	format      arch.Format
	kernels     *formatKernels // Nil unless it is tiled.
	blockScales bool           // As in quantized.cuh's Product. An adapted copy does without.
	slots       *slots         // Nil unless it is adapted.
	follower    *matrix        // The one that a step last multiplied by next, if any.
}

func (r *rank) Matrix(s layout.Shape) (_ device.Matrix, err error) {
	c := r.card
	m := &matrix{card: c, count: s.Copies(), use: s.Use, format: s.Format}
	switch m.rows, m.stride = rules.Stored(s); s.Use {
	case layout.Gated:
		m.half = s.Rows / 2
	case layout.GatedVector:
		m.half = s.Cols / 2
	}
	if m.at, err = r.allocate(device.Weights, m.count*rules.MatrixBytes(s), c.takeZeroed); err == nil && rules.Tiled(s) {
		m.kernels, c.tiled = c.kernelsOfFormat(s.Format, s.Count > 0), append(c.tiled, m)
		if s.Count > 0 {
			c.expertKernels()
		}
	} else if !s.Use.IsVector() && c.variant.hopper() {
		c.inRows = c.kernelsOfFormat(arch.Format{}, false)
	}
	return m, err
}

// addressOf gives a matrix's address, or 0 for none.
func addressOf(m device.Matrix) nvidia.Address {
	if m == nil {
		return 0
	}
	return m.(*matrix).at
}

func (m *matrix) panels() int     { return m.rows / layout.TileRows }
func (m *matrix) strips() int     { return m.rows / 16 }
func (m *matrix) tiles() int      { return ceilDiv(m.stride, layout.TileCols) } // In a panel.
func (m *matrix) panelBytes() int { return m.tiles() * layout.TileBytes(m.format) }

// rowScales gives the address of a quantized matrix's row scales, or 0 if it has none.
func (m *matrix) rowScales() nvidia.Address {
	if !m.format.RowScales {
		return 0
	}
	return m.at.Plus(m.count * m.panels() * m.panelBytes())
}

// halves says where an upload puts each half of a plane of a stack's matrix, and the bytes from one
// of its rows to the next. A matrix that isn't gated is all second half.
//
// A tiled matrix's rows arrive whole: values, scales and zero points side by side, and each gate's row just
// above its up projection's. Every panel is then in its own place, so arrangeWeights can work a few at a time.
func (m *matrix) halves(index int, plane arch.Plane) (first, second nvidia.Address, pitch int) {
	up, above := layout.Padded(m.half), index*m.rows
	switch {
	case m.kernels == nil:
		pitch = m.stride * m.format.Values.Bits(m.card.variant.dtype) / 8
		if first = m.at.Plus(above * pitch); m.use == layout.GatedVector {
			return first, first.Plus(up * narrowBytes), pitch
		}
		return first, first.Plus(up * pitch), pitch
	case plane == arch.RowScalePlane:
		return m.rowScales().Plus(4 * above), m.rowScales().Plus(4 * (above + up)), 4
	}
	pitch = m.panelBytes() / layout.TileRows
	if first = m.at.Plus(above*pitch + m.tiles()*layout.TileRowBytes(m.format, plane)); m.use == layout.Gated {
		return first, first.Plus(pitch), 2 * pitch
	}
	return first, first, pitch
}

// arrangeWeights turns the uploaded rows of every tiled matrix into tiles, by way of scratch space, and finds which have block scales.
func (c *card) arrangeWeights() error {
	if len(c.tiled) == 0 {
		return nil
	}
	const threads, chunkBytes = 256, 16 << 20 // A chunk stays in L2 between the copy and the kernel.
	varied, variedAt := make([]byte, len(c.tiled)), c.scratchFor(layout.WarmUp, len(c.tiled))
	c.stream.Zero(variedAt, len(varied))
	for i, m := range c.tiled {
		all, step := m.count*m.panels(), max(1, chunkBytes/m.panelBytes())
		for first := 0; first < all; first += step {
			panels, at := min(step, all-first), m.at.Plus(first*m.panelBytes())
			copied := c.scratchFor(layout.Partials, panels*m.panelBytes())
			c.stream.Copy(copied, at, panels*m.panelBytes())
			c.stream.Launch(m.kernels.arrangeWeights, nvidia.Grid{X: m.tiles(), Y: panels, Threads: threads}, at, copied, variedAt.Plus(i))
		}
	}
	c.stream.Read(varied, variedAt)
	for i, m := range c.tiled {
		m.blockScales = varied[i] == 0
	}
	return c.stream.Err()
}
