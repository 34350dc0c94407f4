package arch

// Dense is a feed-forward network.
type Dense struct {
	Width      int
	Activation Activation
	Gated      bool // It is down(act(gate(x)) * up(x)), not down(act(up(x))).

	In, Out Linear // In is the gate and the up projection.
}

// Axis is the axis of the network's columns.
func (d *Dense) Axis() Axis { return columnsAxis(d.Width, d.Out.Format) }

func (d *Dense) list(t *table, gate, up, down Role) {
	if d.Gated {
		t.linear(gate, d.Axis(), t.hidden, &d.In)
	}
	t.linear(up, d.Axis(), t.hidden, &d.In)
	t.linear(down, t.hidden, d.Axis(), &d.Out)
}

// Experts is a mixture of gated FFNs, of which a router chooses a few for each token.
type Experts struct {
	Routing
	Router        Linear
	RouterNorm    Norm `json:",omitzero"`  // If there is one, the router reads the residual through it, not through the block's norm.
	SelectionBias bool `json:",omitempty"` // A learned number is added to each expert's score, but only to choose.
	ExpertScales  bool `json:",omitempty"` // A learned number multiplies each expert's weight.

	Width      int // Of each expert.
	Activation Activation
	Clamp      Clamp  `json:",omitzero"`
	In, Out    Linear // In is the gates and the up projections.

	// Shared, if not nil, is a gated FFN without biases that every token takes too. Its weight is 1,
	// or with SharedGate the sigmoid of one more output of the router.
	Shared     *Dense `json:",omitempty"`
	SharedGate bool   `json:",omitempty"`
}

// Routing says how a router's logits choose experts and weigh them. The steps apply in the order of the fields.
type Routing struct {
	Count int

	LogitScale float32 `json:",omitempty"` // 0 stands for 1.
	Sigmoid    bool    `json:",omitempty"` // An expert's score is the sigmoid of its logit, not its share of a softmax.

	// If Groups is above 1, the experts are so many equal runs. Only the BestGroups
	// whose two best scores have the greatest sums may be chosen from.
	Groups, BestGroups int `json:",omitempty"`

	Chosen      int     // So many of the best scores are the weights, with the lower index first of equals.
	Renormalize bool    `json:",omitempty"` // The weights are divided by their sum.
	Scale       float32 `json:",omitempty"` // Of the weights. 0 stands for 1.
}

// Clamp replaces an FFN's activation with gpt-oss's, unless it is zero. The gate is cut
// off above Limit, and up beyond ±Limit. The result is (up+1)·gate·sigmoid(Alpha·gate).
type Clamp struct{ Limit, Alpha float32 }

// Axis is the axis of each expert's columns.
func (e *Experts) Axis() Axis {
	return Axis{Kind: ExpertColumns, Units: e.Width, Width: 1, Group: e.Count, Block: e.Out.Format.run()}
}

// StackAxis is the axis of the experts themselves.
func (e *Experts) StackAxis() Axis {
	return Axis{Kind: WholeExperts, Units: e.Count, Width: 1, Group: e.Width, Block: e.Out.Format.run()}
}

// Logits is how many outputs the router has.
func (e *Experts) Logits() int {
	if e.SharedGate {
		return e.Count + 1
	}
	return e.Count
}

func (e *Experts) list(t *table) {
	each := WholeAxis(e.Count)
	t.norm(RouterNorm, t.hidden, e.RouterNorm)
	t.linear(Router, each, t.hidden, &e.Router)
	if e.SharedGate {
		t.linear(SharedRouter, WholeAxis(1), t.hidden, &e.Router)
	}
	if e.SelectionBias {
		t.exact(SelectionBias, each)
	}
	if e.ExpertScales {
		t.exact(ExpertScales, each)
	}
	t.stack = e.StackAxis()
	t.linear(ExpertGate, e.Axis(), t.hidden, &e.In)
	t.linear(ExpertUp, e.Axis(), t.hidden, &e.In)
	t.linear(ExpertDown, t.hidden, e.Axis(), &e.Out)
	if t.stack = (Axis{}); e.Shared != nil {
		e.Shared.list(t, SharedGate, SharedUp, SharedDown)
	}
}

// LayerInput gives a layer its own embedding of each token, as Gemma 4's E sizes do:
// down(act(gate(x)) * input). Config.LayerInputs says how the input is made.
type LayerInput struct {
	Width      int
	Activation Activation
	In, Out    Linear
}

// Axis is the axis of the input's columns.
func (l *LayerInput) Axis() Axis { return columnsAxis(l.Width, l.Out.Format) }

func (l *LayerInput) list(t *table) {
	t.linear(InputGate, l.Axis(), t.hidden, &l.In)
	t.linear(InputDown, t.hidden, l.Axis(), &l.Out)
}
