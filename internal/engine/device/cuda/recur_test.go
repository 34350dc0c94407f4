package cuda

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
)

func TestStatesThatTheKernelsCantTakeAreRefused(t *testing.T) {
	for want, s := range map[string]layout.State{
		"keys of 24":     {KeyHeads: 1, ValueHeads: 1, KeyDim: 24, ValueDim: 16, Taps: 4},
		"values of 256":  {KeyHeads: 1, ValueHeads: 1, KeyDim: 128, ValueDim: 256, Taps: 4},
		"9 value heads":  {KeyHeads: 2, ValueHeads: 18, KeyDim: 16, ValueDim: 16, Taps: 4},
		"convolves 9 to": {KeyHeads: 1, ValueHeads: 1, KeyDim: 16, ValueDim: 16, Taps: 9},
	} {
		_, err := Open(device.Config{Plan: plan.Plan{DType: dtype.BFloat16, Ranks: []plan.Rank{{Widths: layout.Widths{State: s}}}}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// A step that scores a prompt has an output for each token, as one that decodes has. But a graph has only the decode kernel.
func TestAPrefillIsNotReplayedInAModelWithoutAttention(t *testing.T) {
	for length, want := range map[int]bool{1: true, 2: false} {
		e := encoder{chunking: chunking{wanted: true}}
		e.encode(&device.Batch{Tokens: make([]int, length), Seqs: []device.Seq{{Len: length}}, Outputs: make([]device.Output, length)}, nil)
		if got := e.shape(true, false, maxReplayedRows).replayed; got != want {
			t.Errorf("a chunk of %d: replayed is %t, want %t", length, got, want)
		}
	}
}

// BenchmarkRecur times a Delta layer of Qwen3.5-27B, for some sequences that decode and some prompts.
func BenchmarkRecur(b *testing.B) {
	// With so many layers, even one sequence's state is larger than L2.
	shape := layout.State{Layers: 24, KeyHeads: 16, ValueHeads: 48, KeyDim: 128, ValueDim: 128, Taps: 4}
	g, forward := openRecurBench(b, shape)
	for _, c := range []struct{ decodes, prompts, length int }{
		{decodes: 1}, {decodes: 4}, {decodes: 16}, {decodes: 64}, {decodes: maxReplayedRows},
		{prompts: 1, length: benchRows}, {prompts: benchRows / 128, length: 128}, {decodes: 128, prompts: 1, length: benchRows - 128},
	} {
		batch := new(device.Batch)
		for i := range c.decodes + c.prompts {
			seq := device.Seq{Slot: i, Start: 128, Len: 1, State: layout.StateUse{From: i, To: i}}
			if i >= c.decodes {
				seq.Len = c.length
			}
			batch.Seqs, batch.Tokens = append(batch.Seqs, seq), append(batch.Tokens, make([]int, seq.Len)...)
			batch.Outputs = append(batch.Outputs, device.Output{Row: len(batch.Tokens) - 1, Slot: i})
		}
		b.Run(fmt.Sprintf("decodes=%d,prompts=%dx%d", c.decodes, c.prompts, c.length), func(b *testing.B) {
			seconds := timeSteps(b, g, batch, forward) / float64(shape.Layers)
			b.ReportMetric(seconds*1e6, "µs/layer")
			b.ReportMetric(float64(2*len(batch.Seqs)*rules.StateBytes(shape)/shape.Layers)/seconds/1e9, "GB/s-of-states")
		})
	}
}

// openRecurBench starts a group whose step is Delta layers that all have the same weights and inputs.
func openRecurBench(b *testing.B, s layout.State) (device.Group, func(int, device.Ops)) {
	inventory := nvidia.Survey(environ.Current())
	if len(inventory.Cards) == 0 {
		b.Skip("there is no GPU")
	}
	values, bytes := s.ValueHeads*s.ValueDim, maxReplayedRows*rules.StateBytes(s)
	g, err := Open(device.Config{Env: environ.Current(), Local: plan.Span{Len: 1}, Plan: plan.Plan{
		DType: dtype.BFloat16, MaxSeqs: maxReplayedRows, MaxTokens: benchRows, MaxOutputs: maxReplayedRows, States: maxReplayedRows,
		Ranks: []plan.Rank{{
			Device:  plan.Device{Name: "cuda:0", Kind: plan.CUDA, Card: inventory.Cards[0].UUID},
			Weights: 1 << 20, Workspace: 1 << 30, KV: int64(bytes), Widths: layout.Widths{Vocab: 1, State: s},
		}},
	}})
	must(b, err)
	b.Cleanup(func() { must(b, g.Close()) })
	r := &layerBench{rank: g.Ranks()[0].(*rank)}
	r.uploader, err = g.Uploader()
	must(b, err)
	vector := func(cols int, values arch.Encoding) device.Matrix {
		return r.randomMatrix(b, layout.Shape{Rows: 1, Cols: cols, Use: layout.Vector, Format: arch.Format{Values: values}})
	}
	layer := device.Recurrence{
		Taps: vector(s.Channels()*s.Taps, arch.Plain), DecayLog: vector(s.ValueHeads, arch.Float32), DecayBias: vector(s.ValueHeads, arch.Float32),
		Norm: device.Norm{Kind: arch.RMSNorm, Epsilon: 1e-6, Weight: vector(s.ValueDim, arch.Plain)},
	}
	must(b, r.uploader.Close())
	out, qkvz, rates := r.randomBuffer(b, values, layout.Narrow), r.randomBuffer(b, s.Channels()+values, layout.Narrow), r.randomBuffer(b, 2*s.ValueHeads, layout.Wide)
	layer.States, err = r.States(s)
	must(b, err)
	must(b, r.card.context.Do(func() error {
		r.card.stream.Zero(layer.States.(*states).at, bytes)
		return r.card.stream.Wait()
	}))
	must(b, g.Start(b.Context()))
	return g, func(_ int, ops device.Ops) {
		for layer.Layer = range s.Layers {
			ops.Recur(out, qkvz, rates, layer)
		}
	}
}
