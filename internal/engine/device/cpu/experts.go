package cpu

import (
	"sort"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// mixture is a rank's part of a mixture of experts.
//
// Each choice of one of the rank's experts gets a row of its own, and those rows are sorted by
// expert. An expert's rows are then bands of an ordinary product, so its weights are read once
// whatever the batch, and even a single token makes a task of every panel of every expert that it chose.
type mixture struct {
	rank      *rank
	x, logits *buffer
	router    router
	norm      *norm // May be nil.
	first     int   // The model's expert that the stacks begin with.

	in, out    *linear
	term       *buffer // The rank's term of the sum. The shared expert's output is put there first.
	shared     bool
	sharedGate bool

	// These are [tokens, Chosen]: the model's expert, its weight, and the choice's sorted row if the rank has that expert.
	experts []uint32
	weights []float32
	sorted  []uint32

	// For each of the rank's experts, where its sorted rows end, and where its bands do.
	rowEnds, bandEnds []uint32
}

func (r *rank) Experts(residual, x, logits device.Buffer, spec device.Mixture, a device.Addition) {
	dst := residual.(*buffer)
	m := &mixture{
		rank: r, x: x.(*buffer), logits: logits.(*buffer), router: r.newRouter(spec), norm: r.newNorm(spec.Norm, dst.cols), first: spec.First,
		in: r.newLinear(spec.In, spec.InBias, spec.Activation), out: r.newLinear(spec.Out, spec.OutBias, arch.Identity),
		term: r.termOf(dst), shared: spec.SharedIn != nil, sharedGate: spec.SharedGate,
	}
	m.in.clamp = spec.Clamp
	if !m.fits(dst) {
		return
	}
	m.divideScratch()
	r.widest = max(r.widest, dst.cols, m.in.outputs)

	if m.shared {
		width := spec.SharedOut.(*matrix).cols
		r.require(width <= r.Plan.Widths.Experts.Shared, "Experts: a shared expert of %d columns, more than the plan's widths", width)
		inner := &buffer{extent: dst.extent, cols: width, stride: r.rules.Stride(width), data: kernel.View[float32](r.scratch[layout.Product])}
		r.project(inner, m.x, device.Projection{Norm: spec.Norm, Weight: spec.SharedIn, Activation: spec.Activation})
		r.project(m.term, inner, device.Projection{Weight: spec.SharedOut})
	}
	r.record(
		r.eachRow(dst.extent, m.route),
		phase{tasks: func() int { return 1 }, do: func(*worker, int) { m.sort() }},
		r.eachRow(dst.extent, m.scatter),
		m.product(m.in),
		phase{tasks: func() int { return int(m.rowEnds[len(m.rowEnds)-1]) }, do: m.restage},
		m.product(m.out),
		r.eachRow(dst.extent, m.gather),
	)
	r.recordSum(dst, r.newAddition(a, dst.cols))
}

// fits reports whether the sizes agree with each other and with the plan.
func (m *mixture) fits(dst *buffer) bool {
	r, in, out, widths := m.rank, m.in.weight, m.out.weight, m.rank.Plan.Widths
	logits := m.router.Count
	if m.sharedGate {
		logits++
	}
	r.require(m.x.extent == dst.extent && m.logits.extent == dst.extent && m.logits.cols == logits,
		"Experts: %d logits where %d are needed, or buffers of different extents", m.logits.cols, logits)
	r.require(in.gated && in.cols == m.x.cols && m.in.outputs == out.cols && out.rows == dst.cols && m.x.cols == dst.cols,
		"Experts: [%d, %d] and [%d, %d] weights from %d columns to %d", in.rows, in.cols, out.rows, out.cols, m.x.cols, dst.cols)
	r.require(in.copies == out.copies && m.first+in.copies <= m.router.Count,
		"Experts: stacks of %d and %d from expert %d of %d", in.copies, out.copies, m.first, m.router.Count)
	r.require(m.router.Count <= widths.Experts.Count && m.router.Chosen <= widths.Experts.Chosen && out.cols <= widths.Experts.Inner && dst.cols <= widths.Residual,
		"Experts: %d of %d experts of [%d, %d], more than the plan's widths", m.router.Chosen, m.router.Count, out.rows, out.cols)
	return r.misuse == nil
}

// divideScratch finds room for the routes and the sorted rows. Such a row has a part as wide as the residual, for the
// expert's input and later its output, and a part for its inner values, which are staged where they lie.
func (m *mixture) divideScratch() {
	r := m.rank
	choices, routes := r.plan.Batch().Rows(m.x.extent)*m.router.Chosen, kernel.View[uint32](r.scratch[layout.Routes])
	take := func(n int) (part []uint32) {
		part, routes = routes[:n], routes[n:]
		return part
	}
	m.experts, m.weights, m.sorted = take(choices), kernel.View[float32](take(choices)), take(choices)
	m.rowEnds, m.bandEnds = take(m.in.weight.copies), take(m.in.weight.copies)

	outerStride, innerStride := r.rules.StagedStride(m.x.cols, 4), r.rules.StagedStride(m.in.outputs, 4)
	outer, inner := r.scratch[layout.ExpertRows][:choices*outerStride], r.scratch[layout.ExpertRows][choices*outerStride:]
	m.in.in, m.in.inStride, m.in.out, m.in.outStride = outer, outerStride, kernel.View[float32](inner), innerStride/4
	m.out.in, m.out.inStride, m.out.out, m.out.outStride = inner, innerStride, kernel.View[float32](outer), outerStride/4
}

func (m *mixture) route(w *worker, token int) {
	n := m.router.Chosen
	m.router.choose(m.experts[token*n:][:n], m.weights[token*n:][:n], m.logits.row(token), w.row)
}

// local gives the place in the stacks of a choice's expert, if the rank has it.
func (m *mixture) local(choice int) (index int, ok bool) {
	index = int(m.experts[choice]) - m.first
	return index, 0 <= index && index < len(m.rowEnds)
}

// sort is a counting sort of the choices by expert.
func (m *mixture) sort() {
	choices := m.rank.step.count(m.x.extent) * m.router.Chosen
	clear(m.rowEnds)
	for choice := range choices {
		if index, ok := m.local(choice); ok {
			m.rowEnds[index]++
		}
	}
	var rows, bands uint32
	for index, count := range m.rowEnds {
		bands += uint32(divideUp(int(count), bandRows))
		m.rowEnds[index], m.bandEnds[index] = rows, bands // The next loop moves each start to its end.
		rows += count
	}
	for choice := range choices {
		if index, ok := m.local(choice); ok {
			m.sorted[choice] = m.rowEnds[index]
			m.rowEnds[index]++
		}
	}
}

// scatter stages a token's input in each of its sorted rows.
func (m *mixture) scatter(w *worker, token int) {
	var staged []byte
	for choice := token * m.router.Chosen; choice < (token+1)*m.router.Chosen; choice++ {
		if _, ok := m.local(choice); !ok {
			continue
		}
		if row := int(m.sorted[choice]); staged == nil {
			m.in.stage(row, m.norm.of(w, m.x.row(token)))
			staged = m.in.staged(row)
		} else {
			copy(m.in.staged(row), staged)
		}
	}
}

// product makes a phase that multiplies each expert's rows by its matrix.
func (m *mixture) product(l *linear) phase {
	return phase{
		tasks: func() int { return int(m.bandEnds[len(m.bandEnds)-1]) * l.columns() },
		do:    func(w *worker, task int) { l.multiply(w, m.band(task/l.columns()), task%l.columns()) },
	}
}

// band finds the ith of all the experts' bands.
func (m *mixture) band(i int) band {
	b := band{index: sort.Search(len(m.bandEnds), func(index int) bool { return int(m.bandEnds[index]) > i })}
	if b.index > 0 {
		b.first, i = int(m.rowEnds[b.index-1]), i-int(m.bandEnds[b.index-1])
	}
	b.rows = int(m.rowEnds[b.index]) - b.first
	return b.cut(i)
}

// restage turns a sorted row's inner values into the input of the second product.
func (m *mixture) restage(w *worker, row int) {
	m.out.stage(row, w.row[:copy(w.row, m.in.output(row))])
}

// gather weighs a token's outputs, and adds them in the order that it chose them, which no batch can change.
func (m *mixture) gather(_ *worker, token int) {
	k, sum := m.rank.kernels, m.term.row(token)
	if !m.shared {
		clear(sum)
	} else if m.sharedGate {
		k.Scale(sum, sigmoid(m.logits.row(token)[m.router.Count]))
	}
	for choice := token * m.router.Chosen; choice < (token+1)*m.router.Chosen; choice++ {
		if _, ok := m.local(choice); ok {
			k.Mix(sum, m.out.output(int(m.sorted[choice])), 1, m.weights[choice])
		}
	}
}
