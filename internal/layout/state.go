package layout

import "github.com/hotseat/hotseat/internal/hf/arch"

// StateGroup is a model's Delta layers, which all have the same sizes. Where attention caches
// every position, they keep one state for a sequence, which sums up all its tokens so far.
// States are numbered as blocks are, and each holds all of the layers.
type StateGroup struct {
	Delta  *arch.Delta // Any of them, or nil if there are none.
	Layers int
}

// State is one rank's part of a state. For each layer, it holds a float32 matrix of
// [KeyDim, ValueDim] for each value head, and the convolution's latest Taps-1 inputs.
// A rank has all the value heads of its key heads, or else some of one's. Either way, each key head serves ValueHeads/KeyHeads.
type State struct {
	Layers               int
	KeyHeads, ValueHeads int
	KeyDim, ValueDim     int
	Taps                 int
}

// Channels is the width of the convolution: the queries, the keys and the values.
func (s State) Channels() int { return 2*s.KeyHeads*s.KeyDim + s.ValueHeads*s.ValueDim }

// State gives a rank's part of a state. It is zero if the model has none.
func (m *Model) State(s Shard) State {
	d := m.States.Delta
	if d == nil {
		return State{}
	}
	return State{
		Layers: m.States.Layers, KeyHeads: s.Units(d.KeyAxis()).Len, ValueHeads: s.Units(d.ValueAxis()).Len,
		KeyDim: d.KeyDim, ValueDim: d.ValueDim, Taps: d.Taps,
	}
}

// StateUse says which states a chunk of a sequence reads and writes. No other chunk of the step
// touches those that it writes, but several may read one snapshot.
type StateUse struct {
	// From holds the state before the chunk, and To gets the state after it. They may be the same.
	// A chunk that starts at position 0 starts from zeros, and doesn't read From.
	From, To int

	// If SnapshotAfter isn't 0, Snapshot gets the state after so many of the chunk's tokens, which may be all of them.
	Snapshot, SnapshotAfter int
}

// StateBytes implements Rules.
func (c CPU) StateBytes(s State) int {
	return s.Layers * roundUp(4*(s.ValueHeads*s.KeyDim*c.Stride(s.ValueDim)+(s.Taps-1)*s.Channels()), CacheLine)
}

// StateBytes implements Rules.
func (CUDA) StateBytes(s State) int {
	return s.Layers * roundUp(4*s.ValueHeads*s.KeyDim*s.ValueDim+NarrowBytes*(s.Taps-1)*s.Channels(), addressAlign)
}

// recurBytes is the size of the Recurrence region. The CPU works in place, and needs none.
func (CPU) recurBytes(State, Batch) int { return 0 }

// recurBytes is the size of the Recurrence region.
func (CUDA) recurBytes(State, Batch) int { return 0 }

// checkState is the part of Check that concerns the Delta layers.
func (CUDA) checkState(State) error { return nil }
