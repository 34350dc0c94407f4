package peft

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// Tools that choose each module's rank write a plain name for each. Regular expressions are written by hand.
const (
	maxPatterns    = 4096
	maxExpressions = 64
	maxPatternLen  = 1024
)

// patterns is a rank_pattern or an alpha_pattern, in the file's order, since the first match counts.
type patterns []pattern

// A pattern's key is a regular expression for a module's whole name, or for its end after any dot.
type pattern struct {
	key        string
	value      float64
	expression *regexp.Regexp // Nil if the key is a plain name.
}

func parsePatterns(name string, values map[string]json.RawMessage) (list patterns, err error) {
	var numbers map[string]float64
	if raw := values[name]; raw != nil && json.Unmarshal(raw, &numbers) != nil {
		return nil, fmt.Errorf("%s is %.60s: expected an object of numbers", name, raw)
	}
	expressions, decoder := 0, json.NewDecoder(bytes.NewReader(values[name]))
	for token, _ := decoder.Token(); token != nil; token, _ = decoder.Token() {
		key, isKey := token.(string)
		if !isKey {
			continue
		}
		p, plain := pattern{key: key, value: numbers[key]}, strings.Trim(strings.ToLower(key), "abcdefghijklmnopqrstuvwxyz0123456789_.") == ""
		if !plain {
			expressions++
		}
		if len(list) == maxPatterns || expressions > maxExpressions || len(key) > maxPatternLen {
			return nil, fmt.Errorf("%s is too large: the limits are %d keys of %d bytes, of which %d may be regular expressions", name, maxPatterns, maxPatternLen, maxExpressions)
		}
		if !plain {
			if p.expression, err = regexp.Compile(`^(?:.*\.)?(?:` + key + `)$`); err != nil {
				return nil, fmt.Errorf("%s has the key %.60q, which isn't a regular expression of RE2's syntax: %w", name, key, err)
			}
		}
		list = append(list, p)
	}
	return list, nil
}

func (list patterns) find(module string, otherwise float64) float64 {
	for i := range list {
		if list[i].matches(module) {
			return list[i].value
		}
	}
	return otherwise
}

func (p *pattern) matches(module string) bool {
	if p.expression != nil {
		return p.expression.MatchString(module)
	}
	start := len(module) - len(p.key)
	if start < 0 || start > 0 && module[start-1] != '.' {
		return false
	}
	for i, c := range []byte(p.key) {
		if c != '.' && c != module[start+i] { // Even in a plain name, a dot matches any character.
			return false
		}
	}
	return true
}
