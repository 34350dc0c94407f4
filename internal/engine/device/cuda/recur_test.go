package cuda

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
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
	r := plan.Rank{KV: int64(maxReplayedRows * rules.StateBytes(shape)), Widths: layout.Widths{State: shape}}
	bench := newLayerBench(b, plan.Plan{MaxSeqs: maxReplayedRows, States: maxReplayedRows}, r, func(bench *layerBench) { bench.addDelta(b, shape) })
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
			seconds := bench.timeSteps(b, batch) / float64(shape.Layers)
			b.ReportMetric(seconds*1e6, "µs/layer")
			b.ReportMetric(float64(2*len(batch.Seqs)*rules.StateBytes(shape)/shape.Layers)/seconds/1e9, "GB/s-of-states")
		})
	}
}

// addDelta adds Delta layers that all have the same weights and inputs.
func (p *layerBench) addDelta(b *testing.B, s layout.State) {
	layer := device.Recurrence{
		Taps:     p.randomVector(b, s.Channels()*s.Taps, arch.Plain),
		DecayLog: p.randomVector(b, s.ValueHeads, arch.Float32), DecayBias: p.randomVector(b, s.ValueHeads, arch.Float32),
		Norm: device.Norm{Kind: arch.RMSNorm, Epsilon: 1e-6, Weight: p.randomVector(b, s.ValueDim, arch.Plain)},
	}
	values := s.ValueHeads * s.ValueDim
	out, qkvz := p.randomBuffer(b, values, layout.Narrow), p.randomBuffer(b, s.Channels()+values, layout.Narrow)
	rates := p.randomBuffer(b, 2*s.ValueHeads, layout.Wide)
	var err error
	layer.States, err = p.States(s)
	must(b, err)
	must(b, p.card.context.Do(func() error {
		p.card.stream.Zero(layer.States.(*states).at, int(p.Plan.KV))
		return p.card.stream.Wait()
	}))
	p.stages = append(p.stages, func(o *ops) {
		for layer.Layer = range s.Layers {
			o.Recur(out, qkvz, rates, layer)
		}
	})
}
