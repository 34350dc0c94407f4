package grammar

import (
	"errors"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// The test vocabulary has every byte at its own id, then an end token, two special tokens, and pieces.
const endToken, openToken, closeToken = 256, 257, 258

var pieces = []string{
	`{"`, `":`, `":"`, `": "`, `","`, `", "`, `"}`, `"]`, `},{`, `[]`, `{}`, `}}`, `]}`, `""`, "\n  ", "    ", ",\n", `\"`, `\n`, `\u`,
	`\ud83d`, `\ude00`, `\u0061`, "true", "false", "null", "00", "12", "999", "0.", ".5", "-1", "e+", "ab", "ab", "abc", "name", " the",
	"hello world", "<tool", "_call>", "</", "é", "日本", "😀", "a\xe6", "\xe6\x97", "\x97\xa5", "\xa5\"", "\xa5\xe6", "\xf0\x9f", "\x98\x80",
	"\xed\xa0", "\xc0\x80", "a\xff", "\u2028", strings.Repeat("x", sliceLength), strings.Repeat("x", sliceLength+1), "",
}

var testVocabulary = NewVocabulary(closeToken+1+len(pieces), func(id int) ([]byte, bool) {
	switch {
	case id < endToken:
		return []byte{byte(id)}, false
	case id <= closeToken:
		return []byte("<special>"), true
	}
	return []byte(pieces[id-closeToken-1]), false
}, []int{endToken})

func mustCompile(t testing.TB, e Expr) *Grammar {
	t.Helper()
	g, err := Compile(t.Context(), e, testVocabulary)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// feed advances a byte at a time, and returns how many bytes were taken.
func feed(m *Matcher, text string) int {
	for i := range len(text) {
		if m.Advance(int(text[i])) != nil {
			return i
		}
	}
	return len(text)
}

func accepts(g *Grammar, text string) bool {
	m := g.Start()
	return feed(m, text) == len(text) && m.Advance(endToken) == nil
}

func fullMask(v *Vocabulary) []uint32 { return slices.Repeat([]uint32{^uint32(0)}, (v.Size()+31)/32) }

// allowed lists the tokens of a matcher's mask.
func allowed(m *Matcher) (tokens []int) {
	mask := fullMask(m.vocabulary)
	m.Restrict(mask)
	for i, word := range mask {
		for ; word != 0; word &= word - 1 {
			tokens = append(tokens, 32*i+bits.TrailingZeros32(word))
		}
	}
	return tokens
}

// tried lists the tokens that Advance takes, each by itself.
func tried(m *Matcher) (tokens []int) {
	for token := range m.vocabulary.Size() {
		if fork := *m; fork.Advance(token) == nil {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// sample walks the masks at random, and leans ever more towards the tokens that close things. It fails the test at a
// dead end, and checks some of the masks against Advance.
func sample(t testing.TB, g *Grammar, random *rand.Rand, steps int) (text string, finished bool) {
	t.Helper()
	m := g.Start()
	for step := range steps {
		tokens := allowed(m)
		if m.cursor.exhausted() {
			break
		}
		if len(tokens) == 0 {
			t.Fatalf("a dead end after %q", text)
		}
		if random.IntN(32) == 0 && !slices.Equal(tokens, tried(m)) {
			t.Fatalf("after %q the mask is %v, but Advance takes %v", text, tokens, tried(m))
		}
		token := tokens[random.IntN(len(tokens))]
		if random.IntN(steps) < steps/5+2*step {
			closers := slices.DeleteFunc(tokens, func(token int) bool {
				return token != endToken && (token > 127 || !strings.ContainsRune(`"]},:@.`, rune(token)))
			})
			if i := slices.IndexFunc(closers, func(c int) bool { return c == ']' || c == '}' }); i >= 0 && closers[0] != '"' && step > steps/8 {
				token = closers[i]
			} else if len(closers) > 0 {
				token = closers[random.IntN(len(closers))]
			}
		}
		if err := m.Advance(token); errors.Is(err, errWork) {
			break
		} else if err != nil {
			t.Fatalf("after %q: %v", text, err)
		}
		if token == endToken {
			return text, true
		}
		text += g.vocabulary.text[token]
	}
	return text, false
}
