package loader

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/quant/quanttest"
	"github.com/hotseat/hotseat/internal/layout"
)

// planes is a quantized matrix, whose numbers are NaN until they are filled.
type planes struct {
	format  arch.Format
	numbers [arch.RowScalePlane + 1]*matrix
}

func newPlanes(shape layout.Shape) *planes {
	p := &planes{format: shape.Format}
	for _, plane := range p.format.Planes() {
		p.numbers[plane] = newMatrix(shape.Rows, p.format.Cols(plane, shape.Cols))
	}
	return p
}

// A stack is a matrix's planes, for each of its experts.
type stack []*planes

func (s stack) fill(row, col int, tile device.Tile, t dtype.Type) error {
	return s[tile.Index].fill(row, col, tile, t)
}

func (p *planes) fill(row, col int, tile device.Tile, t dtype.Type) error {
	if tile.Plane == arch.ValuePlane && p.format.Quantized() && (col|tile.Cols|tile.Stride)%arch.PackedRun != 0 {
		return errors.New("a tile splits a run of values")
	}
	return p.numbers[tile.Plane].fillFrom(row, col, tile, func(data []byte, i int) float32 {
		return number(p.format.Encoding(tile.Plane), t, data, i)
	})
}

// number decodes one of a plane's numbers, in a plan of dtype t.
func number(encoding arch.Encoding, t dtype.Type, data []byte, i int) float32 {
	switch encoding {
	case arch.Plain:
		return t.Get(data, i)
	case arch.Float32:
		return dtype.Float32.Get(data, i)
	case arch.E4M3:
		return dtype.FromE4M3(data[i])
	case arch.E8M0:
		return dtype.FromE8M0(data[i])
	case arch.E2M1:
		return dtype.FromE2M1(data[i/2] >> (i % 2 * 4))
	case arch.Uint4:
		return float32(data[i/2] >> (i % 2 * 4) & 15)
	}
	return float32(data[i])
}

// weight is the formula of arch.Format.
func (p *planes) weight(row, col int) float64 {
	number := func(plane arch.Plane, col int, absent float64) float64 {
		if m := p.numbers[plane]; m != nil {
			return float64(m.values[row*m.cols+col])
		}
		return absent
	}
	middle := 0.0
	if v := p.format.Values; v == arch.Uint4 || v == arch.Uint8 {
		middle = math.Ldexp(1, v.Bits(0)-1)
	}
	group := col / max(p.format.Group, 1)
	return (number(arch.ValuePlane, col, 0) - number(arch.ZeroPlane, group, middle)) * number(arch.ScalePlane, group, 1) * number(arch.RowScalePlane, 0, 1)
}

func open(t testing.TB, source hf.Source) *hf.Manifest {
	t.Helper()
	m, err := hf.Open(t.Context(), source, nil)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// partsOf gives some ranks' parts of the matrices of some formats, each with a stack to fill.
func partsOf(m *hf.Manifest, shards []layout.Shard, wanted func(arch.Format) bool) (parts []model.Part) {
	for _, matrix := range layout.New(&m.Config).Matrices {
		for _, shard := range shards {
			if shape, cuts := matrix.Cut(shard); wanted(shape.Format) {
				p := make(stack, shape.Copies())
				for i := range p {
					p[i] = newPlanes(shape)
				}
				for _, part := range cuts {
					parts = append(parts, model.Part{Part: part, Matrix: p})
				}
			}
		}
	}
	return parts
}

// loadPlanes loads the quantized matrices of some ranks. It visits each weight that they get, with its index in the whole stored tensor.
func loadPlanes(t *testing.T, m *hf.Manifest, to dtype.Type, limit int64, shards []layout.Shard, visit func(place *arch.Place, i int, weight float64)) {
	t.Helper()
	parts := partsOf(m, shards, arch.Format.Quantized)
	fillOnce(t, m, to, limit, parts)
	visitParts(m.Config.Places(), parts, visit)
}

// fillOnce fills some parts, and checks that no byte is read twice.
func fillOnce(t *testing.T, m *hf.Manifest, to dtype.Type, limit int64, parts []model.Part) {
	t.Helper()
	if len(parts) == 0 {
		t.Fatal("there is nothing to load")
	}
	l := Open(Config{Manifest: m, DType: to, StallTimeout: time.Minute})
	defer l.Close()
	var files []io.ReaderAt
	for _, file := range m.Files {
		data, err := os.ReadFile(file.Path)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, &countedFile{data: data, reads: make([]uint8, len(data))})
	}
	if files != nil {
		l = newLoader(to, m.Weights, files...)
	}
	l.limit = limit
	if err := l.Fill(t.Context(), parts, uploaders(to)); err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if most := slices.Max(file.(*countedFile).reads); most > 1 {
			t.Errorf("a byte was read %d times", most)
		}
	}
}

// visitParts gives each weight's place, which names its own expert's tensor, and its index there if that is [rows, columns].
func visitParts(places []arch.Place, parts []model.Part, visit func(place *arch.Place, i int, weight float64)) {
	for _, part := range parts {
		param, first := part.Param, 0
		param.Expert = 0
		place := places[slices.IndexFunc(places, func(p arch.Place) bool { return p.Param == param })]
		stored := func(i int) int { return first + place.First + i/place.Run*place.Period + i%place.Run }
		if place.Stacked() {
			first = part.Param.Expert * place.Period * place.Turns
		}
		place.Name, place.Param = place.NameOf(part.Param.Expert), part.Param
		for row := range part.Rows.Len {
			for col := range part.Cols.Len {
				i := stored(part.Rows.Start+row)*place.Cols.Len() + part.Cols.Start + col
				if place.Vector {
					i = stored(part.Cols.Start + col)
				}
				visit(&place, i, part.Matrix.(stack)[part.Index].weight(part.Row+row, part.Col+col))
			}
		}
	}
}

// someShards gives all the ranks of a model, or those of one machine.
func someShards(random *rand.Rand, m *hf.Manifest) (shards []layout.Shard) {
	ranks := 1 + random.IntN(min(layout.New(&m.Config).MostRanks(), 5))
	for rank := random.IntN(ranks) * random.IntN(2); rank < ranks; rank++ {
		shards = append(shards, layout.Shard{Rank: rank, Ranks: ranks})
	}
	return shards
}

func TestEveryFormatLoadsAsItsWeights(t *testing.T) {
	for seed, format := range quanttest.Formats() {
		// Heads of 20 put the edges of ranks and of fused parts inside words, and 160 columns end in a short group.
		// Many shards put scales in other files than their values.
		for _, shape := range []hftest.Model{
			{Arch: "llama", Layers: 1, Hidden: 192, Heads: 6, KVHeads: 3, FFN: 288, Vocab: 264},
			{Arch: "phi3", Layers: 1, Hidden: 160, Heads: 8, KVHeads: 1, FFN: 64, Vocab: 264, Shards: 9},
			{Arch: "llama", Layers: 1, Hidden: 160, Heads: 8, KVHeads: 8, FFN: 96, Vocab: 264},
		} {
			t.Run(fmt.Sprint(format.Name, " ", shape.Arch, " ", shape.KVHeads), func(t *testing.T) {
				dir, want := format.Write(t, shape)
				m, random := open(t, hf.Source{Model: dir}), rand.New(rand.NewPCG(uint64(seed), uint64(shape.KVHeads)))
				if most := layout.New(&m.Config).MostRanks(); shape.KVHeads == 3 && most < 3 {
					t.Errorf("3 KV heads, each with 64 columns of the output projection, go to at most %d ranks", most)
				}
				for _, limit := range []int64{4 << random.IntN(12), device.StageBytes} {
					shards := someShards(random, m)
					loadPlanes(t, m, types[random.IntN(3)], limit, shards, func(place *arch.Place, i int, got float64) {
						// Only a reciprocal is inexact, by one rounding to float32.
						if want := want[place.Name][i]; !(math.Abs(got-want) <= 0x1p-24*math.Abs(want)) {
							t.Fatalf("weight %d of %s is %g, want %g, in pieces of %d for %v", i, place.Name, got, want, limit, shards)
						}
					})
				}
			})
		}
	}
}

// Eight lines of this head are more than a piece, and than a stage.
func TestBandsThatOutgrowAStage(t *testing.T) {
	dir, want := quanttest.Named("GPTQ of 8 bits").Write(t, hftest.Model{Layers: 1, Hidden: 8, Heads: 1, Vocab: device.StageBytes/8 + 64})
	loadPlanes(t, open(t, hf.Source{Model: dir}), dtype.Float32, device.StageBytes, []layout.Shard{{Ranks: 1}}, func(place *arch.Place, i int, got float64) {
		if got != want[place.Name][i] {
			t.Fatalf("weight %d of %s is %g, want %g", i, place.Name, got, want[place.Name][i])
		}
	})
}

func TestDummyWeightsKeepAnInputsScaleAtAnyRanks(t *testing.T) {
	const hidden = 256
	seen := map[arch.Format]bool{}
	for _, format := range quanttest.Formats() {
		dir, _ := format.Write(t, hftest.Model{Layers: 1, Hidden: 32, Heads: 2, Vocab: 264})
		m := open(t, hf.Source{Model: dir, LoadFormat: "dummy"})
		f := m.Config.Layers[0].FFN.Dense.In.Format
		if seen[f] {
			continue
		}
		seen[f] = true
		linear := arch.Linear{Format: f}
		m.Config = arch.Config{Name: m.Config.Name, Hidden: hidden, EmbedDim: hidden, Vocab: 8, Layers: arch.Stack{
			Depth: 1, Attention: arch.Attention{Heads: 2, KVHeads: 2, HeadDim: 8}, Dense: arch.Dense{Width: 256, In: linear, Out: linear},
		}.Layers()}
		weights, sum, squares := map[arch.Role][]float64{arch.Up: make([]float64, 256*hidden), arch.Down: make([]float64, 256*hidden)}, 0.0, 0.0
		loadPlanes(t, m, dtype.BFloat16, device.StageBytes, []layout.Shard{{Ranks: 1}}, func(place *arch.Place, i int, x float64) {
			weights[place.Role][i], sum, squares = x, sum+x, squares+x*x
		})
		const count = 2 * 256 * hidden
		if gain, bias := math.Sqrt(squares/count*hidden), sum/math.Sqrt(squares*count); !(gain > 0.7 && gain < 1.4 && math.Abs(bias) < 0.05) {
			t.Errorf("%v has a gain of %.2f, and a mean of %.2f deviations", f, gain, bias)
		}
		loadPlanes(t, m, dtype.BFloat16, 1<<12, []layout.Shard{{Ranks: 2}, {Rank: 1, Ranks: 2}}, func(place *arch.Place, i int, x float64) {
			if x != weights[place.Role][i] {
				t.Fatalf("%v: weight %d of %s depends on the ranks", f, i, place.Name)
			}
		})
	}
}

// What is stored as devices take it is read straight into a stage, in tiles of whole rows.
func TestCanonicalValuesAreDirect(t *testing.T) {
	for _, format := range quanttest.Formats() {
		dir, _ := format.Write(t, hftest.Model{Layers: 1, Hidden: 64, Heads: 2, Vocab: 264})
		m := open(t, hf.Source{Model: dir})
		want := !strings.Contains(format.Name, "AWQ") && !strings.Contains(format.Name, "GPTQ") && !strings.Contains(format.Name, "W8A8")
		for _, w := range m.Weights {
			if w.Packed() && w.Packing.Plane == arch.ValuePlane && w.Param.Role == arch.Down {
				part := layout.Part{Rows: layout.Span{Len: 64}, Cols: layout.Span{Len: 128}, Format: m.Config.Layers[0].FFN.Dense.Out.Format}
				pieces := cut([]view{packedView(w, model.Part{Part: part}, device.StageBytes)}, device.StageBytes)
				if direct := pieces[0].isTile(dtype.BFloat16); len(pieces) != 1 || direct != want {
					t.Errorf("%s takes %d pieces; direct: %t", format.Name, len(pieces), direct)
				}
			}
		}
	}
}

// discard is an uploader that sends nothing.
type discard []byte

func (d discard) Stage() ([]byte, error)                       { return d, nil }
func (discard) Put(device.Matrix, int, int, device.Tile) error { return nil }
func (discard) Flush() error                                   { return nil }
func (discard) Close() error                                   { return nil }

// processorTime is in nanoseconds. Unlike the clock, it leaves out other programs.
func processorTime() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// BenchmarkPlanes times one worker on each stored plane that isn't read straight into a stage, without the reads.
func BenchmarkPlanes(b *testing.B) {
	const hidden, width = 4096, 2048
	shape := hftest.Model{Layers: 1, Hidden: hidden, Heads: 32, KVHeads: 1, FFN: width, Vocab: 264}
	run := func(b *testing.B, source hf.Source) {
		m := open(b, source)
		data, err := os.ReadFile(m.Files[0].Path)
		if err != nil {
			b.Fatal(err)
		}
		for _, w := range m.Weights {
			if w.Param.Role != arch.Down {
				continue
			}
			part := layout.Part{Rows: layout.Span{Len: hidden}, Cols: layout.Span{Len: width}, Format: m.Config.Layers[0].FFN.Dense.Out.Format}
			pieces := cut([]view{packedView(w, model.Part{Part: part}, device.StageBytes)}, device.StageBytes)
			worker := &worker{uploader: make(discard, device.StageBytes), dtype: m.Config.DType}
			if pieces[0].isTile(worker.dtype) {
				continue
			}
			b.Run([]string{"values", "scales", "zeros", "row scales"}[w.Packing.Plane], func(b *testing.B) {
				began := processorTime()
				for b.Loop() {
					for _, p := range pieces {
						if err := worker.scatter(p, data[p.start:p.end]); err != nil {
							b.Fatal(err)
						}
					}
				}
				each := float64(processorTime()-began) / float64(b.N)
				b.ReportMetric(each/(hidden*width), "ns/weight")
				b.ReportMetric(float64(w.Packing.Bytes(w.Packing.Lines))/each, "GB/s")
			})
		}
	}
	for _, format := range quanttest.Formats() {
		if slices.Contains([]string{"fp8 by block", "compressed-tensors W8A8", "AWQ", "GPTQ", "GPTQ of 8 bits"}, format.Name) {
			b.Run(format.Name, func(b *testing.B) {
				dir, _ := format.Write(b, shape)
				run(b, hf.Source{Model: dir})
			})
		}
	}
	for _, shape.DType = range types {
		b.Run("fp8 from "+shape.DType.String(), func(b *testing.B) { run(b, hf.Source{Model: hftest.Write(b, shape), Quantization: "fp8"}) })
	}
}
