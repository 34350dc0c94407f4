// Package layout says what the ranks of a model allocate: which matrices,
// buffers and caches, each rank's part of them, and their bytes on each kind of
// device. It is pure arithmetic. The planner adds those bytes up and the devices
// allocate by them, so a plan is exact, and refuses whatever a device would.
package layout

import (
	"reflect"
	"slices"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// Model lists all that a model's ranks allocate, each thing once, in sizes that a Shard then divides.
type Model struct {
	*arch.Config
	Matrices []Matrix
	Buffers  []Buffer
	Caches   []CacheGroup
	Rotaries []Rotary

	Blocks []Block // In the order that they run.

	// FP8Cache makes the caches hold E4M3. It is an option, not a part of the model, so New leaves it to the caller.
	FP8Cache bool

	tallies []tally // Matrices again, by shape, since the planner counts them for many shards.
}

// Block is one of a model's blocks, and which of the model's allocations it uses.
type Block struct {
	*arch.Block
	Layer    int
	NormRole arch.Role

	// Extent is what the rows of its input are. Inner is the input of its output projection, in rows of that extent.
	Extent Extent
	Inner  Buffer
	// LastMixer marks the block after which only the rows with an output matter, since every cache is written.
	LastMixer bool

	// The rest is for attention.
	QKV               Buffer
	Cache, CacheLayer int // An index into Caches, and its place among that group's layers.
	Rotary            int // An index into Rotaries, or -1.
}

// Rotary is a rotation of heads of one size. Its angles are computed once a step, for all the layers that use it.
type Rotary struct {
	*arch.Rotary
	HeadDim int
}

// New lays a model out.
func New(config *arch.Config) *Model {
	m := &Model{Config: config, Matrices: join(config.Tensors()), Blocks: make([]Block, 0, 2*len(config.Layers))}
	m.tallies = tallyShapes(m.Matrices)
	m.Buffers = []Buffer{m.Residual(PerToken), m.Residual(PerOutput), m.Logits()}
	if config.EmbedDim != config.Hidden {
		m.Buffers = append(m.Buffers, m.Embedded(PerToken), m.Embedded(PerOutput))
	}
	for i := range config.Layers {
		layer, last, extent := &config.Layers[i], i == len(config.Layers)-1, PerToken
		m.add(Block{Block: &layer.Mixer, Layer: i, NormRole: arch.MixerNorm, Extent: extent, LastMixer: last})
		if last {
			extent = PerOutput
		}
		m.add(Block{Block: &layer.FFN, Layer: i, NormRole: arch.FFNNorm, Extent: extent})
	}
	return m
}

// add appends a block, and whatever it needs that no earlier block has.
func (m *Model) add(b Block) {
	b.Inner = Buffer{role: inner, Extent: b.Extent, Precision: Narrow, cols: [3]arch.Axis{b.Block.Inner()}}
	include(&m.Buffers, b.Inner)
	if b.LastMixer {
		include(&m.Buffers, b.Inner.Selected())
	}
	if a := b.Attention; a != nil {
		b.QKV = Buffer{role: qkv, Extent: b.Extent, Precision: Narrow, cols: [3]arch.Axis{a.QueryAxis(), a.KVAxis(), a.KVAxis()}}
		include(&m.Buffers, b.QKV)

		group := CacheGroup{Heads: a.QueryAxis(), KVHeads: a.KVAxis(), Window: a.Window}
		b.Cache = includeFunc(&m.Caches, group, func(g CacheGroup) bool { return g.Heads == group.Heads && g.Window == group.Window })
		b.CacheLayer = m.Caches[b.Cache].Layers
		m.Caches[b.Cache].Layers++

		if b.Rotary = -1; a.Rotary != nil {
			rotary := Rotary{a.Rotary, a.HeadDim}
			// A config that came from another process has a copy for each layer.
			b.Rotary = includeFunc(&m.Rotaries, rotary, func(r Rotary) bool { return r == rotary || reflect.DeepEqual(r, rotary) })
		}
	}
	m.Blocks = append(m.Blocks, b)
}

func include[T comparable](list *[]T, item T) {
	includeFunc(list, item, func(other T) bool { return other == item })
}

// includeFunc gives the index of the first match in a list. If there is none, it appends item.
func includeFunc[T any](list *[]T, item T, match func(T) bool) int {
	if i := slices.IndexFunc(*list, match); i >= 0 {
		return i
	}
	*list = append(*list, item)
	return len(*list) - 1
}

func ceilDiv(n, by int) int { return (n + by - 1) / by }
func roundUp(n, to int) int { return ceilDiv(n, to) * to }
