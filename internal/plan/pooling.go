package plan

import (
	"cmp"
	"slices"

	"github.com/hotseat/hotseat/internal/layout"
)

// usualContext is the longest context that a model gets without being asked for more.
func (p planner) usualContext() int {
	if p.model.Headless && p.model.Pooling.MaxLength > 0 {
		return p.model.Pooling.MaxLength
	}
	return p.model.MaxPositions
}

// pooledBlocks is the most blocks that a model which never decodes can use: for the
// sequences that begin and end in one step, and for one that runs over either end of it.
func pooledBlocks(b layout.Batch, context int) int {
	return layout.BlocksFor(b.Tokens) + b.Seqs + 2*layout.BlocksFor(context)
}

// encoderBatches is batches for a model that takes each sequence whole, so that a step must hold a full context.
func (p planner) encoderBatches(context int) (batches []layout.Batch) {
	tokens := 16384 // Encoders are narrow, so it takes many rows to keep a GPU busier than the host that queues its kernels.
	if p.kind == CPU {
		tokens = 1024
	}
	for ; tokens >= 2*layout.BlockSize; tokens /= 2 {
		if most := cmp.Or(p.opts.MaxNumBatchedTokens, max(tokens, context, p.opts.MaxNumSeqs)); most >= context {
			batches = append(batches, p.batchOf(cmp.Or(p.opts.MaxNumSeqs, min(tokens/8, most)), most))
		}
	}
	return slices.Compact(batches)
}
