package layout

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

func TestUnevenHeads(t *testing.T) {
	for _, test := range []struct {
		heads, kv, ranks int
		want             string // Each rank's query and KV heads.
	}{
		{32, 8, 3, "12/3 12/3 8/2 "},
		{9, 3, 2, "6/2 3/1 "},
		{9, 3, 4, "2/1 1/1 3/1 3/1 "},
		{40, 40, 6, "7/7 7/7 7/7 7/7 6/6 6/6 "},
		{28, 4, 8, "4/1 3/1 4/1 3/1 4/1 3/1 4/1 3/1 "},
	} {
		a := arch.Attention{Heads: test.heads, KVHeads: test.kv, HeadDim: 64}
		var got string
		for rank := range test.ranks {
			s := Shard{rank, test.ranks}
			got += fmt.Sprintf("%d/%d ", s.Units(a.QueryAxis()).Len, s.Units(a.KVAxis()).Len)
		}
		if got != test.want {
			t.Errorf("%d and %d heads over %d ranks: %s; want %s", test.heads, test.kv, test.ranks, got, test.want)
		}
	}
}

func TestColumnsFallOnTheFormatsBlocks(t *testing.T) {
	for format, want := range map[arch.Format]string{
		{}:                               "{0 4800}{4800 4800}{9600 4736}",
		{Values: arch.Uint4, Group: 128}: "{0 4864}{4864 4736}{9600 4736}",
		{Values: arch.E4M3, Group: 128}:  "{0 4864}{4864 4736}{9600 4736}",
	} {
		d, got := arch.Dense{Width: 14336, In: arch.Linear{Format: format}, Out: arch.Linear{Format: format}}, ""
		for rank := range 3 {
			got += fmt.Sprint(Shard{rank, 3}.Values(d.Axis()))
		}
		if got != want {
			t.Errorf("%+v: %s, want %s", format, got, want)
		}
	}
}

// The axes of Qwen3.5-35B-A3B in block FP8, and of gpt-oss-20b in MXFP4, at 3 ranks.
func TestAxesOfQuantizedModels(t *testing.T) {
	fp8, mxfp4 := arch.Linear{Format: arch.Format{Values: arch.E4M3, Group: 128}}, arch.Linear{Format: arch.Format{Values: arch.E2M1, Group: 32}}
	full := arch.Attention{Heads: 16, KVHeads: 2, HeadDim: 256, In: fp8, Out: fp8}
	delta := arch.Attention{Heads: 32, KVHeads: 16, HeadDim: 128, In: fp8, Out: fp8} // Its value heads share key heads as queries do.
	for name, test := range map[string]struct {
		axis arch.Axis
		want string
	}{
		"query heads":      {full.QueryAxis(), "{0 4}{4 4}{8 8}"},
		"KV heads":         {full.KVAxis(), "{0 1}{0 1}{1 1}"},
		"DeltaNet's heads": {delta.QueryAxis(), "{0 12}{12 10}{22 10}"},
		"an FP8 expert":    {(&arch.Dense{Width: 512, In: fp8, Out: fp8}).Axis(), "{0 256}{256 128}{384 128}"},
		"an MXFP4 expert":  {(&arch.Dense{Width: 2880, In: mxfp4, Out: mxfp4}).Axis(), "{0 960}{960 960}{1920 960}"},
	} {
		got := ""
		for rank := range 3 {
			got += fmt.Sprint(Shard{rank, 3}.Units(test.axis))
		}
		if got != test.want {
			t.Errorf("%s: %s, want %s", name, got, test.want)
		}
	}
}

// randomLayer may have any heads, width and format.
func randomLayer(t *rapid.T) arch.Layer {
	formats := rapid.SampledFrom([]arch.Format{{}, {}, {Values: arch.E4M3, Group: 128}, {Values: arch.Uint4, Group: 128}, {Values: arch.E2M1, Group: 32}})
	linear := func() arch.Linear {
		return arch.Linear{Bias: rapid.Bool().Draw(t, "bias"), Format: formats.Draw(t, "format")}
	}
	kv, group := rapid.IntRange(1, 12).Draw(t, "kv"), rapid.IntRange(1, 8).Draw(t, "group")
	return arch.Stack{
		Depth: 1,
		Attention: arch.Attention{
			Heads: kv * group, KVHeads: kv, HeadDim: rapid.SampledFrom([]int{64, 80, 128, 256}).Draw(t, "dim"), In: linear(), Out: linear(),
		},
		Dense: arch.Dense{Width: rapid.IntRange(96, 20000).Draw(t, "ffn"), Gated: rapid.Bool().Draw(t, "gated"), In: linear(), Out: linear()},
	}.Layers()[0]
}

// However the layers differ, the ranks' parts tile every tensor, cut no block of
// its format, and give each query head its own KV head.
func TestShardsTileTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := New(&arch.Config{
			Hidden: 256, EmbedDim: 256, Vocab: rapid.IntRange(96, 200000).Draw(t, "vocab"),
			Layers: rapid.SliceOfN(rapid.Custom(randomLayer), 1, 3).Draw(t, "layers"),
		})
		ranks := rapid.IntRange(1, m.MostRanks()).Draw(t, "ranks")
		for _, tensor := range m.Tensors() {
			checkTiles(t, tensor.Rows, 1, ranks)
			checkTiles(t, tensor.Cols, tensor.Format.Group, ranks)
		}
		for _, g := range m.Caches {
			for rank := range ranks {
				heads, kv := Shard{rank, ranks}.Units(g.Heads), Shard{rank, ranks}.Units(g.KVHeads)
				for i := range heads.Len {
					if got, want := kv.Start+i/(heads.Len/kv.Len), (heads.Start+i)/g.Heads.Group; got != want {
						t.Fatalf("a head of %v reads KV head %d, not %d", heads, got, want)
					}
				}
			}
		}
	})
}

func checkTiles(t *rapid.T, axis arch.Axis, block, ranks int) {
	var last Span
	for rank := range ranks {
		span := Shard{rank, ranks}.Values(axis)
		copied := rank > 0 && span == last && (axis.Kind == arch.Whole || axis.Kind == arch.KVHeads)
		if span.Len < 1 || span.Start != last.Start+last.Len && !copied {
			t.Fatalf("%+v: a gap, an overlap or an empty span: %v follows %v", axis, span, last)
		}
		if span.Start%max(block, 1) != 0 || axis.Kind == arch.Columns && axis.Len() >= 2*Align*ranks && span.Start%Align != 0 {
			t.Fatalf("%+v: %v is not aligned for blocks of %d", axis, span, block)
		}
		last = span
	}
	if last.Start+last.Len != axis.Len() {
		t.Fatalf("%+v: the shards end with %v", axis, last)
	}
}
