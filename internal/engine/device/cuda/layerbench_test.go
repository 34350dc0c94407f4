package cuda

import (
	"math/rand/v2"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
)

const benchRows = 2048 // The most in a step.

// layerBench is a rank that holds a few layers' matrices.
type layerBench struct {
	*rank
	uploader device.Uploader
	stages   []func(*ops)
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// newLayerBench starts a rank, once add has allocated its layers. Of the plan and the rank, only the sequences, the cache and the widths need be set.
func newLayerBench(b *testing.B, p plan.Plan, r plan.Rank, add func(*layerBench)) *layerBench {
	inventory := nvidia.Survey(environ.Current())
	if len(inventory.Cards) == 0 {
		b.Skip("there is no GPU")
	}
	r.Device = plan.Device{Name: "cuda:0", Kind: plan.CUDA, Card: inventory.Cards[0].UUID}
	r.Weights, r.Workspace, r.Widths.Vocab = 8<<30, 4<<30, 1
	p.DType, p.MaxSeqs, p.MaxTokens, p.MaxOutputs, p.Ranks = dtype.BFloat16, max(p.MaxSeqs, 1), benchRows, benchRows, []plan.Rank{r}
	g, err := Open(device.Config{Env: environ.Current(), Local: plan.Span{Len: 1}, Plan: p})
	must(b, err)
	b.Cleanup(func() { must(b, g.Close()) })
	bench := &layerBench{rank: g.Ranks()[0].(*rank)}
	bench.uploader, err = g.Uploader()
	must(b, err)
	add(bench)
	must(b, bench.uploader.Close())
	must(b, g.Start(b.Context()))
	return bench
}

// noise is numbers of an encoding, spread as a model's are. A card's power, and so its speed, depends on them.
var noise = map[arch.Encoding][]byte{}

func noiseOf(e arch.Encoding) []byte {
	if noise[e] == nil {
		data := make([]byte, device.StageBytes)
		nibble := func() byte { return byte(min(15, max(0, 8.5+2.7*rand.NormFloat64()))) }
		for i := range len(data) * 8 / max(8, e.Bits(dtype.BFloat16)) {
			switch x := float32(rand.NormFloat64()); e {
			case arch.Plain:
				dtype.BFloat16.Put(data, i, x)
			case arch.Float32:
				dtype.Float32.Put(data, i, x)
			case arch.E4M3:
				data[i] = dtype.ToE4M3(100 * x)
			case arch.E8M0, arch.Uint8:
				data[i] = 112 + nibble()
			default:
				data[i] = nibble() | nibble()<<4
			}
		}
		noise[e] = data
	}
	return noise[e]
}

func (p *layerBench) randomBuffer(b *testing.B, cols int, precision layout.Precision) *buffer {
	made, err := p.Buffer(layout.PerToken, cols, precision)
	must(b, err)
	x, encoding := made.(*buffer), arch.Plain
	if x.wide() {
		encoding = arch.Float32
	}
	p.fill(b, x.at, benchRows*x.stride*x.dtype.Size(), noiseOf(encoding))
	return x
}

// fill repeats a pattern over some of the card's memory.
func (p *layerBench) fill(b *testing.B, at nvidia.Address, bytes int, pattern []byte) {
	must(b, p.card.context.Do(func() error {
		for done := 0; done < bytes; done += len(pattern) {
			p.card.stream.Write(at.Plus(done), pattern[:min(len(pattern), bytes-done)])
		}
		return p.card.stream.Err()
	}))
}

func (p *layerBench) randomVector(b *testing.B, cols int, values arch.Encoding) device.Matrix {
	return p.randomMatrix(b, layout.Shape{Rows: 1, Cols: cols, Use: layout.Vector, Format: arch.Format{Values: values}})
}

func (p *layerBench) randomMatrix(b *testing.B, s layout.Shape) device.Matrix {
	m, err := p.Matrix(s)
	must(b, err)
	for _, plane := range s.Format.Planes() {
		stage, err := p.uploader.Stage()
		must(b, err)
		encoding, cols := s.Format.Encoding(plane), s.Format.Cols(plane, s.Cols)
		rows := copy(stage, noiseOf(encoding)) * 8 / encoding.Bits(dtype.BFloat16) / cols
		for index := range s.Copies() {
			for row := 0; row < s.Rows; row += rows {
				must(b, p.uploader.Put(m, row, 0, device.Tile{Index: index, Plane: plane, Data: stage, Rows: min(rows, s.Rows-row), Cols: cols, Stride: cols}))
			}
		}
	}
	return m
}

// time replays all the stages as one graph.
func (p *layerBench) time(b *testing.B, rows int) {
	c := p.card
	c.context.Seal(false)
	must(b, c.context.Do(func() error {
		c.shape.rows[layout.PerToken] = rows
		c.stream.Write(c.headers, byValue(stepHeader{tokens: int32(rows)}))
		graph := c.stream.Capture(func() {
			c.stream.Overlap = false
			o := &ops{rank: p.rank, barrier: func(func()) bool { return true }}
			for _, stage := range p.stages {
				stage(o)
			}
			o.flushSum()
		})
		defer c.stream.Discard(graph)
		c.stream.Replay(graph)
		_ = c.stream.Wait() // The stream remembers its failure.
		b.ResetTimer()
		for range b.N {
			c.stream.Replay(graph)
		}
		defer b.StopTimer()
		return c.stream.Wait()
	}))
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*benchLayers), "µs/layer")
}

// timeSteps gives the seconds of a step. It keeps two in flight, as the engine does, so that those that only decode replay a graph back to back.
func (p *layerBench) timeSteps(b *testing.B, batch *device.Batch) float64 {
	g, forward := p.card.group, func(_ int, o device.Ops) {
		for _, stage := range p.stages {
			stage(o.(*ops))
		}
	}
	collect := func() {
		_, err := g.Collect(b.Context())
		must(b, err)
	}
	must(b, g.Submit(batch, forward))
	collect() // This one captures the graph.
	b.ResetTimer()
	for i := range b.N {
		if must(b, g.Submit(batch, forward)); i > 0 {
			collect()
		}
	}
	collect()
	b.StopTimer()
	return b.Elapsed().Seconds() / float64(b.N)
}
