package loader

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/quant/quanttest"
	"github.com/hotseat/hotseat/internal/layout"
)

func TestFiniteAgreesWithEachNumber(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		to := rapid.SampledFrom(types[:]).Draw(t, "dtype")
		encoding := rapid.SampledFrom([]arch.Encoding{arch.Plain, arch.Float32, arch.E4M3, arch.E8M0}).Draw(t, "encoding")
		tile := device.Tile{Rows: rapid.IntRange(1, 3).Draw(t, "rows"), Cols: rapid.IntRange(1, 11).Draw(t, "cols")}
		tile.Stride = tile.Cols + rapid.IntRange(0, 2).Draw(t, "gap")
		size := ((tile.Rows-1)*tile.Stride + tile.Cols) * encoding.Bits(to) / 8
		tile.Data = make([]byte, size)
		for range 3 { // Each is two bytes at or near the top of some type's range.
			top := rapid.SampledFrom([]uint16{0x7f80, 0xff7f, 0x7f00, 0x7c00, 0xfbff, 0x7efe}).Draw(t, "bytes")
			copy(tile.Data[rapid.IntRange(0, size-1).Draw(t, "at"):], []byte{byte(top), byte(top >> 8)})
		}
		want := true
		for i := range tile.Rows * tile.Cols {
			x := float64(number(encoding, to, tile.Data, i/tile.Cols*tile.Stride+i%tile.Cols))
			want = want && !math.IsNaN(x) && !math.IsInf(x, 0)
		}
		if got := finite(tile, encoding, to); got != want {
			t.Fatalf("got %t for %+v", got, tile)
		}
	})
}

func TestAScaleThatIsNotFiniteIsNamed(t *testing.T) {
	const module = "model.layers.0.mlp.down_proj."
	refused := func(source hf.Source) {
		t.Helper()
		m := open(t, source)
		l := Open(Config{Manifest: m, DType: dtype.BFloat16, StallTimeout: time.Minute})
		defer l.Close()
		parts := partsOf(m, []layout.Shard{{Ranks: 1}}, arch.Format.Quantized)
		hftest.Refused(t, l.Fill(t.Context(), parts, uploaders(dtype.BFloat16)), "model.safetensors: in "+module+"weight, a scale or a weight is NaN")
	}
	shape := hftest.Model{Layers: 1, Hidden: 64, Heads: 2, FFN: 288, Vocab: 264}
	spoil := func(change func(*hftest.Tensor), suffixes ...string) {
		shape.Edit = func(tensors []hftest.Tensor) []hftest.Tensor {
			change(&tensors[slices.IndexFunc(tensors, func(t hftest.Tensor) bool {
				return slices.Contains(suffixes, strings.TrimPrefix(t.Name, module))
			})])
			return tensors
		}
	}

	// All ones are NaN in every type.
	spoil(func(t *hftest.Tensor) { copy(t.Data[max(len(t.Data)-4, 0):], "\xff\xff\xff\xff") }, "weight_scale", "weight_scale_inv", "scales")
	for _, f := range quanttest.Formats() {
		dir, _ := f.Write(t, shape)
		refused(hf.Source{Model: dir})
	}
	spoil(func(t *hftest.Tensor) { clear(t.Data) }, "weight_global_scale") // The weights are divided by it.
	dir, _ := quanttest.Named("compressed-tensors NVFP4").Write(t, shape)
	refused(hf.Source{Model: dir})
	spoil(func(t *hftest.Tensor) { t.Mean = float32(math.Inf(-1)) }, "weight")
	refused(hf.Source{Model: hftest.Write(t, shape), Quantization: "fp8"})
}
