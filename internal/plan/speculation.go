package plan

import "github.com/hotseat/hotseat/internal/layout"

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
	if draft == 0 || p.model.Headless {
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
