package cuda

import (
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// formatKernels is the kernels that are compiled for one quantized format.
type formatKernels struct {
	arrangeWeights *nvidia.Kernel

	tilings    []tiling
	multiplies []*nvidia.Kernel // One for each tiling.
}

// kernelsOfFormat gives a format's kernels, and starts to load them if they are new.
func (c *card) kernelsOfFormat(f arch.Format) *formatKernels {
	if c.byFormat[f] == nil {
		k, v := new(formatKernels), c.variant
		v.format, c.byFormat[f] = f, k
		for v, m := range k.modules(v, c.gpu.SharedBytes) {
			c.startLoading(v, []module{m})
		}
	}
	return c.byFormat[f]
}

// modules chooses the tilings for a card with that much shared memory, and gives each file with its own variant.
func (k *formatKernels) modules(v variant, sharedBytes int) map[variant]module {
	modules := map[variant]module{
		v: {"quantized_arrange.cu", 0, named{"arrangeWeights": &k.arrangeWeights}},
	}
	k.tilings = tilingsFor(v, sharedBytes)
	k.multiplies = make([]*nvidia.Kernel, len(k.tilings))
	for i, t := range k.tilings {
		m := module{"quantized_tiled.cu", t.sharedBytes(v.format), named{"multiply": &k.multiplies[i]}}
		if t.skinny() {
			m.file = "quantized_skinny.cu"
		} else if v.hopper() {
			m.file = "hopper_quantized.cu"
		}
		v.tiling = t
		modules[v] = m
	}
	return modules
}

// quantizedOptions defines what quantized.cuh and quantized_tiling.cuh expect, if the variant has a format.
func (v variant) quantizedOptions() []string {
	f, t := v.format, v.tiling
	if !f.Quantized() {
		return nil
	}
	define := func(name string, value any) string { return fmt.Sprintf("-D%s=%v", name, value) }
	return []string{
		define("VALUES", f.Values), define("GROUP", f.Group), define("SCALES", f.Scales), define("ZEROS", f.Zeros),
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
	out, x, weights, rowScales, inputScales, bias, partials, arrivals nvidia.Address

	extent, stride                                    int32
	writing                                           writing
	inputBytes, panels, tiles, up, activation, splits int32
}

// quantizedLinear is linear for a quantized weight.
func (o *ops) quantizedLinear(out *buffer, x input, p device.Projection, how writing) {
	c, weight, rows := o.card, p.Weight.(*matrix), o.rows(out)
	size := productSize{rows: rows, panels: weight.panels(), tiles: weight.tiles(), format: weight.format, fp8Inputs: weight.roundsInput(rows)}
	inputBytes := weight.stride * narrowBytes
	if size.fp8Inputs {
		inputBytes = weight.stride
	}
	if narrow := x.at; size.fp8Inputs && x.scales == 0 {
		x = c.fp8Input(rows, weight)
		c.launch(c.roundToFP8, nvidia.Grid{X: rows, Threads: min(roundUp(ceilDiv(weight.stride, 32), warp), 1024)},
			int(out.extent), narrow, weight.stride, x.at, x.scales)
	}

	chosen, splits := chooseTiling(weight.kernels.tilings, size, c.gpu.Multiprocessors)
	t := weight.kernels.tilings[chosen]
	args := []any{bytesOf([]product{{
		out: out.at, x: x.at, weights: weight.at, rowScales: weight.rowScales(), inputScales: x.scales, bias: addressOf(p.Bias),
		partials: c.scratch[layout.Partials].At, arrivals: c.scratchFor(layout.Arrivals, layout.ArrivalsBytes),
		extent: int32(out.extent), stride: int32(out.stride), writing: how, inputBytes: int32(inputBytes),
		panels: int32(size.panels), tiles: int32(size.tiles),
		up: int32(layout.Padded(weight.half)), activation: int32(p.Activation), splits: int32(splits),
	}})}
	grid := t.grid(size, splits, c.gpu.Multiprocessors)
	if c.variant.hopper() && !t.skinny() {
		grid.Threads += fetchers * warp
		// The copy engine is slow to make up rows past the end, so it is shown the unused ones. FP8 goes as half as many narrow values.
		args = append(args, c.stream.Tiles(x.at, min(roundUp(rows, t.tokens), out.capacity), inputBytes/narrowBytes, t.tokens))
	}
	c.launch(weight.kernels.multiplies[chosen], grid, args...)
}
