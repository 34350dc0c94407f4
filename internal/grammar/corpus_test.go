package grammar

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"testing"
)

var corpusPath = flag.String("schemas", "", "MaskBench's cases, as gzipped JSON lines")

type corpusCase struct {
	Name   string
	Schema json.RawMessage
	Tests  []struct {
		Valid bool
		Data  json.RawMessage
	}
}

func readCorpus(t *testing.T) (cases []corpusCase) {
	if *corpusPath == "" {
		t.Skip("needs -schemas")
	}
	file, err := os.Open(*corpusPath)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	lines, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	for decoder := json.NewDecoder(lines); decoder.More(); {
		var c corpusCase
		if err := decoder.Decode(&c); err != nil {
			t.Fatal(err)
		}
		cases = append(cases, c)
	}
	return cases
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// unescape spells an instance's strings as MaskBench does, with no escape that is not needed.
func unescape(data []byte) string {
	return string(jsonString.ReplaceAllFunc(data, func(quoted []byte) []byte {
		var text string
		if json.Unmarshal(quoted, &text) != nil {
			return quoted
		}
		var out bytes.Buffer
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(text)
		return bytes.TrimSpace(out.Bytes())
	}))
}

// A schema passes if it compiles, and accepts exactly its valid instances.
func TestCorpus(t *testing.T) {
	cases := readCorpus(t)
	passed, valid, invalid, reasons := 0, 0, 0, map[string]int{}
	keyword := regexp.MustCompile(`"[^"]*"`)
	for _, c := range cases {
		g, err := Compile(t.Context(), JSONSchema(c.Schema, JSONOptions{}), testVocabulary)
		if err != nil {
			t.Logf("%s: %v", c.Name, err)
			reasons["refused: "+cmp.Or(keyword.FindString(err.Error()), err.Error())]++
			continue
		}
		whole := true
		for _, test := range c.Tests {
			text := unescape(test.Data)
			if test.Valid {
				valid++
			} else {
				invalid++
			}
			if ok := accepts(g, text); ok && !test.Valid {
				t.Errorf("%s: accepted the invalid %.300s", c.Name, text)
			} else if !ok && test.Valid && whole {
				at := feed(g.Start(), text)
				t.Logf("%s: rejected a valid instance at %q | %.30q", c.Name, text[max(0, at-50):at], text[at:])
				whole = false
			}
		}
		if whole {
			passed++
		} else {
			reasons["a valid instance is rejected"]++
		}
	}
	for _, reason := range slices.SortedFunc(maps.Keys(reasons), func(a, b string) int { return reasons[b] - reasons[a] }) {
		t.Logf("%4d %s", reasons[reason], reason)
	}
	t.Logf("%d of %d schemas pass; those that compile have %d valid and %d invalid instances", passed, len(cases), valid, invalid)
	if 100*passed < 80*len(cases) {
		t.Error("fewer than 80% of the schemas pass")
	}
}

func TestCorpusSamples(t *testing.T) {
	const walks = 10
	schemas, unchecked, finished := 0, 0, 0
	for i, c := range readCorpus(t) {
		g, err := Compile(t.Context(), JSONSchema(c.Schema, JSONOptions{}), testVocabulary)
		if err != nil {
			continue
		}
		validator, err := newValidator(c.Schema)
		if err != nil {
			t.Logf("%s: the validator refuses it: %.150q", c.Name, err)
			unchecked++
			continue
		}
		schemas++
		t.Run(c.Name, func(t *testing.T) {
			finished += checkSamples(t, g, validator, rand.New(rand.NewPCG(1, uint64(i))), walks, 3000)
		})
	}
	t.Logf("%d of %d walks under %d schemas finished; the validator refuses %d more schemas", finished, walks*schemas, schemas, unchecked)
}
