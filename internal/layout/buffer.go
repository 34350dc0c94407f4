package layout

import "github.com/hotseat/hotseat/internal/hf/arch"

// Extent says what a buffer has a row for.
type Extent uint8

// The extents.
const (
	PerToken  Extent = iota // Each of a step's tokens.
	PerOutput               // Each token that is sampled after, scored, or pooled at.
)

// Precision says how exact a buffer must be.
type Precision uint8

// The precisions.
const (
	Narrow Precision = iota // At least the plan's dtype.
	Wide                    // float32.
)

// Batch is the most that one step holds.
type Batch struct {
	Seqs, Tokens, Outputs int
	Guesses               int // Those of the tokens that are drafted. Each has a slot, as a sequence does.
}

// Rows is the most rows that an extent can have.
func (b Batch) Rows(extent Extent) int {
	if extent == PerOutput {
		return b.Outputs
	}
	return b.Tokens
}

// Buffer names some activations. Blocks whose buffers are equal take turns in one.
type Buffer struct {
	Extent    Extent
	Precision Precision

	role  bufferRole   // It keeps apart buffers of one shape that are in use together.
	index int          // So does this, for a role that has several.
	cols  [4]arch.Axis // Side by side. Those that aren't needed are zero.
}

type bufferRole uint8

const (
	residual bufferRole = iota
	embedded
	joint
	projectedInputs
	embeddedInputs
	logits
	mean
	pooled
	following
	projected
	inner
)

// Residual is what the blocks read and add to, [rows, Hidden].
func (m *Model) Residual(extent Extent) Buffer {
	return Buffer{role: residual, Extent: extent, Precision: Wide, cols: [4]arch.Axis{arch.WholeAxis(m.Hidden)}}
}

// Embedded is [rows, EmbedDim]. Only a model that projects into and out of its layers has it.
func (m *Model) Embedded(extent Extent) Buffer {
	return Buffer{role: embedded, Extent: extent, Precision: Wide, cols: [4]arch.Axis{arch.WholeAxis(m.EmbedDim)}}
}

// Joint is the sum of a layer's two FFNs, [rows, Hidden]. Only a model that has one beside another has it.
func (m *Model) Joint(extent Extent) Buffer {
	b := m.Residual(extent)
	b.role = joint
	return b
}

// ProjectedInputs is one of the terms of arch.LayerInputs, for each token and every layer. Only a model with those has it.
func (m *Model) ProjectedInputs() Buffer {
	return Buffer{role: projectedInputs, Extent: PerToken, Precision: Wide, cols: [4]arch.Axis{m.LayerInputsAxis()}}
}

// EmbeddedInputs is the other term.
func (m *Model) EmbeddedInputs() Buffer {
	b := m.ProjectedInputs()
	b.role = embeddedInputs
	return b
}

// Logits is [outputs, Vocab].
func (m *Model) Logits() Buffer {
	return Buffer{role: logits, Extent: PerOutput, Precision: Wide, cols: [4]arch.Axis{m.VocabAxis()}}
}

// Mean is the mean of each output's sequence, [outputs, Hidden]. Only a model that averages has it.
func (m *Model) Mean() Buffer {
	b := m.Residual(PerOutput)
	b.role = mean
	return b
}

// Pooled is the output of one of the pooling's layers, [outputs, Width].
func (m *Model) Pooled(layer int) Buffer {
	return Buffer{role: pooled, index: layer, Extent: PerOutput, Precision: Wide, cols: [4]arch.Axis{arch.WholeAxis(m.Pooling.Layers[layer].Width)}}
}

// MTPEmbedded is the embedding of the token after each, [tokens, Hidden]. Only a model with an MTP head has it.
func (m *Model) MTPEmbedded() Buffer {
	b := m.Residual(PerToken)
	b.role = following
	return b
}

// MTPInput is the input of that head's first linear layer, [tokens, 2·Hidden].
func (m *Model) MTPInput() Buffer {
	return Buffer{role: inner, Extent: PerToken, Precision: Narrow, cols: [4]arch.Axis{m.MTPAxis()}}
}

// Selected is the buffer for b's rows that have an output.
func (b Buffer) Selected() Buffer {
	b.Extent = PerOutput
	return b
}

// Cols is how many of the buffer's columns a rank has.
func (b Buffer) Cols(s Shard) (cols int) {
	for _, axis := range b.cols {
		cols += s.Values(axis).Len
	}
	return cols
}
