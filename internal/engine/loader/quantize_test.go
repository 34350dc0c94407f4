package loader

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// rounded gives what floats that share a scale become in FP8.
func rounded(floats []float32) []float64 {
	var most float32
	for _, x := range floats {
		most = max(most, x, -x)
	}
	scale, weights := max(most/448, 0x1p-126), make([]float64, len(floats))
	for i, x := range floats {
		weights[i] = float64(dtype.FromE4M3(dtype.ToE4M3(x/scale))) * float64(scale)
	}
	return weights
}

func TestQuantizingOnLoadDoesNotDependOnRanks(t *testing.T) {
	for seed, name := range []string{"llama", "phi3", "opt", "gpt2"} {
		for _, from := range types {
			t.Run(fmt.Sprint(name, " ", from), func(t *testing.T) {
				dir := hftest.Write(t, hftest.Model{Arch: name, Layers: 1, Hidden: 192, Heads: 3, FFN: 208, DType: from, Bin: name == "opt"})
				plain, m := open(t, hf.Source{Model: dir}), open(t, hf.Source{Model: dir, Quantization: "fp8"})
				data, err := os.ReadFile(plain.Files[0].Path)
				if err != nil {
					t.Fatal(err)
				}
				want := map[arch.Param][]float64{}
				for _, tensor := range m.Config.Tensors() {
					if tensor.Format.Quantized() != (tensor.InLayer() && !tensor.Vector) {
						t.Errorf("%s is %v", m.Config.TensorName(tensor.Param), tensor.Format)
					}
					w := plain.Weights[slices.IndexFunc(plain.Weights, func(w hf.Weight) bool { return w.Param == tensor.Param })]
					floats := make([]float32, w.Rows*w.Cols)
					for i := range floats {
						floats[i] = from.Get(data[w.Offset:], i/w.Cols*int(w.RowStride)+i%w.Cols*int(w.ColStride))
					}
					for span := range slices.Chunk(floats, cmp.Or(tensor.Format.Group, w.Cols)) {
						want[w.Param] = append(want[w.Param], rounded(span)...)
					}
				}
				random := rand.New(rand.NewPCG(uint64(seed), uint64(from)))
				for _, limit := range []int64{64, 1 << 12, device.StageBytes} {
					loadPlanes(t, m, types[random.IntN(3)], limit, someShards(random, m), func(place *arch.Place, i int, got float64) {
						if want := want[place.Param][i-place.First*place.Cols.Len()]; got != want {
							t.Fatalf("weight %d of %s is %g, want %g", i, place.Name, got, want)
						}
					})
				}
			})
		}
	}
}

// Rows of any size of number, down to subnormals and zeros, round as they would one by one.
func TestRowsOfEveryRangeRoundToTheNearest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, from := range types {
		for range 3000 {
			exponent := random.IntN(276) - 150
			if from == dtype.Float16 {
				exponent = random.IntN(44) - 30
			}
			floats := make([]float32, 8*(1+random.IntN(40)))
			data, values := make([]byte, len(floats)*from.Size()), make([]byte, len(floats))
			for i := range floats {
				floats[i] = from.Round(float32(math.Ldexp(4*random.Float64()-2, exponent-random.IntN(24))))
				from.Put(data, i, floats[i])
			}
			scale := toFP8(values, data, from, greatest(data, from))
			for i, want := range rounded(floats) {
				if got := float64(dtype.FromE4M3(values[i])) * float64(scale); got != want {
					t.Fatalf("%v: %g became %g, want %g", from, floats[i], got, want)
				}
			}
		}
	}
}
