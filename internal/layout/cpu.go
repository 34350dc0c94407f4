package layout

import (
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// The CPU's kernels fix these sizes.
const (
	CacheLine = 64 // In bytes. Every allocation starts on one.
	Lanes     = 16 // The outputs whose factors share a cache line.
	PanelRows = 32 // The outputs that a product makes at once.
	CPUShelf  = 32 // The blocks of a KV cache that lie together, with all of their layers.
)

// CPU is the Rules of the host's processor. Activations and vectors are float32 there, whatever the dtype.
type CPU struct{ DType dtype.Type }

// Stride is the number of values from one row of a buffer to the next.
func (CPU) Stride(cols int) int { return roundUp(cols, PanelRows) }

// StagedStride is the bytes from one row of a product's input to the next, given the size of a value.
// An odd number of cache lines spreads the rows over the cache's sets.
func (c CPU) StagedStride(cols, size int) int {
	return (ceilDiv(c.Stride(cols)*size, CacheLine) | 1) * CacheLine
}

// MatrixBytes implements Rules.
func (c CPU) MatrixBytes(s Shape) (bytes int) {
	switch s.Use {
	case Vector:
		return 4 * c.Stride(s.Cols)
	case GatedVector:
		return 4 * 2 * c.Stride(s.Cols/2)
	}
	for _, plane := range s.Format.Planes() {
		bytes += c.PlaneBytes(s, plane)
	}
	return bytes
}

// LoRAShapes gives the matrices that hold a slot's A and B.
func (CPU) LoRAShapes(l LoRA) (a, b Shape) {
	a.Rows, a.Cols = l.A()
	b.Rows, b.Cols = l.B()
	b.Use = l.Use
	return a, b
}

// LoRABytes implements Rules.
func (c CPU) LoRABytes(l LoRA) (a, b int) {
	aShape, bShape := c.LoRAShapes(l)
	return c.MatrixBytes(aShape), c.MatrixBytes(bShape)
}

// Panels is how many panels a matrix has. Each half of a gated one is padded by itself.
func (CPU) Panels(s Shape) int {
	if s.Use == Gated {
		return 2 * ceilDiv(s.Rows/2, PanelRows)
	}
	return ceilDiv(s.Rows, PanelRows)
}

// PanelBytes is the size of one panel's part of a plane.
func (c CPU) PanelBytes(s Shape, plane arch.Plane) int {
	bits := s.Format.Cols(plane, s.Cols) * s.Format.Encoding(plane).Bits(c.DType)
	if plane == arch.ValuePlane { // A row's values go in words of 32 bits.
		bits = roundUp(bits, 32)
	}
	return PanelRows * bits / 8
}

// PlaneBytes is the size of one of a matrix's planes.
func (c CPU) PlaneBytes(s Shape, plane arch.Plane) int {
	return roundUp(c.Panels(s)*c.PanelBytes(s, plane), CacheLine)
}

// BufferBytes implements Rules.
func (c CPU) BufferBytes(rows, cols int, _ Precision) int { return 4 * rows * c.Stride(cols) }

// HeadBytes is the size of one head's keys, or of its values, in a block.
func (c CPU) HeadBytes(cache Cache) int {
	return BlockSize * roundUp(cache.HeadDim, Lanes) * cache.ValueBytes(c.DType.Size())
}

// BlockBytes implements Rules.
func (c CPU) BlockBytes(cache Cache) int {
	return cache.Layers * cache.KVHeads * 2 * c.HeadBytes(cache)
}

// RotaryBytes implements Rules. The angles are a buffer, of each pair's cosine and sine.
func (c CPU) RotaryBytes(r Rotary, tokens int) int {
	return c.BufferBytes(tokens, 2*len(r.InvFreq), Wide)
}

// Scratch implements Rules.
func (c CPU) Scratch(w Widths, b Batch) Scratch {
	// Attention keeps its partial results in Input. This is room for those of a few
	// long sequences, and more of them keep every thread busy without being split.
	const partials = 1 << 20
	rows, e := max(b.Tokens, b.Outputs), w.Experts
	var shrunk int
	if l := w.LoRA; l.Count > 0 {
		shrunk = rows * (c.StagedStride(l.Inputs, 4) + c.StagedStride(l.Parts*l.Rank, 4))
	}
	return Scratch{
		Shrunk:      shrunk,
		Input:       max(rows*c.StagedStride(max(w.Residual, w.Inner, e.Shared), 4), partials),
		Product:     c.BufferBytes(rows, e.Shared, Wide),
		Routes:      roundUp(4*(3*rows*e.Chosen+2*e.Count), CacheLine),
		ExpertRows:  rows * e.Chosen * (c.StagedStride(w.Residual, 4) + c.StagedStride(e.Inner, 4)),
		Terms:       c.BufferBytes(rows, w.Residual, Wide),
		Histories:   roundUp(2*b.Seqs*w.Sampled(), CacheLine),
		Predictions: c.BufferBytes(b.Seqs, w.Predicted, Wide),
		Sums:        c.BufferBytes(b.Seqs, w.Averaged, Wide),
		Masks:       roundUp(masksBytes(w, b), CacheLine),
	}
}

// Overhead implements Rules. It is the threads' own few rows, on the Go heap.
func (CPU) Overhead(Batch, int, int, bool) int64 { return 1 << 20 }

// Check implements Rules. The CPU runs any size.
func (CPU) Check(Widths, ...Cache) error { return nil }
