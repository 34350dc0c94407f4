package engine

// An ngram drafts for one sequence by finding its latest tokens among its earlier ones, and guessing that what followed then follows again.
//
// Its next guess can be compared with the next token whether or not a step tried it. So it
// knows its odds without costing a row, and starts to draft again as soon as the text starts to repeat.
type ngram struct {
	least, most int // How many tokens a match must have, and how many are enough.

	seen    int  // How many of the sequence's tokens it has followed.
	source  int  // Where the guess at the next token is, or else where the latest match led.
	matched bool // There is such a guess.
	streak  bool // The guess before it was right.

	opening, running hitRate // Of the first guess from a match, and of those after a right one.
}

func newNGram(least, most int) *ngram {
	return &ngram{least: least, most: most, opening: 0.4, running: 0.7}
}

func (n *ngram) propose(tokens []int, unknown int, draft []int) []int {
	if n.follow(tokens); !n.matched {
		return draft[:0]
	}
	// A match that overlaps the sequence's end repeats with that period.
	period := tokens[n.source:]
	for i := range draft {
		draft[i] = period[(unknown+i)%len(period)]
	}
	return draft
}

func (n *ngram) odds(ahead int) float64 {
	if ahead == 0 && !n.streak {
		return float64(n.opening)
	}
	return float64(n.running)
}

// follow scores the guesses at the tokens that are new. It stays with a match while that holds, and otherwise looks for another.
func (n *ngram) follow(tokens []int) {
	if n.seen == len(tokens) {
		return
	}
	for ; n.matched && n.seen < len(tokens); n.seen++ {
		rate := &n.opening
		if n.streak {
			rate = &n.running
		}
		n.matched = tokens[n.source] == tokens[n.seen]
		rate.observe(n.matched)
		n.source, n.streak = n.source+1, n.matched
	}
	if n.seen = len(tokens); !n.matched {
		n.lookUp(tokens)
	}
}

// lookUp finds the longest match. Of equals it takes the first from where the latest one led, since an edited copy goes on from there.
// The scan takes under a nanosecond a token, which is far less than attending to that token does.
func (n *ngram) lookUp(tokens []int) {
	last, longest, from := len(tokens)-1, n.least-1, max(n.source-1, 0)
	for _, part := range [...][2]int{{from, last}, {0, from}} {
		for end := part[0]; end < part[1] && longest < n.most; end++ {
			if tokens[end] != tokens[last] {
				continue
			}
			length := 1
			for length < min(n.most, end+1) && tokens[end-length] == tokens[last-length] {
				length++
			}
			if length > longest {
				longest, n.source, n.matched = length, end+1, true
			}
		}
	}
}
