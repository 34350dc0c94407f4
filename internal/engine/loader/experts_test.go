package loader

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	checkpoints "github.com/hotseat/hotseat/internal/hf/checkpoint"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/quant/quanttest"
	"github.com/hotseat/hotseat/internal/layout"
)

// mixtures have every way to store experts and to interleave a module. Ranks that
// outnumber the experts divide their columns. The engine's tests check the places against transformers.
var mixtures = map[string]hftest.Model{
	"one by one, by key head":   {Arch: "qwen3_next", Layers: 2, Hidden: 64, Heads: 4, KVHeads: 2, FFN: 64, Experts: 3, Vocab: 264, Shards: 5},
	"stacked, by single heads":  {Arch: "qwen3_next", Layers: 1, Hidden: 64, Heads: 4, FFN: 96, Experts: 2, Vocab: 264, Way: 1},
	"transposed and alternated": {Arch: "gpt_oss", Layers: 1, Hidden: 64, Heads: 4, FFN: 96, Experts: 2, Vocab: 264},
	"transposed by its shape":   {Arch: "qwen3_vl_moe", Layers: 1, Hidden: 64, Heads: 4, FFN: 96, Experts: 3, Vocab: 264, Way: 2},
}

func TestExpertsAndInterleavedModulesLoadInEveryFormat(t *testing.T) {
	for seed, format := range append(quanttest.Formats(), quanttest.OnlyExperts) {
		for name, shape := range mixtures {
			if shape.Way > 0 && seed%4 != 2 {
				continue // A few formats are enough for the less usual ways, which differ little from the usual ones.
			}
			t.Run(format.Name+", "+name, func(t *testing.T) {
				dir, want := format.Write(t, shape)
				m, random := open(t, hf.Source{Model: dir}), rand.New(rand.NewPCG(uint64(seed), uint64(len(name))))
				limit := []int64{4 << random.IntN(12), device.StageBytes}[random.IntN(2)]
				shards, seen := someShards(random, m), map[string]bool{}
				parts := partsOf(m, shards, arch.Format.Quantized)
				fillOnce(t, m, types[random.IntN(3)], limit, parts)
				visitParts(shape.Places(&m.Config), parts, func(place *arch.Place, i int, got float64) {
					if want := want[place.Name][i]; !(math.Abs(got-want) <= 0x1p-24*math.Abs(want)) {
						t.Fatalf("weight %d of %s is %g, want %g, in pieces of %d for %v", i, place.Name, got, want, limit, shards)
					}
					if i%16 == 0 {
						seen[place.Name] = true
					}
				})
				if shards[0].Rank == 0 && len(seen) != len(want) {
					t.Errorf("%d of the %d quantized tensors were loaded", len(seen), len(want))
				}
			})
		}
	}
}

// storedValues gives each tensor of a plain checkpoint by its name, as [rows, columns] or a stack of those.
func storedValues(t *testing.T, m *hf.Manifest, places []arch.Place) map[string][]float32 {
	values, transposed := map[string][]float32{}, map[string]bool{}
	for _, place := range places {
		transposed[place.Name] = place.Transposed
	}
	for _, file := range m.Files {
		data, err := os.ReadFile(file.Path)
		must(t, err)
		tensors, err := checkpoints.Read(bytes.NewReader(data), file.Size)
		must(t, err)
		for _, tensor := range tensors {
			floats := make([]float32, tensor.Count())
			for i := range floats {
				at := i
				if transposed[tensor.Name] {
					cols, rows := int(tensor.Shape[1]), int(tensor.Shape[2])
					at = i - i%(rows*cols) + i%cols*rows + i/cols%rows
				}
				floats[i] = tensor.DType.Get(data[tensor.Offset:], at)
			}
			values[tensor.Name] = floats
		}
	}
	return values
}

// With fp8, all in the layers is quantized but for routers and rates. Vectors that stay in float32 are never rounded.
func TestPlainMixturesLoadAsTheyAreOrAsFP8(t *testing.T) {
	for name, shape := range mixtures {
		for seed, quantization := range []string{"", "", "", "fp8", "fp8", "fp8"} {
			shape.DType, shape.Bin = types[seed%3], seed == 1
			t.Run(fmt.Sprint(name, ", ", shape.DType, " ", quantization), func(t *testing.T) {
				m := open(t, hf.Source{Model: hftest.Write(t, shape), Quantization: quantization})
				places, random := shape.Places(&m.Config), rand.New(rand.NewPCG(uint64(seed), uint64(len(name))))
				stored, to := storedValues(t, m, places), types[(seed+seed/3+1)%3]
				want := map[string][]float64{}
				for _, place := range places {
					kept := slices.Contains([]arch.Role{arch.Router, arch.SharedRouter, arch.WriteRate, arch.DecayRate}, place.Role)
					if place.Format.Quantized() != (quantization != "" && place.InLayer() && !place.Vector && !kept) {
						t.Errorf("%s is %v", place.Name, place.Format)
					}
					for expert := range place.Copies() {
						want[place.NameOf(expert)] = loaded(stored[place.NameOf(expert)], place.Tensor, to)
					}
				}
				parts := partsOf(m, someShards(random, m), func(arch.Format) bool { return true })
				fillOnce(t, m, to, []int64{256, 1 << 12, device.StageBytes}[random.IntN(3)], parts)
				visitParts(places, parts, func(place *arch.Place, i int, got float64) {
					if got != want[place.Name][i] {
						t.Fatalf("weight %d of %s is %g, want %g", i, place.Name, got, want[place.Name][i])
					}
				})
			})
		}
	}
}

// loaded gives what stored floats stand for on a device, in a plan of dtype t.
func loaded(floats []float32, tensor arch.Tensor, t dtype.Type) (weights []float64) {
	if tensor.Format.Quantized() {
		for span := range slices.Chunk(floats, cmp.Or(tensor.Format.Group, tensor.Cols.Len())) {
			weights = append(weights, rounded(span)...)
		}
		return weights
	}
	if tensor.Format.Values == arch.Float32 {
		t = dtype.Float32
	}
	for _, x := range floats {
		weights = append(weights, float64(t.Round(x)))
	}
	return weights
}

// counter is an uploader that counts its tiles.
type counter struct {
	discard
	tiles *int
}

func (c counter) Put(device.Matrix, int, int, device.Tile) error {
	*c.tiles++
	return nil
}

// The rows of gpt-oss's gates and up projections alternate, and a device takes them as they lie.
func TestAlternatingRowsAreOneTile(t *testing.T) {
	dir, _ := quanttest.OnlyExperts.Write(t, mixtures["transposed and alternated"])
	m := open(t, hf.Source{Model: dir})
	parts := partsOf(m, []layout.Shard{{Ranks: 1}}, arch.Format.Quantized)
	views, err := locate(parts, m.Weights, device.StageBytes)
	must(t, err)
	data, err := os.ReadFile(m.Files[0].Path)
	must(t, err)
	var tiles int
	w := worker{uploader: counter{tiles: &tiles}, dtype: dtype.BFloat16}
	for _, p := range merge(cut(views, device.StageBytes), device.StageBytes, w.dtype) {
		if !p.isTile(w.dtype) {
			t.Fatalf("bytes %d to %d are rewritten", p.start, p.end)
		}
		must(t, w.scatter(p, data[p.start:p.end]))
	}
	if tiles != 2*len(parts) {
		t.Errorf("the values and scales of %d parts take %d tiles", len(parts), tiles)
	}
}

func TestExpertsScalesShareARead(t *testing.T) {
	shape := mixtures["one by one, by key head"]
	shape.Shards, shape.Edit = 1, func(tensors []hftest.Tensor) []hftest.Tensor { // safetensors sorts them by type.
		slices.SortStableFunc(tensors, func(a, b hftest.Tensor) int { return cmp.Compare(a.Type, b.Type) })
		return tensors
	}
	dir, _ := quanttest.Named("ModelOpt FP8").Write(t, shape)
	m := open(t, hf.Source{Model: dir})
	parts := slices.DeleteFunc(partsOf(m, []layout.Shard{{Ranks: 1}}, arch.Format.Quantized), func(p model.Part) bool { return p.Param.Layer > 0 })
	views, err := locate(parts, m.Weights, device.StageBytes)
	must(t, err)
	if pieces := merge(cut(views, device.StageBytes), device.StageBytes, dtype.BFloat16); len(pieces) != 2 {
		t.Errorf("the scales and the values of a layer take %d reads", len(pieces))
	}
}

func TestDummyExpertsDifferAndAreChosenEvenly(t *testing.T) {
	const hidden, experts, tokens = 64, 16, 1600
	shape := hftest.Model{Arch: "qwen3_next", Layers: 1, Hidden: hidden, Heads: 4, FFN: 8, Experts: experts}
	m := open(t, hf.Source{Model: hftest.Write(t, shape), LoadFormat: "dummy", Quantization: "fp8"})
	parts := partsOf(m, []layout.Shard{{Ranks: 1}}, func(arch.Format) bool { return true })
	fillOnce(t, m, dtype.BFloat16, device.StageBytes, parts)
	router, sums := make([]float64, experts*hidden), make([]float64, experts)
	visitParts(m.Config.Places(), parts, func(place *arch.Place, i int, x float64) {
		switch {
		case !(math.Abs(x) <= 16):
			t.Fatalf("weight %d of %s is %g", i, place.Name, x)
		case place.Role == arch.Router:
			router[i] = x
		case place.Role == arch.ExpertDown:
			sums[place.Expert] += x
		}
	})
	if slices.Sort(sums); len(slices.Compact(sums)) < experts {
		t.Error("two experts are the same")
	}
	random, chosen := rand.New(rand.NewPCG(1, 1)), make([]int, experts)
	for range tokens {
		logits := make([]float64, experts)
		for col := range hidden {
			x := random.NormFloat64()
			for expert := range logits {
				logits[expert] += x * router[expert*hidden+col]
			}
		}
		chosen[slices.Index(logits, slices.Max(logits))]++
	}
	if slices.Min(chosen) < tokens/experts/2 || slices.Max(chosen) > 2*tokens/experts {
		t.Errorf("the experts come first so many times: %v", chosen)
	}
}
