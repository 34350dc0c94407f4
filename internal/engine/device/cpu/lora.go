package cpu

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// lora is a matrix's slots for adapters. B has the panels of the matrix itself, so the task
// that makes a panel's outputs adds the adapters' terms while those are still in its cache.
type lora struct {
	layout.LoRA
	a, b       *matrix
	multiplier kernel.Multiplier
}

func (r *rank) Adapt(weight device.Matrix, shape layout.LoRA) (device.Adapted, error) {
	m, ok := weight.(*matrix)
	if !ok || m.rows != shape.Rows || m.cols != shape.Cols || m.copies != 1 || shape.Slots != r.plan.Slots {
		return device.Adapted{}, fmt.Errorf("the slots %+v are not those of this matrix and plan", shape)
	}
	aShape, bShape := r.rules.LoRAShapes(shape)
	aShape.Count, bShape.Count = shape.Count, shape.Count
	a, err := r.Matrix(aShape)
	if err != nil {
		return device.Adapted{}, err
	}
	b, err := r.Matrix(bShape)
	if err != nil {
		return device.Adapted{}, err
	}
	adapted := *m
	adapted.lora = &lora{shape, a.(*matrix), b.(*matrix), r.kernels.Multiplier(m.dtype)}
	return device.Adapted{Matrix: &adapted, A: a, B: b}, nil
}

// changedBy reports whether an adapter has anything for the matrix.
func (l *lora) changedBy(adapter device.Adapter) bool {
	return adapter.Rank > 0 && adapter.Kinds&l.Kind != 0
}

// multiply sets out, [rows, kernel.Width], to the product of staged rows and the first columns of one of a slot's panels.
func (l *lora) multiply(w *worker, out []float32, x []byte, xStride, rows int, panel []byte, cols int) {
	w.product = kernel.Product{
		Out: out, OutStride: kernel.Width, Bias: &noBias, X: x, XStride: xStride,
		W: panel, Runs: oneRun, Lines: kernel.Lines(l.a.dtype, cols), Step: panelStep, Second: kernel.LineBytes, Ahead: weightsAhead,
	}
	l.multiplier.Multiply(&w.product, rows)
}

// addToEmbedding adds an adapter's term to a row of the table.
func (r *rank) addToEmbedding(w *worker, term []float32, l *lora, adapter device.Adapter, row int) {
	shrunk := w.gate[:adapter.Rank]
	strip, lane := l.a.find(adapter.Slot, row)
	strip.Lane(shrunk, lane)
	staged := r.kernels.Encode(kernel.View[byte](w.up), shrunk, l.multiplier.Operand)
	for col := 0; col < len(term); col += kernel.Width {
		l.multiply(w, w.term, staged, 0, 1, l.b.planes[arch.ValuePlane].panel(adapter.Slot, col/kernel.Width), adapter.Rank)
		r.kernels.Add(term[col:min(col+kernel.Width, len(term))], w.term)
	}
}

// An adapterRun is consecutive rows, at most bandRows, that have one adapter.
type adapterRun struct {
	device.Adapter
	first, rows int
}

// adapterOf gives the adapter of one of an extent's rows.
func (s *step) adapterOf(extent layout.Extent, row int) device.Adapter {
	if extent == layout.PerOutput {
		row = s.Outputs[row].Row
	}
	return s.rows[row].seq.Adapter
}

// findAdapterRuns lists, for each extent, the rows that have an adapter.
func (s *step) findAdapterRuns() {
	for extent, runs := range s.adapterRuns {
		runs = runs[:0]
		for row := range s.count(layout.Extent(extent)) {
			switch adapter, last := s.adapterOf(layout.Extent(extent), row), len(runs)-1; {
			case adapter.Rank == 0:
			case last >= 0 && runs[last].Adapter == adapter && runs[last].first+runs[last].rows == row && runs[last].rows < bandRows:
				runs[last].rows++
			default:
				runs = append(runs, adapterRun{adapter, row, 1})
			}
		}
		s.adapterRuns[extent] = runs
	}
}

// adaptation is the adapters' share of one product: x·Aᵀ in a phase of its own, and then that times Bᵀ in the product's tasks.
type adaptation struct {
	*lora
	rank   *rank
	extent layout.Extent

	// Both are staged rows. A quantized weight's own may be in another type, so x is staged a second time.
	x, shrunk             []byte
	xStride, shrunkStride int
}

func (r *rank) newAdaptation(l *lora, extent layout.Extent) *adaptation {
	size, rows, scratch := l.multiplier.Operand.Size(), r.plan.Batch().Rows(extent), r.scratch[layout.Shrunk]
	a := &adaptation{lora: l, rank: r, extent: extent, xStride: r.rules.StagedStride(l.Cols, size), shrunkStride: r.rules.StagedStride(l.a.rows, size)}
	if r.require(!l.Table && rows*(a.xStride+a.shrunkStride) <= len(scratch), "a product with the slots %+v, beyond the plan's widths", l.LoRA); r.misuse == nil {
		a.x, a.shrunk = scratch, scratch[rows*a.xStride:]
	}
	return a
}

func (a *adaptation) stage(row int, x []float32) {
	if a.changedBy(a.rank.step.adapterOf(a.extent, row)) {
		a.rank.kernels.Stage(a.x[row*a.xStride:][:a.xStride], x, &a.multiplier)
	}
}

// shrink makes the phase in which a task is a run of rows by one panel of A.
func (a *adaptation) shrink() phase {
	panels, operand := divideUp(a.a.rows, kernel.Width), a.multiplier.Operand
	return phase{
		tasks: func() int { return len(a.rank.step.adapterRuns[a.extent]) * panels },
		do: func(w *worker, task int) {
			run, panel := a.rank.step.adapterRuns[a.extent][task/panels], task%panels
			first := panel * kernel.Width
			if needed := first%a.Rank < run.Rank || (first+layout.LoRAStep)%a.Rank < run.Rank; !needed || !a.changedBy(run.Adapter) {
				return
			}
			a.multiply(w, w.term, a.x[run.first*a.xStride:], a.xStride, run.rows, a.a.planes[arch.ValuePlane].panel(run.Slot, panel), a.Cols)
			for i := range run.rows {
				a.rank.kernels.Encode(a.shrunk[(run.first+i)*a.shrunkStride+first*operand.Size():], w.term[i*kernel.Width:][:kernel.Width], operand)
			}
		},
	}
}

// expand adds the adapters' terms to the product of a band and one of the weight's panels.
func (a *adaptation) expand(w *worker, out []float32, outStride int, b band, panel int) {
	for _, run := range a.rank.step.adapterRuns[a.extent] {
		first, end := max(run.first, b.first), min(run.first+run.rows, b.first+b.rows)
		if first >= end || !a.changedBy(run.Adapter) {
			continue
		}
		for part := range a.Parts {
			from, to := a.columns(part, panel)
			if from >= to {
				continue
			}
			shrunk := a.shrunk[first*a.shrunkStride+part*a.Rank*a.multiplier.Operand.Size():]
			a.multiply(w, w.term, shrunk, a.shrunkStride, end-first, a.b.planes[arch.ValuePlane].panel(run.Slot, panel), run.Rank)
			for i := range end - first {
				a.rank.kernels.Add(out[(first-b.first+i)*outStride:][from:to], w.term[i*kernel.Width+from:])
			}
		}
	}
}

// columns says which of a panel's outputs belong to a part. A panel may straddle parts, unless they are a gate and its up projection.
func (l *lora) columns(part, panel int) (from, to int) {
	if l.Use == layout.Gated {
		if part != panel%2 {
			return 0, 0
		}
		return 0, min(kernel.Width, l.PartRows[part]-panel/2*kernel.Width)
	}
	from = -panel * kernel.Width
	for _, rows := range l.PartRows[:part] {
		from += rows
	}
	return max(from, 0), min(from+l.PartRows[part], kernel.Width)
}
