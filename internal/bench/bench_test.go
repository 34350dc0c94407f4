package bench

import (
	"math"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

func TestParseLoad(t *testing.T) {
	if l, err := ParseLoad("256x2048/128"); err != nil || l != (Load{256, 2048, 128}) {
		t.Errorf("got %v, %v", l, err)
	}
	for _, bad := range []string{"", "1x128", "0x1/2", "1x1/1", "1x2/3k", "2048/128"} {
		if l, err := ParseLoad(bad); err == nil {
			t.Errorf("%q was read as %v", bad, l)
		}
	}
}

// A log-normal's median is e to its mean: 330 for prompts and 148 for replies, and each has 8 more.
func TestTrafficHasItsRateAndLengths(t *testing.T) {
	traffic := Traffic(10, 20000, 1024)
	var in, out []float64
	for _, a := range traffic {
		if in, out = append(in, float64(a.In)), append(out, float64(a.Out)); a.In+a.Out > 1024 {
			t.Fatalf("%+v doesn't fit the context", a)
		}
	}
	if took := traffic[len(traffic)-1].At.Seconds(); math.Abs(took-2000) > 50 || math.Abs(median(in)-338) > 10 || math.Abs(median(out)-156) > 5 {
		t.Errorf("got %.0f s, and medians of %g in and %g out", took, median(in), median(out))
	}
}

func TestLatencyOfThreeStreams(t *testing.T) {
	const ms = time.Millisecond
	got := summarize([]Arrival{{Out: 3}, {Out: 5}, {Out: 2}}, [][]time.Duration{
		{10 * ms, 12 * ms, 20 * ms},
		{30 * ms, 34 * ms, 54 * ms}, // Its events bring several tokens each.
		{90 * ms, 97 * ms},
	})
	if want := (Latency{FirstMedian: 30, FirstP99: 30, PerTokenMedian: 6, GapP99: 8}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// Llama-3-8B has 8,030,261,248 parameters, of which the embedding's 525,336,576
// aren't multiplied by, and it caches 128 KiB a position.
func TestLimitsOfLlama3(t *testing.T) {
	m := Limit{BytesPerSecond: 3e12, FLOPS: 7e14, Model: &arch.Config{
		Hidden: 4096, EmbedDim: 4096, Vocab: 128256, Layers: arch.Stack{
			Depth: 32, Attention: arch.Attention{Heads: 32, KVHeads: 8, HeadDim: 128}, Dense: arch.Dense{Width: 14336, Gated: true},
		}.Layers(),
	}}
	const head, used, position = 525_336_576, 8_030_261_248 - 525_336_576, 128 << 10
	near(t, "decode", m.Decode(Load{1, 7936, 128}), 3e12/(2*used+8000*position))
	near(t, "offline", m.Offline(Load{2048, 128, 128}), 1/(2*(2*used-head)/7e14+192*position/3e12))
	plain := m.Model
	for format, bytes := range map[arch.Format]float64{
		{Values: arch.E4M3, RowScales: true, FP8Inputs: true}: 1 + 4*43008.0/218_103_808, // A layer has so many rows and weights.
		{Values: arch.Uint4, Group: 128, Zeros: true}:         0.5 + 3.0/128,
	} {
		formats := map[arch.Param]arch.Format{}
		for _, tensor := range plain.Tensors() {
			if tensor.InLayer() {
				formats[tensor.Param] = format
			}
		}
		quantized := m
		if quantized.Model = new(*plain); quantized.Model.SetFormats(formats) != nil {
			t.Fatal("the formats were refused")
		}
		near(t, "decode in "+format.String(), quantized.Decode(Load{1, 7936, 128}), 3e12/(bytes*(used-head)+2*head+8000*position))
	}
	m.FP8Cache = true
	near(t, "decode with an FP8 cache", m.Decode(Load{1, 7936, 128}), 3e12/(2*used+8000*position/2))
}

// Mixtral-8x7B has 46,702,792,704 parameters, of which a token uses 12,879,925,248 with the embedding's 131,072,000.
func TestLimitsCountTheChosenExperts(t *testing.T) {
	norm := arch.Norm{Kind: arch.RMSNorm}
	layers := arch.Stack{Depth: 32, Norm: norm, Attention: arch.Attention{Heads: 32, KVHeads: 8, HeadDim: 128}}.Layers()
	for i := range layers {
		layers[i].FFN = arch.Block{Norm: norm, Experts: &arch.Experts{Routing: arch.Routing{Count: 8, Chosen: 2}, Width: 14336}}
	}
	m := Limit{BytesPerSecond: 3e12, FLOPS: 7e14, Model: &arch.Config{Hidden: 4096, EmbedDim: 4096, Vocab: 32000, Layers: layers}}
	const table, position = 131_072_000, 128 << 10
	const all, used = 46_702_792_704 - table, 12_879_925_248 - table
	near(t, "decode", m.Decode(Load{1, 128, 128}), 3e12/(2*used+192*position))
	near(t, "a batch that reads every expert", m.Offline(Load{64, 128, 128}), 3e12/(2*all/64+192*position))
	near(t, "a batch that multiplies", m.Offline(Load{4096, 128, 128}), 1/(2*(2*used-table)/7e14+192*position/3e12))
}

// One of Qwen3.5-27B's DeltaNet layers has 115,875,840 weights in matrices and taps. Its state
// is 48 float32 matrices of 128 by 128. A token reads three inputs of 10,240 channels, and writes its own.
func TestLimitsCountTheStates(t *testing.T) {
	delta := &arch.Delta{KeyHeads: 16, ValueHeads: 48, KeyDim: 128, ValueDim: 128, Taps: 4}
	m := Limit{BytesPerSecond: 3e12, Model: &arch.Config{Hidden: 5120, EmbedDim: 5120, Layers: []arch.Layer{{Mixer: arch.Block{Delta: delta}}}}}
	near(t, "decode", m.Decode(Load{1, 100_000, 128}), 3e12/(2*115_875_840+2*4*48*128*128+2*(3+1)*10240))
}

func near(t *testing.T, name string, got, want float64) {
	t.Helper()
	if math.Abs(got/want-1) > 1e-4 {
		t.Errorf("%s is %g, want %g", name, got, want)
	}
}
