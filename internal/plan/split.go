package plan

import (
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// align is the multiple that devices pad a matrix's sides to.
const align = 64

// Split cuts a model into shards, as evenly as whole heads allow.
func Split(model *arch.Config, ranks int) ([]Shard, error) {
	if most := mostRanks(model); ranks < 1 || ranks > most {
		return nil, fault.NeverFits.Errorf(
			"tensor_parallel_size is %d, but this model has %d attention heads and splits into 1 to %d ranks",
			ranks, model.Heads, most)
	}
	shards := make([]Shard, ranks)
	for rank := range shards {
		shards[rank].FFN = dealAligned(model.FFN, ranks, rank)
		shards[rank].Vocab = dealAligned(model.Vocab, ranks, rank)
	}
	group := model.Heads / model.KVHeads
	if ranks <= model.KVHeads {
		for rank := range shards {
			kv := deal(model.KVHeads, ranks, rank)
			shards[rank].KVHeads, shards[rank].Heads = kv, Span{kv.Start * group, kv.Len * group}
		}
		return shards, nil
	}
	for kv := range model.KVHeads {
		team := deal(ranks, model.KVHeads, kv) // The ranks that each keep a copy of this KV head.
		for i := range team.Len {
			shard, heads := &shards[team.Start+i], deal(group, team.Len, i)
			shard.KVHeads, shard.Heads = Span{kv, 1}, Span{kv*group + heads.Start, heads.Len}
		}
	}
	return shards, nil
}

func mostRanks(model *arch.Config) int { return min(model.Heads, model.FFN, model.Vocab) }

// deal gives part i of n things in that many parts. The first parts take the remainder.
func deal(n, parts, i int) Span {
	start := func(i int) int { return i*(n/parts) + min(i, n%parts) }
	return Span{start(i), start(i+1) - start(i)}
}

// dealAligned deals whole runs of align, which need no padding, if there is one for each part.
func dealAligned(n, parts, i int) Span {
	runs := ceilDiv(n, align)
	if runs < parts {
		return deal(n, parts, i)
	}
	part := deal(runs, parts, i)
	return Span{part.Start * align, min(part.Len*align, n-part.Start*align)}
}

func ceilDiv(n, by int) int { return (n + by - 1) / by }
