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
	States   StateGroup
	Rotaries []Rotary

	Blocks [][]Block // For each layer, those of arch.Layer.Blocks.

	// FP8Cache makes the caches hold E4M3. It is an option, not a part of the model, so New leaves it to the caller.
	FP8Cache bool
	// Slots is the room for adapters, and is the caller's to set too.
	Slots Slots

	tallies []tally // Matrices again, by shape, since the planner counts them for many shards.
}

// Block is one of a model's blocks, and which of the model's allocations it uses.
type Block struct {
	*arch.Block
	Layer int

	// Extent is what the rows of its input are. After the last mixer every
	// cache is written, so only the rows with an output matter, unless the model averages them all.
	// In a model with an MTP head, the last mixer is the head's.
	Extent Extent
	// Inner is the input of its output projection. A mixture of experts has none.
	Inner Buffer
	// Projected is the output of a mixer's input projection, or of a router. Rates is that of a Delta's second.
	Projected, Rates Buffer

	// Cache is an index into Caches, for attention. CacheLayer is a mixer's place among the layers of that group, or of States.
	Cache, CacheLayer int
	Rotary            int // For attention: an index into Rotaries, or -1.
}

// Rotary is a rotation of heads of one size. Its angles are computed once a step, for all the layers that use it.
type Rotary struct {
	*arch.Rotary
	HeadDim int
}

// New lays a model out.
func New(config *arch.Config) *Model {
	m := &Model{Config: config, Matrices: join(config.Tensors()), Blocks: make([][]Block, len(config.Layers))}
	m.tallies = tallyShapes(m.Matrices)
	m.Buffers = []Buffer{m.Residual(PerToken), m.Residual(PerOutput)}
	m.addTail()
	if config.EmbedDim != config.Hidden {
		m.Buffers = append(m.Buffers, m.Embedded(PerToken), m.Embedded(PerOutput))
	}
	if config.LayerInputs.Width > 0 {
		m.Buffers = append(m.Buffers, m.ProjectedInputs(), m.EmbeddedInputs())
	}
	for i := range config.Layers {
		layer, extent := &config.Layers[i], PerToken
		for _, block := range layer.Blocks() {
			b := m.block(Block{Block: block, Layer: i, Extent: extent})
			if m.Blocks[i] = append(m.Blocks[i], b); block == &layer.Mixer && i == len(config.Layers)-1 && (config.MTP != nil || !config.Averages()) {
				include(&m.Buffers, b.Inner.Selected())
				extent = PerOutput
			}
		}
		if layer.Beside != nil {
			include(&m.Buffers, m.Joint(extent))
		}
	}
	return m
}

// addTail adds the buffers of what follows the layers.
func (m *Model) addTail() {
	if !m.Headless {
		m.Buffers = append(m.Buffers, m.Logits())
	}
	if m.Averages() {
		m.Buffers = append(m.Buffers, m.Mean())
	}
	if m.MTP != nil {
		m.Buffers = append(m.Buffers, m.MTPEmbedded(), m.MTPInput())
	}
	if m.Pooling != nil {
		for i := range m.Pooling.Layers {
			m.Buffers = append(m.Buffers, m.Pooled(i))
		}
	}
}

// block completes a block, and adds to the model whatever it needs that no earlier block has.
func (m *Model) block(b Block) Block {
	buffer := func(role bufferRole, precision Precision, cols [4]arch.Axis) Buffer {
		made := Buffer{role: role, Extent: b.Extent, Precision: precision, cols: cols}
		include(&m.Buffers, made)
		return made
	}
	switch {
	case b.Attention != nil:
		b.Inner = buffer(inner, Narrow, [4]arch.Axis{b.Attention.QueryAxis()})
		b.Projected = buffer(projected, Narrow, b.Attention.Projected())
		b.Cache, b.CacheLayer = m.addToCache(b.Attention)
		m.Caches[b.Cache].Variant = max(m.Caches[b.Cache].Variant, VariantOf(b.Attention))
		b.Rotary = m.addRotary(b.Attention)
	case b.Delta != nil:
		b.Inner = buffer(inner, Narrow, [4]arch.Axis{b.Delta.ValueAxis()})
		b.Projected = buffer(projected, Narrow, b.Delta.Projected())
		b.Rates = buffer(projected, Wide, [4]arch.Axis{b.Delta.RateAxis(), b.Delta.RateAxis()})
		b.CacheLayer, m.States = m.States.Layers, StateGroup{Delta: b.Delta, Layers: m.States.Layers + 1}
	case b.Dense != nil:
		b.Inner = buffer(inner, Narrow, [4]arch.Axis{b.Dense.Axis()})
	case b.Experts != nil:
		b.Projected = buffer(projected, Wide, [4]arch.Axis{arch.WholeAxis(b.Experts.Logits())})
	case b.LayerInput != nil:
		b.Inner = buffer(inner, Narrow, [4]arch.Axis{b.LayerInput.Axis()})
	}
	return b
}

// addToCache gives an attention layer its cache group, and its place among that group's layers.
func (m *Model) addToCache(a *arch.Attention) (cache, layer int) {
	if a.KV == arch.BorrowedKV {
		lender := m.Blocks[a.Lender][0]
		return lender.Cache, lender.CacheLayer
	}
	group := CacheGroup{Heads: a.QueryAxis(), KVHeads: a.KVAxis(), Window: a.Window, TwoWay: a.TwoWay}
	cache = includeFunc(&m.Caches, group, func(g CacheGroup) bool {
		return g.Heads == group.Heads && g.Window == group.Window && g.TwoWay == group.TwoWay
	})
	if !a.TwoWay || m.Caches[cache].Layers == 0 {
		m.Caches[cache].Layers++
	}
	return cache, m.Caches[cache].Layers - 1
}

func (m *Model) addRotary(a *arch.Attention) int {
	if a.Rotary == nil {
		return -1
	}
	rotary := Rotary{a.Rotary, a.HeadDim}
	// A config that came from another process has a copy for each layer.
	return includeFunc(&m.Rotaries, rotary, func(r Rotary) bool { return r == rotary || reflect.DeepEqual(r, rotary) })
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
