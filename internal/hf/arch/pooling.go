package arch

import "slices"

// Pooling makes one vector of a whole sequence: an embedding, or a classifier's logits.
// It reads the last layer's output, after the final norm.
type Pooling struct {
	Kind   PoolingKind
	Layers []PooledLayer `json:",omitempty"` // They apply in turn to the pooled vector.

	// MaxLength, if not 0, is the longest input that the model's authors meant it for. It is the default context of a headless model.
	MaxLength int `json:",omitempty"`
}

// PoolingKind says which of a sequence's tokens make its vector.
type PoolingKind string

// The kinds, as vLLM spells them.
const (
	FirstToken PoolingKind = "CLS"
	LastToken  PoolingKind = "LAST"
	MeanTokens PoolingKind = "MEAN"
)

// PooledLayer is a linear layer that follows the pooling. Every rank has all of it.
type PooledLayer struct {
	Role  Role // Pooler, Classifier or PooledDense.
	Width int
	Tanh  bool `json:",omitempty"` // It follows the layer.
	Linear
	Module string `json:",omitempty"` // For PooledDense: the folder that holds its weights.
}

// PooledWidth is the length of the vector that the model makes of a sequence, or 0 if it makes none.
func (c *Config) PooledWidth() int {
	switch p := c.Pooling; {
	case p == nil:
		return 0
	case len(p.Layers) > 0:
		return p.Layers[len(p.Layers)-1].Width
	}
	return c.EmbedDim
}

// Averages reports whether the model pools by the mean, which needs the last layer's output for every token.
func (c *Config) Averages() bool { return c.Pooling != nil && c.Pooling.Kind == MeanTokens }

// TwoWay reports whether the model is an encoder, whose tokens see those after them too.
func (c *Config) TwoWay() bool {
	return slices.ContainsFunc(c.Layers, func(l Layer) bool { return l.Mixer.Attention != nil && l.Mixer.Attention.TwoWay })
}

// list adds the layers' tensors to the table. Each has its index for a Layer.
func (p *Pooling) list(t *table, inputs Axis) {
	for t.layer = range p.Layers {
		l := &p.Layers[t.layer]
		t.linear(l.Role, WholeAxis(l.Width), inputs, &l.Linear)
		inputs = WholeAxis(l.Width)
	}
	t.layer = 0
}

// clone gives a pooling that shares no settings with p, which may be nil.
func (p *Pooling) clone() *Pooling {
	if p = cloned(p); p != nil {
		p.Layers = slices.Clone(p.Layers)
	}
	return p
}
