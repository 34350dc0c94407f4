package layout

import (
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

func TestACacheHasTheGreatestVariantOfItsLayers(t *testing.T) {
	for i, c := range []struct {
		second arch.Attention
		want   Variant
	}{
		{arch.Attention{QKNorm: arch.Norm{Kind: arch.RMSNorm}, Rotary: &arch.Rotary{Scale: 2}}, BasicAttention},
		{arch.Attention{QKNorm: arch.Norm{Kind: arch.RMSNorm, Offset: 1}}, ExtendedAttention},
		{arch.Attention{Rotary: &arch.Rotary{QueryGain: 0.1}}, ExtendedAttention},
		{arch.Attention{Gated: true}, ExtendedAttention},
		{arch.Attention{KV: arch.BorrowedKV}, ExtendedAttention},
		{arch.Attention{Scale: 1, SoftCap: 50}, CappedAttention},
	} {
		layers := arch.Stack{Depth: 3, Attention: arch.Attention{Heads: 4, KVHeads: 2, HeadDim: 64}}.Layers()
		c.second.Heads, c.second.KVHeads, c.second.HeadDim = 4, 2, 64
		layers[1].Mixer.Attention = &c.second
		m := New(&arch.Config{Layers: layers})
		if got := m.Cache(0, Shard{Ranks: 1}).Variant; got != c.want || len(m.Caches) != 1 {
			t.Errorf("case %d: variant %d, in the first of %d groups; want %d, in the only one", i, got, len(m.Caches), c.want)
		}
	}
}

func TestAGPURefusesHeadsThatItsWarpsCannotShare(t *testing.T) {
	for headDim, runs := range map[int]bool{16: true, 24: false, 240: true, 256: true, 272: false, 320: true, 512: true, 576: false} {
		err := CUDA{}.Check(Widths{}, Cache{Heads: 1, KVHeads: 1, HeadDim: headDim})
		if runs != (err == nil) || err != nil && !strings.Contains(err.Error(), "of 64 up to 512") {
			t.Errorf("heads of %d: got %v", headDim, err)
		}
	}
}
