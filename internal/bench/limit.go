package bench

import (
	"math"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// Limit is the speed that a model that computes in 16 bits can't beat on some hardware.
type Limit struct {
	Model          *arch.Config
	FP8Cache       bool
	BytesPerSecond float64
	FLOPS          float64
}

// work is what a step does with the weights.
type work struct {
	// The products that each token takes part in: in the layers, and to make logits.
	// A product in FP8 counts as half, since tensor cores do those twice as fast.
	layers, head float64
	bytes        float64 // All that the step reads.
}

// weights gives the work of a step of so many tokens.
func (m Limit) weights(tokens int) (w work) {
	for _, t := range m.Model.Tensors() {
		if m.Model.InMTP(t.Param) {
			continue // The limit is that of plain decoding.
		}
		var rowBytes float64
		for _, plane := range t.Format.Planes() {
			rowBytes += float64(t.Format.Cols(plane, t.Cols.Len())*t.Format.Encoding(plane).Bits(dtype.BFloat16)) / 8
		}
		isHead := t.Role == arch.Head || t.Role == arch.Embedding && m.Model.TiedHead
		if !isHead && (t.Role == arch.Embedding || t.Role == arch.InputEmbedding || t.Role == arch.Positions) {
			w.bytes += rowBytes * float64(min(tokens, t.Rows.Len()))
			continue
		}
		used, read := m.copies(t, tokens)
		w.bytes += read * rowBytes * float64(t.Rows.Len())
		products := used * float64(t.Rows.Len()*t.Cols.Len())
		if t.Format.FP8Inputs {
			products /= 2
		}
		if isHead {
			w.head += products
		} else {
			w.layers += products
		}
	}
	return w
}

// copies gives how many of a stack's experts one token uses, and how many some tokens
// use together if they choose evenly. Both are 1 for any other tensor.
func (m Limit) copies(t arch.Tensor, tokens int) (each, together float64) {
	if t.Stack.Units > 0 {
		for _, b := range m.Model.Layers[t.Layer].Blocks() {
			if b.Experts != nil {
				chosen, count := float64(b.Experts.Chosen), float64(b.Experts.Count)
				return chosen, count * (1 - math.Pow(1-chosen/count, float64(tokens)))
			}
		}
	}
	return 1, 1
}

// cacheBytes is what a decoded token reads from the KV cache, on average over a request, and what it moves of its state.
func (m Limit) cacheBytes(l Load) (bytes float64) {
	valueBytes := layout.Cache{FP8: m.FP8Cache}.ValueBytes(layout.NarrowBytes)
	for _, layer := range m.Model.Layers[:m.Model.Depth()] {
		if a := layer.Mixer.Attention; a != nil {
			context := l.In + l.Out/2
			if a.Window > 0 {
				context = min(context, a.Window)
			}
			bytes += float64(context * a.KVAxis().Len() * 2 * valueBytes)
		}
	}
	// Each matrix is read and written. Of the convolution's inputs, the newest is written and the others are read.
	s := layout.New(m.Model).State(layout.Shard{Ranks: 1})
	return bytes + float64(s.Layers*(2*4*s.ValueHeads*s.KeyDim*s.ValueDim+layout.NarrowBytes*s.Taps*s.Channels()))
}

// Decode is one stream's tokens a second if each only read its weights and its cache.
func (m Limit) Decode(l Load) float64 {
	return m.BytesPerSecond / (m.weights(1).bytes + m.cacheBytes(l))
}

// Offline is output tokens a second if a load only multiplied by the weights,
// or read them once a position if that is slower, and read its cache to decode.
func (m Limit) Offline(l Load) float64 {
	w, tokens := m.weights(l.Requests), float64(l.Requests*l.Out)
	multiplying := 2 * (w.layers*(float64(l.Requests*l.In)+tokens) + w.head*tokens) / m.FLOPS
	reading := w.bytes * float64(l.Out) / m.BytesPerSecond
	return tokens / (max(multiplying, reading) + tokens*m.cacheBytes(l)/m.BytesPerSecond)
}
