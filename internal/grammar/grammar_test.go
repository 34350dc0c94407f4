package grammar

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A textCase lists texts that an Expr must accept and reject.
type textCase struct {
	expr           Expr
	accept, reject []string
}

func (c textCase) check(t *testing.T) {
	g := mustCompile(t, c.expr)
	for _, text := range c.accept {
		if !accepts(g, text) {
			t.Errorf("rejected %q, after %d bytes", text, feed(g.Start(), text))
		}
	}
	for _, text := range c.reject {
		if accepts(g, text) {
			t.Errorf("accepted %q", text)
		}
	}
	// Every mask on the way to an accepted text equals trying each token by itself.
	for _, text := range c.accept {
		m := g.Start()
		for i := range min(len(text), 80) {
			if got, want := allowed(m), tried(m); !slices.Equal(got, want) {
				t.Fatalf("after %q the mask is %v, but Advance takes %v", text[:i], got, want)
			}
			feed(m, text[i:i+1])
		}
	}
}

func list(texts ...string) []string { return texts }

func TestExprs(t *testing.T) {
	item := Regex(`\d`)
	for name, c := range map[string]textCase{
		"zero":    {Expr{}, list(""), list("a")},
		"choices": {Choices("yes", "yesterday", "", "日本"), list("yes", "yesterday", "", "日本"), list("ye", "yest", "日", "\xe6\x97")},
		"repeat":  {Sequence(item, Repeat(Sequence(Literal(","), item), 1, 2)), list("1,2", "1,2,3"), list("1", "1,", "1,2,3,4")},
		"repeat of the empty text": {
			Repeat(Optional(Literal("a")), 2, 3), list("", "a", "aaa"), list("aaaa"),
		},
		"a branch that matches nothing": {Choice(Sequence(Literal("a"), Choice()), Literal("b")), list("b"), list("a")},
		"text until": {
			Sequence(TextUntil("<a>", "[b]"), Optional(Literal("<a>1"))),
			list("", "<a", "<<a>1", "x\n\"é[b<a>1"), list("<a>", "<a>2", "[b]", "<a>1<a>1", "\xff", "\xed\xa0\x80"),
		},
	} {
		t.Run(name, c.check)
	}
}

func TestSpecialAndEndTokens(t *testing.T) {
	expect := func(m *Matcher, want ...int) {
		t.Helper()
		if got := allowed(m); !slices.Equal(got, want) || !slices.Equal(tried(m), want) {
			t.Fatalf("the mask is %v and Advance takes %v, want %v", got, tried(m), want)
		}
		if err := m.Advance(want[len(want)-1]); err != nil {
			t.Fatal(err)
		}
	}
	m := mustCompile(t, Sequence(Token(openToken), Token('q'), Optional(Token(closeToken)))).Start()
	expect(m, openToken)
	expect(m, 'q')
	expect(m, endToken, closeToken)
	expect(m, endToken)
	expect(m, endToken)

	// An end token may be the last of the text, but can't cut it short.
	m = mustCompile(t, Choice(Sequence(Token(endToken), Literal("z")), Sequence(Literal("q"), Token(endToken)))).Start()
	expect(m, 'q')
	expect(m, endToken)

	// Neither free text nor a special token's own spelling allows it.
	for _, e := range []Expr{TextUntil(), Literal("<special>")} {
		if tokens := allowed(mustCompile(t, e).Start()); slices.Contains(tokens, openToken) {
			t.Errorf("the mask is %v", tokens)
		}
	}
	for _, token := range []int{-1, testVocabulary.Size(), testVocabulary.Size() - 1} {
		if mustCompile(t, TextUntil()).Start().Advance(token) == nil {
			t.Errorf("took token %d", token)
		}
	}
}

func TestRestrictOnlyClearsBits(t *testing.T) {
	for _, e := range []Expr{Literal("!"), TextUntil()} {
		m := mustCompile(t, e).Start()
		want := append(fullMask(testVocabulary), ^uint32(0))
		m.Restrict(want)
		if want[1]&2 == 0 || want[len(want)-1] != 0 {
			t.Fatalf("the mask is %x", want)
		}
		for size := range len(want) + 1 {
			mask := slices.Repeat([]uint32{0x55555555}, size)
			m.Restrict(mask)
			for i, word := range mask {
				if word != want[i]&0x55555555 {
					t.Fatalf("word %d of %d is %x", i, size, word)
				}
			}
		}
	}
}

// Sequences that share a grammar get the masks that they would alone, even while its cache is being forgotten.
func TestSharingUnderPressure(t *testing.T) {
	e := JSONSchema([]byte(`{"type":"array","minItems":2,"items":{"anyOf":[{"$ref":"#"},{"type":"string","maxLength":40},{"type":"object"}]}}`), JSONOptions{})
	shared := mustCompile(t, e)
	shared.automaton.limit = 64 << 10
	var group sync.WaitGroup
	for seed := range uint64(8) {
		alone := mustCompile(t, e)
		group.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			m, reference := shared.Start(), alone.Start()
			for range 500 {
				tokens := allowed(m)
				if !slices.Equal(tokens, allowed(reference)) {
					t.Error("the masks differ")
					return
				}
				if token := tokens[random.IntN(len(tokens))]; m.Advance(token) != nil || reference.Advance(token) != nil {
					t.Errorf("token %d was refused", token)
				}
			}
		})
	}
	group.Wait()
}

func TestCachedMaskAllocatesNothing(t *testing.T) {
	m, mask := mustCompile(t, TextUntil()).Start(), fullMask(testVocabulary)
	if allocations := testing.AllocsPerRun(100, func() { m.Restrict(mask); feed(m, "a") }); allocations != 0 {
		t.Errorf("%v allocations a token", allocations)
	}
}

// BenchmarkCachedMask times a token inside a string, with a vocabulary of 131,072 and a grammar that all goroutines share.
func BenchmarkCachedMask(b *testing.B) {
	vocabulary := NewVocabulary(1<<17, func(id int) ([]byte, bool) {
		return []byte(strings.TrimRight(string([]rune{' ' + rune(id&63), ' ' + rune(id>>6&63), ' ' + rune(id>>12)}), " ")), false
	}, nil)
	g, err := Compile(b.Context(), JSON(JSONOptions{}), vocabulary)
	if err != nil {
		b.Fatal(err)
	}
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		m, mask := g.Start(), fullMask(vocabulary)
		for token := '"' - ' '; pb.Next(); token = 'A' - ' ' {
			if err := m.Advance(int(token)); err != nil {
				b.Error(err)
			}
			m.Restrict(mask)
		}
	})
}
