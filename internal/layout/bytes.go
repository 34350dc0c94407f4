package layout

import "github.com/hotseat/hotseat/internal/hf/arch"

// Rules is how a kind of device stores things. Every count includes the padding
// and alignment that the device adds.
type Rules interface {
	// MatrixBytes is the size of a matrix, or of each one of a stack.
	MatrixBytes(Shape) int
	// LoRABytes is the size of one slot's A, and of its B.
	LoRABytes(LoRA) (a, b int)
	BufferBytes(rows, cols int, precision Precision) int
	// BlockBytes is the size of one block, over all of the group's layers.
	BlockBytes(Cache) int
	// StateBytes is the size of one state, over all of its layers.
	StateBytes(State) int
	// RotaryBytes is the size of a rotation's frequencies, and of the angles of a step of so many tokens.
	RotaryBytes(r Rotary, tokens int) int
	Scratch(Widths, Batch) Scratch

	// Overhead estimates what a rank takes beside its own allocations. linked means that it sums with other cards.
	Overhead(b Batch, context, cacheGroups int, linked bool) int64

	// Check says why the device can't run a rank of these sizes, if it can't.
	Check(Widths, ...Cache) error
}

// Widths is the widest rows that a rank's operations handle. A device sizes its scratch space by them.
type Widths struct {
	Residual int // The input of a Project, and a row that the ranks sum.
	Inner    int // The input of an Accumulate.
	Gated    int // The output of a Project whose weight is Gated.
	Vocab    int // The whole model's.
	Logits   int // The rank's share of Vocab.
	Ranks    int // How many share it.

	Headless  bool `json:",omitempty"` // Nothing is sampled.
	Pooled    int  `json:",omitempty"` // The vector that is emitted.
	Averaged  int  `json:",omitempty"` // A row that is averaged.
	Predicted int  `json:",omitempty"` // An MTP head's output.

	Quantized int // The input of a quantized matrix.
	FP8Inputs int // The input of one whose format has FP8Inputs.

	Experts ExpertWidths `json:",omitzero"`
	State   State        `json:",omitzero"`
	LoRA    LoRAWidths   `json:",omitzero"`
}

// Sampled is how many tokens there are to sample from.
func (w Widths) Sampled() int {
	if w.Headless {
		return 0
	}
	return w.Vocab
}

// ExpertWidths is the greatest sizes of a rank's mixtures of experts.
type ExpertWidths struct {
	Count, Chosen, Groups int // The whole model's.
	Inner, Shared         int // The rank's columns of an expert, and of the shared one.
}

// Region is a part of a rank's scratch space.
type Region uint8

// The regions. A device may have no use for some.
const (
	Input       Region = iota // A product's input, in the form that the kernels take.
	Product                   // A gate and its up projection, before they are multiplied.
	Terms                     // The rank's term of a sum over all ranks.
	AllLogits                 // Whole rows of logits, put together from the ranks' shares.
	Choices                   // What each card tells the others of the tokens that it chose.
	Histories                 // For each slot, how often each token has occurred.
	LastTokens                // For each slot, the token last sampled.
	Masks                     // For each masked output of a step, a bit for each token.
	Partials                  // Attention's results over parts of a sequence, or a product's over parts of its input.
	Library                   // The workspace of a library of matrix products.
	WarmUp                    // Matrices for that library's first product, and other small needs of a start.
	Arrivals                  // Counts of the parts of a product that have finished.
	FP8Input                  // A product's input, rounded to FP8.
	FP8Scales                 // The scale of each of its rows.
	Routes                    // Which experts each token has, and which tokens each expert.
	ExpertRows                // The experts' inputs and outputs, a row for each token and choice.
	ExpertInner               // Their inner values.
	Recurrence                // What a Delta layer works out between its input and its output.
	Sums                      // For each slot, the sum of its sequence's rows so far.
	Shrunk                    // A product's input times its adapters' A.
	AdapterRuns               // A step's rows, grouped by adapter.
	Predictions               // For each slot, an MTP head's latest output.
	Regions
)

func (r Region) String() string {
	return [...]string{
		"input", "product", "terms", "all logits", "choices", "histories", "last tokens", "masks", "partials", "library", "warm-up", "arrivals", "FP8 input", "FP8 scales",
		"routes", "expert rows", "expert inner values", "recurrence", "sums", "shrunk inputs", "adapters' runs", "predictions",
	}[r]
}

// MaskWords is how many 32-bit words hold a bit for each token of a vocabulary.
func MaskWords(vocab int) int { return ceilDiv(vocab, 32) }

// masksBytes is the size of a mask for each sequence of a batch.
func masksBytes(w Widths, b Batch) int { return 4 * b.Seqs * MaskWords(w.Sampled()) }

// Scratch is the bytes of each Region.
type Scratch [Regions]int

// Footprint is one rank's share of a model on a kind of device, ready to be counted for any batch.
type Footprint struct {
	Weights int64
	Widths  Widths
	Caches  []Cache

	rules Rules
	model *Model
	cols  []int // Of each of the model's buffers.
}

// Footprint counts a rank's share.
func (m *Model) Footprint(rules Rules, s Shard) Footprint {
	f := Footprint{rules: rules, model: m, Widths: Widths{Vocab: m.Vocab, State: m.State(s)}}
	f.Widths.Residual = max(m.Hidden, m.EmbedDim, m.LayerInputsAxis().Len())
	f.Widths.Logits, f.Widths.Ranks = s.Values(m.VocabAxis()).Len, s.Ranks
	if f.Widths.Headless, f.Widths.Pooled = m.Headless, m.PooledWidth(); m.Averages() {
		f.Widths.Averaged = m.Hidden
	}
	if m.MTP != nil {
		f.Widths.Predicted = m.Hidden
	}
	for i := 0; m.Pooling != nil && i < len(m.Pooling.Layers)-1; i++ {
		f.Widths.Residual = max(f.Widths.Residual, m.Pooling.Layers[i].Width)
	}
	for _, t := range m.tallies {
		shape := t.Shape(s)
		if f.Weights += int64(t.count * shape.Copies() * rules.MatrixBytes(shape)); shape.Use == Gated && shape.Count == 0 {
			f.Widths.Gated = max(f.Widths.Gated, shape.Rows/2)
		}
		if shape.Format.Quantized() {
			f.Widths.Quantized = max(f.Widths.Quantized, shape.Cols)
		}
		if shape.Format.FP8Inputs {
			f.Widths.FP8Inputs = max(f.Widths.FP8Inputs, shape.Cols)
		}
	}
	f.countSlots(s)
	for _, b := range m.Buffers {
		if f.cols = append(f.cols, b.Cols(s)); b.role == inner {
			f.Widths.Inner = max(f.Widths.Inner, b.Cols(s))
		}
	}
	for i := range m.Layers {
		for _, b := range m.Blocks[i] {
			if b.Experts != nil {
				f.Widths.Experts.include(b.Experts, s)
			}
		}
	}
	for group := range m.Caches {
		f.Caches = append(f.Caches, m.Cache(group, s))
	}
	return f
}

func (w *ExpertWidths) include(e *arch.Experts, s Shard) {
	w.Count, w.Chosen, w.Inner = max(w.Count, e.Count), max(w.Chosen, e.Chosen), max(w.Inner, s.Values(e.Axis()).Len)
	if w.Groups = max(w.Groups, e.Groups); e.Shared != nil {
		w.Shared = max(w.Shared, s.Values(e.Shared.Axis()).Len)
	}
}

// Workspace is the bytes of the rank's buffers, rotations, cache scales and scratch space.
func (f *Footprint) Workspace(batch Batch) int64 {
	bytes := 0
	for i := range f.model.Buffers {
		b := &f.model.Buffers[i]
		bytes += f.rules.BufferBytes(batch.Rows(b.Extent), f.cols[i], b.Precision)
	}
	for _, r := range f.model.Rotaries {
		bytes += f.rules.RotaryBytes(r, batch.Tokens)
	}
	for _, c := range f.Caches {
		bytes += c.ScalesBytes()
	}
	for _, region := range f.rules.Scratch(f.Widths, batch) {
		bytes += region
	}
	return int64(bytes)
}

// BlockBytes is the size of one block of a cache group.
func (f *Footprint) BlockBytes(group int) int64 { return int64(f.rules.BlockBytes(f.Caches[group])) }

// StateBytes is the size of one state, or 0 if the model has none.
func (f *Footprint) StateBytes() int64 { return int64(f.rules.StateBytes(f.Widths.State)) }
