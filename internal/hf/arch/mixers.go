package arch

// Attention is attention with grouped queries.
type Attention struct {
	Heads, KVHeads, HeadDim int

	Window int     // How many of the latest positions a token sees, its own included; 0 for all.
	Rotary *Rotary // Nil if nothing is rotated.

	TwoWay bool `json:",omitempty"` // It isn't causal: a token sees its whole sequence. There is then no Window.

	QKNorm      Norm // Of each query and key head, before the rotation.
	WholeQKNorm bool `json:",omitempty"` // QKNorm is of all the queries together instead, and of all the keys.
	ValueNorm   bool `json:",omitempty"` // Each value head has QKNorm too, without a weight.

	Scale   float32 `json:",omitempty"` // Of the scores. 0 stands for 1/√HeadDim.
	SoftCap float32 `json:",omitempty"` // If not 0, a score s becomes SoftCap·tanh(s/SoftCap).
	Sinks   bool    `json:",omitempty"` // Each head's softmax has one more score, a learned one, whose value is zero.
	Gated   bool    `json:",omitempty"` // The heads' outputs are multiplied by the sigmoid of one more projection.

	KV     KVSource `json:",omitempty"`
	Lender int      `json:",omitempty"` // For BorrowedKV: an earlier layer with the same heads and window.

	In, Out Linear // In is the query, key, value and gate projections.

	CacheScales []CacheScale // The checkpoint's, for each KV head. Nil if it has none.
}

// KVSource says where attention's keys and values come from.
type KVSource uint8

// The sources.
const (
	OwnKV      KVSource = iota // Each has a projection.
	KeyIsValue                 // One projection gives both, which then have their own norms. Only the keys are rotated.
	BorrowedKV                 // The layer has no projections for them, and reads another's cache.
)

// Projections is how many of its own a layer has for its keys and values.
func (s KVSource) Projections() int { return [...]int{OwnKV: 2, KeyIsValue: 1, BorrowedKV: 0}[s] }

// CacheScale is what an FP8 cache divides a head's keys and values by before it rounds them.
type CacheScale struct{ Key, Value float32 }

// QueryAxis is the axis of the query heads.
func (a *Attention) QueryAxis() Axis { return headsAxis(a.Heads, a.KVHeads, a.HeadDim, a.Out.Format) }

// KVAxis is the axis of the key heads, and of the value heads.
func (a *Attention) KVAxis() Axis { return a.QueryAxis().shared() }

// Projected gives the axes of the input projection's parts: queries, keys, values and gates. Those that it lacks are zero.
func (a *Attention) Projected() (axes [4]Axis) {
	axes[0] = a.QueryAxis()
	if a.KV != BorrowedKV {
		axes[1] = a.KVAxis()
	}
	if a.KV == OwnKV {
		axes[2] = a.KVAxis()
	}
	if a.Gated {
		axes[3] = a.QueryAxis()
	}
	return axes
}

func (a *Attention) list(t *table) {
	for i, axis := range a.Projected() {
		if axis.Units > 0 {
			t.linear([...]Role{Query, Key, Value, AttentionGate}[i], axis, t.hidden, &a.In)
		}
	}
	queries, keys := WholeAxis(a.HeadDim), WholeAxis(a.HeadDim)
	if a.WholeQKNorm {
		queries, keys = a.QueryAxis(), a.KVAxis()
	}
	if t.norm(QueryNorm, queries, a.QKNorm); a.KV != BorrowedKV {
		t.norm(KeyNorm, keys, a.QKNorm)
	}
	if a.Sinks {
		t.exact(Sinks, a.QueryAxis().wide(1))
	}
	t.linear(AttentionOut, t.hidden, a.QueryAxis(), &a.Out)
}

// Delta is Gated DeltaNet: linear attention, which keeps a state of fixed size for each sequence
// in place of its keys and values. device.Ops.Recur gives the arithmetic.
type Delta struct {
	KeyHeads, ValueHeads int // A key head and its query head serve ValueHeads/KeyHeads value heads.
	KeyDim, ValueDim     int
	Taps                 int  // How many of the latest tokens the convolution reads.
	Norm                 Norm // Of each head's output.

	// In is the query, key, value and gate projections. Rates is the two that give
	// each value head's rates of writing and of decay, and quantizers leave it alone.
	In, Rates, Out Linear
}

// ValueAxis is the axis of the value heads, which ranks divide as they do attention's query heads.
func (d *Delta) ValueAxis() Axis {
	return headsAxis(d.ValueHeads, d.KeyHeads, d.ValueDim, d.Out.Format)
}

// KeyAxis is the axis of the key heads, and of the query heads.
func (d *Delta) KeyAxis() Axis { return d.ValueAxis().shared().wide(d.KeyDim) }

// RateAxis has one value for each value head.
func (d *Delta) RateAxis() Axis { return d.ValueAxis().wide(1) }

// Projected gives the axes of the input projection's parts: queries, keys, values and gates.
func (d *Delta) Projected() [4]Axis {
	return [...]Axis{d.KeyAxis(), d.KeyAxis(), d.ValueAxis(), d.ValueAxis()}
}

func (d *Delta) list(t *table) {
	axes := d.Projected()
	for i, role := range []Role{DeltaQuery, DeltaKey, DeltaValue, DeltaGate} {
		t.linear(role, axes[i], t.hidden, &d.In)
	}
	t.linear(WriteRate, d.RateAxis(), t.hidden, &d.Rates)
	t.linear(DecayRate, d.RateAxis(), t.hidden, &d.Rates)
	for i, role := range []Role{QueryTaps, KeyTaps, ValueTaps} { // Each is [channels, Taps], as one vector.
		t.vector(role, axes[i].wide(axes[i].Width*d.Taps), false)
	}
	t.exact(DecayBias, d.RateAxis())
	t.exact(DecayLog, d.RateAxis())
	t.norm(DeltaNorm, WholeAxis(d.ValueDim), d.Norm)
	t.linear(DeltaOut, t.hidden, d.ValueAxis(), &d.Out)
}
