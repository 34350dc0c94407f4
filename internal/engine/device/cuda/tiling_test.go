package cuda

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// On any card, every product has a kernel that takes its rows and its kind of input, and fits the scratch space.
func TestEveryProductHasATiling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := variant{arch: rapid.SampledFrom([]int{80, 86, 89, 90, 100, 120}).Draw(t, "arch"), dtype: dtype.BFloat16}
		v.fp8Cores = v.arch >= 89
		v.format = rapid.SampledFrom([]arch.Format{
			{Values: arch.E4M3, RowScales: true, FP8Inputs: true},
			{Values: arch.E4M3, Group: 128, Scales: arch.Float32, FP8Inputs: true},
			{Values: arch.E4M3, Group: 16, Scales: arch.Float32, FP8Inputs: true},
			{Values: arch.Uint4, Group: 16, Zeros: true},
			{Values: arch.E2M1, Group: 16, Scales: arch.E4M3, RowScales: true},
			{Values: arch.Uint8, Group: 16, Zeros: true},
		}).Draw(t, "format")
		m := matrix{kernels: &formatKernels{tilings: tilingsFor(v, (sharedKiB[v.arch]+1)<<10)}}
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
