package layout

import (
	"slices"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// Use tells a device how a matrix will be read, so that it can choose how to store it.
type Use uint8

// The uses.
const (
	Plain       Use = iota // Multiplied by, looked up in by row, or both.
	Gated                  // Multiplied by: the gate's rows, then as many of the up projection's.
	Vector                 // One row: a norm's weight, or a bias.
	GatedVector            // One row: the bias of a Gated matrix, in the same order.
)

// IsVector reports whether the matrix is one row.
func (u Use) IsVector() bool { return u == Vector || u == GatedVector }

// Shape is a matrix as one rank allocates it.
type Shape struct {
	Rows, Cols int
	Use        Use
	Format     arch.Format
	Count      int // If not 0, it is a stack of so many such matrices, one for each of the rank's experts.
}

// Copies is how many matrices the shape stands for.
func (s Shape) Copies() int { return max(s.Count, 1) }

// Matrix is one allocation of weights. Tensors that multiply the same input are
// joined in one, so that a single product serves them: vectors side by side,
// and others one below the other.
type Matrix struct {
	Tensors []arch.Tensor
	Use     Use
}

// follows gives, for each role that may join another's matrix, the role that leads that matrix.
var follows = map[arch.Role]arch.Role{
	arch.Key: arch.Query, arch.Value: arch.Query, arch.AttentionGate: arch.Query,
	arch.DeltaKey: arch.DeltaQuery, arch.DeltaValue: arch.DeltaQuery, arch.DeltaGate: arch.DeltaQuery,
	arch.DecayRate: arch.WriteRate, arch.KeyTaps: arch.QueryTaps, arch.ValueTaps: arch.QueryTaps,
	arch.Up: arch.Gate, arch.ExpertUp: arch.ExpertGate, arch.SharedUp: arch.SharedGate, arch.SharedRouter: arch.Router,
}

func join(tensors []arch.Tensor) []Matrix {
	matrices := make([]Matrix, 0, len(tensors))
	layerStart := 0
	for i, t := range tensors {
		if i > 0 && t.Layer != tensors[i-1].Layer {
			layerStart = len(matrices)
		}
		if role, ok := follows[t.Role]; ok {
			leader, layer := arch.Param{Role: role, Layer: t.Layer, Bias: t.Bias}, matrices[layerStart:]
			if at := slices.IndexFunc(layer, func(m Matrix) bool { return m.Tensors[0].Param == leader }); at >= 0 {
				layer[at].Tensors = append(layer[at].Tensors, t)
				continue
			}
		}
		matrices = append(matrices, Matrix{Tensors: tensors[i : i+1 : i+1], Use: useOf(t)})
	}
	return matrices
}

func useOf(leader arch.Tensor) Use {
	switch gated := leader.Role == arch.Gate || leader.Role == arch.ExpertGate || leader.Role == arch.SharedGate; {
	case gated && leader.Vector:
		return GatedVector
	case gated:
		return Gated
	case leader.Vector:
		return Vector
	}
	return Plain
}

// tally is a matrix, and how many of the model's have its shape on every rank.
type tally struct {
	Matrix
	count int
}

func tallyShapes(matrices []Matrix) (tallies []tally) {
	for _, m := range matrices {
		i := includeFunc(&tallies, tally{Matrix: m}, func(t tally) bool { return t.Use == m.Use && sameShapes(t.Tensors, m.Tensors) })
		tallies[i].count++
	}
	return tallies
}

func sameShapes(a, b []arch.Tensor) bool {
	for i := range min(len(a), len(b)) {
		if a[i].Stack != b[i].Stack || a[i].Rows != b[i].Rows || a[i].Cols != b[i].Cols || a[i].Format != b[i].Format || a[i].IsTable() != b[i].IsTable() {
			return false
		}
	}
	return len(a) == len(b)
}

// Part is a rectangle of one of the model's tensors, and where it lies in a rank's matrix.
type Part struct {
	Param      arch.Param
	Rows, Cols Span
	Index      int // Which of a stack's matrices it lies in.
	Row, Col   int
	Format     arch.Format
}

// Shape gives a rank's shape of the matrix.
func (m Matrix) Shape(s Shard) Shape {
	shape, _ := m.cutFirst(s)
	return shape
}

// Cut gives a rank's shape of the matrix, and the parts that fill it.
func (m Matrix) Cut(s Shard) (Shape, []Part) {
	shape, first := m.cutFirst(s)
	experts, parts := s.Units(m.Tensors[0].Stack), make([]Part, 0, shape.Copies()*len(first))
	for i := range shape.Copies() {
		for _, part := range first {
			part.Index, part.Param.Expert = i, experts.Start+i
			parts = append(parts, part)
		}
	}
	return shape, parts
}

// cutFirst is Cut, with the parts of only one of a stack's matrices.
func (m Matrix) cutFirst(s Shard) (shape Shape, parts []Part) {
	shape.Use, shape.Format, shape.Count = m.Use, m.Tensors[0].Format, s.Units(m.Tensors[0].Stack).Len
	for i := range m.Tensors {
		t := &m.Tensors[i]
		part := Part{Param: t.Param, Rows: s.Values(t.Rows), Cols: s.Values(t.Cols), Format: t.Format}
		if m.Use.IsVector() {
			part.Col = shape.Cols
		} else {
			part.Row = shape.Rows
		}
		shape.Rows, shape.Cols = part.Row+part.Rows.Len, part.Col+part.Cols.Len
		parts = append(parts, part)
	}
	return shape, parts
}
