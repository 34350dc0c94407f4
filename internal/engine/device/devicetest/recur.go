package devicetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

type deltaCase struct {
	keyHeads, valueHeads, keyDim, valueDim, taps, ranks int
	guesses                                             int  // The plan's room for them.
	everyType                                           bool // Otherwise it runs in one dtype, to spare compiling.
}

var deltaCases = []deltaCase{
	{keyHeads: 2, valueHeads: 4, keyDim: 16, valueDim: 32, taps: 4, ranks: 1, everyType: true},
	{keyHeads: 2, valueHeads: 6, keyDim: 32, valueDim: 16, taps: 4, ranks: 3}, // Two ranks share a key head.
	{keyHeads: 3, valueHeads: 3, keyDim: 48, valueDim: 80, taps: 2, ranks: 2},
}

// hostDeltaCases have heads that only the CPU takes.
var hostDeltaCases = []deltaCase{{keyHeads: 2, valueHeads: 4, keyDim: 7, valueDim: 37, taps: 1, ranks: 1}}

// largeDeltaCases have the heads of real models, and the limits of a GPU.
var largeDeltaCases = []deltaCase{
	{keyHeads: 1, valueHeads: 3, keyDim: 128, valueDim: 128, taps: 4, ranks: 1, everyType: true},
	{keyHeads: 16, valueHeads: 48, keyDim: 128, valueDim: 128, taps: 4, ranks: 1}, // Qwen3.5-27B.
	{keyHeads: 1, valueHeads: 8, keyDim: 128, valueDim: 16, taps: 8, ranks: 1},
	{keyHeads: 4, valueHeads: 4, keyDim: 16, valueDim: 112, taps: 1, ranks: 1},
}

func (s suite) recur(t *testing.T) {
	for i, c := range slices.Concat(deltaCases, sized(s, hostDeltaCases, largeDeltaCases)) {
		if !c.everyType && i%len(s.DTypes) != s.turn {
			continue
		}
		t.Run(fmt.Sprintf("heads=%d,%d,dim=%d,%d,ranks=%d", c.keyHeads, c.valueHeads, c.keyDim, c.valueDim, c.ranks), func(t *testing.T) {
			run := func(name string, test func(*recurrence)) {
				t.Run(name, func(t *testing.T) { test(s.newRecurrence(t, c)) })
			}
			run("decode", (*recurrence).decode)
			run("chunks", (*recurrence).chunks)
			run("snapshots", (*recurrence).snapshots)
			run("reuse", (*recurrence).reuseStates)
			run("repeats", (*recurrence).repeatKeys)
			run("large", (*recurrence).largeValues)
			if c.everyType {
				run("crowd", (*recurrence).crowd)
			}
			if !s.large() {
				run("invariance", (*recurrence).invariance)
			}
		})
	}
}

// recurrence is a rig whose program is two Delta layers. They have the same weights, and inputs of their own.
type recurrence struct {
	*rig
	deltaReference
	layers [2]struct{ qkvz, rates, out *buffer }
	free   []int // States.

	// inputs draws a layer's inputs for a step.
	inputs func(rows int) (qkvz, rates tensor)
}

// recurrent is a sequence, or a snapshot of one: the device's state that holds it, and the reference's.
type recurrent struct {
	state, length int
	layers        [2]deltaState

	// If not nil, its next chunk has a draft, and these become the sequence after each of that chunk's tokens.
	outcomes []recurrent
}

// chunk is a sequence's part in a step.
type chunk struct {
	of     *recurrent
	length int
	moves  bool // It leaves the state that it reads as it is, and goes on in a new one.

	snapshot      *recurrent // If not nil, it becomes the sequence after so many of the tokens.
	snapshotAfter int
}

func (s suite) newRecurrence(t *testing.T, c deltaCase) *recurrence {
	d := &arch.Delta{KeyHeads: c.keyHeads, ValueHeads: c.valueHeads, KeyDim: c.keyDim, ValueDim: c.valueDim, Taps: c.taps}
	// This epsilon is near a quiet head's mean square, so that the norm doesn't hide a wrong scale.
	d.Norm = arch.Norm{Kind: arch.RMSNorm, Epsilon: 0.02 / float32(c.keyDim)}
	m, states := layout.Model{States: layout.StateGroup{Delta: d, Layers: 2}}, 24
	if c.everyType {
		states = maxSeqs + 1
	}
	r := s.newRig(t, shape{model: llama(64, 64, 64), ranks: c.ranks, context: 4096, guesses: c.guesses, adjust: func(p *plan.Plan, rules layout.Rules) {
		p.States = states
		for i := range p.Ranks {
			rank, state := &p.Ranks[i], m.State(p.Shard(i))
			rank.Widths.State, rank.KV = state, int64(states*rules.StateBytes(state))
			rank.Weights += int64(4 * state.Channels() * c.taps)
			rank.Workspace += int64(4*6*p.MaxTokens*state.Channels() + rules.Scratch(rank.Widths, p.Batch())[layout.Recurrence])
			rank.Booked = rank.Weights + rank.Workspace + rank.KV
		}
	}})
	rec := &recurrence{rig: r, deltaReference: r.newDeltaReference(d), free: r.random.Perm(states)}
	rec.inputs = rec.randomInputs
	rec.issueLayers(&m)
	r.ready()
	return rec
}

// newDeltaReference draws a layer's weights. The heads take turns to forget slowly, at once, and in some tens of tokens.
func (r *rig) newDeltaReference(d *arch.Delta) deltaReference {
	ref := deltaReference{
		Delta: d, norm: r.newNorm(d.Norm, d.ValueDim, 1),
		taps:     r.normal(1, (2*d.KeyHeads*d.KeyDim+d.ValueHeads*d.ValueDim)*d.Taps, 0, 1/math.Sqrt(float64(d.Taps)), r.dtype),
		decayLog: r.normal(1, d.ValueHeads, 0, 0.3, dtype.Float32), decayBias: r.normal(1, d.ValueHeads, 0, 1, dtype.Float32),
	}
	for head := range d.ValueHeads {
		ref.decayLog.data[head] += []float32{-7, 2.5, -3}[head%3]
	}
	return ref
}

func (r *recurrence) issueLayers(m *layout.Model) {
	axes, perHead := r.Projected(), r.deal(r.RateAxis())
	tapAxes := slices.Clone(axes[:3])
	for i := range tapAxes {
		tapAxes[i].Width *= r.Taps
	}
	taps, decayLog, decayBias := r.matrix(r.taps, layout.Vector, r.whole(1), r.deal(tapAxes...)), r.exact(r.decayLog, perHead), r.exact(r.decayBias, perHead)
	states := make([]device.States, len(r.ranks))
	for i, rank := range r.ranks {
		var err error
		states[i], err = rank.States(m.State(r.plan.Shard(i)))
		r.must(err)
		if got, want := rank.Allocated(device.KV), r.plan.Ranks[i].KV; got != want {
			r.t.Errorf("rank %d's states take %d bytes, and the plan counts %d", i, got, want)
		}
	}
	for i := range r.layers {
		l := &r.layers[i]
		l.qkvz, l.out = r.buffer(layout.PerToken, layout.Narrow, r.deal(axes[:]...)), r.buffer(layout.PerToken, layout.Narrow, r.deal(r.ValueAxis()))
		l.rates = r.buffer(layout.PerToken, layout.Wide, r.deal(r.RateAxis(), r.RateAxis()))
		r.issue(func(rank int, ops device.Ops) {
			ops.Recur(l.out.on[rank], l.qkvz.on[rank], l.rates.on[rank], device.Recurrence{
				States: states[rank], Layer: i, Taps: taps.on(rank), DecayLog: decayLog.on(rank), DecayBias: decayBias.on(rank), Norm: r.norm.on(rank),
			})
		})
	}
}

// randomInputs has a few rates so far out that a careless exponential would overflow.
func (r *recurrence) randomInputs(rows int) (qkvz, rates tensor) {
	return r.normal(rows, r.channels()+r.ValueAxis().Len(), 0, 1.5, r.dtype), r.draw(rows, 2*r.ValueHeads, func(random *rand.Rand) float32 {
		if random.IntN(100) == 0 {
			return float32(100 * random.NormFloat64())
		}
		return float32(1.5 * random.NormFloat64())
	})
}

func (r *recurrence) takeState() (state int) {
	state, r.free = r.free[0], r.free[1:]
	return state
}

func (r *recurrence) newSequences(n int) (seqs []*recurrent) {
	for range n {
		seqs = append(seqs, &recurrent{state: r.takeState(), layers: [2]deltaState{r.zeroState(), r.zeroState()}})
	}
	return seqs
}

// fork gives another sequence that reads the same state.
func (s recurrent) fork() *recurrent {
	s.layers = [2]deltaState{s.layers[0].clone(), s.layers[1].clone()}
	return &s
}

// decode starts sequences with one token, and goes on long enough to replay, with rows of padding too.
func (r *recurrence) decode() {
	seqs := r.newSequences(5)
	for _, n := range []int{1, 1, 1, 1, 5, 5, 5, 3, 3, 3, 5} {
		r.random.Shuffle(len(seqs), func(i, j int) { seqs[i], seqs[j] = seqs[j], seqs[i] })
		r.advance(seqs[:n], slices.Repeat([]int{1}, n)...)
	}
}

// chunks has lengths on both sides of the convolution's and of a GPU's tiles, by themselves and beside decoded tokens.
func (r *recurrence) chunks() {
	seqs := r.newSequences(5)
	r.advance(seqs[:1], 2)
	r.advance(seqs, 2, 3, 15, 17, 64)
	r.advance(seqs, 1, 65, 1, 2, 33)
	r.advance(seqs[3:], 1, 129)
	r.advance(seqs, 16, 1, 63, 1, 4)
	r.advance(seqs, 1, 1, 1, 1, 1)
}

// snapshots takes them within chunks and at their ends, and resumes each more than once.
func (r *recurrence) snapshots() {
	seqs, saved := r.newSequences(3), make([]recurrent, 7)
	r.run(chunk{seqs[0], 90, false, &saved[0], 67}, chunk{seqs[1], 20, false, &saved[1], 20}, chunk{seqs[2], 5, false, &saved[2], 1})
	r.run(chunk{seqs[0], 1, false, &saved[3], 1}, chunk{seqs[1], 66, true, &saved[4], 64}, chunk{seqs[2], 19, false, &saved[5], 2})
	r.run(chunk{of: seqs[0], length: 1, moves: true}, chunk{seqs[1], 1, true, &saved[6], 1}) // This step only decodes.
	var readers []chunk
	for i, length := range []int{9, 1, 2, 1, 3, 1, 5, 1, 30} {
		seqs = append(seqs, saved[i%len(saved)].fork())
		readers = append(readers, chunk{of: seqs[len(seqs)-1], length: length, moves: true})
	}
	r.run(readers...)
	seqs = append(seqs, saved[0].fork(), saved[0].fork())
	r.run(chunk{of: seqs[len(seqs)-2], length: 1, moves: true}, chunk{of: seqs[len(seqs)-1], length: 1, moves: true})
	r.advance(seqs, slices.Repeat([]int{1}, len(seqs))...)
}

// reuseStates starts sequences in the states of others whose inputs weren't numbers.
func (r *recurrence) reuseStates() {
	batch, seqs := new(device.Batch), r.newSequences(3)
	for i, seq := range seqs {
		r.add(batch, device.Seq{Slot: i, Len: 40, State: layout.StateUse{To: seq.state}})
	}
	for _, l := range r.layers {
		r.write(l.qkvz, notNumbers(len(batch.Tokens), r.channels()+r.ValueAxis().Len()))
		r.write(l.rates, notNumbers(len(batch.Tokens), 2*r.ValueHeads))
	}
	r.step(batch)
	r.advance(seqs, 1, 2, 21)
	r.advance(seqs, 1, 1, 1)
}

// repeatKeys writes at full strength to the same keys again and again, and forgets nothing. Each
// token then undoes the one before, which is the hardest case for a device that solves for many at once.
func (r *recurrence) repeatKeys() {
	r.inputs = func(rows int) (qkvz, rates tensor) {
		qkvz, rates = r.randomInputs(rows)
		// Queries and keys are positive. If they were nearly orthogonal, the norm would magnify an output that is all rounding.
		for channel := range 2 * r.KeyAxis().Len() {
			tapSum := dot(r.taps.data[channel*r.Taps:][:r.Taps], slices.Repeat([]float32{1}, r.Taps))
			qkvz.data[channel] = float32(math.Copysign(float64(qkvz.data[channel]), tapSum))
		}
		for i := range rows {
			copy(qkvz.row(i), qkvz.row(0)[:2*r.KeyAxis().Len()])
			for head := range r.ValueHeads {
				rates.row(i)[head], rates.row(i)[r.ValueHeads+head] = 6, -30
			}
		}
		return qkvz, rates
	}
	seqs := r.newSequences(1)
	r.advance(seqs, 130)
	r.inputs = r.randomInputs
	r.advance(seqs, 3)
}

// largeValues has values near the end of float16's range, or far past it in the other dtypes. Ordinary ones follow them.
func (r *recurrence) largeValues() {
	factor := float32(0x1p24)
	if r.dtype == dtype.Float16 {
		factor = 0x1p11
	}
	r.inputs = func(rows int) (qkvz, rates tensor) {
		qkvz, rates = r.randomInputs(rows)
		for i := range rows {
			for channel := 2 * r.KeyAxis().Len(); channel < r.channels(); channel++ {
				qkvz.row(i)[channel] *= factor
			}
		}
		return qkvz, rates
	}
	seqs := r.newSequences(2)
	r.advance(seqs, 40, 1)
	r.inputs = r.randomInputs
	r.advance(seqs, 5, 5)
}

// crowd fills steps: with one long prompt, and with as many sequences as the plan has.
func (r *recurrence) crowd() {
	seqs := r.newSequences(sized(r.suite, 17, maxSeqs))
	for range sized(r.suite, 1, 3) {
		r.advance(seqs[:1], r.plan.MaxTokens)
	}
	for _, length := range []int{3, 1, 1, 1} {
		r.advance(seqs, slices.Repeat([]int{length}, len(seqs))...)
	}
}

// invariance tests that a token's output is the same bits whatever its batch, its chunk and its state.
func (r *recurrence) invariance() {
	qkvz, rates := r.randomInputs(70)
	outputs := func(most int, others []*recurrent) (values []float32) {
		for seq := r.newSequences(1)[0]; seq.length < qkvz.rows; {
			start, n := seq.length, min(1+r.random.IntN(most), qkvz.rows-seq.length)
			r.inputs = func(rows int) (tensor, tensor) {
				x, y := r.randomInputs(rows)
				copy(x.data, qkvz.slice(start, n).data)
				copy(y.data, rates.slice(start, n).data)
				return x, y
			}
			r.advance(append([]*recurrent{seq}, others...), n, 1, 5)
			values = append(values, r.read(r.layers[1].out, 0, n).data...)
		}
		return values
	}
	if want := outputs(math.MaxInt, nil); !sameBits(outputs(1, nil), want) || !sameBits(outputs(9, r.newSequences(2)), want) {
		r.t.Error("a sequence has other bits in small chunks than in one")
	}
}

// advance runs one step, in which each sequence has so many new tokens.
func (r *recurrence) advance(seqs []*recurrent, lengths ...int) {
	r.t.Helper()
	chunks := make([]chunk, len(seqs))
	for i, seq := range seqs {
		chunks[i] = chunk{of: seq, length: lengths[i]}
	}
	r.run(chunks...)
}

// run runs one step, and checks its outputs. The states that it writes show in the outputs of later ones.
func (r *recurrence) run(chunks ...chunk) {
	r.t.Helper()
	batch := new(device.Batch)
	for slot, c := range chunks {
		use := layout.StateUse{From: c.of.state, To: c.of.state, SnapshotAfter: c.snapshotAfter}
		if c.moves {
			use.To = r.takeState()
		}
		if c.snapshot != nil {
			use.Snapshot = r.takeState()
			c.snapshot.state, c.snapshot.length = use.Snapshot, c.of.length+c.snapshotAfter
		}
		if seq := (device.Seq{Slot: slot, Start: c.of.length, Len: c.length, State: use}); c.of.outcomes != nil {
			r.addOutcomes(batch, seq, c.of.outcomes)
		} else {
			r.add(batch, seq)
		}
		c.of.state, c.of.length = use.To, c.of.length+c.length
	}
	var want, sizes [len(r.layers)]tensor
	for layer, l := range r.layers {
		qkvz, rates := r.inputs(len(batch.Tokens))
		want[layer], sizes[layer] = notNumbers(qkvz.rows, r.ValueAxis().Len()), newTensor(qkvz.rows, r.ValueAxis().Len())
		r.write(l.qkvz, qkvz)
		r.write(l.rates, rates)
		r.write(l.out, want[layer])
		row := 0
		for _, c := range chunks {
			for i := range c.length {
				if r.apply(want[layer].row(row), sizes[layer].row(row), &c.of.layers[layer], qkvz.row(row), rates.row(row)); i+1 == c.snapshotAfter {
					c.snapshot.layers[layer] = c.of.layers[layer].clone()
				}
				if c.of.outcomes != nil {
					c.of.outcomes[i].layers[layer] = c.of.layers[layer].clone()
				}
				row++
			}
		}
	}
	r.step(batch)
	for layer, l := range r.layers {
		r.checkOutputs(fmt.Sprintf("Recur in layer %d", layer), batch, l.out, want[layer], sizes[layer])
	}
}

// checkOutputs is check for values that each have a size of their own, in place of their row's root mean square.
func (r *recurrence) checkOutputs(op string, batch *device.Batch, b *buffer, want, sizes tensor) {
	r.t.Helper()
	const leastNormal = 0x1p-14                   // Of float16, whose smaller values have fewer bits.
	tolerance := sized(r.suite, wide, r.narrow()) // The CPU computes in float32, whatever the dtype.
	for rank, cols := range b.cols {
		got := r.read(b, rank, want.rows)
		for i := range want.rows {
			for j, value := range got.row(i) {
				right := float64(want.row(i)[cols[j]])
				if off := math.Abs(float64(value)-right) / (math.Abs(right) + float64(sizes.row(i)[cols[j]]) + leastNormal); !(off <= tolerance) {
					r.fail(op, batch, "rank %d: [%d, %d] is %g, want %g: off by %.2g where %.2g is allowed", rank, i, j, value, right, off, tolerance)
				}
			}
		}
	}
}
