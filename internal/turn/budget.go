package turn

import (
	"errors"
	"slices"
	"strings"
)

// A Tokenizer goes between a model's tokens and text.
type Tokenizer interface {
	Bytes(id int) []byte
	Encode(text string, addSpecial bool) ([]int, error)
}

// A Budget is a constraint on one sequence, which forces the marker that ends its reasoning once that has had
// its share of tokens. A grammar can't do this, since it counts no tokens. A copy goes on independently.
type Budget struct {
	format    *ReasoningFormat
	tokenizer Tokenizer
	endings   []string // The markers that end the reasoning.
	closing   []int    // The tokens of the one that is forced.

	phase  phase
	tail   string // The end of the text, as far back as a marker could begin.
	left   int    // How many more tokens the reasoning may have.
	forced int    // How many of closing have been sampled.
}

// maxMarker is at least the length of any marker that ends reasoning.
const maxMarker = 64

// NewBudget gives a budget of that many tokens. The syntax must have a reasoning format.
func (s *Syntax) NewBudget(tokens int, t Tokenizer) (Budget, error) {
	if !s.Reasoning.marked() {
		return Budget{}, errors.New("the model's response_template doesn't say plainly how reasoning ends")
	}
	b := Budget{format: s.Reasoning, tokenizer: t, endings: slices.Clone(s.Reasoning.close), phase: s.opening(), left: tokens}
	if s.Reasoning.endsAtCall && s.Calls.Writable() && !s.Calls.markups[0].bare() {
		b.endings = append(b.endings, s.Calls.markups[0].trigger)
	}
	var err error
	b.closing, err = t.Encode(s.Reasoning.close[0], false)
	return b, err
}

// Restrict leaves only the marker's next token, if the budget is spent. Where an earlier
// constraint has ruled that out, as it does within a character, it waits for the next token.
func (b *Budget) Restrict(mask []uint32) {
	if b.phase != inReasoning || b.left > 0 {
		return
	}
	token := b.closing[b.forced]
	if word, bit := token/32, uint32(1)<<(token%32); word < len(mask) && mask[word]&bit != 0 {
		clear(mask)
		mask[word] = bit
	}
}

// Advance follows the text into the reasoning and out of it.
func (b *Budget) Advance(token int) error {
	if b.phase == afterReasoning {
		return nil
	}
	b.tail += string(b.tokenizer.Bytes(token))
	if b.phase == beforeReasoning {
		b.awaitOpening()
		return nil
	}
	if b.left <= 0 && token == b.closing[b.forced] {
		b.forced++
	} else {
		b.left, b.forced = b.left-1, 0
	}
	if b.forced == len(b.closing) || slices.ContainsFunc(b.endings, func(marker string) bool { return strings.Contains(b.tail, marker) }) {
		b.phase, b.tail, b.forced = beforeReasoning, "", 0 // Reasoning that opens again gets what is left.
	}
	b.tail = b.tail[max(0, len(b.tail)-maxMarker):]
	return nil
}

// awaitOpening settles the phase, as soon as the text is or can't become a marker that opens reasoning.
func (b *Budget) awaitOpening() {
	b.tail, b.phase = strings.TrimLeft(b.tail, spaces), afterReasoning
	for _, marker := range b.format.open {
		for _, opening := range []string{marker, b.format.resume + marker} {
			if strings.HasPrefix(b.tail, opening) {
				b.tail, b.phase = "", inReasoning
				return
			}
			if strings.HasPrefix(opening, b.tail) {
				b.phase = beforeReasoning
			}
		}
	}
}
