package tokenizer

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func seed(f *testing.F, path string) []byte {
	data, err := os.ReadFile("testdata/" + path)
	if err != nil {
		f.Fatal(err)
	}
	return data
}

// exercise checks that whatever loads can also be used.
func exercise(t *testing.T, l layout, contents ...[]byte) {
	tok, err := l.load(contents, &config{})
	if err != nil {
		return
	}
	ids, _ := tok.Encode("<s> It's  12 ab😀\n</s>", true)
	if slices.ContainsFunc(ids, func(id int) bool { return tok.Token(id) == "" }) {
		t.Errorf("%v has an id that is not in the vocabulary", ids)
	}
	if text := tok.Decode(append(ids, 0, tok.Size()-1), false); !utf8.ValidString(text) {
		t.Errorf("%q is not UTF-8", text)
	}
}

func FuzzTokenizerJSON(f *testing.F) {
	for _, style := range []string{"llama3", "phi3", "assorted_bytes", "assorted_characters"} {
		whole := seed(f, style+"/tokenizer.json")
		pipeline, _, _ := strings.Cut(string(whole), `"vocab"`)
		f.Add([]byte(pipeline + `"vocab": {"a": 0, "b": 1, "a\u0062": 2}, "merges": ["a b", ["a", "b"]]}}`))
	}
	f.Add(seed(f, "wordpiece/tokenizer.json"))
	f.Add(seed(f, "unigram/tokenizer.json"))
	f.Fuzz(func(t *testing.T, data []byte) { exercise(t, layouts[0], data) })
}

func FuzzSentencePiece(f *testing.F) {
	f.Add(seed(f, "sentencepiece/tokenizer.model"))
	f.Add([]byte("\x0a\x03\x0a\x01a\x0a\x04\x0a\x02aa\x12\x02\x18\x02\x1a\x00"))
	f.Fuzz(func(t *testing.T, data []byte) { exercise(t, layouts[1], data) })
}

func FuzzVocabAndMerges(f *testing.F) {
	f.Add([]byte(`{"a": 0, "b": 1, "ab": 2}`), []byte("#version: 0.2\na b\n"))
	f.Fuzz(func(t *testing.T, vocab, merges []byte) { exercise(t, layouts[2], vocab, merges) })
}

func TestScannersMatchTheirExpressions(t *testing.T) {
	parts := func(scan scanner, text string) (parts []string) {
		err := scan(text, new(budgetFor(text)), func(part string, matched bool) error {
			parts = append(parts, fmt.Sprint(part, matched))
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		return parts
	}
	random := rand.New(rand.NewPCG(1, 2))
	chars := []rune("''sStlLrev   \n\r\t\u3000é1٣.\u0301😀")
	for _, expr := range []string{gpt2Regex, llama3Regex, qwen2Regex} {
		quick, _ := pattern{Regex: expr}.compile()
		general, err := scanRegex(expr)
		if err != nil {
			t.Fatal(err)
		}
		for range 5000 {
			text := make([]rune, random.IntN(12))
			for i := range text {
				text[i] = chars[random.IntN(len(chars))]
			}
			if got, want := parts(quick, string(text)), parts(general, string(text)); !slices.Equal(got, want) {
				t.Fatalf("%s on %q: got %q, want %q", expr, string(text), got, want)
			}
		}
	}
}

// The words are those of the tokenizers library's Split.
func TestBLOOMPattern(t *testing.T) {
	split, err := compileSplitter(&component{Type: "Split", Pattern: pattern{Regex: ` ?[^(\s|[.,!?…。，、।۔،])]+`}, Behavior: "Isolated"})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	err = split("Hi, you (a|b) [c]…  d。", true, new(budgetFor("")), func(word string) error {
		got = append(got, word)
		return nil
	})
	if want := []string{"Hi", ",", " you", " (", "a", "|", "b", ")", " [c]", "… ", " d", "。"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
