package layout

import "github.com/hotseat/hotseat/internal/hf/arch"

// LoRAStep is the multiple that an adapter's rank is padded to, with zeros.
const LoRAStep = 16

// PaddedLoRARank is the rank that a device computes with, for an adapter's own.
func PaddedLoRARank(rank int) int { return roundUp(rank, LoRAStep) }

// Slots is a model's room for LoRA adapters. The zero value is none.
type Slots struct {
	Count int // How many adapters it holds at once.
	Rank  int // The greatest rank of one: a multiple of LoRAStep.
}

// LoRA is what a rank keeps, in each slot, to adapt one of its matrices. With an adapter of rank r, the product x·Wᵀ
// gains x·Aᵀ·Bᵀ. Each tensor that the matrix joins, such as the query, key and value projections, is a part with its own A and B:
//
//	A is [Parts*Rank, Cols]. Part p has the r rows from p*Rank.
//	B is [Rows, Rank]. Part p has the same rows as in W, and the first r columns.
//
// The row of a table for token t gains A[t]·Bᵀ instead. Its A is [Rows, Rank], and its B is [Cols, Rank].
//
// Rows and Cols are the rank's own. So where the ranks divide W by output, each has all of A and some of B. Where they
// divide it by input, each has some of A and all of B, and its term joins the sum that the ranks make anyway.
type LoRA struct {
	Slots
	Rows, Cols int
	Use        Use    // Of W: Plain or Gated.
	Table      bool   // W is looked up in, not multiplied by.
	Parts      int    // From 1 to MaxParts.
	PartRows   [4]int // They add up to Rows.
	Kind       Kinds  // The one that the matrix is.
}

// MaxParts is the most tensors that a matrix joins.
const MaxParts = len(LoRA{}.PartRows)

// Kinds is a set of the kinds of matrix that adapters can change, such as the attention outputs of all layers.
type Kinds uint64

// A gives the shape of a slot's A.
func (l LoRA) A() (rows, cols int) {
	if l.Table {
		return l.Rows, l.Rank
	}
	return l.Parts * l.Rank, l.Cols
}

// B gives the shape of a slot's B.
func (l LoRA) B() (rows, cols int) {
	if l.Table {
		return l.Cols, l.Rank
	}
	return l.Rows, l.Rank
}

// LoRAWidths is the greatest sizes of a rank's adapted matrices.
type LoRAWidths struct {
	Slots
	Parts  int
	Inputs int // The columns of an A.
}

func (w *LoRAWidths) include(l LoRA) {
	_, inputs := l.A()
	*w = LoRAWidths{l.Slots, max(w.Parts, l.Parts), max(w.Inputs, inputs)}
}

// Adaptable lists the matrices that have slots for adapters. A tied head is one of them, though its weights are the embedding's.
func (m *Model) Adaptable() (matrices []Matrix) {
	if m.Slots.Count == 0 {
		return nil
	}
	for _, matrix := range m.Matrices {
		if matrix.Tensors[0].Adaptable() {
			matrices = append(matrices, matrix)
		}
	}
	if m.TiedHead && !m.Headless {
		matrices = append(matrices, Matrix{Tensors: []arch.Tensor{m.HeadTensor()}})
	}
	return matrices
}

// LoRA gives a rank's shape of the slots of an Adaptable matrix.
func (m Matrix) LoRA(s Shard, slots Slots) LoRA {
	shape, parts := m.cutFirst(s)
	first := &m.Tensors[0]
	l := LoRA{Slots: slots, Rows: shape.Rows, Cols: shape.Cols, Use: m.Use, Table: first.IsTable(), Parts: len(parts), Kind: 1 << first.Role}
	for i, part := range parts {
		l.PartRows[i] = part.Rows.Len
	}
	return l
}

// This compiles only while Kinds has a bit for every role but the MTP head's, which no adapter changes.
const _ = Kinds(1 << arch.InputDown)

// countSlots adds the adapters' slots to a footprint. They count as weights.
func (f *Footprint) countSlots(s Shard) {
	for _, t := range tallyShapes(f.model.Adaptable()) {
		l := t.LoRA(s, f.model.Slots)
		a, b := f.rules.LoRABytes(l)
		f.Weights += int64(t.count) * int64(l.Count) * int64(a+b)
		f.Widths.LoRA.include(l)
	}
}
