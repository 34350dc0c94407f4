package layout

import (
	"math"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// Span is the range [Start, Start+Len).
type Span struct{ Start, Len int }

// Shard is one of the ranks that a model is divided among. This file is all of tensor parallelism's sharding.
type Shard struct{ Rank, Ranks int }

// Units gives the rank's heads or columns of an axis. Parts are as even as whole
// heads and blocks allow. A KV head may be on several ranks; no other unit of a divided axis is.
func (s Shard) Units(a arch.Axis) Span {
	switch a.Kind {
	case arch.Columns:
		return s.columns(a)
	case arch.ExpertColumns:
		if s.cutsExperts(a.Group, a.Units, a.Block) {
			return s.columns(a)
		}
	case arch.WholeExperts:
		if !s.cutsExperts(a.Units, a.Group, a.Block) {
			return deal(a.Units, s.Ranks, s.Rank)
		}
	case arch.QueryHeads:
		heads, _ := s.heads(a.Units/a.Group, a)
		return heads
	case arch.KVHeads:
		_, kvHeads := s.heads(a.Units, a)
		return kvHeads
	}
	return Span{Len: a.Units}
}

// Values gives the rank's rows or columns along an axis.
func (s Shard) Values(a arch.Axis) Span {
	units := s.Units(a)
	return Span{units.Start * a.Width, units.Len * a.Width}
}

// columns deals out whole runs of Align, which need no padding, if there is one for each rank.
func (s Shard) columns(a arch.Axis) Span {
	run := arch.Multiple(a.Block, Align) * a.Block
	if ceilDiv(a.Units, run) < s.Ranks {
		run = a.Block
	}
	return dealRuns(a.Units, run, s.Ranks, s.Rank)
}

// cutsExperts reports whether each rank has some columns of every expert, and not some whole experts.
// Columns give every rank the same work whatever a token chooses, but a product over very few is slow.
func (s Shard) cutsExperts(count, width, block int) bool {
	const fewestColumns = 256
	return count < s.Ranks || width >= s.Ranks*max(fewestColumns, block)
}

// Holders is how many ranks have the same KV heads as this one, itself included.
func (s Shard) Holders(kvHeads arch.Axis) int {
	return max(1, deal(s.Ranks, kvHeads.Units, s.Units(kvHeads).Start).Len)
}

// heads deals out KV heads, each with the query heads that read it. Where ranks
// outnumber them, a team of ranks each keeps a copy of one, and shares out its queries.
func (s Shard) heads(kvHeads int, a arch.Axis) (heads, kv Span) {
	if s.Ranks <= kvHeads {
		kv = dealRuns(kvHeads, arch.Multiple(a.Group, a.Block), s.Ranks, s.Rank)
		return Span{kv.Start * a.Group, kv.Len * a.Group}, kv
	}
	for kv.Len = 1; ; kv.Start++ {
		if team := deal(s.Ranks, kvHeads, kv.Start); s.Rank < team.Start+team.Len {
			heads = deal(a.Group, team.Len, s.Rank-team.Start)
			return Span{kv.Start*a.Group + heads.Start, heads.Len}, kv
		}
	}
}

// MostRanks is the most ranks that the model divides among, so that each has some of every axis.
func (m *Model) MostRanks() int {
	most := math.MaxInt
	for _, matrix := range m.tallies {
		for _, t := range matrix.Tensors {
			most = min(most, mostRanks(t.Rows), mostRanks(t.Cols))
		}
	}
	return most
}

func mostRanks(a arch.Axis) int {
	switch {
	case a.Kind == arch.Whole, a.Kind == arch.KVHeads:
		return math.MaxInt
	case a.Kind == arch.ExpertColumns:
		return max(a.Group, ceilDiv(a.Units, a.Block))
	case a.Kind == arch.QueryHeads && a.Block > 1: // A block spans heads, so KV heads can't be copied one by one.
		return ceilDiv(a.Units/a.Group, arch.Multiple(a.Group, a.Block))
	}
	return ceilDiv(a.Units, a.Block)
}

// deal gives part i of n things in that many parts. The first parts take the remainder.
func deal(n, parts, i int) Span {
	size, remainder := n/parts, n%parts
	if i < remainder {
		return Span{i * (size + 1), size + 1}
	}
	return Span{i*size + remainder, size}
}

// dealRuns is deal for things that go in runs, of which the last may be short.
func dealRuns(n, run, parts, i int) Span {
	part := deal(ceilDiv(n, run), parts, i)
	return Span{part.Start * run, min(part.Len*run, n-part.Start*run)}
}
