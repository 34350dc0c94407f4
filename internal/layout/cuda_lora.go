package layout

// The CUDA kernels for adapters fix these sizes.
const (
	// RunRows is the most rows in a run: rows that share an adapter, and go through the tensor cores together.
	RunRows = 16
	// RunBytes is the size of lora.cu's Run.
	RunBytes = 16 + 4*RunRows
	// BandBytes is the size of a run's product with LoRAStep rows of an A.
	BandBytes = RunRows * LoRAStep * NarrowBytes
	// ShrinkBlocks is how many blocks fill a card. A product with A that has fewer shares out its columns among up to so many.
	ShrinkBlocks = 512
)

// MostRuns is how many runs so many rows may make. Each slot, and the base model, may leave one of them nearly empty.
func (s Slots) MostRuns(rows int) int { return min(rows, (rows+(RunRows-1)*(s.Count+1))/RunRows) }

// StoredLoRA gives the sides of a slot's A and the rows of its B, with their padding. Ranks need none.
func (c CUDA) StoredLoRA(l LoRA) (aRows, aCols, bRows int) {
	rows, cols := c.Stored(Shape{Rows: l.Rows, Cols: l.Cols, Use: l.Use})
	if l.Table {
		return rows, l.Rank, cols
	}
	return l.Parts * l.Rank, cols, rows
}

// LoRABytes implements Rules.
func (c CUDA) LoRABytes(l LoRA) (a, b int) {
	aRows, aCols, bRows := c.StoredLoRA(l)
	return aRows * aCols * NarrowBytes, bRows * l.Rank * NarrowBytes
}

// loraScratch gives the sizes of the AdapterRuns and Shrunk regions.
func (CUDA) loraScratch(w LoRAWidths, b Batch) (runs, shrunk int) {
	if w.Count == 0 {
		return 0, 0
	}
	most := w.MostRuns(max(b.Tokens, b.Outputs))
	return roundUp(2*most*RunBytes, addressAlign), max(most*w.Parts*w.Rank/LoRAStep, ShrinkBlocks) * BandBytes
}
