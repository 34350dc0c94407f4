package devicetest

import (
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// The reference rounds keys and values as an FP8 cache does, so these cases have the same tolerance as the others.
var fp8CacheCases = []attentionCase{
	{heads: 9, kvHeads: 3, dim: 64, ranks: 2, rotated: 64, window: 100, fp8Cache: true, everyType: true},
	{heads: 8, kvHeads: 2, dim: 128, ranks: 1, rotated: 128, window: 300, qkNorm: true, fp8Cache: true, everyType: true},
	{heads: 5, kvHeads: 5, dim: 80, ranks: 3, window: 16, fp8Cache: true},
	{heads: 20, kvHeads: 1, dim: 96, ranks: 1, rotated: 72, window: 37, long: true, fp8Cache: true},
	{heads: 2, kvHeads: 2, dim: 16, ranks: 1, rotated: 4, window: 1, qkNorm: true, fp8Cache: true},
	{heads: 2, kvHeads: 1, dim: 256, ranks: 2, rotated: 256, window: 64, fp8Cache: true},
}

// cacheScales gives each head other scales. For values that spread by 1.5,
// the least makes some saturate, and the greatest makes many subnormal. None is a power of two, which would make ties common.
func cacheScales(kvHeads, first int) []arch.CacheScale {
	choices, scales := []float32{0.007, 0.043, 0.3, 1.07, 37}, make([]arch.CacheScale, kvHeads)
	for h := range scales {
		scales[h] = arch.CacheScale{Key: choices[(first/4+h)%len(choices)], Value: choices[(first/4+h+3)%len(choices)]}
	}
	return scales
}

// throughFP8 gives what a value is once it has been in a cache of that scale.
func throughFP8(scale float32) func(float32) float32 {
	return func(x float32) float32 { return dtype.FromE4M3(dtype.ToE4M3(x/scale)) * scale }
}

// avoidTies draws again each key and value that would have an element almost halfway between two FP8 values once it is
// normalized or rotated. There, float32's own error could decide the rounding, and FP8's steps are too wide to allow for.
func (a *attention) avoidTies(l *attentionLayer, qkv tensor, batch *device.Batch) {
	row := 0
	for _, seq := range batch.Seqs {
		for position := seq.Start; position < seq.Start+seq.Len; position, row = position+1, row+1 {
			for h, scale := range l.CacheScales {
				for {
					key, value := l.keyAndValue(qkv.row(row), h, position, seq.LongRotary)
					if !nearTie(key, scale.Key) && (!l.ValueNorm || !nearTie(value, scale.Value)) {
						break
					}
					for i := range l.KV.Projections() {
						copy(l.head(qkv.row(row), l.Heads+i*l.KVHeads+h), a.normal(1, l.HeadDim, 0, 1.5, a.dtype).data)
					}
				}
			}
		}
	}
}

func nearTie(head []float32, scale float32) bool {
	round := throughFP8(scale)
	return slices.ContainsFunc(head, func(x float32) bool {
		margin := 1e-5 * (1 + max(x, -x))
		return round(x-margin) != round(x+margin)
	})
}
