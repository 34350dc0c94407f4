package api

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"flag"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/options"
)

var schemasFile = flag.String("schemas", "", "also sample under the schemas of this .jsonl.gz file, whose lines have MaskBench's form")

type schema = map[string]any

// randomSchema gives a schema that some value satisfies. It may refer to the tree of randomSchemas.
func randomSchema(r *rand.Rand, depth int) schema {
	pick := func(options ...schema) schema { return options[r.IntN(len(options))] }
	low, kind := r.IntN(40)-20, r.IntN(8)
	if depth == 0 {
		kind = 4 + r.IntN(4)
	}
	switch kind {
	case 0, 1:
		properties, required := schema{}, []string{}
		for _, i := range r.Perm(5)[:r.IntN(4)] {
			name := []string{"id", "name", "é語", `a"b\`, ""}[i]
			if properties[name] = randomSchema(r, depth-1); r.IntN(3) > 0 {
				required = append(required, name)
			}
		}
		return schema{"type": "object", "properties": properties, "required": required, "additionalProperties": []any{false, false, true, schema{"type": "integer"}}[r.IntN(4)]}
	case 2:
		return pick(
			schema{"type": "array", "items": randomSchema(r, depth-1), "minItems": r.IntN(3), "maxItems": 2 + r.IntN(3)},
			schema{"type": "array", "prefixItems": []any{randomSchema(r, depth-1), schema{"type": "null"}}, "items": false, "minItems": 1})
	case 3:
		return pick(schema{"anyOf": []any{randomSchema(r, depth-1), randomSchema(r, depth-1)}}, schema{"$ref": "#/$defs/tree"})
	case 4:
		return pick(
			schema{"type": "string"},
			schema{"type": "string", "minLength": r.IntN(5), "maxLength": 4 + r.IntN(9)},
			schema{"type": "string", "pattern": []string{`^[a-f]{2,4}-\d+$`, `^(on|off)$`, `^["\\é]{3}$`}[r.IntN(3)]},
			schema{"type": "string", "format": []string{"date", "time", "date-time", "uuid", "ipv4"}[r.IntN(5)]})
	case 5:
		return pick(
			schema{"type": "integer", "minimum": low, "maximum": low + r.IntN(2000)},
			schema{"type": "integer", "exclusiveMinimum": low, "exclusiveMaximum": 100, "multipleOf": 1 + r.IntN(7)},
			schema{"type": "number", "minimum": float64(low) / 8, "exclusiveMaximum": float64(low+1+r.IntN(30)) / 8},
			schema{"type": "number"})
	case 6:
		return pick(schema{"enum": []any{"red", "<s>", "a\nb", low, nil, []int{1}}}, schema{"const": schema{"k": low}})
	}
	return pick(schema{"type": "boolean"}, schema{"type": []string{"integer", "null"}}, schema{})
}

func randomSchemas(r *rand.Rand, n int) (all []json.RawMessage) {
	tree := schema{"type": "object", "additionalProperties": false, "properties": schema{"kids": schema{"type": "array", "items": schema{"$ref": "#/$defs/tree"}}}}
	for range n {
		root := schema{"type": "object", "properties": schema{"a": randomSchema(r, 3), "b": randomSchema(r, 2)}, "required": []string{"a", "b"}}
		if r.IntN(3) == 0 {
			root = randomSchema(r, 3)
		}
		root["$defs"] = schema{"tree": tree}
		text, _ := json.Marshal(root)
		all = append(all, text)
	}
	return all
}

func readSchemas(t *testing.T, path string) (all []json.RawMessage) {
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	must(t, err)
	for lines := json.NewDecoder(unzipped); lines.More(); {
		var line struct{ Schema json.RawMessage }
		must(t, lines.Decode(&line))
		all = append(all, line.Schema)
	}
	return all
}

// ecmaPattern gives the validator JSON Schema's own dialect of patterns.
type ecmaPattern struct{ *regexp2.Regexp }

func (p ecmaPattern) MatchString(s string) bool {
	matches, _ := p.Regexp.MatchString(s)
	return matches
}

func newValidator(text json.RawMessage) (*jsonschema.Schema, error) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(string(text)))
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	compiler.UseRegexpEngine(func(pattern string) (jsonschema.Regexp, error) {
		compiled, err := regexp2.Compile(pattern, regexp2.ECMAScript|regexp2.Unicode)
		return ecmaPattern{compiled}, err
	})
	if err := cmp.Or(err, compiler.AddResource("mem:///schema.json", document)); err != nil {
		return nil, err
	}
	return compiler.Compile("mem:///schema.json")
}

// tallies counts what became of the schemas and their replies.
type tallies struct{ refused, unjudged, finished, cut int }

// sampleUnder has a random model write two replies under each schema, and validates those that finish.
func sampleUnder(t *testing.T, tokenizer string, schemas []json.RawMessage) (counts tallies) {
	s, server := withTokenizer(t, tokenizer, options.Options{})
	// A random model would seldom close a string or a list, so it is nudged to.
	bias := map[int]int{server.eos[0]: 4}
	for id := range server.limits.Vocab {
		if text := string(server.text.tokenizer.Bytes(id)); len(text) == 1 && strings.Contains(`"]},`, text) {
			bias[id] = 4
		}
	}
	var mu sync.Mutex
	var requests errgroup.Group
	requests.SetLimit(32)
	for i, text := range schemas {
		requests.Go(func() error {
			body, _ := json.Marshal(schema{
				"prompt": "Hi", "seed": 2 * i, "n": 2, "max_tokens": structuredContext - 10, "logit_bias": bias,
				"structured_outputs": schema{"json": string(text), "disable_any_whitespace": i%3 == 0},
			})
			got := s.send(completions, string(body))
			validator, unusable := newValidator(text)
			var completion struct{ Choices []reply }
			err := json.Unmarshal(got.Body.Bytes(), &completion)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case got.Code == http.StatusBadRequest && strings.Contains(got.Body.String(), `"param":"structured_outputs.json"`):
				counts.refused++
				t.Logf("schema %d: %.300s", i, got.Body)
				return nil
			case got.Code != http.StatusOK || err != nil:
				t.Errorf("schema %d: status %d: %.300s", i, got.Code, got.Body)
			case unusable != nil:
				counts.unjudged++
				return nil
			}
			for _, r := range completion.Choices {
				if r.Finish != "stop" {
					counts.cut++
					continue
				}
				counts.finished++
				value, err := jsonschema.UnmarshalJSON(strings.NewReader(r.Text))
				if err = cmp.Or(err, validator.Validate(value)); err != nil {
					t.Errorf("schema %d, %.500s\ngave %q: %.500v", i, text, r.Text, err)
				}
			}
			return nil
		})
	}
	must(t, requests.Wait())
	t.Logf("%d schemas with %s's tokenizer: %+v", len(schemas), tokenizer, counts)
	return counts
}

func TestFinishedRepliesSatisfyTheirSchemas(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, tokenizer := range []string{"llama2", "llama3"} {
		if got := sampleUnder(t, tokenizer, randomSchemas(random, 200)); got.refused+got.unjudged > 0 || got.finished < 9*got.cut {
			t.Errorf("%s: %+v; want every schema judged, and nine replies in ten finished", tokenizer, got)
		}
	}
	if *schemasFile != "" {
		if got := sampleUnder(t, "llama2", readSchemas(t, *schemasFile)); got.finished <= got.cut {
			t.Errorf("%+v; want most replies finished", got)
		}
	}
}
