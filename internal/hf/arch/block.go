package arch

// Layer is a block that mixes a sequence's tokens, and then those that treat each by itself.
type Layer struct {
	Mixer, FFN Block

	// Beside, if not nil, is a second FFN that reads the same residual as the first.
	// Their outputs are summed, and JointNorm applies to that sum before it joins the residual.
	Beside    *Block `json:",omitempty"`
	JointNorm Norm   `json:",omitzero"`

	Input  *Block `json:",omitempty"` // If not nil, a LayerInput, which comes last.
	Scaled bool   `json:",omitempty"` // The layer ends by multiplying the residual by a learned number.
}

// Blocks lists the blocks that the layer has, in the order that they run.
func (l *Layer) Blocks() []*Block {
	blocks := []*Block{&l.Mixer, &l.FFN}
	for _, b := range []*Block{l.Beside, l.Input} {
		if b != nil {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

func (l *Layer) list(t *table) {
	l.Mixer.list(t, MixerNorm, MixerOutNorm)
	l.FFN.list(t, FFNNorm, FFNOutNorm)
	if l.Beside != nil {
		l.Beside.list(t, BesideNorm, BesideOutNorm)
		t.norm(JointNorm, t.hidden, l.JointNorm)
	}
	if l.Input != nil {
		l.Input.list(t, InputNorm, InputOutNorm)
	}
	if l.Scaled {
		t.exact(LayerScale, WholeAxis(1))
	}
}

// Block reads the residual and adds to it. It reads through linear layers that
// the ranks divide by output, and adds through one that they divide by input.
// So the ranks meet once a block, to sum.
type Block struct {
	Norm     Norm // Of the block's input.
	PostNorm bool `json:",omitempty"` // Norm applies to the residual after the addition instead.
	Parallel bool `json:",omitempty"` // For a Dense FFN: it reads the residual as it was before the mixer added to it.

	// These apply in turn to the ranks' sum, before it joins the residual. A Scale of 0 stands for 1.
	OutNorm Norm    `json:",omitzero"`
	Scale   float32 `json:",omitempty"`

	// Exactly one of these is set.
	Attention  *Attention  `json:",omitempty"`
	Delta      *Delta      `json:",omitempty"`
	Dense      *Dense      `json:",omitempty"`
	Experts    *Experts    `json:",omitempty"`
	LayerInput *LayerInput `json:",omitempty"`
}

// Linear is what may differ between linear layers of one shape.
type Linear struct {
	Bias   bool
	Format Format
}

// list adds the block's tensors to the table.
func (b *Block) list(t *table, norm, outNorm Role) {
	t.norm(norm, t.hidden, b.Norm)
	switch {
	case b.Attention != nil:
		b.Attention.list(t)
	case b.Delta != nil:
		b.Delta.list(t)
	case b.Dense != nil:
		b.Dense.list(t, Gate, Up, Down)
	case b.Experts != nil:
		b.Experts.list(t)
	case b.LayerInput != nil:
		b.LayerInput.list(t)
	}
	t.norm(outNorm, t.hidden, b.OutNorm)
}

// clone gives a layer that shares no settings with l.
func (l Layer) clone() Layer {
	l.Beside, l.Input = cloned(l.Beside), cloned(l.Input)
	for _, b := range l.Blocks() {
		b.Attention, b.Delta, b.Dense = cloned(b.Attention), cloned(b.Delta), cloned(b.Dense)
		b.Experts, b.LayerInput = cloned(b.Experts), cloned(b.LayerInput)
		if b.Experts != nil {
			b.Experts.Shared = cloned(b.Experts.Shared)
		}
	}
	return l
}

func cloned[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// Stack describes the commonest list of layers: attention and a dense FFN, alike in all but their windows.
type Stack struct {
	Depth     int
	Norm      Norm
	PostNorm  bool
	OutNorm   Norm
	Scale     float32
	Attention Attention
	Dense     Dense
	Windows   []int // One for each layer, or nil for Attention's own.
}

// Layers lists the stack's layers.
func (s Stack) Layers() []Layer {
	layers, block := make([]Layer, s.Depth), Block{Norm: s.Norm, PostNorm: s.PostNorm, OutNorm: s.OutNorm, Scale: s.Scale}
	for i := range layers {
		l := &layers[i]
		l.Mixer, l.FFN = block, block
		l.Mixer.Attention, l.FFN.Dense = new(s.Attention), new(s.Dense)
		if s.Windows != nil {
			l.Mixer.Attention.Window = s.Windows[i]
		}
	}
	return layers
}
