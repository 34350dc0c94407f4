package devicetest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// adapters tests every operation that takes an adapted matrix, on batches that mix adapters and the base.
func (s suite) adapters(t *testing.T) {
	quantized := func(m model, name string) model {
		for _, f := range quantizedFormats {
			if f.name == name {
				m.Format = f.Format
			}
		}
		return m
	}
	formats := []string{"Uint4_g128_zeros", "E4M3_row_inputs", "E2M1_g16_E4M3"}
	shapes := []shape{
		{model: llama(sized(s, 64, 576), sized(s, 96, 1536), sized(s, 70, 4096)), ranks: 1},
		{model: llama(sized(s, 37, 1001), sized(s, 141, 1403), sized(s, 131, 3001)), ranks: 2},
		{model: opt(sized(s, 42, 328), sized(s, 50, 1000), sized(s, 70, 1002)), ranks: 3},
		{model: quantized(llama(sized(s, 136, 328), sized(s, 296, 424), 75), formats[s.turn]), ranks: 1 + s.turn%2},
	}
	if !s.large() { // To stay quick, each dtype takes one model. The quantized one has the first, whose inputs are staged as integers.
		shapes = [][]shape{{shapes[3]}, {shapes[2]}, {shapes[1]}}[s.turn]
	} else if s.turn == 0 {
		shapes = append(shapes, shape{model: llama(4096, 14336, 1000), ranks: 1})
	}
	for i := range shapes {
		shapes[i].tokens, shapes[i].adjust = fewBatchesTokens, shapes[i].model.roomForAdapters
	}
	s.each(t, shapes, testAdapters)
}

func (m model) roomForAdapters(p *plan.Plan, rules layout.Rules) {
	widest := max(m.Hidden, 2*m.FFN, m.Vocab, qkvCols(m.Attention))
	roomFor((m.Hidden+64*testSlots.Rank)*(8*widest+64*sharedWidth)+1<<24)(p, rules)
	p.Slots = testSlots
	for rank := range p.Ranks {
		widths := &p.Ranks[rank].Widths
		widths.LoRA = layout.LoRAWidths{Slots: testSlots, Parts: layout.MaxParts, Inputs: max(m.Hidden, m.FFN, sharedWidth)}
		widths.Gated = max(widths.Gated, sharedWidth)
		widths.Experts = layout.ExpertWidths{Count: 3, Chosen: 2, Inner: 24, Shared: p.Shard(rank).Values(columns(sharedWidth)).Len}
	}
}

const sharedWidth = 100

func testAdapters(r *rig) {
	m, all, biased := r.model, arch.WholeAxis(r.model.Hidden), r.model.Hidden%64 != 0
	ffn, projected := []arch.Axis{r.ffnAxis()}, m.Projected()
	if m.Gated {
		ffn = append(ffn, ffn[0])
	}
	l := &adapterRig{rig: r}
	_, lastAccumulate := l.accumulate(layout.PerOutput, !biased)
	sum, accumulate := l.accumulate(layout.PerToken, biased) // The next operation reads its sum, and a device may do the two as one.
	trials := []trial{
		accumulate, lastAccumulate,
		l.project(projection{name: "qkv", normed: true, biased: biased}, sum, projected[:3]...),
		l.project(projection{name: "ffn", normed: true, biased: biased, gated: m.Gated, activation: m.Activation}, nil, ffn...),
		l.project(projection{name: "head", normed: true, extent: layout.PerOutput, precision: layout.Wide}, nil, columns(m.Vocab)),
		l.project(projection{name: "small parts", precision: layout.Wide}, nil, columns(5), columns(3), arch.WholeAxis(1), columns(40)),
	}
	if !m.Format.Quantized() {
		trials = append(trials, l.embed(), l.sharedExpert(), l.project(projection{name: "whole", precision: layout.Wide}, nil, all))
	}

	uploader, err := r.group.Uploader()
	r.must(err)
	defer func() { r.must(uploader.Close()) }()
	_, err = uploader.Stage()
	r.must(err)
	r.ready()
	for _, adapter := range []int{1, 2, 3} {
		l.load(uploader, adapter)
	}
	run := func(batch *device.Batch, meanwhile func(), adapters ...int) {
		for i := range batch.Seqs {
			batch.Seqs[i].Adapter = testAdapterList[adapters[r.random.IntN(len(adapters))]].Adapter
		}
		for _, trial := range trials {
			trial.set(batch)
		}
		r.submit(batch)
		meanwhile()
		r.collect(batch)
		for _, trial := range trials {
			trial.check(batch)
		}
	}
	decoding := func(seqs int) *device.Batch { return r.batch(slices.Repeat([]int{1}, seqs)...) }
	batches := []*device.Batch{decoding(1), decoding(17)}
	if r.large() {
		batches = append(r.fewBatches(), decoding(64), decoding(64), decoding(64))
	}
	for _, batch := range batches {
		run(batch, func() {}, 0, 1, 2, 3)
	}
	if r.large() || r.turn == 0 {
		run(r.batch(135, 3, 2), func() {}, 2, 3)
	}
	// A replay must not keep the adapters of the step that it recorded.
	for _, adapter := range sized(r.suite, []int{0, 2}, []int{0, 0, 0, 3, 3, 3, 1, 2}) {
		run(decoding(5), func() {}, adapter)
	}
	run(r.batch(10, 1, 9), func() { l.load(uploader, 4) }, 0, 1, 3)
	for _, batch := range []*device.Batch{decoding(5), r.batch(9, 9, 1, 1, 1, 1)} {
		run(batch, func() {}, 1, 4, 4)
	}
}

// byAdapter is examples, with their right outputs under each of testAdapterList.
type byAdapter struct {
	x     tensor
	each  []examples
	first int
}

func (l *adapterRig) solveEach(x tensor, n norm, cols spread, outputs func(adapter int, input tensor) tensor) *byAdapter {
	e := &byAdapter{x: x, each: make([]examples, len(testAdapterList))}
	for adapter := range e.each {
		e.each[adapter].solve(l.rig, l.normalized(x, n), cols, func(x tensor) tensor { return outputs(adapter, x) })
	}
	return e
}

func (e *byAdapter) write(r *rig, b *buffer, x tensor, batch *device.Batch) {
	r.write(b, (&examples{first: e.first}).rows(x, rowsOf(batch, b.extent)))
}

func (e *byAdapter) check(r *rig, op string, batch *device.Batch, b *buffer, tolerance float64) {
	r.t.Helper()
	adapters := adaptersOf(batch, b.extent)
	mix := func(of func(examples) tensor) tensor {
		return compute(max(len(adapters), exampleRows), e.each[0].want.cols, func(i int, row []float32) {
			chosen := e.each[0]
			if i < len(adapters) {
				chosen = e.each[adapters[i]]
			}
			copy(row, of(chosen).row((e.first+i)%exampleRows))
		})
	}
	mixed := examples{want: mix(func(e examples) tensor { return e.want })}
	if r.roundsInputs() {
		mixed.simulated = mix(func(e examples) tensor { return e.simulated })
	}
	r.checkProduct(op+" with adapters", batch, b, &mixed, len(adapters), tolerance)
}

// project reads of, unless it is nil: a residual that the operation before has added to.
func (l *adapterRig) project(p projection, of *buffer, parts ...arch.Axis) trial {
	hidden, rows := l.model.Hidden, l.deal(parts...)
	use, biasUse, tolerance, cols, weightRows := layout.Plain, layout.Vector, l.narrow(), rows, 0
	for _, part := range parts {
		weightRows += part.Len()
	}
	outputs := weightRows
	if p.gated {
		use, biasUse, tolerance, cols, outputs = layout.Gated, layout.GatedVector, 4*tolerance, l.deal(parts[0]), weightRows/2
	}
	var (
		norm norm
		bias tensor
	)
	if p.normed {
		norm = l.newNorm(l.model.Norm, hidden, 1)
	}
	if p.biased {
		bias = l.normal(1, weightRows, 0, 0.5, l.dtype)
	}
	weight := l.newWeight(weightRows, hidden)
	adapted := l.adapt(weight.tensor, l.place(weight, use, rows, l.whole(hidden)), layout.LoRA{Use: use}, parts, arch.WholeAxis(hidden))
	biases := l.matrix(bias, biasUse, l.whole(1), rows)
	x, out := l.buffer(p.extent, layout.Wide, l.whole(hidden)), l.buffer(p.extent, p.precision, cols)
	if of != nil {
		x = of
	}
	merged := make([]tensor, len(testAdapterList))
	for adapter := range merged {
		merged[adapter] = adapted.merged(adapter)
	}
	solve := func(adapter int, x tensor) tensor {
		sums := product(x, merged[adapter], bias)
		return compute(sums.rows, outputs, func(i int, row []float32) {
			for j := range row {
				if row[j] = float32(activate(p.activation, float64(sums.row(i)[j]))); p.gated {
					row[j] *= sums.row(i)[outputs+j]
				}
			}
		})
	}
	l.issue(func(rank int, ops device.Ops) {
		ops.Project(out.on[rank], x.on[rank], device.Projection{Norm: norm.on(rank), Weight: adapted.on[rank].Matrix, Bias: biases.on(rank), Activation: p.activation})
	})
	op := fmt.Sprintf("Project %s by [%d, %d]", p.name, weightRows, hidden)
	spoil := func(batch *device.Batch) { l.write(out, notNumbers(rowsOf(batch, p.extent), outputs)) }
	if of != nil { // The reference starts from the device's own sum, whose rounding the trial before answers for.
		reader := l.readerTrial(op+" with adapters", out, of, tolerance, func(batch *device.Batch, sum tensor) tensor {
			return solveRows(l.normalized(sum, norm), adaptersOf(batch, of.extent), outputs, solve)
		})
		return trial{set: spoil, check: reader.check}
	}
	e := l.solveEach(l.normal(exampleRows, hidden, 0, 1, dtype.Float32), norm, l.whole(hidden), solve)
	return trial{
		set: func(batch *device.Batch) {
			e.first = l.random.IntN(exampleRows)
			e.write(l.rig, x, e.x, batch)
			spoil(batch)
		},
		check: func(batch *device.Batch) { e.check(l.rig, op, batch, out, tolerance) },
	}
}

// solveRows gives the outputs of each row of x under its own adapter.
func solveRows(x tensor, adapters []int, outputs int, solve func(adapter int, x tensor) tensor) tensor {
	want := newTensor(x.rows, outputs)
	for adapter := range testAdapterList {
		rows := slices.DeleteFunc(firstIndexes(x.rows), func(row int) bool { return adapters[row] != adapter })
		if len(rows) == 0 {
			continue
		}
		solved := solve(adapter, compute(len(rows), x.cols, func(i int, row []float32) { copy(row, x.row(rows[i])) }))
		for i, row := range rows {
			copy(want.row(row), solved.row(i))
		}
	}
	return want
}

// accumulate gives no sum to project from if the device may round inputs to FP8, since only examples simulate that.
func (l *adapterRig) accumulate(extent layout.Extent, biased bool) (*buffer, trial) {
	hidden, inputs, all := l.model.Hidden, l.model.FFN, l.whole(l.model.Hidden)
	var bias tensor
	if biased {
		bias = l.normal(1, hidden, 0, 0.5, l.dtype)
	}
	weight, before := l.newWeight(hidden, inputs), l.residual(exampleRows)
	adapted := l.adapt(weight.tensor, l.place(weight, layout.Plain, all, l.ffn()), layout.LoRA{}, []arch.Axis{arch.WholeAxis(hidden)}, l.ffnAxis())
	e := l.solveEach(l.normal(exampleRows, inputs, 0, 1, l.dtype), norm{}, l.ffn(), func(adapter int, x tensor) tensor {
		sums := product(x, adapted.merged(adapter), bias)
		for i, v := range before.data {
			sums.data[i] += v
		}
		return sums
	})
	biases, x, residual := l.vector(bias), l.buffer(extent, layout.Narrow, l.ffn()), l.buffer(extent, layout.Wide, all)
	l.issue(func(rank int, ops device.Ops) {
		ops.Accumulate(residual.on[rank], x.on[rank], adapted.on[rank].Matrix, biases.on(rank), device.Addition{})
	})
	op, sum := fmt.Sprintf("Accumulate by [%d, %d]", hidden, inputs), residual
	if l.roundsInputs() {
		sum = nil
	}
	return sum, trial{
		set: func(batch *device.Batch) {
			e.first = l.random.IntN(exampleRows)
			e.write(l.rig, x, e.x, batch)
			e.write(l.rig, residual, before, batch)
		},
		check: func(batch *device.Batch) {
			e.check(l.rig, op, batch, residual, l.narrow())
			l.checkAgreed(op, batch, residual)
		},
	}
}

func (l *adapterRig) embed() trial {
	const scale = 1.5
	m, all := l.model, l.whole(l.model.Hidden)
	table := l.normal(m.Vocab, m.Hidden, 0, 1, l.dtype)
	adapted := l.adapt(table, l.matrix(table, layout.Plain, l.vocabulary(), all), layout.LoRA{Table: true}, []arch.Axis{columns(m.Vocab)}, arch.WholeAxis(m.Hidden))
	var tables []tensor
	for adapter := range testAdapterList {
		tables = append(tables, mapValues(adapted.merged(adapter), func(v float64) float64 { return scale * v }))
	}
	out := l.buffer(layout.PerToken, layout.Wide, all)
	l.issue(func(rank int, ops device.Ops) {
		ops.Embed(out.on[rank], adapted.on[rank].Matrix, l.shares[rank], scale)
	})
	return trial{
		set: func(batch *device.Batch) { l.write(out, notNumbers(len(batch.Tokens), m.Hidden)) },
		check: func(batch *device.Batch) {
			adapters := adaptersOf(batch, layout.PerToken)
			want := compute(len(adapters), m.Hidden, func(i int, row []float32) { copy(row, tables[adapters[i]].row(batch.Tokens[i])) })
			l.check("Embed with adapters", batch, out, want, l.narrow())
			l.checkAgreed("Embed with adapters", batch, out)
		},
	}
}

func (l *adapterRig) sharedExpert() trial {
	c := mixtureCase{norm: rmsNorm, Experts: arch.Experts{
		Routing: arch.Routing{Count: 3, Chosen: 2}, Width: 24, Activation: arch.SiLU, Shared: &arch.Dense{Width: sharedWidth}, SharedGate: true,
	}}
	m, hidden, inner := l.newMixture(c), arch.WholeAxis(l.model.Hidden), c.Shared.Axis()
	parts, logits := l.placeMixture(m), l.evenLogits(c)
	var ins, outs matrices
	for _, part := range parts {
		ins, outs = append(ins, part.SharedIn), append(outs, part.SharedOut)
	}
	in := l.adapt(m.sharedIn.tensor, ins, layout.LoRA{Use: layout.Gated}, []arch.Axis{inner, inner}, hidden)
	out := l.adapt(m.sharedOut.tensor, outs, layout.LoRA{}, []arch.Axis{hidden}, inner)
	e := l.solveEach(l.normal(exampleRows, hidden.Len(), 0, 1, dtype.Float32), m.norm, m.hiddenCols, func(adapter int, x tensor) tensor {
		m.sharedIn, m.sharedOut = plain(in.merged(adapter)), plain(out.merged(adapter))
		return m.outputs(x, logits, false)
	})
	x, sum := l.buffer(layout.PerToken, layout.Wide, m.hiddenCols), l.buffer(layout.PerToken, layout.Wide, m.hiddenCols)
	routes := l.buffer(layout.PerToken, layout.Wide, l.whole(c.Logits()))
	l.issue(func(rank int, ops device.Ops) {
		part := parts[rank]
		part.SharedIn, part.SharedOut = in.on[rank].Matrix, out.on[rank].Matrix
		ops.Experts(sum.on[rank], x.on[rank], routes.on[rank], part, device.Addition{Replace: true})
	})
	return trial{
		set: func(batch *device.Batch) {
			e.first = l.random.IntN(exampleRows)
			e.write(l.rig, x, e.x, batch)
			e.write(l.rig, routes, logits, batch)
		},
		check: func(batch *device.Batch) { e.check(l.rig, "Experts", batch, sum, 2*l.narrow()) },
	}
}
