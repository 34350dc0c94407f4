package arch

// Axis is one side of a tensor, and says how ranks divide it. Every rank gets the same units
// of axes that differ only in their Width, which is what makes a block's tensors fit together.
type Axis struct {
	Kind         AxisKind
	Units, Width int // So many heads of Width values, or so many columns or experts of 1.

	// For heads, Group is how many query heads read each KV head. For either axis of experts, it is the other's Units.
	Group int
	// A rank's part starts at a multiple of Block columns, or of Block query heads.
	Block int
}

// AxisKind is a way to divide an axis among ranks.
type AxisKind uint8

// The kinds of axis.
const (
	Whole      AxisKind = iota // Every rank has all of it.
	Columns                    // Each rank has a run of it.
	QueryHeads                 // Each rank has a run of heads.
	KVHeads                    // Each rank has those that its query heads read.

	// The ranks divide one of these two: each expert's columns or, where those would be too few, the experts.
	ExpertColumns
	WholeExperts
)

// Len is the number of values along the axis.
func (a Axis) Len() int { return a.Units * a.Width }

// WholeAxis is an axis of n values that ranks don't divide.
func WholeAxis(n int) Axis { return Axis{Kind: Whole, Units: n, Width: 1, Block: 1} }

// VocabAxis is the axis of the model's tokens.
func (c *Config) VocabAxis() Axis { return columnsAxis(c.Vocab, Format{}) }

// columnsAxis is the axis of the inputs of a matrix in some format.
func columnsAxis(n int, f Format) Axis {
	return Axis{Kind: Columns, Units: n, Width: 1, Block: f.run()}
}

// headsAxis is the same for inputs that are query heads.
func headsAxis(heads, kvHeads, width int, f Format) Axis {
	return Axis{Kind: QueryHeads, Units: heads, Width: width, Group: heads / kvHeads, Block: Multiple(width, f.run())}
}

// shared gives the axis of the KV heads that an axis of query heads read.
func (a Axis) shared() Axis {
	a.Kind, a.Units = KVHeads, a.Units/a.Group
	return a
}

// wide gives the same heads with another width.
func (a Axis) wide(width int) Axis {
	a.Width = width
	return a
}

// Multiple gives the least count of things of one size that fills whole blocks.
func Multiple(size, block int) int {
	divisor := block
	for rest := size; rest != 0; {
		divisor, rest = rest, divisor%rest
	}
	return block / divisor
}
