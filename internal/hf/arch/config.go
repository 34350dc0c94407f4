// Package arch describes the supported architectures. Each is a reading of its
// config.json and a list of its tensor names, which reduce it to one Config: a
// list of layers, each made of blocks that all architectures share.
package arch

import "github.com/hotseat/hotseat/internal/dtype"

// Config is a model's shape and its choice of blocks, free of any one
// architecture's spelling.
type Config struct {
	Name  string     // The architecture, such as LlamaForCausalLM.
	DType dtype.Type // What config.json says the weights are; zero if it doesn't.

	// OverflowsFloat16 says that the family's trained models have activations beyond float16's range.
	OverflowsFloat16 bool `json:",omitempty"`

	// Towers names the encoders that a multimodal checkpoint has beside this, its text model: "vision" or "audio". They don't run.
	Towers []string `json:",omitempty"`

	Hidden       int // The width of the residual.
	Vocab        int
	EmbedDim     int // Hidden, unless the model projects into and out of its layers.
	MaxPositions int // The longest context, after any rotary scaling.

	LearnedPositions bool // A table's row for each position is added to the embedding.
	PositionOffset   int  // The row of that table that holds position 0.

	// If TokenTypes isn't 0, the embedding gets one more row from a table of so many, which tells the texts of a pair apart.
	TokenTypes    int  `json:",omitempty"`
	EmbeddingNorm Norm `json:",omitzero"` // Of that sum.

	EmbedScale  float32     `json:",omitempty"` // Multiplies the embedding. 0 stands for 1.
	LayerInputs LayerInputs `json:",omitzero"`

	Layers    []Layer
	FinalNorm Norm
	TiedHead  bool // The embedding is the output head too.

	MTP *MTP `json:",omitempty"` // Nil unless AddMTP was called.

	// A model ends in its head, its pooling, or both. One that is Headless generates no text.
	Headless bool     `json:",omitempty"`
	Pooling  *Pooling `json:",omitempty"`

	// The logits are multiplied by LogitScale, and then each, x, becomes LogitCap·tanh(x/LogitCap). 0 leaves either step out.
	LogitScale, LogitCap float32 `json:",omitempty"`

	ProjectIn, ProjectOut, Head Linear // The linear layers outside Layers, where the model has them.
}

// LayerInputs makes the input of each layer's LayerInput block, for a token whose scaled embedding is x:
//
//	(Norm(Projection(x)/√Hidden) + embedding·√Width) / √2
//
// The projection and that second embedding have Width columns for each layer in turn. Width is 0 in a model without them.
type LayerInputs struct {
	Width      int
	Norm       Norm
	Projection Linear
}

// LayerInputsAxis is the axis of all the layers' inputs.
func (c *Config) LayerInputsAxis() Axis { return WholeAxis(len(c.Layers) * c.LayerInputs.Width) }

// LongAfter is the length past which a sequence is rotated differently at all of its positions, or 0 if none is.
func (c *Config) LongAfter() (length int) {
	for _, layer := range c.Layers {
		if a := layer.Mixer.Attention; a != nil && a.Rotary != nil {
			length = max(length, a.Rotary.LongAfter)
		}
	}
	return length
}

// Norm is a normalization with a learned weight. The zero value is none.
type Norm struct {
	Kind    NormKind
	Epsilon float32
	Bias    bool
	Offset  float32 `json:",omitempty"` // Is added to each weight. Gemma 2, Gemma 3 and Qwen3.5 store theirs less 1.
}

// NormKind is a way to normalize a vector.
type NormKind uint8

// The norms.
const (
	NoNorm NormKind = iota
	RMSNorm
	LayerNorm
)

// Activation is an FFN's nonlinearity.
type Activation uint8

// The activations.
const (
	Identity Activation = iota
	SiLU
	ReLU
	GELU     // Exact, with erf.
	GELUTanh // The approximation that GPT-2 uses.
)

// Rotary is a rotary position embedding with its scaling already applied.
// Element i of a head pairs with element i+len(InvFreq), and the pair turns by
// float32(position)*InvFreq[i]. Later elements stay as they are.
type Rotary struct {
	InvFreq []float32
	Scale   float32 // Multiplies the sine and the cosine.

	// If QueryGain isn't 0, the query at position p is multiplied by 1 + QueryGain·ln(1 + ⌊p/GainPeriod⌋).
	QueryGain  float32 `json:",omitempty"`
	GainPeriod int     `json:",omitempty"`

	// Longrope only: a sequence of more than LongAfter tokens uses LongInvFreq
	// at all of its positions.
	LongInvFreq []float32
	LongAfter   int
}
