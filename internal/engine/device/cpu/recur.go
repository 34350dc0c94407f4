package cpu

import (
	"math"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/layout"
)

// states is the states of the Delta layers. Its memory is [state][layer], and a layer has its value heads'
// matrices and then the convolution's inputs. A matrix is in panels of [KeyDim, kernel.Width], so that
// the product kernel multiplies by it where it lies. The inputs are [head][Taps-1][the head's channels].
type states struct {
	layout.State
	data                      []float32
	matrixFloats, layerFloats int
}

func (r *rank) States(shape layout.State) (device.States, error) {
	bytes := r.rules.StateBytes(shape)
	memory, err := r.allocate(device.KV, r.plan.States*bytes)
	if err != nil {
		return nil, err
	}
	r.states = &states{State: shape, data: kernel.View[float32](memory), matrixFloats: shape.KeyDim * r.rules.Stride(shape.ValueDim), layerFloats: bytes / 4 / shape.Layers}
	return r.states, nil
}

// recurrence is one rank's part of a Delta layer, in two phases: the convolution, and then the delta rule.
// In both, a task takes one head through one sequence's tokens in turn. So a token's result is the
// same bits however its sequence is cut into chunks, and no two tasks share any part of a state that they write.
type recurrence struct {
	*rank
	out, qkvz, rates          *buffer
	states                    *states
	layer                     int
	taps, decayLog, decayBias []float32
	norm                      *norm
	multiplier                kernel.Multiplier
}

// recurrenceScratch is a worker's scratch space for one task.
type recurrenceScratch struct {
	taps, window []float32 // Both are [Taps, a head's channels].
	terms        []float32 // One head.
	recalled     []float32 // [2, kernel.Width]: what a panel gives for the query, and for the key.
	written      []float32 // What a token adds to a panel.
}

func (g *group) newRecurrenceScratch() recurrenceScratch {
	s := g.ranks[0].states // Ranks differ only in how many heads they have.
	if s == nil {
		return recurrenceScratch{}
	}
	dim := max(s.KeyDim, s.ValueDim)
	return recurrenceScratch{
		taps: make([]float32, s.Taps*dim), window: make([]float32, s.Taps*dim), terms: make([]float32, dim),
		recalled: make([]float32, 2*kernel.Width), written: make([]float32, s.KeyDim*kernel.Width),
	}
}

func (r *rank) Recur(out, qkvz, rates device.Buffer, rec device.Recurrence) {
	s := rec.States.(*states)
	l := &recurrence{
		rank: r, out: out.(*buffer), qkvz: qkvz.(*buffer), rates: rates.(*buffer), states: s, layer: rec.Layer,
		taps: r.vectorData(rec.Taps, s.Channels()*s.Taps), decayLog: r.vectorData(rec.DecayLog, s.ValueHeads), decayBias: r.vectorData(rec.DecayBias, s.ValueHeads),
		norm: r.newNorm(rec.Norm, s.ValueDim), multiplier: r.kernels.Multiplier(dtype.Float32),
	}
	r.require(l.out.cols == s.ValueHeads*s.ValueDim && l.qkvz.cols == s.Channels()+l.out.cols && l.rates.cols == 2*s.ValueHeads,
		"Recur: from %d columns and %d rates to %d columns, with states of %+v", l.qkvz.cols, l.rates.cols, l.out.cols, s.State)
	r.require(rec.Layer < s.Layers, "Recur: layer %d of states of %d", rec.Layer, s.Layers)
	r.record(l.eachHead(2*s.KeyHeads+s.ValueHeads, l.convolve), l.eachHead(s.ValueHeads, l.applyDeltaRule))
}

// eachHead makes a phase with a task for each head of each sequence, whose tokens start at row first.
// A head's tasks are consecutive, which gives every thread a like share of long and short sequences.
func (l *recurrence) eachHead(heads int, do func(w *worker, seq *device.Seq, first, head int)) phase {
	return phase{
		tasks: func() int { return heads * len(l.step.Seqs) },
		do: func(w *worker, task int) {
			i := task % len(l.step.Seqs)
			do(w, &l.step.Seqs[i], l.step.firstRows[i], task/len(l.step.Seqs))
		},
	}
}

// channels finds a head among the queries, keys, values and gates, which are numbered in one run.
func (s *states) channels(head int) layout.Span {
	if keys := 2 * s.KeyHeads; head >= keys {
		return layout.Span{Start: keys*s.KeyDim + (head-keys)*s.ValueDim, Len: s.ValueDim}
	}
	return layout.Span{Start: head * s.KeyDim, Len: s.KeyDim}
}

// head gives one of those heads in a row of qkvz.
func (l *recurrence) head(row, head int) []float32 {
	c := l.states.channels(head)
	return l.qkvz.row(row)[c.Start:][:c.Len]
}

// stored gives a part of this layer in one of the states.
func (l *recurrence) stored(state int, part layout.Span) []float32 {
	return l.states.data[(state*l.states.Layers+l.layer)*l.states.layerFloats+part.Start:][:part.Len]
}

// resume sets dst to a part of the state before a sequence's chunk.
func (l *recurrence) resume(dst []float32, seq *device.Seq, part layout.Span) {
	if seq.Start == 0 {
		clear(dst)
	} else {
		copy(dst, l.stored(seq.State.From, part)) // This is free if they are the same memory.
	}
}

// convolve replaces a head of queries, keys or values with what the delta rule takes.
func (l *recurrence) convolve(w *worker, seq *device.Seq, first, head int) {
	s, k, c := l.states, l.kernels, l.states.channels(head)
	part := layout.Span{Start: s.ValueHeads*s.matrixFloats + (s.Taps-1)*c.Start, Len: (s.Taps - 1) * c.Len}
	for channel := range c.Len {
		for tap, weight := range l.taps[(c.Start+channel)*s.Taps:][:s.Taps] {
			w.taps[tap*c.Len+channel] = weight
		}
	}
	past := w.window[:part.Len]
	l.resume(past, seq, part)
	for i := range seq.Len {
		x, terms := l.head(first+i, head), w.terms[:c.Len]
		copy(w.window[part.Len:], x)
		k.Multiply(x, x, w.taps[part.Len:], 1)
		for at := 0; at < part.Len; at += c.Len {
			k.Multiply(terms, past[at:][:c.Len], w.taps[at:], 1)
			k.Add(x, terms)
		}
		if k.SiLU(x); head < 2*s.KeyHeads {
			squares := float64(k.Squares(x)) + 1e-6
			if head < s.KeyHeads {
				squares *= float64(s.KeyDim)
			}
			k.Mix(x, x, float32(1/math.Sqrt(squares)), 0)
		}
		if copy(past, w.window[c.Len:]); i+1 == seq.State.SnapshotAfter {
			copy(l.stored(seq.State.Snapshot, part), past)
		}
		if i < seq.Draft.Len {
			copy(l.stored(seq.StateAfter(i), part), past)
		}
	}
	copy(l.stored(seq.StateAfter(seq.Len-1), part), past)
}

// applyDeltaRule takes a value head's matrix through a sequence's tokens, and writes their outputs.
func (l *recurrence) applyDeltaRule(w *worker, seq *device.Seq, first, head int) {
	s := l.states
	part := layout.Span{Start: head * s.matrixFloats, Len: s.matrixFloats}
	matrix := l.stored(seq.State.To, part)
	l.resume(matrix, seq, part)
	for i := range seq.Len {
		out, gate := l.out.row(first + i)[head*s.ValueDim:][:s.ValueDim], l.head(first+i, 2*s.KeyHeads+s.ValueHeads+head)
		l.update(w, out, matrix, first+i, head)
		l.norm.apply(out, out)
		l.kernels.SiLU(gate)
		l.kernels.Multiply(out, out, gate, 1)
		if i+1 == seq.State.SnapshotAfter {
			copy(l.stored(seq.State.Snapshot, part), matrix)
		}
		if i < seq.Draft.Len {
			next := l.stored(seq.StateAfter(i+1), part)
			copy(next, matrix)
			matrix = next
		}
	}
}

// update applies one token to a head's matrix S, and sets out to qᵀS. One pass over the old S serves
// both the key and the query, since for the new one, qᵀ(decay·S + k ⊗ u) is decay·qᵀS + (q·k)·u.
func (l *recurrence) update(w *worker, out, matrix []float32, row, head int) {
	s, k, p := l.states, l.kernels, &w.product
	keyHead := head / (s.ValueHeads / s.KeyHeads)
	query, key, value := l.head(row, keyHead), l.head(row, s.KeyHeads+keyHead), l.head(row, 2*s.KeyHeads+head)
	write, decay := l.ratesOf(row, head)
	k.Multiply(w.terms, query, key, 1)
	overlap := k.SumAbove(w.terms[:s.KeyDim], minusInfinity)
	for col := 0; col < s.ValueDim; col += kernel.Width {
		panel, cols := matrix[col*s.KeyDim:][:kernel.Width*s.KeyDim], min(kernel.Width, s.ValueDim-col)
		*p = kernel.Product{
			Out: w.recalled, OutStride: kernel.Width, Bias: &noBias,
			X: kernel.View[byte](l.qkvz.row(row)[keyHead*s.KeyDim:]), XStride: 4 * s.KeyHeads * s.KeyDim,
			W: kernel.View[byte](panel), Runs: oneRun, Lines: s.KeyDim, Step: panelStep, Second: kernel.LineBytes, Ahead: 4 * len(panel),
		}
		l.multiplier.Multiply(p, 2)
		u := w.recalled[kernel.Width:] // Its padding stays zero, as the panel's does.
		k.Mix(u[:cols], value[col:], -write*decay, write)
		copy(out[col:], w.recalled[:cols])
		k.Mix(out[col:][:cols], u, decay, overlap)

		// k ⊗ u is a product with one input, and a row for each element of the key.
		p.Out, p.X, p.XStride, p.W, p.Lines, p.Ahead = w.written, kernel.View[byte](key), 4, kernel.View[byte](u), 1, 0
		l.multiplier.Multiply(p, s.KeyDim)
		k.Mix(panel, w.written, decay, 1)
	}
}

// ratesOf gives how strongly a token writes to a head's matrix, and how much of the matrix it keeps.
func (l *recurrence) ratesOf(row, head int) (write, decay float32) {
	rates := l.rates.row(row)
	b, a := float64(rates[head]), float64(rates[l.states.ValueHeads+head]+l.decayBias[head])
	softplus := max(a, 0) + math.Log1p(math.Exp(-math.Abs(a)))
	return float32(1 / (1 + math.Exp(-b))), float32(math.Exp(-math.Exp(float64(l.decayLog[head])) * softplus))
}
