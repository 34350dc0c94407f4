package cuda

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// Shapes that lora.cu fixes and its launches must match.
const (
	loraThreads = 8 * warp
	shrinkCols  = 1024 // How many columns a block of shrink has in flight.
	expandCols  = 256  // How many a block of expand takes at a time.
)

// loraKernels is the kernels that only a model with slots for adapters loads.
type loraKernels struct {
	shrink, lookUp                  *nvidia.Kernel
	expand, expandWide, expandGated *nvidia.Kernel
}

func (k *loraKernels) modules(variant) []module {
	return []module{{"lora.cu", 0, named{
		"shrink": &k.shrink, "lookUp": &k.lookUp, "expand": &k.expand, "expandWide": &k.expandWide, "expandGated": &k.expandGated,
	}}}
}

// These are lora.cu's Adapters and Expansion.
type (
	adaptersArgument struct {
		runs, a, b, shrunk          nvidia.Address
		aStride, bStride            int
		kind                        layout.Kinds
		ranks, parts, bands, splits int32
	}
	expansionArgument struct {
		out, product, bias                            nvidia.Address
		stride, activation, interleaved, tilesPerWarp int32
		bounds                                        [layout.MaxParts + 1]int32
	}
)

// slots is the adapters of one matrix.
type slots struct {
	layout.LoRA
	a, b    *matrix
	kernels *loraKernels
}

func (r *rank) Adapt(weight device.Matrix, l layout.LoRA) (_ device.Adapted, err error) {
	c := r.card
	s := &slots{LoRA: l, a: &matrix{card: c, count: l.Count}, b: &matrix{card: c, count: l.Count}, kernels: kernelsOf[loraKernels](c, c.variant)}
	s.a.rows, s.a.stride, s.b.rows = rules.StoredLoRA(l)
	if s.b.stride = l.Rank; l.Use == layout.Gated {
		s.b.use, s.b.half = l.Use, l.Rows/2
	}
	aBytes, bBytes := rules.LoRABytes(l)
	if s.a.at, err = r.allocate(device.Weights, l.Count*(aBytes+bBytes), c.takeZeroed); err != nil {
		return device.Adapted{}, err
	}
	s.b.at = s.a.at.Plus(l.Count * aBytes)
	adapted := *weight.(*matrix)
	adapted.slots = s
	return device.Adapted{Matrix: &adapted, A: s.a, B: s.b}, c.annotate(c.context.Do(c.allocRuns))
}

// adapts reports whether the step has an adapter that changes a matrix, among the rows of an extent.
func (c *card) adapts(m *matrix, extent layout.Extent) bool {
	return m.slots != nil && c.shape.lora[extent].kinds&m.slots.Kind != 0
}

// adaptedLinear is linear for a weight that the step adapts. The adapter's term must come
// before the bias, the gate and the activation, so the base product leaves those to expand.
func (o *ops) adaptedLinear(out *buffer, in input, p device.Projection) {
	c, product, base := o.card, *out, *p.Weight.(*matrix)
	shrunk := c.shrink(in.at, &base, out.extent)
	if base.half > 0 {
		product.at, product.stride = c.scratchFor(layout.Product, out.capacity*base.rows*narrowBytes), base.rows
	}
	base.slots, base.half = nil, 0
	o.linear(&product, in, device.Projection{Weight: &base})
	c.expand(out, product.at, shrunk, p)
}

// adapters describes a matrix's slots to the kernels, for the step's rows of an extent.
func (c *card) adapters(s *slots, extent layout.Extent) adaptersArgument {
	return adaptersArgument{
		runs: c.runsAt(extent), a: s.a.at, b: s.b.at, shrunk: c.scratch[layout.Shrunk].At,
		aStride: s.a.rows * s.a.stride, bStride: s.b.rows * s.b.stride, kind: s.Kind,
		ranks: int32(s.Rank), parts: int32(s.Parts), bands: int32(c.shape.lora[extent].bands), splits: 1,
	}
}

// shrink multiplies each row of x, which is narrow, by its adapter's A. It gives what expand needs of that.
func (c *card) shrink(x nvidia.Address, weight *matrix, extent layout.Extent) adaptersArgument {
	s, step := weight.slots, c.shape.lora[extent]
	p, bands := c.adapters(s, extent), s.Parts*step.bands
	// The split doesn't depend on the card, so ranks that each have all of a matrix get the same sums.
	span := roundUp(ceilDiv(weight.stride, max(1, layout.ShrinkBlocks/(step.runs*bands))), shrinkCols)
	splits := ceilDiv(weight.stride, span)
	p.splits, p.shrunk = int32(splits), c.scratchFor(layout.Shrunk, step.runs*bands*splits*layout.BandBytes)
	c.launch(s.kernels.shrink, nvidia.Grid{X: bands * splits, Y: step.runs, Threads: loraThreads}, byValue(p), x, weight.stride, span)
	return p
}

// expand sets out to a base product plus the adapters' terms, with the projection's bias and activation.
func (c *card) expand(out *buffer, product nvidia.Address, shrunk adaptersArgument, p device.Projection) {
	weight, runs := p.Weight.(*matrix), c.shape.lora[out.extent].runs
	s, blocks := weight.slots, ceilDiv(out.stride, expandCols)
	// This aims at one wave of blocks: a multiprocessor holds two, and about a third of a graph's runs are empty.
	const blocksEach, mostTiles = 3, 4
	tiles := min(ceilDiv(runs*blocks, blocksEach*c.gpu.Multiprocessors), mostTiles)
	e := expansionArgument{
		out: out.at, product: product, bias: addressOf(p.Bias),
		stride: int32(out.stride), activation: int32(p.Activation), interleaved: flag(weight.kernels != nil), tilesPerWarp: int32(tiles),
	}
	for i := range s.Parts {
		e.bounds[i+1] = e.bounds[i] + int32(s.PartRows[i])
	}
	kernel := s.kernels.expand
	switch {
	case s.Table:
		e.bounds[1] = int32(s.Cols)
	case weight.half > 0:
		kernel = s.kernels.expandGated
	case out.wide():
		kernel = s.kernels.expandWide
	}
	c.launch(kernel, nvidia.Grid{X: ceilDiv(blocks, tiles), Y: runs, Threads: loraThreads}, byValue(shrunk), byValue(e))
}

// adaptEmbedding adds the adapters' terms to the embeddings of the tokens that a table holds.
func (c *card) adaptEmbedding(term *buffer, table *matrix, tokens layout.Span) {
	p, step := c.adapters(table.slots, layout.PerToken), c.shape.lora[layout.PerToken]
	p.shrunk = c.scratchFor(layout.Shrunk, step.runs*step.bands*layout.BandBytes)
	c.launch(table.slots.kernels.lookUp, nvidia.Grid{X: step.bands, Y: step.runs, Threads: warp},
		byValue(p), tokens.Start, tokens.Len, c.scratch[layout.LastTokens].At)
	c.expand(term, term.at, p, device.Projection{Weight: table})
}
