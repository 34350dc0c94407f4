package layout

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// The CUDA kernels fix these sizes.
const (
	// Align is the multiple that a matrix's sides and a buffer's rows are padded to. The padding
	// holds zeros, so kernels and cuBLAS see only aligned sizes, however unevenly a model was split.
	Align = 64
	// NarrowBytes is the size of a value of either dtype that a card computes in.
	NarrowBytes = 2

	// MaxVocab is the most tokens that the sampling kernel can sum.
	MaxVocab    = 1 << 19
	maxResidual = 16384 // The widest row that the norm kernels hold in registers.
	maxHeadDim  = 512
	maxSlice    = 256 // The most of a head that one warp holds.

	// A warp routes a token. It keeps every expert's score in shared memory, and has a lane for each choice and for each group.
	maxExperts = 1024
	maxChosen  = 32

	// WarmUpSide is the side of the square matrices in the WarmUp region. It has room for two.
	WarmUpSide = 256
	// CuBLASBytes is the workspace that NVIDIA advises for Hopper.
	CuBLASBytes = 32 << 20
	// PartialsBytes is the size of the Partials region.
	PartialsBytes = 48 << 20

	// ArrivalsBytes is the size of the Arrivals region.
	ArrivalsBytes = 32 << 10

	addressAlign = 256 // Every allocation starts on a multiple of this many bytes.
)

// CUDA is the Rules of an NVIDIA GPU.
type CUDA struct{}

// Padded is a side of a matrix, or a buffer's row, as it is stored.
func Padded(n int) int { return roundUp(n, Align) }

// HeadSlices is how many warps share a head: flash.cuh's SLICES.
func HeadSlices(headDim int) int {
	if headDim > maxSlice {
		return 4
	}
	return 1
}

// PartialBytes is the size of one head's result over part of a sequence: attention.cuh's Part.
func PartialBytes(headDim int) int { return (headDim + 4) * 4 }

// ResultBytes is the size of step.cuh's Result.
const ResultBytes = 172

// ChoicesBytes is the size of one card's message: its best token of each of a step's rows, and a Result for each row that it samples.
func ChoicesBytes(rows, results int) int { return roundUp(8*rows+ResultBytes*results, addressAlign) }

// RoutesPlaces lays out the Routes region for so many pairs of a token and an expert: experts.cu's Tally, a Choice for each, and the Runs.
func RoutesPlaces(pairs int) (choicesAt, runsAt, bytes int) {
	const size = 16 // Of a Choice, of a Run, and of the count before the runs.
	choicesAt = roundUp(4*(2*maxExperts+1), addressAlign)
	runsAt = choicesAt + size*pairs
	return choicesAt, runsAt, roundUp(runsAt+size*(1+pairs), addressAlign)
}

// Stored gives a matrix's rows and columns with their padding. Each half of a gated matrix is padded by itself.
func (CUDA) Stored(s Shape) (rows, cols int) {
	switch s.Use {
	case Vector:
		return 1, Padded(s.Cols)
	case GatedVector:
		return 1, 2 * Padded(s.Cols/2)
	case Gated:
		return 2 * Padded(s.Rows/2), Padded(s.Cols)
	}
	return Padded(s.Rows), Padded(s.Cols)
}

// Tiled reports whether a matrix is kept as tiles, for hotseat's own products: if it is quantized, or an expert's.
func (CUDA) Tiled(s Shape) bool { return s.Format.Quantized() || s.Count > 0 && !s.Use.IsVector() }

// MatrixBytes implements Rules.
func (c CUDA) MatrixBytes(s Shape) int {
	rows, cols := c.Stored(s)
	if c.Tiled(s) {
		return tiledBytes(s.Format, rows, cols)
	}
	if s.Format.Values == arch.Float32 {
		return c.BufferBytes(rows, cols, Wide)
	}
	return c.BufferBytes(rows, cols, Narrow)
}

// BufferBytes implements Rules.
func (CUDA) BufferBytes(rows, cols int, precision Precision) int {
	size := NarrowBytes
	if precision == Wide {
		size = 4
	}
	return roundUp(rows*Padded(cols)*size, addressAlign)
}

// BlockBytes implements Rules.
func (CUDA) BlockBytes(c Cache) int {
	return c.Layers * c.KVHeads * 2 * BlockSize * c.HeadDim * c.ValueBytes(NarrowBytes)
}

// AnglesBytes is the size of a step's angles: two float32 factors for each element of a head.
func (CUDA) AnglesBytes(r Rotary, tokens int) int { return roundUp(tokens*r.HeadDim*8, addressAlign) }

// RotaryBytes implements Rules. The frequencies follow the angles.
func (c CUDA) RotaryBytes(r Rotary, tokens int) int {
	return c.AnglesBytes(r, tokens) + roundUp(4*(len(r.InvFreq)+len(r.LongInvFreq)), addressAlign)
}

// Scratch implements Rules.
func (c CUDA) Scratch(w Widths, b Batch) Scratch {
	rows := max(b.Tokens, b.Outputs)
	s := Scratch{
		Input:      c.BufferBytes(rows, w.Residual, Narrow),
		Product:    c.BufferBytes(2*rows, w.Gated, Narrow),
		Terms:      2 * c.BufferBytes(rows, w.Residual, Narrow), // Sums alternate between two.
		Histories:  c.BufferBytes(b.Seqs+b.Guesses, w.Sampled(), Narrow),
		LastTokens: c.BufferBytes(1, b.Seqs+b.Guesses, Wide),
		Masks:      roundUp(masksBytes(w, b), addressAlign),
		Recurrence: c.recurBytes(w.State, b),
		Sums:       c.BufferBytes(b.Seqs, w.Averaged, Wide),
		Partials:   PartialsBytes,
		Arrivals:   ArrivalsBytes,
		Library:    CuBLASBytes,
		WarmUp:     2 * c.BufferBytes(WarmUpSide, WarmUpSide, Narrow),
	}
	s[Predictions] = c.BufferBytes(b.Seqs, w.Predicted, Wide)
	s[AdapterRuns], s[Shrunk] = c.loraScratch(w.LoRA, b)
	e, pairs := w.Experts, rows*w.Experts.Chosen
	if pairs > 0 {
		_, _, s[Routes] = RoutesPlaces(pairs)
		s[ExpertRows] = c.BufferBytes(pairs, w.Residual, Narrow)
		s[ExpertInner] = max(c.BufferBytes(pairs, e.Inner, Narrow), c.BufferBytes(rows, e.Shared, Narrow))
	}
	if w.FP8Inputs > 0 {
		s[FP8Input] = roundUp(max(rows*Padded(w.FP8Inputs), pairs*Padded(e.Inner)), addressAlign)
		s[FP8Scales] = c.BufferBytes(1, max(rows, pairs), Wide)
	}
	if w.Ranks > 1 && !w.Headless {
		// Of several cards, each samples at most half of the rows. The incoming area receives their
		// shares. The outgoing area holds the rank's own share of every row, and then the rows put together.
		half := c.BufferBytes(ceilDiv(b.Outputs, 2), w.Vocab, Wide)
		s[AllLogits] = half + max(half, c.BufferBytes(b.Outputs, w.Logits, Wide))
		s[Choices] = w.Ranks * ChoicesBytes(b.Outputs, b.Outputs)
	}
	return s
}

// Overhead implements Rules.
func (CUDA) Overhead(b Batch, context, cacheGroups int, linked bool) int64 {
	const driver, nccl = 768 << 20, 512 << 20 // The first is a context, with its libraries and graphs.
	// A step's input is mostly block tables. Its room doubles as it must, and the old room is kept.
	bytes := driver + 4*4*b.Seqs*cacheGroups*BlocksFor(context)
	if linked {
		bytes += nccl
	}
	return int64(bytes)
}

// Check implements Rules.
func (r CUDA) Check(w Widths, caches ...Cache) error {
	if w.Residual > maxResidual {
		return fmt.Errorf("this model's hidden size is %d, and a GPU allows up to %d", w.Residual, maxResidual)
	}
	if w.Sampled() > MaxVocab {
		return fmt.Errorf("this model has %d tokens, and a GPU allows up to %d", w.Vocab, MaxVocab)
	}
	if w.Quantized > maxQuantizedCols {
		return fmt.Errorf("this model has a quantized layer of %d inputs, and a GPU allows up to %d", w.Quantized, maxQuantizedCols)
	}
	if e := w.Experts; e.Count > maxExperts || max(e.Chosen, e.Groups) > maxChosen {
		return fmt.Errorf("this model chooses %d of %d experts in %d groups, and a GPU allows up to %d of %d in %[4]d",
			e.Chosen, e.Count, max(e.Groups, 1), maxChosen, maxExperts)
	}
	for _, c := range caches {
		if c.HeadDim%(16*HeadSlices(c.HeadDim)) != 0 || c.HeadDim > maxHeadDim {
			return fmt.Errorf("this model's heads are %d wide, and a GPU needs a multiple of 16 up to %d, or of 64 up to %d", c.HeadDim, maxSlice, maxHeadDim)
		}
		if most := PartialsBytes / PartialBytes(c.HeadDim); c.Heads > most {
			return fmt.Errorf("this model has %d attention heads, and a GPU allows up to %d of their size", c.Heads, most)
		}
	}
	return r.checkState(w.State)
}
