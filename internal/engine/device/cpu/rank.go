package cpu

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/layout"
)

// The layout package counts bytes by the kernels' sizes. These compile only if the two agree.
var (
	_ [layout.CacheLine]struct{} = [kernel.LineBytes]struct{}{}
	_ [layout.Lanes]struct{}     = [kernel.Lanes]struct{}{}
	_ [layout.PanelRows]struct{} = [kernel.Width]struct{}{}
)

// rank is one rank's memory and, once forward has been recorded, its program.
type rank struct {
	*group
	device.Budget
	index int // Among all the plan's ranks.

	scratch   [layout.Regions][]byte
	staged    []byte    // The Input region: a product's left side, or attention's partial results.
	partial   []float32 // The Terms region: this rank's term of a sum over all ranks.
	caches    []*cache
	states    *states // Nil if the model has none.
	rotaries  []*rotary
	predictor *predictor // Nil if the model has none.

	program []phase
	misuse  error // The first operation that was recorded with the wrong arguments.
}

// allocate gives zeroed memory, if the plan has room for it.
func (r *rank) allocate(category device.Category, bytes int) ([]byte, error) {
	if err := r.Charge(category, bytes); err != nil {
		return nil, fmt.Errorf("rank %d: %w", r.index, err)
	}
	return r.memory.allocate(bytes)
}

func (r *rank) allocScratch() (err error) {
	for region, bytes := range r.rules.Scratch(r.Plan.Widths, r.plan.Batch()) {
		if r.scratch[region], err = r.allocate(device.Workspace, bytes); err != nil {
			return err
		}
	}
	r.staged, r.partial = r.scratch[layout.Input], kernel.View[float32](r.scratch[layout.Terms])
	return nil
}

// buffer is float32 activations, whatever precision was asked for.
type buffer struct {
	extent layout.Extent
	cols   int
	stride int // A whole number of a product's widths.
	data   []float32
}

func (b *buffer) row(i int) []float32 { return b.data[i*b.stride:][:b.cols] }

func (r *rank) Buffer(extent layout.Extent, cols int, precision layout.Precision) (device.Buffer, error) {
	return r.newBuffer(extent, cols, r.rules.BufferBytes(r.plan.Batch().Rows(extent), cols, precision))
}

func (r *rank) newBuffer(extent layout.Extent, cols, bytes int) (*buffer, error) {
	memory, err := r.allocate(device.Workspace, bytes)
	return &buffer{extent: extent, cols: cols, stride: r.rules.Stride(cols), data: kernel.View[float32](memory)}, err
}

func (r *rank) Write(dst device.Buffer, values []float32) error {
	b := dst.(*buffer)
	for i := range len(values) / b.cols {
		copy(b.row(i), values[i*b.cols:])
	}
	return nil
}

func (r *rank) Read(values []float32, src device.Buffer) error {
	b := src.(*buffer)
	for i := range len(values) / b.cols {
		copy(values[i*b.cols:], b.row(i))
	}
	return nil
}
