package grammar

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// ecmaRegexp gives the validator the patterns of ECMAScript, by an engine that shares nothing with regexp/syntax.
type ecmaRegexp struct{ *regexp2.Regexp }

func (r ecmaRegexp) MatchString(text string) bool {
	matched, _ := r.Regexp.MatchString(text)
	return matched
}

// newValidator compiles a schema for an independent validator, which asserts formats and fetches nothing.
func newValidator(schema []byte) (*jsonschema.Schema, error) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	compiler.UseRegexpEngine(func(pattern string) (jsonschema.Regexp, error) {
		compiled, err := regexp2.Compile(pattern, regexp2.ECMAScript|regexp2.Unicode)
		return ecmaRegexp{compiled}, err
	})
	if err := compiler.AddResource("schema:///root.json", document); err != nil {
		return nil, err
	}
	return compiler.Compile("schema:///root.json")
}

func validate(validator *jsonschema.Schema, text string) error {
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return err
	}
	return validator.Validate(value)
}

var (
	escapePairs   = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\[^u]`)
	loneSurrogate = regexp.MustCompile(`(?i)\\ud[89a-f]`)
)

// checkSamples walks a schema's masks at random, validates each text that finishes, and returns how many did.
func checkSamples(t *testing.T, g *Grammar, validator *jsonschema.Schema, random *rand.Rand, walks, steps int) (finished int) {
	t.Helper()
	for range walks {
		text, ok := sample(t, g, random, steps)
		if !ok {
			continue
		}
		finished++
		if !json.Valid([]byte(text)) || !utf8.ValidString(text) || loneSurrogate.MatchString(escapePairs.ReplaceAllString(text, "")) {
			t.Errorf("%.500q is not well formed", text)
		} else if err := validate(validator, text); err != nil {
			t.Errorf("%.500q is not valid: %.500v", text, err)
			break
		}
	}
	return finished
}
