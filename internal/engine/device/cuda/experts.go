package cuda

import (
	"cmp"
	"math"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

const expertWarps = 4 // In a block of route or of gather.

// expertKernels is the kernels that surround the products of a mixture of experts.
type expertKernels struct{ route, gather, combine *nvidia.Kernel }

func (k *expertKernels) modules(variant) []module {
	return []module{{"experts.cu", 0, named{"route": &k.route, "gather": &k.gather, "combine": &k.combine}}}
}

func (c *card) expertKernels() *expertKernels { return kernelsOf[expertKernels](c, c.variant) }

// These are routes.cuh's Routes and SharedExpert, and experts.cu's Router.
type (
	routes struct {
		choices, runs, tally    nvidia.Address
		extent, chosen, runRows int32
	}
	sharedExpert struct {
		gateLogits      nvidia.Address
		stride, present int32
	}
	router struct {
		logits, selectionBias, expertScales             nvidia.Address
		stride                                          int32
		count, sigmoid, groups, bestGroups, renormalize int32
		first, held                                     int32
		logitScale, scale                               float32
	}
)

// mixture is one layer's experts in one step. Its rows are the pairs of a token and one of its choices.
type mixture struct {
	*ops
	device.Mixture
	kernels *expertKernels

	tokens, pairs int
	tilings       [2]int // Of In and of Out: an index into its kernels.
	routes        routes
	shared        sharedExpert
}

func (o *ops) Experts(residual, x, logits device.Buffer, m device.Mixture, a device.Addition) {
	from, scores := x.(*buffer), logits.(*buffer)
	in := o.narrowInput(from)
	o.prepareInput(from, m.Norm, in)
	o.sum(pendingSum{to: residual.(*buffer), Addition: a}, func(term *buffer) {
		e := o.newMixture(m, from, scores)
		e.multiplyShared(term, in) // Its weights needn't wait for the routes, so it goes first.
		if e.route(scores); e.routes.runRows == 0 {
			e.multiplyFew(term, in, from)
		} else {
			e.combine(term, e.multiplySorted(in, from))
		}
	})
}

// expertRows gives a narrow buffer in a scratch region.
func (c *card) expertRows(region layout.Region, extent layout.Extent, rows, stride int) *buffer {
	at := c.scratchFor(region, rows*stride*narrowBytes)
	return &buffer{at: at, extent: extent, capacity: rows, cols: stride, stride: stride, dtype: c.variant.dtype}
}

func (o *ops) newMixture(m device.Mixture, x, logits *buffer) *mixture {
	c := o.card
	e := &mixture{ops: o, Mixture: m, kernels: c.expertKernels(), tokens: o.rows(x), pairs: o.rows(x) * m.Chosen}
	e.tilings = chooseExpertTilings(m, e.tokens, c.gpu.Multiprocessors)

	choicesAt, runsAt, bytes := layout.RoutesPlaces(x.capacity * m.Chosen)
	at := c.scratchFor(layout.Routes, bytes)
	e.routes = routes{choices: at.Plus(choicesAt), runs: at.Plus(runsAt), tally: at, extent: int32(x.extent), chosen: int32(m.Chosen)}
	if t := m.In.(*matrix).kernels.tilings[e.tilings[0]]; !t.skinny() {
		e.routes.runRows = int32(t.tokens)
	}
	e.shared = sharedExpert{stride: int32(logits.stride), present: flag(m.SharedIn != nil)}
	if m.SharedGate {
		e.shared.gateLogits = logits.at.Plus(4 * m.Count)
	}
	return e
}

// chooseExpertTilings picks a tiling for each of a mixture's products. The two share their runs, so the second takes at least the first's tokens.
func chooseExpertTilings(m device.Mixture, tokens, multiprocessors int) (chosen [2]int) {
	// A skinny product needs no sort, but reads an expert once for each row, so it pays only while tokens seldom choose alike.
	pairs := tokens * m.Chosen
	if tokens == 1 || tokens <= skinnyRows && 4*pairs <= m.Count {
		return chosen
	}
	in, out := m.In.(*matrix), m.Out.(*matrix)
	unchosen := math.Pow(1-float64(m.Chosen)/float64(m.Count), float64(tokens)) // The odds for any one expert.
	sizeOf := func(stack *matrix) productSize {
		// With few rows for each expert, memory is the bound, and FP8 inputs would gain nothing.
		size := stack.productSize(ceilDiv(pairs*stack.count, m.Count), stack.roundsInput(min(tokens, 4*pairs/m.Count)))
		size.experts = int(math.Ceil(float64(stack.count) * (1 - unchosen)))
		return size
	}
	first, second, best := sizeOf(in), sizeOf(out), math.Inf(1)
	for i, s := range in.kernels.tilings {
		for j, t := range out.kernels.tilings {
			if !s.takes(first) || !t.takes(second) || t.tokens < s.tokens {
				continue
			}
			inRuns := second
			inRuns.rows = second.rows * t.tokens / s.tokens // A short run takes as long as a full one.
			if time := s.estimate(first, 1, multiprocessors) + t.estimate(inRuns, 1, multiprocessors); time < best {
				best, chosen = time, [2]int{i, j}
			}
		}
	}
	return chosen
}

func (e *mixture) route(logits *buffer) {
	e.card.launch(e.kernels.route, nvidia.Grid{X: ceilDiv(e.tokens, expertWarps), Threads: expertWarps * warp}, byValue(e.routes), byValue(router{
		logits: logits.at, selectionBias: addressOf(e.SelectionBias), expertScales: addressOf(e.ExpertScales), stride: int32(logits.stride),
		count: int32(e.Count), sigmoid: flag(e.Sigmoid), groups: int32(e.Groups), bestGroups: int32(e.BestGroups), renormalize: flag(e.Renormalize),
		first: int32(e.First), held: int32(e.In.(*matrix).count), logitScale: cmp.Or(e.LogitScale, 1), scale: cmp.Or(e.Scale, 1),
	}))
}

// multiplyShared writes the shared expert's output to the rank's term, if there is such an expert.
func (e *mixture) multiplyShared(term *buffer, in input) {
	if e.SharedIn != nil {
		inner := e.card.expertRows(layout.ExpertInner, term.extent, term.capacity, e.SharedOut.(*matrix).stride)
		e.linear(inner, in, device.Projection{Weight: e.SharedIn, Activation: e.Activation})
		e.linear(term, input{at: inner.at}, device.Projection{Weight: e.SharedOut})
	}
}

// multiplyFew takes a few tokens' rows of an input through their experts, and sums the outputs into the rank's term. The input is the norm of x.
func (e *mixture) multiplyFew(term *buffer, in input, x *buffer) {
	c, up, down := e.card, e.In.(*matrix), e.Out.(*matrix)
	inner := c.expertRows(layout.ExpertInner, x.extent, x.capacity*e.Chosen, down.stride)

	// A power of two shares out the tiles evenly.
	warps := powerOfTwo(warpsForOneWave(up.strips()*e.pairs, c.gpu.Multiprocessors, 2)+1) / 2
	c.launch(up.kernels.intoExperts, nvidia.Grid{X: up.strips(), Y: e.pairs, Threads: warps * warp}, byValue(e.first(inner, in)), byValue(e.routes))

	teams := min(e.Chosen, skinnyWarps)
	team := skinnyWarps / teams
	c.launch(down.kernels.outOfExperts, nvidia.Grid{X: down.strips(), Y: e.tokens, Threads: teams * team * warp},
		byValue(e.second(term, input{at: inner.at})), byValue(e.routes), byValue(e.shared), team)
}

// multiplySorted takes any number of tokens through their experts, and gives the outputs in the order of the sort.
func (e *mixture) multiplySorted(in input, x *buffer) *buffer {
	c, capacity, up, down := e.card, x.capacity*e.Chosen, e.In.(*matrix), e.Out.(*matrix)
	// The outputs take the place of the sorted inputs.
	rows, inner := c.expertRows(layout.ExpertRows, x.extent, capacity, x.stride), c.expertRows(layout.ExpertInner, x.extent, capacity, down.stride)
	sorted := input{at: rows.at}
	if up.kernels.tilings[e.tilings[0]].fp8Inputs {
		sorted.scales = c.scratchFor(layout.FP8Scales, 4*e.pairs)
	}
	e.launchRuns(up, e.tilings[0], e.first(inner, e.gather(sorted, in.at, x.stride, true)), capacity)

	if in = (input{at: inner.at}); down.kernels.tilings[e.tilings[1]].fp8Inputs {
		in = e.gather(c.fp8Input(capacity, down), inner.at, inner.stride, false)
	}
	e.launchRuns(down, e.tilings[1], e.second(rows, in), capacity)
	return rows
}

// first describes an expert's gated product, and second the one after it.
func (e *mixture) first(out *buffer, x input) product {
	p := newProduct(out, x, device.Projection{Weight: e.In, Bias: e.InBias, Activation: e.Activation}, writeNarrow)
	p.Clamp = e.Clamp
	return p
}

func (e *mixture) second(out *buffer, x input) product {
	return newProduct(out, x, device.Projection{Weight: e.Out, Bias: e.OutBias}, writeNarrow)
}

func (e *mixture) gather(out input, x nvidia.Address, stride int, fromTokens bool) input {
	e.card.launch(e.kernels.gather, nvidia.Grid{X: ceilDiv(e.pairs, expertWarps), Threads: expertWarps * warp},
		byValue(e.routes), x, stride, fromTokens, out.at, out.scales)
	return out
}

// launchRuns queues a product over the runs. Only the card knows how many there are, but there can't be more than rows.
func (e *mixture) launchRuns(stack *matrix, chosen int, p product, readable int) {
	most := stack.productSize(e.pairs, false)
	most.experts, p.runs = e.pairs, e.routes.runs
	e.card.launchTiled(stack.kernels, chosen, stack.kernels.tilings[chosen].grid(most, 1, e.card.gpu.Multiprocessors), p, readable)
}

// combine sums each token's outputs into the rank's term, which holds the shared expert's.
func (e *mixture) combine(term, outputs *buffer) {
	const threads = 2 * warp // Small blocks spread one token over the card.
	e.card.launch(e.kernels.combine, nvidia.Grid{X: e.tokens, Y: ceilDiv(term.stride, 8*threads), Threads: threads},
		byValue(e.routes), term.at, outputs.at, term.stride, byValue(e.shared))
}
