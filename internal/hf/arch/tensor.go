package arch

// Role is the part that a tensor plays in the decoder.
type Role uint8

// The roles. Those up to Head are outside the layers.
const (
	Embedding Role = iota
	Positions
	TokenTypes
	EmbeddingNorm
	ProjectIn
	ProjectOut
	InputEmbedding // These three make Config.LayerInputs.
	InputProjection
	InputProjectionNorm
	FinalNorm
	PooledDense // These three are a Pooling's Layers.
	Pooler
	Classifier
	Head

	// Each of a layer's blocks may have a norm of its input, and one of its output.
	MixerNorm
	MixerOutNorm
	FFNNorm
	FFNOutNorm
	BesideNorm
	BesideOutNorm
	InputNorm
	InputOutNorm
	JointNorm
	LayerScale

	// Attention.
	Query
	Key
	Value
	AttentionGate
	QueryNorm
	KeyNorm
	Sinks
	AttentionOut

	// Delta. transformers calls the rates b and a, the gate z, DecayBias dt_bias, and DecayLog A_log.
	DeltaQuery
	DeltaKey
	DeltaValue
	DeltaGate
	WriteRate
	DecayRate
	QueryTaps
	KeyTaps
	ValueTaps
	DecayBias
	DecayLog
	DeltaNorm
	DeltaOut

	// Dense.
	Gate
	Up
	Down

	// Experts.
	RouterNorm
	Router
	SharedRouter
	SelectionBias
	ExpertScales
	ExpertGate
	ExpertUp
	ExpertDown
	SharedGate
	SharedUp
	SharedDown

	// LayerInput.
	InputGate
	InputDown

	// MTP.
	MTPEmbeddingNorm
	MTPHiddenNorm
	MTPIn
	MTPNorm
)

// Param names one of a model's tensors by what it does.
type Param struct {
	Role  Role
	Layer int // 0 for the roles outside the layers, but for a PooledLayer's index.
	Bias  bool

	// Expert is which of a stack's matrices is meant, among the whole model's. It is 0 in the tensor table, whose row stands for all.
	Expert int `json:",omitempty"`
}

// InLayer reports whether the tensor belongs to a layer.
func (p Param) InLayer() bool { return p.Role > Head }

// Pooled reports whether the tensor belongs to a PooledLayer.
func (p Param) Pooled() bool { return p.Role >= PooledDense && p.Role <= Classifier }

// Tensor is a row of the model's tensor table. Binding to a checkpoint,
// sharding and byte counts are all loops over that table.
type Tensor struct {
	Param
	Stack      Axis // The experts, of which each has such a matrix or vector. Zero if there is only one.
	Rows, Cols Axis // A linear layer's are its outputs and its inputs.
	Vector     bool // It has one row, as a norm's weight or a bias does.
	Format     Format

	linear *Linear // The settings that gave a matrix its Format. Nil for a table that is only looked up in.
	drafts bool    // It is the MTP head's.
}

// IsTable reports whether the tensor is only looked up in.
func (t *Tensor) IsTable() bool { return !t.Vector && t.linear == nil }

// Adaptable reports whether a LoRA adapter may change the tensor: a table of tokens, or a linear layer that is neither a routed expert's nor the MTP head's.
func (t *Tensor) Adaptable() bool {
	return t.Role == Embedding || t.Role == InputEmbedding || t.linear != nil && t.Stack.Units == 0 && !t.drafts
}

// HeadTensor is the head's row of the tensor table, which Tensors leaves out if the head is tied.
func (c *Config) HeadTensor() Tensor {
	var t table
	t.linear(Head, c.VocabAxis(), WholeAxis(c.EmbedDim), &c.Head)
	return t.tensors[0]
}

// Tensors lists every tensor that the model needs.
func (c *Config) Tensors() []Tensor {
	t := table{hidden: WholeAxis(c.Hidden), tensors: make([]Tensor, 0, 8+10*len(c.Layers))}
	embedded, projects := WholeAxis(c.EmbedDim), c.EmbedDim != c.Hidden
	t.lookup(Embedding, c.VocabAxis(), embedded)
	if c.LearnedPositions {
		t.lookup(Positions, WholeAxis(c.PositionOffset+c.MaxPositions), t.hidden)
	}
	if c.TokenTypes > 0 {
		t.lookup(TokenTypes, WholeAxis(c.TokenTypes), t.hidden)
	}
	t.norm(EmbeddingNorm, t.hidden, c.EmbeddingNorm)
	if projects {
		t.linear(ProjectIn, t.hidden, embedded, &c.ProjectIn)
	}
	if inputs := &c.LayerInputs; inputs.Width > 0 {
		t.lookup(InputEmbedding, c.VocabAxis(), c.LayerInputsAxis())
		t.linear(InputProjection, c.LayerInputsAxis(), t.hidden, &inputs.Projection)
		t.norm(InputProjectionNorm, WholeAxis(inputs.Width), inputs.Norm)
	}
	for t.layer = range c.Layers {
		t.drafts = t.layer == c.Depth()
		c.Layers[t.layer].list(&t)
	}
	if c.MTP != nil {
		c.listMTP(&t)
	}
	t.layer, t.drafts = 0, false
	t.norm(FinalNorm, t.hidden, c.FinalNorm)
	if projects {
		t.linear(ProjectOut, embedded, t.hidden, &c.ProjectOut)
	}
	if c.Pooling != nil {
		c.Pooling.list(&t, embedded)
	}
	if !c.TiedHead && !c.Headless {
		t.linear(Head, c.VocabAxis(), embedded, &c.Head)
	}
	return t.tensors
}

// table is a tensor table that is being written.
type table struct {
	tensors []Tensor
	hidden  Axis

	// These go into each tensor that is added.
	layer  int
	stack  Axis
	drafts bool
}

func (t *table) add(tensor Tensor) {
	tensor.Layer, tensor.Stack, tensor.drafts = t.layer, t.stack, t.drafts
	t.tensors = append(t.tensors, tensor)
}

func (t *table) lookup(role Role, rows, cols Axis) {
	t.add(Tensor{Param: Param{Role: role}, Rows: rows, Cols: cols})
}

func (t *table) linear(role Role, outputs, inputs Axis, l *Linear) {
	t.add(Tensor{Param: Param{Role: role}, Rows: outputs, Cols: inputs, Format: l.Format, linear: l})
	if l.Bias {
		t.vector(role, outputs, true)
	}
}

func (t *table) norm(role Role, cols Axis, n Norm) {
	if n.Kind != NoNorm {
		t.vector(role, cols, false)
	}
	if n.Bias {
		t.vector(role, cols, true)
	}
}

func (t *table) vector(role Role, cols Axis, bias bool) {
	t.add(Tensor{Param: Param{Role: role, Bias: bias}, Rows: WholeAxis(1), Cols: cols, Vector: true})
}

// exact adds a vector that stays in float32 whatever the plan's dtype.
func (t *table) exact(role Role, cols Axis) {
	t.add(Tensor{Param: Param{Role: role}, Rows: WholeAxis(1), Cols: cols, Vector: true, Format: Format{Values: Float32}})
}
