package arch

// Role is the part that a tensor plays in the decoder.
type Role uint8

// The roles. The first six are outside the layers.
const (
	Embedding Role = iota
	Positions
	ProjectIn
	ProjectOut
	FinalNorm
	Head

	MixerNorm
	Query
	Key
	Value
	QueryNorm
	KeyNorm
	AttentionOut
	FFNNorm
	Gate
	Up
	Down
)

// Param names one of a model's tensors by what it does.
type Param struct {
	Role  Role
	Layer int // 0 for the roles outside the layers.
	Bias  bool
}

// InLayer reports whether the tensor belongs to a layer.
func (p Param) InLayer() bool { return p.Role > Head }

// Tensor is a row of the model's tensor table. Binding to a checkpoint,
// sharding and byte counts are all loops over that table.
type Tensor struct {
	Param
	Rows, Cols Axis // A linear layer's are its outputs and its inputs.
	Vector     bool // A norm's weight, or a bias. It has one row.
	Format     Format
}

// Axis is one side of a tensor, and says how ranks divide it. Every rank gets
// the same part of equal axes, which is what makes a block's tensors fit together.
type Axis struct {
	Kind         AxisKind
	Units, Width int // So many heads of Width values, or so many columns of 1.
	Group        int // For heads: how many query heads read each KV head.
	Block        int // A rank's part starts at a multiple of this many values.
}

// AxisKind is a way to divide an axis among ranks.
type AxisKind uint8

// The kinds of axis.
const (
	Whole      AxisKind = iota // Every rank has all of it.
	Columns                    // Each rank has a run of it.
	QueryHeads                 // Each rank has a run of heads.
	KVHeads                    // Each rank has those that its query heads read.
)

// Len is the number of values along the axis.
func (a Axis) Len() int { return a.Units * a.Width }

// WholeAxis is an axis of n values that ranks don't divide.
func WholeAxis(n int) Axis { return Axis{Kind: Whole, Units: n, Width: 1, Block: 1} }

// VocabAxis is the axis of the model's tokens.
func (c *Config) VocabAxis() Axis { return Axis{Kind: Columns, Units: c.Vocab, Width: 1, Block: 1} }

// Tensors lists every tensor that the model needs.
func (c *Config) Tensors() []Tensor {
	t := table{hidden: WholeAxis(c.Hidden), tensors: make([]Tensor, 0, 8+10*len(c.Layers))}
	embedded, projects := WholeAxis(c.EmbedDim), c.EmbedDim != c.Hidden
	t.linear(Embedding, c.VocabAxis(), embedded, Linear{})
	if c.LearnedPositions {
		t.linear(Positions, WholeAxis(c.PositionOffset+c.MaxPositions), t.hidden, Linear{})
	}
	if projects {
		t.linear(ProjectIn, t.hidden, embedded, c.ProjectIn)
	}
	for t.layer = range c.Layers {
		c.Layers[t.layer].Mixer.list(&t, MixerNorm)
		c.Layers[t.layer].FFN.list(&t, FFNNorm)
	}
	t.layer = 0
	t.norm(FinalNorm, t.hidden, c.FinalNorm)
	if projects {
		t.linear(ProjectOut, embedded, t.hidden, c.ProjectOut)
	}
	if !c.TiedHead {
		t.linear(Head, c.VocabAxis(), embedded, c.Head)
	}
	return t.tensors
}

// table is a tensor table that is being written.
type table struct {
	tensors []Tensor
	hidden  Axis
	layer   int
}

func (t *table) linear(role Role, outputs, inputs Axis, l Linear) {
	t.tensors = append(t.tensors, Tensor{Param: Param{Role: role, Layer: t.layer}, Rows: outputs, Cols: inputs, Format: l.Format})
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
	t.tensors = append(t.tensors, Tensor{Param: Param{Role: role, Layer: t.layer, Bias: bias}, Rows: WholeAxis(1), Cols: cols, Vector: true})
}
