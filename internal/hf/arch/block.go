package arch

// Layer is a block that mixes a sequence's tokens, and then one that treats each by itself.
type Layer struct{ Mixer, FFN Block }

// Block reads the residual and adds to it. It reads through linear layers that
// the ranks divide by output, and adds through one that they divide by input.
// So the ranks meet once a block, to sum.
type Block struct {
	Norm     Norm // Of the block's input.
	PostNorm bool // Norm applies to the residual after the addition instead.

	// Exactly one of these is set.
	Attention *Attention
	Dense     *Dense
}

// Linear is what may differ between linear layers of one shape.
type Linear struct {
	Bias   bool
	Format Format
}

// Attention is causal attention, with grouped queries.
type Attention struct {
	Heads, KVHeads, HeadDim int

	Window int     // How many of the latest positions a token sees, its own included; 0 for all.
	QKNorm Norm    // Of each query and key head, before the rotation.
	Rotary *Rotary // Nil if nothing is rotated.

	In, Out Linear // In is the query, key and value projections.

	CacheScales []CacheScale // The checkpoint's, for each KV head. Nil if it has none.
}

// CacheScale is what an FP8 cache divides a head's keys and values by before it rounds them.
type CacheScale struct{ Key, Value float32 }

// Dense is a feed-forward network.
type Dense struct {
	Width      int
	Activation Activation
	Gated      bool // It is down(act(gate(x)) * up(x)), not down(act(up(x))).

	In, Out Linear // In is the gate and the up projection.
}

// Inner is the axis that the ranks divide between the block's input and output projections.
func (b *Block) Inner() Axis {
	if b.Attention != nil {
		return b.Attention.QueryAxis()
	}
	return b.Dense.Axis()
}

// list adds the block's tensors to the table.
func (b *Block) list(t *table, norm Role) {
	t.norm(norm, t.hidden, b.Norm)
	switch {
	case b.Attention != nil:
		b.Attention.list(t)
	case b.Dense != nil:
		b.Dense.list(t)
	}
}

// QueryAxis is the axis of the query heads.
func (a *Attention) QueryAxis() Axis {
	return Axis{Kind: QueryHeads, Units: a.Heads, Width: a.HeadDim, Group: a.Heads / a.KVHeads, Block: a.Out.Format.run()}
}

// KVAxis is the axis of the key heads, and of the value heads.
func (a *Attention) KVAxis() Axis {
	axis := a.QueryAxis()
	axis.Kind, axis.Units = KVHeads, a.KVHeads
	return axis
}

func (a *Attention) list(t *table) {
	t.linear(Query, a.QueryAxis(), t.hidden, a.In)
	t.linear(Key, a.KVAxis(), t.hidden, a.In)
	t.linear(Value, a.KVAxis(), t.hidden, a.In)
	t.norm(QueryNorm, WholeAxis(a.HeadDim), a.QKNorm)
	t.norm(KeyNorm, WholeAxis(a.HeadDim), a.QKNorm)
	t.linear(AttentionOut, t.hidden, a.QueryAxis(), a.Out)
}

// Axis is the axis of the network's columns.
func (d *Dense) Axis() Axis {
	return Axis{Kind: Columns, Units: d.Width, Width: 1, Block: d.Out.Format.run()}
}

func (d *Dense) list(t *table) {
	if d.Gated {
		t.linear(Gate, d.Axis(), t.hidden, d.In)
	}
	t.linear(Up, d.Axis(), t.hidden, d.In)
	t.linear(Down, t.hidden, d.Axis(), d.Out)
}

// Stack describes the commonest list of layers: attention and a dense FFN, alike in all but their windows.
type Stack struct {
	Depth     int
	Norm      Norm
	PostNorm  bool
	Attention Attention
	Dense     Dense
	Windows   []int // One for each layer, or nil for Attention's own.
}

// Layers lists the stack's layers.
func (s Stack) Layers() []Layer {
	layers := make([]Layer, s.Depth)
	for i := range layers {
		attention, dense := s.Attention, s.Dense
		if s.Windows != nil {
			attention.Window = s.Windows[i]
		}
		layers[i].Mixer = Block{Norm: s.Norm, PostNorm: s.PostNorm, Attention: &attention}
		layers[i].FFN = Block{Norm: s.Norm, PostNorm: s.PostNorm, Dense: &dense}
	}
	return layers
}
