package cpu

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/layout"
)

// matrix is weights in panels of kernel.Width rows. A panel is two strips whose
// lines alternate, so a product reads it from end to end, and the same layout
// serves one token or hundreds. A gated matrix's panels alternate between the
// gate's and the up projection's.
type matrix struct {
	dtype      dtype.Type
	rows, cols int
	gated      bool
	lines      int // In each strip.
	data       []byte
}

// panelStep is the bytes from one line of a panel's strip to the next.
const panelStep = 2 * kernel.LineBytes

// vector is a norm's weight or a bias, widened to float32. Its values have the
// places that a matrix's rows have.
type vector struct {
	cols  int
	gated bool
	data  []float32
}

// place gives the position, among all the panels' rows, of row i of n.
func place(i, n int, gated bool) int {
	if !gated {
		return i
	}
	half, i := i/(n/2), i%(n/2)
	return (i/kernel.Width*2+half)*kernel.Width + i%kernel.Width
}

func (m *matrix) panel(i int) []byte { return m.data[i*m.lines*panelStep:][:m.lines*panelStep] }

// find gives the strip that holds a row, and the row's lane in it.
func (m *matrix) find(row int) (strip kernel.Strip, lane int) {
	at := place(row, m.rows, m.gated)
	data := m.panel(at / kernel.Width)[at%kernel.Width/kernel.Lanes*kernel.LineBytes:]
	return kernel.Strip{Type: m.dtype, Data: data, Step: panelStep}, at % kernel.Lanes
}

func (m *matrix) read(dst []float32, row int) {
	strip, lane := m.find(row)
	strip.Lane(dst[:m.cols], lane)
}

func (m *matrix) write(row, col int, tile device.Tile) {
	stride, bytes := tile.Stride*m.dtype.Size(), tile.Cols*m.dtype.Size()
	for i := 0; i < tile.Rows; {
		strip, lane := m.find(row + i)
		// The gate's last row isn't beside the up projection's first.
		neighbours := place(row+i+kernel.Quad-1, m.rows, m.gated) == place(row+i, m.rows, m.gated)+kernel.Quad-1
		if neighbours && i+kernel.Quad <= tile.Rows && lane%kernel.Quad == 0 {
			strip.SetQuad(lane, col, tile.Data[i*stride:], stride, bytes)
			i += kernel.Quad
		} else {
			strip.SetLane(lane, col, tile.Data[i*stride:][:bytes])
			i++
		}
	}
}

func (r *rank) Matrix(s layout.Shape) (device.Matrix, error) {
	data, err := r.allocate(device.Weights, r.rules.MatrixBytes(s))
	if s.Use.IsVector() {
		return &vector{cols: s.Cols, gated: s.Use == layout.GatedVector, data: kernel.View[float32](data)}, err
	}
	return &matrix{dtype: r.plan.DType, rows: s.Rows, cols: s.Cols, gated: s.Use == layout.Gated, lines: kernel.Lines(r.plan.DType, s.Cols), data: data}, err
}

// uploader packs each tile as it is put, so one stage is all that it needs.
type uploader struct {
	dtype  dtype.Type
	memory arena
	stage  []byte
}

func (g *group) Uploader() (device.Uploader, error) {
	u := &uploader{dtype: g.plan.DType}
	var err error
	u.stage, err = u.memory.allocate(device.StageBytes)
	return u, err
}

func (u *uploader) Stage() ([]byte, error) { return u.stage, nil }

func (u *uploader) Close() error { return u.memory.release() }

func (u *uploader) Put(dst device.Matrix, row, col int, tile device.Tile) error {
	fits := func(rows, cols int) error {
		if row < 0 || col < 0 || row+tile.Rows > rows || col+tile.Cols > cols {
			return fmt.Errorf("a [%d, %d] tile at (%d, %d) lies outside its [%d, %d] matrix", tile.Rows, tile.Cols, row, col, rows, cols)
		}
		return nil
	}
	switch dst := dst.(type) {
	case *vector:
		if err := fits(1, dst.cols); err != nil {
			return err
		}
		for i := range tile.Rows * tile.Cols {
			dst.data[place(col+i, dst.cols, dst.gated)] = u.dtype.Get(tile.Data, i)
		}
	case *matrix:
		if err := fits(dst.rows, dst.cols); err != nil {
			return err
		}
		dst.write(row, col, tile)
	default:
		return fmt.Errorf("a %T is not one of the CPU's matrices", dst)
	}
	return nil
}
