package bench

import (
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// Limit is the speed that a model in 16 bits can't beat on some hardware.
type Limit struct {
	Model          *arch.Config
	FP8Cache       bool
	BytesPerSecond float64
	FLOPS          float64
}

// weights counts the values that a token is multiplied by: in the layers, and to make logits.
func (m Limit) weights() (layers, head float64) {
	for _, t := range m.Model.Tensors() {
		if t.InLayer() {
			layers += float64(t.Rows.Len() * t.Cols.Len())
		}
	}
	return layers, float64(m.Model.Vocab * m.Model.EmbedDim)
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
	layers, head := m.weights()
	return m.BytesPerSecond / (2*(layers+head) + m.cacheBytes(l))
}

// Offline is output tokens a second if a load only multiplied by the weights,
// or read them once a position if that is slower, and read its cache to decode.
func (m Limit) Offline(l Load) float64 {
	layers, head := m.weights()
	tokens := float64(l.Requests * l.Out)
	multiplying := 2 * (layers*(float64(l.Requests*l.In)+tokens) + head*tokens) / m.FLOPS
	reading := 2 * (layers + head) * float64(l.Out) / m.BytesPerSecond
	return tokens / (max(multiplying, reading) + tokens*m.cacheBytes(l)/m.BytesPerSecond)
}
