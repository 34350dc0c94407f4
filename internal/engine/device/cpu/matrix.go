package cpu

import (
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// matrix is weights in panels of kernel.Width rows. A panel's values are two strips
// whose lines alternate, so a product reads it from end to end, and the same layout
// serves one token or hundreds. A gated matrix's panels alternate between the
// gate's and the up projection's. In a stack, each plane has one matrix after another.
type matrix struct {
	format     arch.Format
	dtype      dtype.Type
	rows, cols int
	copies     int // As in layout.Shape.
	gated      bool
	lines      int // In each strip.
	planes     [arch.RowScalePlane + 1]plane
	lora       *lora // Nil unless Adapt gave this handle.
}

// plane is one of a matrix's planes, a panel after another. It is empty if the format lacks it.
type plane struct {
	data                    []byte
	matrixBytes, panelBytes int
}

// panel gives a panel of one of a stack's matrices.
func (p *plane) panel(index, i int) []byte {
	return p.data[index*p.matrixBytes+i*p.panelBytes:][:p.panelBytes]
}

// panelStep is the bytes from one line of a panel's strip to the next.
const panelStep = 2 * kernel.LineBytes

// vector is a norm's weight or a bias, widened to float32. Its values have the
// places that a matrix's rows have.
type vector struct {
	dtype  dtype.Type // Of the tiles that fill it.
	cols   int
	copies int
	gated  bool
	data   []float32
	offset float32 // What a norm has added to the values.
}

// at gives one of a stack's vectors.
func (v *vector) at(index int) []float32 {
	size := len(v.data) / v.copies
	return v.data[index*size:][:size]
}

// place gives the position, among all the panels' rows, of row i of n.
func place(i, n int, gated bool) int {
	if !gated {
		return i
	}
	half, i := i/(n/2), i%(n/2)
	return (i/kernel.Width*2+half)*kernel.Width + i%kernel.Width
}

// find gives the strip that holds a row's values, and the row's lane in it.
func (m *matrix) find(index, row int) (strip kernel.Strip, lane int) {
	at := place(row, m.rows, m.gated)
	data := m.planes[arch.ValuePlane].panel(index, at/kernel.Width)[at%kernel.Width/kernel.Lanes*kernel.LineBytes:]
	return kernel.Strip{Type: kernel.StripType(m.format.Values, m.dtype), Data: data, Step: panelStep}, at % kernel.Lanes
}

func (m *matrix) read(dst []float32, row int) {
	strip, lane := m.find(0, row)
	strip.Lane(dst[:m.cols], lane)
}

func (m *matrix) writeValues(row, col int, tile device.Tile) {
	bits := m.format.Values.Bits(m.dtype)
	stride, bytes := tile.Stride*bits/8, tile.Cols*bits/8
	col = col * bits / 8 / kernel.StripType(m.format.Values, m.dtype).Size()
	for i := 0; i < tile.Rows; {
		strip, lane := m.find(tile.Index, row+i)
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

// writeFactors writes a tile of scales or zero points.
func (m *matrix) writeFactors(row, col int, tile device.Tile) {
	size := m.format.Encoding(tile.Plane).Bits(m.dtype) / 8
	for i := range tile.Rows {
		at := place(row+i, m.rows, m.gated)
		panel := m.planes[tile.Plane].panel(tile.Index, at/kernel.Width)
		kernel.SetFactors(panel, size, at%kernel.Width, col, tile.Data[i*tile.Stride*size:][:tile.Cols*size])
	}
}

func (r *rank) Matrix(s layout.Shape) (device.Matrix, error) {
	data, err := r.allocate(device.Weights, s.Copies()*r.rules.MatrixBytes(s))
	if err != nil {
		return nil, err
	}
	if s.Use.IsVector() {
		given := r.plan.DType
		if s.Format.Values == arch.Float32 {
			given = dtype.Float32
		}
		return &vector{cols: s.Cols, copies: s.Copies(), gated: s.Use == layout.GatedVector, dtype: given, data: kernel.View[float32](data)}, nil
	}
	m := &matrix{format: s.Format, dtype: r.plan.DType, rows: s.Rows, cols: s.Cols, copies: s.Copies(), gated: s.Use == layout.Gated}
	for _, p := range s.Format.Planes() {
		bytes := r.rules.PlaneBytes(s, p)
		m.planes[p], data = plane{data[:m.copies*bytes], bytes, r.rules.PanelBytes(s, p)}, data[m.copies*bytes:]
	}
	m.lines = m.planes[arch.ValuePlane].panelBytes / panelStep
	return m, nil
}

// uploader packs each tile as it is put, so one stage is all that it needs.
type uploader struct {
	memory arena
	stage  []byte
}

func (g *group) Uploader() (device.Uploader, error) {
	u := new(uploader)
	var err error
	u.stage, err = u.memory.allocate(device.StageBytes)
	return u, err
}

func (u *uploader) Stage() ([]byte, error) { return u.stage, nil }

func (u *uploader) Flush() error { return nil }

func (u *uploader) Close() error { return u.memory.release() }

func (u *uploader) Put(dst device.Matrix, row, col int, tile device.Tile) error {
	fits := func(copies, rows, cols int) error {
		if tile.Index < 0 || tile.Index >= copies {
			return fmt.Errorf("a stack of %d has no matrix %d", copies, tile.Index)
		}
		if row < 0 || col < 0 || row+tile.Rows > rows || col+tile.Cols > cols {
			return fmt.Errorf("a [%d, %d] tile at (%d, %d) lies outside its [%d, %d] matrix", tile.Rows, tile.Cols, row, col, rows, cols)
		}
		return nil
	}
	switch dst := dst.(type) {
	case *vector:
		if err := fits(dst.copies, 1, dst.cols); err != nil {
			return err
		}
		values := dst.at(tile.Index)
		for i := range tile.Rows * tile.Cols {
			values[place(col+i, dst.cols, dst.gated)] = dst.dtype.Get(tile.Data, i)
		}
	case *matrix:
		if !slices.Contains(dst.format.Planes(), tile.Plane) {
			return fmt.Errorf("a matrix of %v has no plane %d", dst.format, tile.Plane)
		}
		if err := fits(dst.copies, dst.rows, dst.format.Cols(tile.Plane, dst.cols)); err != nil {
			return err
		}
		switch {
		case tile.Plane != arch.ValuePlane:
			dst.writeFactors(row, col, tile)
		case dst.format.Quantized() && (col|tile.Cols|tile.Stride)%arch.PackedRun != 0:
			return fmt.Errorf("a tile of %d quantized values from column %d, with a stride of %d, splits a run of %d", tile.Cols, col, tile.Stride, arch.PackedRun)
		default:
			dst.writeValues(row, col, tile)
		}
	default:
		return fmt.Errorf("a %T is not one of the CPU's matrices", dst)
	}
	return nil
}
