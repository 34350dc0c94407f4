package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2/syntax"
)

// This file matches the expressions that regexp2 has parsed. That library's own
// matcher can only be bounded by the clock, which fails sound text on a machine
// that is busy or frozen. This one backtracks in the same order, and counts its steps.

// Limits on matching. docs/text.md lists them.
const (
	baseSteps    = 50_000_000 // for all the patterns that one text meets
	stepsPerByte = 100        // of that text, on top
	maxBacktrack = 500_000    // nested calls of matchers, which bounds the stack
)

// A budget is the steps that patterns may still take on one text. It is overdrawn if negative.
type budget struct{ steps int }

func budgetFor(text string) budget { return budget{baseSteps + stepsPerByte*len(text)} }

// A regex is a compiled expression. It is immutable, and so safe for concurrent use.
type regex struct {
	match matcher
	marks int   // How many a search needs.
	err   error // The first part that couldn't be compiled.
}

// A matcher reports whether a part of the expression, and all that follows it, matches from s.text[at].
type matcher func(s *search, at int) bool

// A search is the state of matching one text.
type search struct {
	*budget
	text   string
	marks  []mark // One for each capture, and then one for each repeated group.
	depth  int
	end    int // Where the last match ended.
	resume int // No match can start before this, if the present try fails.
}

// A mark is where a group last began, and either its turns so far or what it captured.
type mark struct {
	at, turns int
	captured  *string
}

func compileRegex(tree *syntax.RegexTree) (*regex, error) {
	r := &regex{marks: min(tree.Captop, maxPattern)}
	r.match = r.compile(tree.Root.Children[0], finish)
	return r, r.err
}

func finish(s *search, at int) bool {
	s.end = at
	return true
}

// spans gives a function for scanSpans. It finds nothing more once the budget is overdrawn.
func (r *regex) spans(text string, b *budget) func(from int) (start, end int) {
	s := &search{budget: b, text: text, marks: make([]mark, r.marks), end: -1}
	return func(from int) (int, int) {
		previous := s.end
		for start := from; start <= len(text) && s.steps >= 0; {
			clear(s.marks)
			s.resume = 0
			matched := r.match(s, start)
			if matched && (s.end > start || start != previous) { // An empty match can't touch the one before it.
				return start, s.end
			}
			_, size := utf8.DecodeRuneInString(text[start:])
			if start += max(size, 1); !matched {
				start = max(start, s.resume)
			}
		}
		return -1, -1
	}
}

// compile gives the matcher of n followed by next. Each call of it is a step.
func (r *regex) compile(n *syntax.RegexNode, next matcher) matcher {
	match := r.node(n, next)
	return func(s *search, at int) bool {
		if s.steps--; s.steps < 0 || s.depth == maxBacktrack {
			s.steps = -1
			return false
		}
		s.depth++
		matched := match(s, at)
		s.depth--
		return matched
	}
}

func (r *regex) node(n *syntax.RegexNode, next matcher) matcher {
	if holds := anchor(n.T); holds != nil {
		return func(s *search, at int) bool { return holds(s.text[:at], s.text[at:]) && next(s, at) }
	}
	switch n.T {
	case syntax.NtOne, syntax.NtNotone, syntax.NtSet:
		return runOf(n).greedy(1, 1, true, next)
	case syntax.NtOneloop, syntax.NtNotoneloop, syntax.NtSetloop:
		return runOf(n).greedy(n.M, n.N, false, next)
	case syntax.NtOneloopatomic, syntax.NtNotoneloopatomic, syntax.NtSetloopatomic:
		return runOf(n).greedy(n.M, n.N, true, next)
	case syntax.NtOnelazy, syntax.NtNotonelazy, syntax.NtSetlazy:
		return runOf(n).lazy(n.M, n.N, next)
	case syntax.NtMulti:
		text := string(n.Str)
		return literal(n, func(*search) *string { return &text }, next)
	case syntax.NtConcatenate: // In a look-behind the parser has reversed the children.
		for _, child := range slices.Backward(n.Children) {
			next = r.compile(child, next)
		}
		return next
	case syntax.NtAlternate:
		var choices []matcher
		for _, child := range n.Children {
			choices = append(choices, r.compile(child, next))
		}
		return func(s *search, at int) bool {
			return slices.ContainsFunc(choices, func(choice matcher) bool { return choice(s, at) })
		}
	case syntax.NtLoop, syntax.NtLazyloop:
		return r.loop(n, next)
	case syntax.NtPosLook, syntax.NtNegLook:
		look := r.compile(n.Children[0], finish)
		return func(s *search, at int) bool { return look(s, at) == (n.T == syntax.NtPosLook) && next(s, at) }
	case syntax.NtAtomic:
		once := r.compile(n.Children[0], finish)
		return func(s *search, at int) bool { return once(s, at) && next(s, s.end) }
	case syntax.NtUpdateBumpalong: // It follows a leading run, from within which another try would fail too.
		return func(s *search, at int) bool {
			s.resume = max(s.resume, at)
			return next(s, at)
		}
	case syntax.NtCapture:
		if n.N < 0 && n.M < maxPattern { // It is a plain group, with no more than its own number.
			return r.capture(n, next)
		}
	case syntax.NtRef:
		if n.Options&syntax.IgnoreCase == 0 && n.M < maxPattern {
			return literal(n, func(s *search) *string { return s.marks[n.M].captured }, next)
		}
	default:
	}
	r.err = unsupported("pattern syntax", n.Description())
	return next
}

// anchor gives the test of a node that matches no characters, or nil for any other.
func anchor(kind syntax.NodeType) func(before, after string) bool {
	switch kind {
	case syntax.NtEmpty, syntax.NtNothing:
		return func(_, _ string) bool { return kind == syntax.NtEmpty }
	case syntax.NtBeginning:
		return func(before, _ string) bool { return before == "" }
	case syntax.NtBol:
		return func(before, _ string) bool { return before == "" || before[len(before)-1] == '\n' }
	case syntax.NtEol:
		return func(_, after string) bool { return after == "" || after[0] == '\n' }
	case syntax.NtEndZ:
		return func(_, after string) bool { return after == "" || after == "\n" }
	case syntax.NtEnd:
		return func(_, after string) bool { return after == "" }
	case syntax.NtBoundary, syntax.NtNonboundary:
		return func(before, after string) bool {
			left, _ := utf8.DecodeLastRuneInString(before)
			right, _ := utf8.DecodeRuneInString(after)
			return (syntax.IsWordChar(left) != syntax.IsWordChar(right)) == (kind == syntax.NtBoundary)
		}
	default:
		return nil
	}
}

// literal matches the text that wanted gives, and nothing if that is nil.
func literal(n *syntax.RegexNode, wanted func(*search) *string, next matcher) matcher {
	return func(s *search, at int) bool {
		text := wanted(s)
		if text == nil {
			return false
		}
		if s.steps -= len(*text) / 64; n.Options&syntax.RightToLeft != 0 {
			return strings.HasSuffix(s.text[:at], *text) && next(s, at-len(*text))
		}
		return strings.HasPrefix(s.text[at:], *text) && next(s, at+len(*text))
	}
}

// marked runs then with one mark replaced, and puts the mark back if that fails.
func (s *search) marked(i int, m mark, then matcher, at int) bool {
	old := s.marks[i]
	if s.marks[i] = m; then(s, at) {
		return true
	}
	s.marks[i] = old
	return false
}

func (r *regex) capture(n *syntax.RegexNode, next matcher) matcher {
	body := r.compile(n.Children[0], func(s *search, at int) bool {
		from := s.marks[n.M].at
		return s.marked(n.M, mark{at: from, captured: new(s.text[min(from, at):max(from, at)])}, next, at)
	})
	return func(s *search, at int) bool {
		return s.marked(n.M, mark{at: at, captured: s.marks[n.M].captured}, body, at)
	}
}

// loop repeats a group from n.M to n.N times. Past n.M, a turn that matches nothing is the last.
func (r *regex) loop(n *syntax.RegexNode, next matcher) matcher {
	i := r.marks
	r.marks++
	var body matcher
	decide := func(s *search, at int) bool {
		last := s.marks[i]
		again := func() bool { return s.marked(i, mark{at: at, turns: last.turns + 1}, body, at) }
		switch {
		case last.turns < n.M:
			return again()
		case last.turns == n.N || last.at == at:
			return next(s, at)
		case n.T == syntax.NtLazyloop:
			return next(s, at) || again()
		}
		return again() || next(s, at)
	}
	body = r.compile(n.Children[0], decide)
	return func(s *search, at int) bool { return s.marked(i, mark{at: -1}, decide, at) }
}

// A run matches characters of one set.
type run struct {
	ascii    [utf8.RuneSelf]bool // What has gives for the commonest characters.
	has      func(rune) bool
	backward bool // It is in a look-behind.
}

func runOf(n *syntax.RegexNode) *run {
	r := &run{backward: n.Options&syntax.RightToLeft != 0, has: func(c rune) bool { return (c == n.Ch) != n.IsNotoneFamily() }}
	if n.Set != nil {
		r.has = n.Set.CharIn
	}
	for c := range r.ascii {
		r.ascii[c] = r.has(rune(c))
	}
	return r
}

// move gives the character after text[at], or before it, and how far it is to its other side. That is 0 at the text's end.
func move(text string, at int, backward bool) (c rune, distance int) {
	if backward {
		c, size := utf8.DecodeLastRuneInString(text[:at])
		return c, -size
	}
	return utf8.DecodeRuneInString(text[at:])
}

// take passes up to limit characters of the set. Each is a step.
func (r *run) take(s *search, at, limit int) (end, count int) {
	for ; count < limit; count++ {
		c, distance := move(s.text, at, r.backward)
		if distance == 0 || c < utf8.RuneSelf && !r.ascii[c] || c >= utf8.RuneSelf && !r.has(c) {
			break
		}
		at += distance
	}
	s.steps -= count
	return at, count
}

// greedy takes all that it may and then, unless it is atomic, gives characters back one by one.
func (r *run) greedy(least, most int, atomic bool, next matcher) matcher {
	return func(s *search, at int) bool {
		for at, count := r.take(s, at, most); count >= least; count-- {
			if matched := next(s, at); matched || atomic || s.steps < 0 {
				return matched
			}
			_, distance := move(s.text, at, !r.backward)
			at += distance
		}
		return false
	}
}

// lazy takes as few characters as it may, and then more one by one.
func (r *run) lazy(least, most int, next matcher) matcher {
	return func(s *search, at int) bool {
		at, count := r.take(s, at, least)
		for taken := 1; count >= least && count <= most && taken > 0 && s.steps >= 0; count++ {
			if next(s, at) {
				return true
			}
			at, taken = r.take(s, at, 1)
		}
		return false
	}
}
