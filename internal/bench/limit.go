package bench

import (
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

// weights counts the products that a token takes part in: in the layers, and to make logits.
// It gives the bytes that they read too. A product in FP8 counts as half, since tensor cores do those twice as fast.
func (m Limit) weights() (layers, head, bytes float64) {
	for _, t := range m.Model.Tensors() {
		isHead := t.Role == arch.Head || t.Role == arch.Embedding && m.Model.TiedHead
		if !t.InLayer() && !isHead {
			continue
		}
		for _, plane := range t.Format.Planes() {
			bytes += float64(t.Rows.Len()*t.Format.Cols(plane, t.Cols.Len())*t.Format.Encoding(plane).Bits(dtype.BFloat16)) / 8
		}
		products := float64(t.Rows.Len() * t.Cols.Len())
		if t.Format.FP8Inputs {
			products /= 2
		}
		if isHead {
			head += products
		} else {
			layers += products
		}
	}
	return layers, head, bytes
}

// cacheBytes is what a decoded token reads from the KV cache, on average over a request.
func (m Limit) cacheBytes(l Load) (bytes float64) {
	valueBytes := layout.Cache{FP8: m.FP8Cache}.ValueBytes(layout.NarrowBytes)
	for _, group := range layout.New(m.Model).Caches {
		context := l.In + l.Out/2
		if group.Window > 0 {
			context = min(context, group.Window)
		}
		bytes += float64(context * group.Layers * group.KVHeads.Len() * 2 * valueBytes)
	}
	return bytes
}

// Decode is one stream's tokens a second if each only read the weights and its cache.
func (m Limit) Decode(l Load) float64 {
	_, _, bytes := m.weights()
	return m.BytesPerSecond / (bytes + m.cacheBytes(l))
}

// Offline is output tokens a second if a load only multiplied by the weights,
// or read them once a position if that is slower, and read its cache to decode.
func (m Limit) Offline(l Load) float64 {
	layers, head, bytes := m.weights()
	tokens := float64(l.Requests * l.Out)
	multiplying := 2 * (layers*(float64(l.Requests*l.In)+tokens) + head*tokens) / m.FLOPS
	reading := bytes * float64(l.Out) / m.BytesPerSecond
	return tokens / (max(multiplying, reading) + tokens*m.cacheBytes(l)/m.BytesPerSecond)
}
