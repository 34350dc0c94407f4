package cuda

import (
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// tiling is how a kernel cuts up a quantized product. See quantized_tiling.cuh.
type tiling struct {
	tokens    int
	panels    int // For each of a block's two teams. 0 means quantized_skinny.cu, which needs no more fields.
	stages    int
	fp8Inputs bool
}

// A block has this many warps that multiply and, on Hopper, that fetch.
const multipliers, fetchers = 8, 4

func (t tiling) skinny() bool { return t.panels == 0 }

// stageBytes is the size of a Stage, and of its two barriers.
func (t tiling) stageBytes(f arch.Format) int {
	const align, barriers = 1024, 16
	x, tile := t.tokens*layout.TileCols*narrowBytes, layout.TileBytes(f)
	if t.fp8Inputs {
		x, tile = x/narrowBytes, roundUp(tile, align)
	}
	return roundUp(x+2*t.panels*tile, align) + barriers
}

func (t tiling) sharedBytes(f arch.Format) int { return t.stages * t.stageBytes(f) }

// tilingsFor lists a variant's tilings, on a card with that much shared memory to a multiprocessor.
func tilingsFor(v variant, sharedBytes int) []tiling {
	if v.inRows() { // The others are linear.cu's and cuBLAS's.
		return withStages(v.format, sharedBytes, []tiling{
			{tokens: 16, panels: 1}, {tokens: 32, panels: 1}, {tokens: 64, panels: 1}, {tokens: 96, panels: 1}, {tokens: 128, panels: 1},
		})
	}
	f := v.format
	fp8 := f.FP8Inputs && v.fp8Cores && f.Group%layout.TileCols == 0
	tiled := []tiling{
		{tokens: 16, panels: 1}, {tokens: 32, panels: 1}, {tokens: 32, panels: 2}, {tokens: 64, panels: 1},
		{tokens: 96, panels: 1, fp8Inputs: fp8}, {tokens: 128, panels: 1, fp8Inputs: fp8},
	}
	if !fp8 || f.Group == 0 { // FP8 in groups needs sums for each tile too, and the registers hold only one panel's.
		tiled = append(tiled, tiling{tokens: 128, panels: 2, fp8Inputs: fp8})
	}
	if fp8 {
		tiled = append(tiled, tiling{tokens: 64, panels: 1, fp8Inputs: true})
	} else if v.hopper() { // This one decodes each weight half as often.
		tiled = append(tiled, tiling{tokens: 256, panels: 1})
	}

	// Past this many tokens, a skinny kernel would spend longer on reading them than on its weights.
	skinny := f.Values.Bits(v.dtype)
	tilings := []tiling{{tokens: skinny / 2}}
	if !v.experts { // An expert's skinny product has only one row.
		tilings = append(tilings, tiling{tokens: skinny})
	}
	return append(tilings, withStages(f, sharedBytes, tiled)...)
}

// withStages gives each tiling as many stages as fit, and leaves out those that can't have two.
func withStages(f arch.Format, sharedBytes int, tiled []tiling) (tilings []tiling) {
	for _, t := range tiled {
		const reserved, mostStages = 1 << 10, 8
		if t.stages = min((sharedBytes-reserved)/t.stageBytes(f), mostStages); t.stages >= 2 {
			tilings = append(tilings, t)
		}
	}
	return tilings
}

// productSize is what decides how long a product takes.
type productSize struct {
	rows, panels, tiles int
	format              arch.Format
	fp8Inputs           bool

	experts int // For a stack: how many of its matrices the rows are expected to choose.
}

func (m *matrix) productSize(rows int, fp8Inputs bool) productSize {
	return productSize{rows: rows, panels: m.panels(), tiles: m.tiles(), format: m.format, fp8Inputs: fp8Inputs}
}

// items is how many runs of tokens and panels there are, before any split. An expert's last run is half empty, on average.
func (t tiling) items(p productSize) int {
	runs := max(p.experts, ceilDiv(p.rows, t.tokens)+p.experts/2)
	return runs * ceilDiv(p.panels, 2*t.panels)
}

func (t tiling) grid(p productSize, splits, multiprocessors int) nvidia.Grid {
	return nvidia.Grid{X: min(t.items(p)*splits, multiprocessors), Threads: multipliers * warp}
}

// takes reports whether the tiling is one for any number of rows of the product's kind of input.
func (t tiling) takes(p productSize) bool { return !t.skinny() && t.fp8Inputs == p.fp8Inputs }

// fits reports whether a product can be split so many ways, with room for its partial sums.
func (t tiling) fits(p productSize, splits int) bool {
	items, sums := t.items(p), 2*t.panels*layout.TileRows*t.tokens
	return splits == 1 || splits <= p.tiles && 4*items*multipliers <= layout.ArrivalsBytes && 4*items*splits*sums <= layout.PartialsBytes
}

const mostSplits = 8

// chooseTiling gives the index of the tiling that should be quickest, and how many blocks should share out each panel.
func chooseTiling(tilings []tiling, p productSize, multiprocessors int) (chosen, splits int) {
	best := math.Inf(1)
	for i, t := range tilings {
		if t.skinny() && p.rows <= t.tokens {
			return i, 1
		}
		for n := 1; n <= mostSplits && t.takes(p) && t.fits(p, n); n++ {
			if time := t.estimate(p, n, multiprocessors); time < best {
				best, chosen, splits = time, i, n
			}
		}
	}
	return chosen, splits
}

// residentWarps is how many warps of a skinny kernel fit on a multiprocessor.
const residentWarps = 3 * skinnyWarps

// warpsForOneWave gives the size of a skinny kernel's blocks. A last wave of blocks that half fills the card leaves
// memory idle, so they shrink until all run at once, unless that takes fewer warps than the least.
func warpsForOneWave(blocks, multiprocessors, least int) int {
	if warps := residentWarps * multiprocessors / blocks; warps >= least {
		return min(warps, skinnyWarps)
	}
	return skinnyWarps
}

// outrunsCuBLAS reports whether a product with an ordinary 16-bit matrix is quicker by hopper_quantized.cu. That kernel starts
// early and reads faster, but if it joins its splits, that takes longer with each row, which only a large matrix makes up for.
func outrunsCuBLAS(m *matrix, rows int, joins bool) bool {
	const always, most, bytesForEachRow = 16, 128, 640 << 10
	return rows <= always || rows <= most && (!joins || m.rows*m.stride*narrowBytes >= rows*bytesForEachRow)
}

// chooseInRows is chooseTiling for such a product. Memory bounds it, so it reads each weight once, on as many multiprocessors as it can.
func chooseInRows(tilings []tiling, p productSize, multiprocessors int) (chosen, splits int) {
	chosen = slices.IndexFunc(tilings, func(t tiling) bool { return t.tokens >= p.rows })
	return chosen, max(1, min(multiprocessors/tilings[chosen].items(p), p.tiles/2, mostSplits))
}

// estimate gives a product's nanoseconds, less what all tilings spend alike. The constants are
// a least-squares fit to each tiling and split of Llama-3-8B's matrices in FP8 and INT4, on an H100, at 8 to 2,048 rows.
func (t tiling) estimate(p productSize, splits, multiprocessors int) float64 {
	size := float64(t.tokens * t.panels)
	multiply, decode := 5*size, float64(170+150*t.panels)
	if t.fp8Inputs {
		multiply, decode = 3*size, 0
	} else if p.format.Values == arch.E2M1 {
		decode *= 1.5
	} else if !p.format.Quantized() {
		decode = 0
	}
	tile := max(multiply+0.1*decode, decode+0.44*multiply, float64(t.stageBytes(p.format))/82)
	end := 14 * size
	if splits > 1 {
		end += 620 + 9*size*float64(splits)
	}
	compute := float64(ceilDiv(t.items(p)*splits, multiprocessors)) * (float64(ceilDiv(p.tiles, splits))*tile + end)
	return max(compute, float64(max(p.experts, 1)*p.panels*p.tiles*layout.TileBytes(p.format))/3000+end)
}
