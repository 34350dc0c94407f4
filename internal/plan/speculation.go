package plan

import (
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/options"
)

// EvenRows is about how many more rows double the time of a step that decodes one token. Such a step
// waits for the weights to be read, so its first further rows cost little, and speculation spends those.
func (k Kind) EvenRows() int {
	if k == CUDA {
		return 128
	}
	return 6
}

// withGuesses gives a batch room for the drafts of speculative decoding, if the options ask for that.
func (p planner) withGuesses(b layout.Batch) layout.Batch {
	draft := p.opts.Speculation.DraftLen()
	if draft == 0 || p.model.Headless || p.lacksMTP() {
		return b
	}
	most := 16 // Beyond these a step is bound by arithmetic, and a guess costs as much as a sure token.
	if p.kind == CUDA {
		most = 96
	}
	b.Guesses = min(b.Seqs*draft, max(most, draft), b.Tokens-1)
	b.Outputs = max(b.Outputs, min(b.Seqs, b.Guesses)+b.Guesses)
	return b
}

func (p planner) lacksMTP() bool {
	return p.opts.Speculation.Method == options.MTP && p.model.MTP == nil
}

// speculationNotes says where speculation isn't what its user may expect.
func (p planner) speculationNotes() []string {
	switch s := p.opts.Speculation; {
	case p.lacksMTP():
		return []string{"speculative_config has no effect: the method mtp needs the one-layer head that Qwen3.5 and Qwen3-Next store as mtp.*, " +
			"and this checkpoint has none. The method ngram works with any model"}
	case s.Method != "" && s.Synthetic.On:
		return []string{"rejection_sample_method is synthetic, which accepts wrong guesses, so replies are nonsense: use it only for benchmarks"}
	}
	return nil
}
