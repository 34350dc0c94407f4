package dfa

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp/syntax"
	"slices"
	"unicode"
)

// MaxPatternBytes is the length of the longest regular expression.
const MaxPatternBytes = 64 << 10

// Regexp accepts the texts that a pattern in Go's syntax matches as a whole.
func Regexp(b *Budget, pattern string) (*DFA, error) { return compile(b, pattern, false) }

// Pattern accepts the texts in which a pattern in ECMAScript's syntax matches anywhere, as JSON Schema has it.
func Pattern(b *Budget, pattern string) (*DFA, error) {
	var conditions []lookahead
	if len(pattern) <= MaxPatternBytes { // compile refuses a longer one.
		pattern, conditions = cutLookaheads(pattern)
	}
	d, err := compile(b, pattern, true)
	for i := 0; err == nil && i < len(conditions); i++ {
		d, err = conditions[i].restrict(b, d)
	}
	return d, err
}

func compile(b *Budget, pattern string, ecma bool) (*DFA, error) {
	if len(pattern) > MaxPatternBytes {
		return nil, fmt.Errorf("its %d bytes are more than the limit of %d", len(pattern), MaxPatternBytes)
	}
	pattern, err := translate(b, pattern, ecma)
	if err != nil {
		return nil, err
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if bad := (*syntax.Error)(nil); errors.As(err, &bad) {
		if bad.Code == syntax.ErrInvalidRepeatSize {
			return nil, fmt.Errorf("the repeat count %s is out of order, or above the limit of 1000 (nested counts multiply)", bad.Expr)
		}
		return nil, fmt.Errorf("%s: %.60q", bad.Code, bad.Expr)
	} else if err != nil {
		return nil, err
	}
	size := instructions(parsed)
	if size > 4*MaxStates {
		return nil, ErrStates
	}
	if err := b.Spend(16 * size); err != nil {
		return nil, err
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil, err
	}
	s := &subsets{budget: b, program: program, search: ecma, seen: make([]int, len(program.Inst)), sets: make([]Set, len(program.Inst))}
	s.contexts = []charContext{{All, ' '}}
	for _, inst := range program.Inst {
		if inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0 {
			s.contexts = boundaryContexts
		}
	}
	return Build(b, subset{threads: pack([]uint32{uint32(program.Start)}), before: -1}, s.visit)
}

// instructions estimates the size of a pattern's program, in which counted repeats are written out.
func instructions(re *syntax.Regexp) int {
	n := 0
	for _, sub := range re.Sub {
		n += instructions(sub)
	}
	if re.Op == syntax.OpLiteral {
		return len(re.Rune)
	}
	return (n + 1) * max(1, re.Min, re.Max)
}

// A charContext is a set of characters that assertions such as \b can't tell apart, with one that stands for them.
type charContext struct {
	set    Set
	sample rune
}

var (
	wordChars        = NewSet(Range{'0', '9'}, Range{'A', 'Z'}, Range{'_', '_'}, Range{'a', 'z'})
	boundaryContexts = []charContext{
		{wordChars, 'a'},
		{SetOf("\n"), '\n'},
		{NewSet(append(SetOf("\n"), wordChars...)...).Complement(), ' '},
	}
)

// A subset is a state of the subset construction.
type subset struct {
	threads string // threads holds the packed instructions that the last character led to.
	before  rune   // before stands for the last character, and is -1 at the start.
	found   bool   // found says that a search has matched, so the rest of the text is free.
}

func pack(threads []uint32) string {
	slices.Sort(threads)
	packed := make([]byte, 0, 4*len(threads))
	for _, pc := range slices.Compact(threads) {
		packed = binary.LittleEndian.AppendUint32(packed, pc)
	}
	return string(packed)
}

// subsets turns a regexp program into a DFA.
type subsets struct {
	budget   *Budget
	program  *syntax.Prog
	search   bool // search lets a match begin and end anywhere.
	contexts []charContext
	sets     []Set // sets holds the characters that each instruction reads, once they are asked for.
	seen     []int // seen holds the last closure that reached each instruction.
	closures int
}

// closure follows the instructions that read nothing, given the character after. It returns those that read one.
func (s *subsets) closure(from subset, after rune) (readers []uint32, matched bool) {
	s.closures++
	var stack []uint32
	for packed := []byte(from.threads); len(packed) > 0; packed = packed[4:] {
		stack = append(stack, binary.LittleEndian.Uint32(packed))
	}
	for ; len(stack) > 0; s.budget.steps++ {
		pc := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if s.seen[pc] == s.closures {
			continue
		}
		s.seen[pc] = s.closures
		switch inst := &s.program.Inst[pc]; inst.Op {
		case syntax.InstFail:
		case syntax.InstMatch:
			matched = true
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			stack = append(stack, inst.Out)
		case syntax.InstEmptyWidth:
			if inst.MatchEmptyWidth(from.before, after) {
				stack = append(stack, inst.Out)
			}
		default:
			readers = append(readers, pc)
		}
	}
	return readers, matched
}

// reads returns the characters that an instruction reads.
func (s *subsets) reads(pc uint32) Set {
	if s.sets[pc] != nil {
		return s.sets[pc]
	}
	inst := &s.program.Inst[pc]
	var ranges []Range
	for i := 0; i+1 < len(inst.Rune); i += 2 {
		ranges = append(ranges, Range{inst.Rune[i], inst.Rune[i+1]})
	}
	if len(inst.Rune) == 1 {
		c := inst.Rune[0]
		ranges = append(ranges, Range{c, c})
		for f := unicode.SimpleFold(c); f != c && syntax.Flags(inst.Arg)&syntax.FoldCase != 0; f = unicode.SimpleFold(f) {
			ranges = append(ranges, Range{f, f})
		}
	}
	s.sets[pc] = NewSet(ranges...)
	return s.sets[pc]
}

func (s *subsets) visit(from subset, edge func(Range, subset)) bool {
	if from.found {
		for _, r := range All {
			edge(r, from)
		}
		return true
	}
	type move struct {
		Range
		to subset
	}
	var moves []move
	for _, context := range s.contexts {
		readers, matched := s.closure(from, context.sample)
		s.split(context.set, readers, func(r Range, threads []uint32) {
			switch {
			case s.search && matched:
				moves = append(moves, move{r, subset{found: true}})
			case s.search:
				threads = append(threads, uint32(s.program.Start))
				fallthrough
			case len(threads) > 0:
				moves = append(moves, move{r, subset{threads: pack(threads), before: context.sample}})
			}
		})
	}
	slices.SortFunc(moves, func(a, b move) int { return int(a.Lo - b.Lo) })
	for _, m := range moves {
		edge(m.Range, m.to)
	}
	_, matched := s.closure(from, -1)
	return matched
}

// split cuts a set into ranges that no reader divides, and yields each with the instructions that it leads to. It
// stops early when the budget is spent, which Build then reports.
func (s *subsets) split(set Set, readers []uint32, yield func(Range, []uint32)) {
	rest := make([]Set, len(readers))
	for i, pc := range readers {
		if rest[i] = s.reads(pc); s.budget.Spend(len(rest[i])) != nil {
			return
		}
	}
	var threads []uint32
	for _, r := range set {
		for lo := r.Lo; lo <= r.Hi && s.budget.Spend(2+len(readers)) == nil; {
			hi := r.Hi
			threads = threads[:0]
			for i, pc := range readers {
				for len(rest[i]) > 0 && rest[i][0].Hi < lo {
					rest[i] = rest[i][1:]
				}
				if len(rest[i]) > 0 && rest[i][0].Lo <= lo {
					hi, threads = min(hi, rest[i][0].Hi), append(threads, s.program.Inst[pc].Out)
				} else if len(rest[i]) > 0 {
					hi = min(hi, rest[i][0].Lo-1)
				}
			}
			yield(Range{lo, hi}, threads)
			lo = hi + 1
		}
	}
}
