package cuda

import (
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// formatKernels is the kernels that are compiled for one format of tiled matrix.
type formatKernels struct {
	arrangeWeights *nvidia.Kernel

	tilings    []tiling
	multiplies []*nvidia.Kernel // One for each tiling.

	intoExperts, outOfExperts *nvidia.Kernel // A stack has these for its skinny tiling.
}

// kernelsOfFormat gives the kernels of a format's matrices, or of its stacks. It starts to load them if they are new.
func (c *card) kernelsOfFormat(f arch.Format, experts bool) *formatKernels {
	v := c.variant
	if v.format, v.experts = f, experts; c.byFormat[v] == nil {
		c.byFormat[v] = new(formatKernels)
		for v, m := range c.byFormat[v].modules(v, c.gpu.SharedBytes) {
			c.startLoading(v, []module{m})
		}
	}
	return c.byFormat[v]
}

// modules chooses the tilings for a card with that much shared memory, and gives each file with its own variant.
func (k *formatKernels) modules(v variant, sharedBytes int) map[variant]module {
	modules := map[variant]module{}
	if !v.inRows() {
		modules[v] = module{"quantized_arrange.cu", 0, named{"arrangeWeights": &k.arrangeWeights}}
	}
	k.tilings = tilingsFor(v, sharedBytes)
	k.multiplies = make([]*nvidia.Kernel, len(k.tilings))
	for i, t := range k.tilings {
		m := module{"quantized_tiled.cu", t.sharedBytes(v.format), named{"multiply": &k.multiplies[i]}}
		switch {
		case t.skinny() && v.experts:
			m.file, m.kernels = "experts_skinny.cu", named{"intoExperts": &k.intoExperts, "outOfExperts": &k.outOfExperts}
		case t.skinny():
			m.file = "quantized_skinny.cu"
		case v.hopper():
			m.file = "hopper_quantized.cu"
		}
		v.tiling = t
		modules[v] = m
	}
	return modules
}

// inRows reports whether the variant's matrices are ordinary 16-bit ones, which aren't stored as tiles.
func (v variant) inRows() bool { return !v.format.Quantized() && !v.experts }

// quantizedOptions defines what quantized.cuh and quantized_tiling.cuh expect, if the variant is for their products.
func (v variant) quantizedOptions() []string {
	f, t := v.format, v.tiling
	if v.inRows() && t.tokens == 0 {
		return nil
	}
	define := func(name string, value any) string { return fmt.Sprintf("-D%s=%v", name, value) }
	return []string{
		define("VALUES", f.Values), define("GROUP", f.Group), define("SCALES", f.Scales), define("ZEROS", f.Zeros), define("EXPERTS", v.experts),
		define("TOKENS", t.tokens), define("PANELS", t.panels), define("STAGES", t.stages), define("FP8_INPUTS", t.fp8Inputs),
	}
}

// exactRows is the most rows that are never rounded to FP8. So few are bound by memory, and would gain nothing.
const exactRows = 64

// roundsInput reports whether the matrix's product with so many rows takes them in FP8.
func (m *matrix) roundsInput(rows int) bool {
	return rows > exactRows && m.kernels != nil && slices.ContainsFunc(m.kernels.tilings, func(t tiling) bool { return t.fp8Inputs })
}

// fp8Input gives the scratch space for a matrix's input in FP8.
func (c *card) fp8Input(rows int, weight *matrix) input {
	return input{c.scratchFor(layout.FP8Input, rows*weight.stride), c.scratchFor(layout.FP8Scales, 4*rows)}
}

// writing is quantized.cuh's Writing.
type writing int32

const (
	writeNarrow writing = iota
	writeWide
	addToWide
)

func writingOf(out *buffer) writing {
	if out.wide() {
		return writeWide
	}
	return writeNarrow
}

// product is quantized.cuh's Product.
type product struct {
	out, x, weights, rowScales, inputScales, bias, partials, arrivals, runs nvidia.Address
	readAhead                                                               readAhead

	extent, stride                                              int32
	writing                                                     writing
	inputBytes, panels, tiles, up, upScales, activation, splits int32
	partRows, blockScales                                       int32
	arch.Clamp
}

// newProduct describes a product that is neither split nor by experts.
func newProduct(out *buffer, x input, p device.Projection, how writing) product {
	weight := p.Weight.(*matrix)
	inputBytes := weight.stride * narrowBytes
	if x.scales != 0 {
		inputBytes = weight.stride
	}
	upScales := 0
	if weight.use == layout.Gated {
		upScales = weight.rows / 2
	}
	return product{
		out: out.at, x: x.at, weights: weight.at, rowScales: weight.rowScales(), inputScales: x.scales, bias: addressOf(p.Bias),
		extent: int32(out.extent), stride: int32(out.stride), writing: how, inputBytes: int32(inputBytes),
		panels: int32(weight.panels()), tiles: int32(weight.tiles()),
		up: int32(layout.Padded(weight.half)), upScales: int32(upScales), activation: int32(p.Activation), splits: 1, blockScales: flag(weight.blockScales),
	}
}

// quantizedLinear is linear for a quantized weight.
func (o *ops) quantizedLinear(out *buffer, x input, p device.Projection, how writing) {
	c, weight, rows := o.card, p.Weight.(*matrix), o.rows(out)
	size := weight.productSize(rows, weight.roundsInput(rows))
	if narrow := x.at; size.fp8Inputs && x.scales == 0 {
		x = c.fp8Input(rows, weight)
		c.launch(c.roundToFP8, nvidia.Grid{X: rows, Threads: min(roundUp(ceilDiv(weight.stride, 32), warp), 1024)},
			int(out.extent), narrow, weight.stride, x.at, x.scales)
	}

	k, made := weight.kernels, newProduct(out, x, p, how)
	chosen, splits := chooseTiling(k.tilings, size, c.gpu.Multiprocessors)
	if !k.tilings[chosen].skinny() {
		c.launchSplit(k, chosen, splits, size, made, out, weight)
		return
	}
	strips := weight.strips()
	warps := warpsForOneWave(strips, c.gpu.Multiprocessors, 3)
	prefetches := size.format.Values == arch.E4M3 && strips*skinnyWarps <= residentWarps*c.gpu.Multiprocessors // It slows any other.
	made.readAhead = c.readAheadAfter(weight, rows, strips)
	c.launchSkinny(k.multiplies[chosen], strips, warps, x.at, byValue(made), prefetches)
}

// launchSplit queues a tiled product with one matrix, whose panels are each shared out among so many blocks.
func (c *card) launchSplit(k *formatKernels, chosen, splits int, size productSize, p product, out *buffer, weight *matrix) {
	t := k.tilings[chosen]
	grid := t.grid(size, splits, c.gpu.Multiprocessors)
	if out.parts != nil && splits*size.rows <= out.capacity {
		*out.parts, p.partRows = splits, int32(size.rows)
	}
	p.readAhead = c.readAheadAfter(weight, size.rows, grid.X)
	p.splits, p.partials, p.arrivals = int32(splits), c.scratch[layout.Partials].At, c.scratchFor(layout.Arrivals, layout.ArrivalsBytes)
	// Hopper's copy engine is slow to make up rows past the end, so it is shown the unused ones.
	c.launchTiled(k, chosen, grid, p, min(roundUp(size.rows, t.tokens), out.capacity))
}

// launchTiled queues one of a format's tilings that isn't skinny. So many rows of the product's x may be read.
func (c *card) launchTiled(k *formatKernels, chosen int, grid nvidia.Grid, p product, readable int) {
	if !c.variant.hopper() {
		c.launch(k.multiplies[chosen], grid, byValue(p))
		return
	}
	cols, weights := int(p.inputBytes)/narrowBytes, new(nvidia.Tiles) // FP8 goes as half as many narrow values.
	if k == c.inRows {
		weights = c.stream.Tiles(p.weights, int(p.panels)*layout.TileRows, cols, layout.TileRows/2)
	}
	grid.Threads += fetchers * warp
	c.launch(k.multiplies[chosen], grid, byValue(p), c.stream.Tiles(p.x, readable, cols, k.tilings[chosen].tokens), weights)
}
