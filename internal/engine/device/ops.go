package device

import (
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// Ops is one rank's operations on the batch being run. They take effect in
// order, though perhaps later, and Collect reports any failure. An operation on
// no rows does nothing.
//
// Embed, Accumulate and Sample are collective: every rank of the model calls
// them together, and all get the same bits.
type Ops interface {
	// Embed sets each row of out, which is Wide, to its token's embedding.
	// table has a row for each of tokens, this rank's share of the vocabulary.
	Embed(out Buffer, table Matrix, tokens layout.Span)

	// AddPositions adds row position+offset of table to each row of x, which is Wide.
	AddPositions(x Buffer, table Matrix, offset int)

	// Normalize replaces each row of x, which is Wide, with its norm.
	Normalize(x Buffer, norm Norm)

	// Project sets out to activation(norm(x)·weightᵀ + bias). With a Gated
	// weight, out is half as wide: activation(gate) * up. x is Wide, and out is
	// either, but Narrow if there is an activation. Both have the same extent.
	Project(out, x Buffer, p Projection)

	// Attend runs one layer's attention. qkv is Narrow, and holds the rank's
	// query heads, then its key heads, then its value heads. Queries and keys are
	// normalized and rotated as a says, and keys and values join the
	// cache. Then each token attends, with scale 1/√HeadDim, to its sequence up
	// to itself. An FP8 cache rounds what joins it, so a token sees even its own key and value rounded.
	// out is Narrow, [tokens, heads*HeadDim]. qkv may be overwritten.
	Attend(out, qkv Buffer, a Attention)

	// Accumulate adds to residual, which is Wide, the sum over all ranks of
	// x·weightᵀ, and bias once. x is Narrow, of the same extent. Every rank has the whole bias, or nil.
	Accumulate(residual, x Buffer, weight, bias Matrix)

	// Select copies the rows of x that Batch.Outputs name to out, of the same precision.
	Select(out, x Buffer)

	// Sample is the last operation of a step: it makes a Result of each row. shares is every
	// rank's share of the vocabulary. logits is Wide, has the columns of this
	// rank's, and may be overwritten.
	Sample(logits Buffer, shares []layout.Span)
}

// Norm is a norm and its weights. The zero value is none.
type Norm struct {
	Kind    arch.NormKind
	Epsilon float32
	Weight  Matrix
	Bias    Matrix // May be nil.
}

// Projection is a linear layer with what surrounds it.
type Projection struct {
	Norm       Norm
	Weight     Matrix
	Bias       Matrix // May be nil.
	Activation arch.Activation
}

// Attention is one layer's attention. Its heads and its window are those of its cache.
type Attention struct {
	Cache  Cache
	Layer  int    // Among the cache's layers.
	Rotary Rotary // May be nil.

	// Both are none, or else RMS norms of one epsilon, without a bias.
	QueryNorm, KeyNorm Norm
}
