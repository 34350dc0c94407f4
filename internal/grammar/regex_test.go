package grammar

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func randomPattern(m schemaMaker, depth int) string {
	if depth == 0 {
		return m.pick("a", "b", "ab", ".", `\w`, `\s`, "[^a]", "[a-b]", "é", `\pL`, "(?i:A)", "(?s:.)", "", "^", "$", `\b`, `\B`, "(?m:^)", "(?m:$)", `\n`)
	}
	sub := func() string { return randomPattern(m, m.IntN(depth)) }
	switch m.IntN(3) {
	case 0:
		return "(" + sub() + "|" + sub() + ")"
	case 1:
		return sub() + sub()
	}
	return "(" + sub() + ")" + m.pick("*", "+", "?", "{2}", "{1,3}", "*?")
}

// For every short text, the grammar accepts what Go's regexp matches, and its masks allow the way there. Walks through
// the masks show the converse: they never meet a dead end, and finish only with a match.
func TestRegexAgainstRegexp(t *testing.T) {
	texts := []string{""}
	for i := 0; utf8.RuneCountInString(texts[i]) < 4; i++ {
		for _, char := range "ab é\n" {
			texts = append(texts, texts[i]+string(char))
		}
	}
	matches := 0
	for seed := range uint64(300) {
		m := schemaMaker{rand.New(rand.NewPCG(seed, 0))}
		pattern := randomPattern(m, 4)
		reference := regexp.MustCompile(`\A(?:` + pattern + `)\z`)
		g, err := Compile(t.Context(), Regex(pattern), testVocabulary)
		if err != nil && !strings.Contains(err.Error(), "no text can satisfy") {
			t.Fatalf("%q: %v", pattern, err)
		}
		for _, text := range texts {
			want := reference.MatchString(text)
			if got := g != nil && masksAllow(g, text); got != want {
				t.Fatalf("%q on %q: %v, want %v", pattern, text, got, want)
			} else if want {
				matches++
			}
		}
		for i := 0; i < 5 && g != nil; i++ {
			if text, finished := sample(t, g, m.Rand, 40); finished && !reference.MatchString(text) {
				t.Fatalf("%q allowed %q", pattern, text)
			}
		}
	}
	if matches < 1000 {
		t.Errorf("only %d texts matched", matches)
	}
}

// masksAllow reports whether each byte of a text, and then the end, is in the mask before it.
func masksAllow(g *Grammar, text string) bool {
	m := g.Start()
	has := func(token int) bool {
		mask := fullMask(testVocabulary)
		m.Restrict(mask)
		return mask[token/32]>>(token%32)&1 == 1 && m.Advance(token) == nil
	}
	return !slices.ContainsFunc([]byte(text), func(b byte) bool { return !has(int(b)) }) && has(endToken)
}

func FuzzRegex(f *testing.F) {
	for _, seed := range list(`[a-z]+@\w+\.com`, `(a|b)*a(a|b){3}`, `^\b(?i:straße)$`, `\u00e9\Q[\E]`, `(?=a)`, `[^\x00-\x{10FFFF}]`, `[]a][[:alpha:].]\1`) {
		f.Add(seed, "a")
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		g, err := Compile(t.Context(), Regex(pattern), testVocabulary)
		reference, referenceErr := regexp.Compile(pattern)
		if err != nil {
			return
		}
		walked, finished := sample(t, g, rand.New(rand.NewPCG(1, 2)), 40)
		if referenceErr != nil || !utf8.ValidString(text) {
			return
		}
		reference.Longest()
		whole := func(text string) bool { return slices.Equal(reference.FindStringIndex(text), []int{0, len(text)}) }
		if finished && !whole(walked) || accepts(g, text) != whole(text) {
			t.Errorf("regexp disagrees on %q or %q", walked, text)
		}
	})
}
