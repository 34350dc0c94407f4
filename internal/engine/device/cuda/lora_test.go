package cuda

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// adaptedBatch has a sequence of a length for each adapter, and an output for the last token of each.
func adaptedBatch(length int, adapters []device.Adapter) *device.Batch {
	batch := &device.Batch{Tokens: make([]int, length*len(adapters))}
	for i, adapter := range adapters {
		batch.Seqs = append(batch.Seqs, device.Seq{Slot: i, Len: length, Adapter: adapter})
		batch.Outputs = append(batch.Outputs, device.Output{Row: (i+1)*length - 1, Slot: i})
	}
	return batch
}

// randomAdapters gives so many sequences each one of the slots, or none.
func randomAdapters(random *rand.Rand, seqs int, slots layout.Slots) []device.Adapter {
	adapters := make([]device.Adapter, seqs)
	for i := range adapters {
		if slot := random.IntN(slots.Count + 1); slot < slots.Count {
			adapters[i] = device.Adapter{Slot: slot, Rank: slots.Rank, Kinds: 1}
		}
	}
	return adapters
}

// shapeOf groups a batch as a card would.
func (g *grouping) shapeOf(batch *device.Batch, slots layout.Slots) shape {
	var e encoder
	e.encode(batch, nil)
	s := e.shape(true, false, benchRows)
	s.lora = g.encode(batch, s, slots)
	return s
}

func TestEachRowIsInOneRunOfItsAdapter(t *testing.T) {
	random, g := rand.New(rand.NewPCG(1, 1)), new(grouping)
	for range 200 {
		slots, length := layout.Slots{Count: 1 + random.IntN(40), Rank: 48}, 1+random.IntN(2)*random.IntN(20)
		adapters := append(randomAdapters(random, random.IntN(100), slots), device.Adapter{Rank: slots.Rank, Kinds: 1})
		s := g.shapeOf(adaptedBatch(length, adapters), slots)
		runs := g.runs
		for extent, rowsEach := range []int{layout.PerToken: length, layout.PerOutput: 1} {
			count, seen := s.lora[extent].runs, map[int32]bool{}
			if most := slots.MostRuns(s.rows[extent]); count > most {
				t.Fatalf("%d rows over %d slots make %d runs, and there is room for %d", s.rows[extent], slots.Count, count, most)
			}
			for _, run := range runs[:count] {
				adapter := device.Adapter{Slot: int(run.slot), Rank: int(run.bands) * layout.LoRAStep, Kinds: run.kinds}
				for _, row := range run.rows {
					if row < 0 {
						continue
					}
					if want := adapters[int(row)/rowsEach]; adapter != want || seen[row] {
						t.Fatalf("row %d of %+v is in a run of %+v, and in an earlier one: %t", row, want, adapter, seen[row])
					}
					seen[row] = true
				}
			}
			if runs = runs[count:]; len(seen) != rowsEach*len(adapters) {
				t.Fatalf("the runs have %d of %d rows", len(seen), rowsEach*len(adapters))
			}
		}
	}
}

func TestOneGraphServesEveryMixOfAdapters(t *testing.T) {
	random, g, slots := rand.New(rand.NewPCG(2, 2)), new(grouping), layout.Slots{Count: 8, Rank: 16}
	shapes := map[shape]bool{}
	for i := range 100 {
		used := layout.Slots{Count: 1 + i%slots.Count, Rank: slots.Rank}
		shapes[g.shapeOf(adaptedBatch(1, randomAdapters(random, 49+random.IntN(16), used)), slots)] = true
	}
	if len(shapes) != 1 {
		t.Errorf("steps of 49 to 64 tokens have these shapes: %v", shapes)
	}
	if s := g.shapeOf(adaptedBatch(1, make([]device.Adapter, 64)), slots); s.lora != [2]loraShape{} || len(g.runs) > 0 {
		t.Errorf("a step without adapters has the shape %+v and %d runs", s, len(g.runs))
	}
}

// BenchmarkLoRA times the norms and products of a layer of Llama-3-8B, and what adapters add to them.
func BenchmarkLoRA(b *testing.B) {
	slots := layout.Slots{Count: 8, Rank: 16}
	bench := newLoRABench(b, slots)
	for _, load := range []struct{ seqs, length int }{{1, 1}, {64, 1}, {maxReplayedRows, 1}, {benchRows / 128, 128}} {
		var base float64
		for _, c := range []struct {
			name  string
			kinds layout.Kinds
		}{{"base", 0}, {"all", 15}, {"qkv", 1}, {"o", 2}, {"gate-up", 4}, {"down", 8}} {
			adapters := make([]device.Adapter, load.seqs)
			for i := 0; i < load.seqs && c.kinds != 0; i++ {
				adapters[i] = device.Adapter{Slot: i % slots.Count, Rank: slots.Rank, Kinds: c.kinds}
			}
			b.Run(fmt.Sprintf("%dx%d/%s", load.seqs, load.length, c.name), func(b *testing.B) {
				micros := bench.timeSteps(b, adaptedBatch(load.length, adapters)) * 1e6 / loraBenchLayers
				if b.ReportMetric(micros, "µs/layer"); c.kinds == 0 {
					base = micros
				} else if base > 0 {
					b.ReportMetric(micros-base, "µs-added")
				}
			})
		}
	}
}

const loraBenchLayers = 8

func newLoRABench(b *testing.B, slots layout.Slots) *layerBench {
	const hidden, ffn, kv = 4096, 14336, 1024
	widths := layout.Widths{Residual: hidden, Inner: ffn, Gated: ffn, LoRA: layout.LoRAWidths{Slots: slots, Parts: 3}}
	return newLayerBench(b, plan.Plan{MaxSeqs: maxReplayedRows, Slots: slots}, plan.Rank{Widths: widths}, func(bench *layerBench) {
		adapted := func(kind layout.Kinds, use layout.Use, cols int, parts ...int) device.Matrix {
			l := layout.LoRA{Slots: slots, Cols: cols, Use: use, Parts: len(parts), Kind: kind}
			for i, rows := range parts {
				l.PartRows[i], l.Rows = rows, l.Rows+rows
			}
			m, err := bench.Adapt(bench.randomMatrix(b, layout.Shape{Rows: l.Rows, Cols: cols, Use: use}), l)
			must(b, err)
			aBytes, bBytes := rules.LoRABytes(l)
			bench.fill(b, addressOf(m.A), slots.Count*aBytes, noiseOf(arch.Plain))
			bench.fill(b, addressOf(m.B), slots.Count*bBytes, noiseOf(arch.Plain))
			return m.Matrix
		}
		residual, attended := bench.randomBuffer(b, hidden, layout.Wide), bench.randomBuffer(b, hidden, layout.Narrow)
		qkv, inner := bench.randomBuffer(b, hidden+2*kv, layout.Narrow), bench.randomBuffer(b, ffn, layout.Narrow)
		norm := device.Norm{Kind: arch.RMSNorm, Epsilon: 1e-5, Weight: bench.randomVector(b, hidden, arch.Plain)}
		for range loraBenchLayers {
			heads, out := adapted(1, layout.Plain, hidden, hidden, kv, kv), adapted(2, layout.Plain, hidden, hidden)
			up, down := adapted(4, layout.Gated, hidden, ffn, ffn), adapted(8, layout.Plain, ffn, hidden)
			bench.stages = append(bench.stages, func(o *ops) {
				o.Project(qkv, residual, device.Projection{Norm: norm, Weight: heads})
				o.Accumulate(residual, attended, out, nil, device.Addition{})
				o.Project(inner, residual, device.Projection{Norm: norm, Weight: up, Activation: arch.SiLU})
				o.Accumulate(residual, inner, down, nil, device.Addition{})
			})
		}
	})
}
