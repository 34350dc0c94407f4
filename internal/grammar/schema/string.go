package schema

import (
	"cmp"
	"context"
	"sync"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

// pattern compiles the pattern of a keyword.
func (d *Document) pattern(text string, keyword *Value) (*dfa.DFA, error) {
	if d.patterns[text] == nil {
		language, err := dfa.Pattern(d.budget, text)
		if err != nil {
			// A proof that meets the error goes on, and must not meet it for free.
			return nil, keyword.errorf("%w", cmp.Or(d.budget.Spend(100+len(text)), err))
		}
		d.patterns[text] = language
	}
	return d.patterns[text], nil
}

// match adds a pattern or a format to the facts.
func (d *Document) match(f *facts, v *Value, negated bool) {
	l, err := language{negated: negated, from: v}, error(nil)
	if v.Key == "pattern" {
		l.DFA, err = d.pattern(v.Text, v)
	} else if format, known := formats[v.Text]; !known {
		return
	} else if format == nil {
		err = v.errorf("%q is not supported", v.Text)
	} else {
		l.DFA, err = format()
	}
	if err != nil {
		f.refusals = with(f.refusals, refusal{String, func() error { return err }})
	} else {
		f.languages = with(f.languages, l)
	}
}

func (d *Document) strings(f facts) (Strings, error) {
	s := Strings{dfa.Anything, f.length.least, f.length.maximum()}
	var err error
	for _, l := range f.languages {
		combine := dfa.Intersect
		if l.negated {
			combine = dfa.Subtract
		}
		if s.Language, err = combine(d.budget, s.Language, l.DFA); err != nil {
			return s, l.from.errorf("%w", err)
		}
	}
	var excluded []string
	for _, v := range f.excluded {
		if v.Kind == String {
			excluded = append(excluded, v.Text)
		}
	}
	if len(excluded) > 0 {
		words, err := dfa.Words(d.budget, excluded)
		if err == nil {
			s.Language, err = dfa.Subtract(d.budget, s.Language, words)
		}
		if err != nil {
			return s, f.excluded[0].errorf("%w", err)
		}
	}
	if s.Language != dfa.Anything && s.MinLength > 0 {
		if s.Language, err = s.AtLeast(d.budget); err != nil {
			return s, f.length.from.errorf("%w", err)
		}
		s.MinLength = 0
	}
	return s, nil
}

// AtLeast returns the texts of Language that are no shorter than MinLength.
func (s Strings) AtLeast(budget *dfa.Budget) (*dfa.DFA, error) {
	if s.Language.Empty() || int(s.Language.States[0].Distance) >= s.MinLength {
		return s.Language, nil
	}
	long, err := dfa.AtLeast(budget, s.MinLength)
	if err != nil {
		return nil, err
	}
	return dfa.Intersect(budget, s.Language, long)
}

// languageOf returns all the strings of some shapes as one automaton.
func (d *Document) languageOf(shapes []Shape) (*dfa.DFA, error) {
	var words []string
	for _, shape := range shapes {
		if v, ok := shape.(*Value); ok {
			words = append(words, v.Text)
		}
	}
	union, err := dfa.Words(d.budget, words)
	if err != nil {
		return nil, err
	}
	for _, shape := range shapes {
		s, ok := shape.(Strings)
		if !ok {
			continue
		}
		language, err := s.AtLeast(d.budget)
		if err == nil && s.MaxLength != Unbounded {
			var tooLong *dfa.DFA
			if tooLong, err = dfa.AtLeast(d.budget, s.MaxLength+1); err == nil {
				language, err = dfa.Subtract(d.budget, language, tooLong)
			}
		}
		if err == nil {
			union, err = dfa.Union(d.budget, union, language)
		}
		if err != nil {
			return nil, err
		}
	}
	return union, nil
}

// The parts of the formats. Each format is the part of its standard that validators agree on, so it has no leap second
// and no year 0, and its host names are short.
const (
	year     = `(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])`
	byFour   = `(?:0[48]|[2468][048]|[13579][26])`
	monthDay = `(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)`
	date     = `(?:` + year + `-` + monthDay + `|(?:\d\d` + byFour + `|` + byFour + `00)-02-29)`
	clock    = `(?:[01]\d|2[0-3]):[0-5]\d`
	fullTime = clock + `:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-]` + clock + `)`

	count        = `\d{1,9}`
	durationTime = `T(?:` + count + `H(?:` + count + `M(?:` + count + `S)?)?|` + count + `M(?:` + count + `S)?|` + count + `S)`
	durationDate = `(?:` + count + `Y(?:` + count + `M(?:` + count + `D)?)?|` + count + `M(?:` + count + `D)?|` + count + `D)`

	octet = `(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4  = octet + `(?:\.` + octet + `){3}`
	h16   = `[0-9a-fA-F]{1,4}`
	ipv6  = `(?:(?:` + h16 + `:){7}` + h16 + `|(?:` + h16 + `:){1,7}:|:(?::` + h16 + `){1,7}|::|::(?:ffff:)?` + ipv4 +
		`|(?:` + h16 + `:){1,6}:` + h16 + `|(?:` + h16 + `:){1,5}(?::` + h16 + `){2}|(?:` + h16 + `:){1,4}(?::` + h16 + `){3}` +
		`|(?:` + h16 + `:){1,3}(?::` + h16 + `){4}|(?:` + h16 + `:){1,2}(?::` + h16 + `){5}|` + h16 + `:(?::` + h16 + `){6})`

	alnum    = `[0-9A-Za-z]`
	label    = alnum + `(?:[0-9A-Za-z-]{0,28}` + alnum + `)?`
	hostname = label + `(?:\.` + label + `){0,5}`
	email    = `[\w%+-]{1,20}(?:\.[\w%+-]{1,20}){0,2}@` + label + `(?:\.` + label + `){1,4}`

	subDelimiters = `\w.~!$&'()*+,;=`
	percent       = `%[0-9a-fA-F]{2}`
	pathChar      = `(?:[` + subDelimiters + `:@-]|` + percent + `)`
	authority     = `//(?:[` + subDelimiters + `:-]+@)?(?:[\w.~-]+|\[` + ipv6 + `\])(?::\d{1,5})?`
	segments      = `(?:/` + pathChar + `*)*`
	uriTail       = `(?:\?(?:` + pathChar + `|[/?])*)?(?:#(?:` + pathChar + `|[/?])*)?`
	uri           = `[A-Za-z][0-9A-Za-z+.-]*:(?:` + authority + segments + `|///` + pathChar + `*` + segments + `|/?` + pathChar + `+` + segments + `)` + uriTail
	relativeURI   = `(?:` + authority + segments + `|/|(?:/` + pathChar + `+|(?:[` + subDelimiters + `@-]|` + percent + `)+)` + segments + `)?` + uriTail
	jsonPointer   = `(?:/(?:[^~/]|~[01])*)*`
)

// formats holds the formats of the standard. One that is nil is refused, and any other name is an annotation.
var formats = map[string]func() (*dfa.DFA, error){
	"date": format(date), "time": format(fullTime), "date-time": format(date + "T" + fullTime),
	"duration": format(`P(?:` + durationDate + `(?:` + durationTime + `)?|` + durationTime + `|` + count + `W)`),
	"email":    format(email), "idn-email": format(email), "hostname": format(hostname), "idn-hostname": format(hostname),
	"ipv4": format(ipv4), "ipv6": format(ipv6),
	"uuid": format(`[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`),
	"uri":  format(uri), "uri-reference": format(uri + "|" + relativeURI),
	"iri": format(uri), "iri-reference": format(uri + "|" + relativeURI),
	"uri-template": format(`(?:https?://[\w.-]+)?(?:/(?:[\w.~-]+|\{\w+\})+)*/?(?:\?(?:[\w.~=&-]|\{\w+\})*)?`),
	"json-pointer": format(jsonPointer), "relative-json-pointer": format(`(?:0|[1-9]\d{0,8})(?:#|` + jsonPointer + `)`),
	"regex": nil,
}

// format compiles a pattern when it is first used, for all schemas.
func format(pattern string) func() (*dfa.DFA, error) {
	return sync.OnceValues(func() (*dfa.DFA, error) { return dfa.Regexp(dfa.NewBudget(context.Background()), pattern) })
}
