package layout

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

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

// The CUDA kernels fix these sizes.
const (
	// SolvedBytes is the size of delta_tiles.cuh's Solved.
	SolvedBytes = 80

	maxDeltaDim   = 128 // A warp convolves a head, and a block holds its matrix in registers.
	maxDeltaGroup = 8   // A block has a warp for each value head of a key head.
	maxTaps       = 8
)

// StateBytes implements Rules. The convolution's inputs are a ring, with room for one more.
func (CUDA) StateBytes(s State) int {
	return s.Layers * roundUp(4*s.ValueHeads*s.KeyDim*s.ValueDim+NarrowBytes*s.Taps*s.Channels(), addressAlign)
}

// PreparedBytes gives the sizes of the two arrays of delta_tiles.cuh's Prepared, for a step of so many tokens.
func (CUDA) PreparedBytes(s State, tokens int) (units, solved int) {
	return roundUp(tokens*2*s.KeyHeads*s.KeyDim*NarrowBytes, addressAlign), roundUp(tokens*s.ValueHeads*SolvedBytes, addressAlign)
}

// recurBytes is the size of the Recurrence region.
func (c CUDA) recurBytes(s State, b Batch) int {
	units, solved := c.PreparedBytes(s, b.Tokens)
	return units + solved
}

// checkState is the part of Check that concerns the Delta layers.
func (CUDA) checkState(s State) error {
	switch {
	case s.KeyDim%16 != 0 || s.ValueDim%16 != 0 || max(s.KeyDim, s.ValueDim) > maxDeltaDim:
		return fmt.Errorf("this model's linear attention has keys of %d and values of %d, and a GPU needs multiples of 16 up to %d", s.KeyDim, s.ValueDim, maxDeltaDim)
	case s.ValueHeads > maxDeltaGroup*s.KeyHeads:
		return fmt.Errorf("this model's linear attention has %d value heads for each key head, and a GPU allows up to %d", s.ValueHeads/s.KeyHeads, maxDeltaGroup)
	case s.Taps > maxTaps:
		return fmt.Errorf("this model's linear attention convolves %d tokens, and a GPU allows up to %d", s.Taps, maxTaps)
	}
	return nil
}
