package cuda

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// drawMatrix gives a matrix, or a stack, that has only the tilings of some format on some card.
func drawMatrix(t *rapid.T, experts bool) (variant, *matrix) {
	v := variant{arch: rapid.SampledFrom([]int{80, 86, 89, 90, 100, 120}).Draw(t, "arch"), dtype: dtype.BFloat16, experts: experts}
	formats := []arch.Format{
		{Values: arch.E4M3, RowScales: true, FP8Inputs: true},
		{Values: arch.E4M3, Group: 128, Scales: arch.Float32, FP8Inputs: true},
		{Values: arch.E4M3, Group: 16, Scales: arch.Float32, FP8Inputs: true},
		{Values: arch.Uint4, Group: 16, Zeros: true},
		{Values: arch.E2M1, Group: 16, Scales: arch.E4M3, RowScales: true},
		{Values: arch.Uint8, Group: 16, Zeros: true},
	}
	if experts {
		formats = append(formats, arch.Format{})
	}
	v.fp8Cores, v.format = v.arch >= 89, rapid.SampledFrom(formats).Draw(t, "format")
	return v, &matrix{format: v.format, kernels: &formatKernels{tilings: tilingsFor(v, (sharedKiB[v.arch]+1)<<10)}}
}

// Both of a mixture's products are skinny, for few tokens, or else the second takes the first's runs whole.
func TestEveryMixtureHasTilings(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		_, in := drawMatrix(t, true)
		_, out := drawMatrix(t, true)
		m := device.Mixture{In: in, Out: out}
		m.Count = rapid.IntRange(1, 1024).Draw(t, "experts")
		m.Chosen = rapid.IntRange(1, min(m.Count, 32)).Draw(t, "chosen")
		hidden, width := layout.Align*rapid.IntRange(1, 100).Draw(t, "hidden"), layout.Align*rapid.IntRange(1, 200).Draw(t, "width")
		held, tokens := rapid.IntRange(1, m.Count).Draw(t, "held"), rapid.IntRange(1, 20000).Draw(t, "tokens")
		in.count, in.rows, in.stride, out.count, out.rows, out.stride = held, 2*width, hidden, held, hidden, width

		chosen := chooseExpertTilings(m, tokens, rapid.IntRange(1, 148).Draw(t, "multiprocessors"))
		first, second := in.kernels.tilings[chosen[0]], out.kernels.tilings[chosen[1]]
		switch {
		case first.skinny() != second.skinny(), first.skinny() && tokens > skinnyRows, !first.skinny() && second.tokens < first.tokens:
			t.Fatalf("chose %+v and %+v", first, second)
		case (first.fp8Inputs || second.fp8Inputs) && tokens <= exactRows:
			t.Fatal("the input is rounded to FP8")
		}
	})
}

// On any card, every product has a kernel that takes its rows and its kind of input, and fits the scratch space.
func TestEveryProductHasATiling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v, m := drawMatrix(t, false)
		size := productSize{
			rows:   rapid.IntRange(1, 20000).Draw(t, "rows"),
			panels: rapid.IntRange(1, 4000).Draw(t, "panels"), tiles: rapid.IntRange(1, 500).Draw(t, "tiles"), format: v.format,
		}
		if size.fp8Inputs = m.roundsInput(size.rows); size.fp8Inputs && (!v.fp8Cores || !v.format.FP8Inputs) {
			t.Fatal("the input is rounded to FP8")
		}

		i, splits := chooseTiling(m.kernels.tilings, size, rapid.IntRange(1, 148).Draw(t, "multiprocessors"))
		chosen := m.kernels.tilings[i]
		if splits < 1 || splits > size.tiles || chosen.fp8Inputs != size.fp8Inputs || chosen.skinny() && size.rows > chosen.tokens {
			t.Fatalf("chose %+v in %d splits", chosen, splits)
		}
		if sums := splits * size.rows * size.panels * layout.TileRows; splits > 1 && 4*sums > layout.PartialsBytes {
			t.Fatalf("%+v in %d splits has %d partial sums", chosen, splits, sums)
		}
	})
}

// Whatever 16-bit product is kept from cuBLAS has a tiling that reads its weights once, in one wave if it is split.
func TestEveryProductInRowsHasATiling(t *testing.T) {
	tilings := tilingsFor(variant{arch: 90, dtype: dtype.BFloat16}, (sharedKiB[90]+1)<<10)
	rapid.Check(t, func(t *rapid.T) {
		m := &matrix{rows: layout.Align * rapid.IntRange(1, 4000).Draw(t, "rows"), stride: layout.Align * rapid.IntRange(1, 1000).Draw(t, "cols")}
		rows, multiprocessors := rapid.IntRange(skinnyRows+1, 200).Draw(t, "tokens"), rapid.IntRange(1, 148).Draw(t, "multiprocessors")
		if !outrunsCuBLAS(m, rows, rapid.Bool().Draw(t, "joins")) {
			return
		}
		size := m.productSize(rows, false)
		i, splits := chooseInRows(tilings, size, multiprocessors)
		if chosen := tilings[i]; chosen.tokens < rows || !chosen.fits(size, splits) || splits > 1 && splits*chosen.items(size) > multiprocessors {
			t.Fatalf("chose %+v in %d splits", chosen, splits)
		}
	})
}
