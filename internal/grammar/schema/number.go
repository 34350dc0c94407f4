package schema

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

// Runs of digits are bounded, so that a weak model still finishes.
const (
	integerLength = 20 // integerLength is the most characters of a constrained integer. Every 64-bit one fits.
	numberLength  = 24 // numberLength is the most characters of any other constrained number.
	maxMultiple   = 10_000

	wholePart = `-?(?:0|[1-9]\d{0,19})`
)

var (
	anyInteger = shared(wholePart)
	anyNumber  = shared(wholePart + `(?:\.\d{1,20})?(?:[eE][+-]?\d{1,2})?`)
	// A fraction has so few digits that no float64 rounds it to an integer.
	anyFraction = shared(`-?(?:0|[1-9]\d{0,8})\.\d{0,5}[1-9]`)
)

// A bound is one end of a range of numbers. Its Value is nil if the range is open there.
type bound struct {
	*Value
	exclusive bool
}

// allows reports whether x is on the given side of the bound: 1 for above, or -1 for below.
func (b bound) allows(x *big.Rat, side int) bool {
	return b.Value == nil || x.Cmp(b.number) == side || !b.exclusive && x.Cmp(b.number) == 0
}

// limit narrows the range by a keyword such as minimum, or by its negation.
func (f *facts) limit(v *Value, negated bool) {
	if v.number == nil {
		return // In draft 4, exclusiveMinimum is a boolean that modifies minimum.
	}
	lower, modifier := strings.HasSuffix(v.Key, "inimum"), "exclusiveMaximum"
	if lower {
		modifier = "exclusiveMinimum"
	}
	flag := v.parent.get(modifier)
	b := bound{v, (v == flag || flag != nil && flag.Kind == True) != negated}
	if lower != negated && f.minimum.allows(v.number, 1) {
		f.minimum = b
	} else if lower == negated && f.maximum.allows(v.number, -1) {
		f.maximum = b
	}
}

func (d *Document) allowsNumber(f facts, x *big.Rat) bool {
	return f.minimum.allows(x, 1) && f.maximum.allows(x, -1) && !slices.ContainsFunc(f.multiples, func(m *Value) bool {
		return d.budget.Spend(40+x.Num().BitLen()+x.Denom().BitLen()) != nil || !new(big.Rat).Quo(x, m.number).IsInt()
	})
}

func (d *Document) numbersOf(f facts) (Numbers, error) {
	integer := f.kinds&Fraction == 0
	excluded := slices.DeleteFunc(slices.Clone(f.excluded), func(v *Value) bool { return v.number == nil })
	keyword := cmp.Or(f.minimum.Value, f.maximum.Value, first(f.multiples), first(excluded))
	language, err := dfa.Anything, error(nil)
	switch {
	case f.kinds&Integer == 0:
		language, err = anyFraction()
	case keyword == nil && integer:
		language, err = anyInteger()
	case keyword == nil:
		language, err = anyNumber()
	}
	if err != nil || keyword == nil {
		return Numbers{language, Unbounded}, err
	}
	n := Numbers{language, numberLength}
	if integer {
		n.MaxLength = integerLength
	}
	// narrow combines the language with one that has just been built, unless that failed.
	narrow := func(combine func(*dfa.Budget, *dfa.DFA, *dfa.DFA) (*dfa.DFA, error), v *Value, build func() (*dfa.DFA, error)) {
		if err != nil {
			return
		}
		var other *dfa.DFA
		if other, err = build(); err == nil {
			n.Language, err = combine(d.budget, n.Language, other)
		}
		if err != nil {
			err = v.errorf("%w", err)
		}
	}
	narrow(dfa.Intersect, keyword, func() (*dfa.DFA, error) {
		return d.between(f.minimum.inward(1, integer), f.maximum.inward(-1, integer), integer)
	})
	for _, v := range f.multiples {
		narrow(dfa.Intersect, v, func() (*dfa.DFA, error) { return multiples(d.budget, v.number) })
	}
	for _, v := range excluded {
		narrow(dfa.Subtract, v, func() (*dfa.DFA, error) {
			return d.between(bound{v, true}.inward(-1, false), bound{v, true}.inward(1, false), false)
		})
	}
	if err == nil && !n.Language.Empty() && int(n.Language.States[0].Distance) > n.MaxLength {
		err = keyword.errorf("the numbers that it allows are longer than the limit of %d characters", n.MaxLength)
	}
	return n, err
}

func first(values []*Value) *Value {
	if len(values) == 0 {
		return nil
	}
	return values[0]
}

// inward returns the nearest number on one side of a bound that the bound allows, or nil if there is no bound. Next to
// an exclusive bound it leaves a gap, since a number within it would be the bound itself when read as a float64.
func (b bound) inward(side int, integer bool) *big.Rat {
	if b.Value == nil {
		return nil
	}
	x := b.number
	if integer {
		whole := new(big.Rat).SetInt(new(big.Int).Quo(x.Num(), x.Denom()))
		if !b.allows(whole, side) {
			whole.Add(whole, big.NewRat(int64(side), 1))
		}
		return whole
	}
	if b.exclusive {
		float, _ := x.Float64()
		next := math.Nextafter(float, math.Inf(side))
		if float == 0 {
			next = float64(side) * 1e-20
		}
		if neighbour, ok := new(big.Rat).SetString(strconv.FormatFloat(next, 'g', -1, 64)); ok {
			return neighbour
		}
	}
	return x
}

// digits holds the decimal digits of a magnitude, before and after the point.
type digits struct{ whole, fraction string }

func digitsOf(x *big.Rat) *digits {
	if x == nil {
		return nil
	}
	places, _ := x.FloatPrec()
	whole, fraction, _ := strings.Cut(new(big.Rat).Abs(x).FloatString(places), ".")
	return &digits{whole, fraction}
}

// A place is how far a decimal number has been read.
type place struct {
	negative, point bool
	zero            bool // zero says that the whole part is 0, which no digit may follow.
	count           int  // count is the number of digits since the start or the point, up to a ceiling.
}

// after returns the place after a character, and whether the character may come there.
func (p place) after(c byte, ceiling int) (place, bool) {
	switch c {
	case '-':
		return place{negative: true}, p == place{}
	case '.':
		return place{negative: p.negative, point: true}, !p.point && p.count > 0
	}
	return place{p.negative, p.point, !p.point && p.count == 0 && c == '0', min(p.count+1, ceiling)}, !p.zero
}

// step updates order, which is how the digits before p compare with those of b, by the character at p.
func (b *digits) step(order int, p place, c byte) int {
	switch {
	case b == nil || c == '-':
		return order
	case c == '.':
		return cmp.Or(cmp.Compare(p.count, len(b.whole)), order)
	case !p.point && p.count >= len(b.whole):
		return 1
	case !p.point:
		return cmp.Or(order, cmp.Compare(c, b.whole[p.count]))
	case p.count < len(b.fraction):
		return cmp.Or(order, cmp.Compare(c, b.fraction[p.count]))
	}
	return cmp.Or(order, cmp.Compare(c, '0'))
}

// finish compares a magnitude that ends at p with b.
func (b *digits) finish(order int, p place) int {
	if !p.point {
		order, p.count = b.step(order, p, '.'), 0
	}
	if order == 0 && p.count < len(b.fraction) {
		return -1
	}
	return order
}

const numberChars = "-.0123456789"

// between accepts the numbers from lo to hi, written without an exponent. Either end may be nil.
func (d *Document) between(lo, hi *big.Rat, integer bool) (*dfa.DFA, error) {
	key := fmt.Sprint(lo, hi, integer)
	if err := d.budget.Spend(200 + len(key)); err != nil || d.numbers[key] != nil {
		return d.numbers[key], err
	}
	// For each sign, the magnitude lies between two others. A nil one does not constrain it.
	type magnitudes struct {
		possible    bool
		least, most *digits
	}
	positive := magnitudes{possible: hi == nil || hi.Sign() >= 0, most: digitsOf(hi)}
	negative := magnitudes{possible: lo == nil || lo.Sign() < 0, most: digitsOf(lo)}
	if lo != nil && lo.Sign() > 0 {
		positive.least = negative.most
	}
	if hi != nil && hi.Sign() < 0 {
		negative.least = positive.most
	}
	signs := map[bool]magnitudes{false: positive, true: negative}
	ceiling := 1
	for _, b := range []*digits{positive.most, negative.most} {
		if b != nil {
			ceiling = max(ceiling, len(b.whole)+1, len(b.fraction))
		}
	}
	type state struct {
		place
		least, most int
	}
	language, err := dfa.Build(d.budget, state{}, func(s state, edge func(dfa.Range, state)) bool {
		_ = d.budget.Spend(2 * len(numberChars)) // Build reports the error.
		m := signs[s.negative]
		for _, c := range []byte(numberChars) {
			if p, ok := s.after(c, ceiling); ok && signs[p.negative].possible && (c != '.' || !integer) {
				edge(dfa.Range{Lo: rune(c), Hi: rune(c)}, state{p, m.least.step(s.least, s.place, c), m.most.step(s.most, s.place, c)})
			}
		}
		return s.count > 0 && (m.least == nil || m.least.finish(s.least, s.place) >= 0) && (m.most == nil || m.most.finish(s.most, s.place) <= 0)
	})
	d.numbers[key] = language
	return language, err
}

// multiples accepts the multiples of m, among the texts that are numbers. It reads m as a divisor over a power of ten,
// and keeps the remainder of the digits so far.
func multiples(budget *dfa.Budget, m *big.Rat) (*dfa.DFA, error) {
	written := digitsOf(m)
	places := len(written.fraction)
	divisor, err := strconv.Atoi(written.whole + written.fraction)
	if err != nil || divisor > maxMultiple {
		return nil, fmt.Errorf("its digits, without the point, are above the limit of %d", maxMultiple)
	}
	type state struct {
		point             bool
		places, remainder int
	}
	return dfa.Build(budget, state{}, func(s state, edge func(dfa.Range, state)) bool {
		edge(dfa.Range{Lo: '-', Hi: '-'}, s)
		edge(dfa.Range{Lo: '.', Hi: '.'}, state{true, s.places, s.remainder})
		for digit := range 10 {
			r, next := dfa.Range{Lo: '0' + rune(digit), Hi: '0' + rune(digit)}, state{s.point, s.places, (10*s.remainder + digit) % divisor}
			if s.point && s.places == places {
				edge(r, s) // Only zeros may follow the places of m.
				break
			}
			if s.point {
				next.places++
			}
			edge(r, next)
		}
		for range places - s.places {
			s.remainder = 10 * s.remainder % divisor
		}
		return s.remainder == 0
	})
}
