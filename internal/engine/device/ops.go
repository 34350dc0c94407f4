package device

import (
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// Ops is one rank's operations on the batch being run. They take effect in
// order, though perhaps later, and Collect reports any failure. An operation on
// no rows does nothing.
//
// Embed, NormalizeAcross, Accumulate, Experts and Sample are collective: every
// rank of the model calls them together, and all get the same sums.
type Ops interface {
	// Embed sets each row of out, which is Wide, to scale times its token's embedding.
	// table has a row for each of tokens, this rank's share of the vocabulary.
	Embed(out Buffer, table Matrix, tokens layout.Span, scale float32)

	// AddPositions adds row position+offset of table to each row of x, which is Wide.
	AddPositions(x Buffer, table Matrix, offset int)

	// AddTokenTypes adds to each row of x, which is Wide, the row of table that its token's type names.
	AddTokenTypes(x Buffer, table Matrix)

	// Normalize replaces each row of x, which is Wide, with its norm.
	Normalize(x Buffer, norm Norm)

	// NormalizeAcross replaces two sections of each row of x, which is Narrow, with their
	// RMS norms. Each is this rank's part of a vector that the ranks divide.
	NormalizeAcross(x Buffer, sections [2]Section)

	// Project sets out to activation(norm(x)·weightᵀ + bias). With a Gated
	// weight, out is half as wide: activation(gate) * up. x is Wide, and out is
	// either, but Narrow if there is an activation. Both have the same extent.
	Project(out, x Buffer, p Projection)

	// Attend runs one layer's attention. qkv is Narrow, and holds the rank's query heads, then
	// whichever it has of key heads, value heads and gates. Queries, keys and values are
	// normalized and rotated as a says, and keys and values join the cache. Then each token attends to its
	// sequence up to itself or, if the cache is TwoWay, to the end of its Seq. An FP8 cache rounds what joins it, so a token sees even its own key and value rounded.
	// out is Narrow, [tokens, heads*HeadDim]. qkv may be overwritten.
	Attend(out, qkv Buffer, a Attention)

	// Recur runs one Delta layer, from and to the states that each Seq names. qkvz is Narrow, and holds the rank's query, key
	// and value heads and then its gates. rates is Wide: b for each value head, and then a. out is Narrow,
	// [tokens, valueHeads*ValueDim]. qkvz and rates may be overwritten.
	//
	// Each channel of the queries, keys and values is convolved with its taps, the last of which is the token's
	// own, and then goes through SiLU. Each head's q and k are divided by √(their sum of squares + 1e-6),
	// and q by √KeyDim too. Then, token by token, a value head with state S and gate z does:
	//
	//	S *= exp(-exp(DecayLog) · softplus(a + DecayBias))
	//	S += k ⊗ (v - kᵀS) · sigmoid(b)
	//	out = Norm(qᵀS) * SiLU(z)
	Recur(out, qkvz, rates Buffer, r Recurrence)

	// Modulate multiplies each row of x, which is Narrow, by its token's input for one layer.
	Modulate(x Buffer, input LayerInput)

	// Accumulate adds to residual, which is Wide, the sum over all ranks of
	// x·weightᵀ, and bias once. x is Narrow, of the same extent. Every rank has the whole bias, or nil.
	Accumulate(residual, x Buffer, weight, bias Matrix, a Addition)

	// Experts adds to residual the sum over all ranks of a mixture of experts on x. logits is the router's, and is the
	// same on every rank. All three are Wide and of one extent, and x may be residual itself.
	Experts(residual, x, logits Buffer, m Mixture, a Addition)

	// Add adds x to residual. Both are Wide and of one extent, and the same on every rank.
	Add(residual, x Buffer, a Addition)

	// Select copies the rows of x that Batch.Outputs name to out, of the same precision.
	Select(out, x Buffer)

	// Join sets out, which is Narrow, to some of the columns of left and right side by side. Those
	// are Wide and of one width, and all three have a row for each token. Only a Predictor may use it.
	Join(out, left, right Buffer, cols layout.Span)

	// Rescale multiplies x, which is Wide, by scale. If softCap isn't 0, each value v then becomes softCap·tanh(v/softCap).
	Rescale(x Buffer, scale, softCap float32)

	// Average adds each Seq's rows of x to a sum that its slot keeps, which starts afresh at position 0. It then sets each
	// row of out to the mean of its output's sequence. That means something only at the last of a Seq's rows. Both are Wide.
	Average(out, x Buffer)

	// Emit makes each row of x, which is Wide and the same on every rank, the Vector of its output's Result.
	Emit(x Buffer)

	// Sample, if a step has it, is its last operation: it makes a Result of each row. shares is every
	// rank's share of the vocabulary. logits is Wide, has the columns of this
	// rank's, and may be overwritten.
	Sample(logits Buffer, shares []layout.Span)
}

// Norm is a norm and its weights. The zero value is none.
type Norm struct {
	Kind    arch.NormKind
	Epsilon float32
	Offset  float32 // Is added to each weight.
	Weight  Matrix
	Bias    Matrix // May be nil.
}

// Section is some columns of a buffer, which are a rank's part of a longer vector.
type Section struct {
	Cols layout.Span
	Norm Norm // Its weight has the rank's part too. It has no bias or offset.
	// The vector's mean square is the sum over ranks of Share times the section's sum of squares.
	Share float32
}

// Projection is a linear layer with what surrounds it.
type Projection struct {
	Norm       Norm
	Weight     Matrix
	Bias       Matrix // May be nil.
	Activation arch.Activation
}

// Addition says how a block's output y joins the residual, which becomes
//
//	(residual + Scale·Norm(y)) · Factor
//
// The zero value adds y as it is.
type Addition struct {
	Replace bool    // The residual counts as zero, whatever it holds.
	Norm    Norm    // None, or an RMS norm without a bias.
	Scale   float32 // 0 stands for 1.
	Factor  Matrix  // One Float32, or nil for 1.
}

// Attention is one layer's attention. Its heads and its window are those of its cache.
type Attention struct {
	Cache  Cache
	Layer  int    // Among the cache's layers.
	Rotary Rotary // May be nil.

	// Both are none, or else RMS norms of one epsilon and offset, without a bias. With borrowed keys there is no KeyNorm.
	QueryNorm, KeyNorm Norm

	// The rest is as in arch.Attention. With BorrowedKV, an earlier operation of the step has filled the cache's layer.
	ValueNorm      bool
	Scale, SoftCap float32
	Sinks          Matrix // A Float32 for each of the rank's heads, or nil.
	Gated          bool
	KV             arch.KVSource
}

// Recurrence is one Delta layer. Its sizes are those of its states.
type Recurrence struct {
	States States
	Layer  int // Among the states' layers.

	Taps                Matrix // A vector: [channels, taps].
	DecayLog, DecayBias Matrix // A Float32 for each value head.
	Norm                Norm   // An RMS norm of ValueDim, without a bias or an offset.
}

// LayerInput is one layer's input: (Norm(projected) + embedded)/√2, over the layer's columns of each.
type LayerInput struct {
	Projected, Embedded Buffer      // Wide, with a row for each token and the columns of every layer.
	Layer               layout.Span // The layer's columns of those.
	Cols                layout.Span // Which of the layer's are the rank's.
	Norm                Norm        // An RMS norm of all the layer's, without a bias or an offset.
}

// Mixture is a rank's part of a mixture of experts. For each row, the output is the sum of
// weight·(act(gate)*up·Outᵀ + OutBias) over those of its chosen experts that the rank has, and the same for the shared expert.
type Mixture struct {
	arch.Routing
	SelectionBias, ExpertScales Matrix // A Float32 for each of the model's experts, or nil.

	Norm  Norm // Of x.
	First int  // The model's expert that the stacks begin with.

	// These are stacks. In is Gated, and the biases may be nil. Where several ranks have parts of one expert, only one has its OutBias.
	In, InBias, Out, OutBias Matrix
	Activation               arch.Activation
	Clamp                    arch.Clamp

	// The shared expert's matrices are nil if there is none. It has the same Activation.
	SharedIn, SharedOut Matrix
	SharedGate          bool // Its weight is the sigmoid of one more logit, not 1.
}
