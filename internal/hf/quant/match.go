package quant

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// Limits on the patterns of one list, each of which is tried on every module. Plain names are only looked up.
const (
	maxPatterns     = 1 << 12
	maxPatternBytes = 1 << 14
	matchTimeout    = time.Second
)

// A selector gives modules values by their names. Of the entries that match, the name that covers
// most of the module's wins, and then the first pattern.
type selector[T any] struct {
	parts    bool // A name also selects the modules that have it as a part, as self_attn does model.layers.0.self_attn.q_proj.
	names    map[string]T
	patterns []pattern[T]
}

type pattern[T any] struct {
	match func(string) (bool, error)
	value T
}

func (s *selector[T]) addName(name string, value T) {
	if s.names == nil {
		s.names = map[string]T{}
	}
	s.names[name] = value
}

// addGlob adds a name in which * stands for anything. It matches only whole words, so mlp.gate leaves mlp.gate_proj out.
func (s *selector[T]) addGlob(glob string, value T) error {
	if s.parts = true; !strings.Contains(glob, "*") {
		s.addName(strings.Trim(glob, "."), value)
		return nil
	}
	return s.addRegexp(`(.*\.)?`+strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*")+`(\.|$)`, value)
}

// addRegexp adds an expression of Python's, which must match at the start of a name.
func (s *selector[T]) addRegexp(expression string, value T) error {
	if len(s.patterns) == maxPatterns || len(expression) > maxPatternBytes {
		return fmt.Errorf("a list of modules is beyond the limit of %d patterns, of %d bytes each", maxPatterns, maxPatternBytes)
	}
	match, err := compile("^(?:" + expression + ")")
	if err != nil {
		return fmt.Errorf("%.60q is not a regular expression", expression)
	}
	s.patterns = append(s.patterns, pattern[T]{match, value})
	return nil
}

// compile backtracks only for an expression that needs it, as one that looks ahead does.
func compile(expression string) (func(string) (bool, error), error) {
	if linear, err := regexp.Compile(expression); err == nil {
		return func(name string) (bool, error) { return linear.MatchString(name), nil }, nil
	}
	backtracking, err := regexp2.Compile(expression)
	if err != nil {
		return nil, err
	}
	backtracking.MatchTimeout = matchTimeout
	return func(name string) (bool, error) {
		found, err := backtracking.MatchString(name)
		if err != nil {
			return false, fmt.Errorf("matching %.60q took more than the limit of %v", expression, matchTimeout)
		}
		return found, nil
	}, nil
}

// find gives the value of the first of a module's names that has one.
func (s *selector[T]) find(m Module) (value T, found bool, err error) {
	for _, name := range m.Names {
		if value, found, err = s.findName(name); found || err != nil {
			break
		}
	}
	return value, found, err
}

func (s *selector[T]) findName(name string) (value T, found bool, err error) {
	if value, found = s.names[name]; found {
		return value, true, nil
	}
	words := strings.Split(name, ".")
	for n := len(words) - 1; s.parts && n > 0; n-- {
		for first := range len(words) - n + 1 {
			if value, found = s.names[strings.Join(words[first:first+n], ".")]; found {
				return value, true, nil
			}
		}
	}
	for _, p := range s.patterns {
		if found, err = p.match(name); found || err != nil {
			return p.value, found, err
		}
	}
	return value, false, nil
}

// except narrows a chooser to the modules that none of the globs match.
func except(globs []string, choose chooser) (chooser, error) {
	var excluded selector[struct{}]
	for _, glob := range globs {
		if err := excluded.addGlob(glob, struct{}{}); err != nil {
			return nil, err
		}
	}
	return func(m Module) (Scheme, error) {
		if _, found, err := excluded.find(m); found || err != nil {
			return Scheme{}, err
		}
		return choose(m)
	}, nil
}
