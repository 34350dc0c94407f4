package grammar

import (
	"math/rand/v2"
	"strings"
	"testing"
)

const arithmetic = `
# Both rules are left-recursive.
root ::= root ("+" | "-") term | term
term ::= term "*" atom
       | atom
atom ::= [0-9]+ | "(" root ")"  # A comment.
`

func TestGBNF(t *testing.T) {
	deep := func(opening, middle, closing string) string {
		return strings.Repeat(opening, 300) + middle + strings.Repeat(closing, 300)
	}
	for name, c := range map[string]textCase{
		"arithmetic": {GBNF(arithmetic), list("1", "1+2*(3-45)", deep("(", "1", ")")), list("", "1+", "(1", "1)", "()")},
		"escapes": {
			GBNF(`root ::= "\x41\u00e9\U0001F600\n\"\\#" [\]\-a-c#^] [^"\x00-\x1f] [a-] .`),
			list("Aé😀\n\"\\#]日-\n", "Aé😀\n\"\\#-xaa"), list("Aé😀\n\"\\#dxaa", "Aé😀\n\"\\#]\"aa"),
		},
		"counts":            {GBNF(`root ::= "a"{2} "b"{1,} "c"{ 0 , 2 } "d"{,1}`), list("aab", "aabbbccd"), list("ab", "aa", "aabccc", "aabdd")},
		"empty alternative": {GBNF("root ::= my-rule_2 \"!\"\r\nmy-rule_2 ::= | \"a\" my-rule_2"), list("!", "aa!"), list("a")},
		"endless branch":    {GBNF(`root ::= "a" loop | "b"  loop ::= "a" loop`), list("b"), list("a", "aa")},
		"palindromes":       {GBNF(`root ::= "a" root "a" | "b" root "b" | [ab]?`), list("abba", "ababa", deep("a", "b", "a")), list("ab", "abab")},
		// A parser that kept each stack by itself would have 2^300 of them.
		"ambiguous nesting": {GBNF(`root ::= "(" root ")" | "(" root "]" | "x"`), list(deep("((", "x", ")]")), list(deep("(", "x", "))"))},
		"ambiguous sums":    {GBNF(`root ::= root "+" root | "1"`), list("1" + strings.Repeat("+1", 200)), list("1++1")},
		"ambiguous repeats": {GBNF(`root ::= (("a"*)* "a"?)+ "b"`), list(strings.Repeat("a", 5000) + "b"), list("a")},
	} {
		t.Run(name, c.check)
	}
}

// derives decides by brute force whether a grammar's first rule derives a text. In a rule, a digit names another rule.
func derives(rules [][]string, text string) bool {
	type span struct{ rule, from, to int }
	known := map[span]bool{}
	var spells func(symbols string, from, to int) bool
	spells = func(symbols string, from, to int) bool {
		if symbols == "" {
			return from == to
		}
		if symbols[0] >= 'a' {
			return from < to && text[from] == symbols[0] && spells(symbols[1:], from+1, to)
		}
		for middle := from; middle <= to; middle++ {
			if known[span{int(symbols[0] - '0'), from, middle}] && spells(symbols[1:], middle, to) {
				return true
			}
		}
		return false
	}
	for count := -1; count < len(known); {
		count = len(known)
		for rule, alternatives := range rules {
			for from := range len(text) + 1 {
				for to := from; to <= len(text); to++ {
					for _, symbols := range alternatives {
						if spells(symbols, from, to) {
							known[span{rule, from, to}] = true
						}
					}
				}
			}
		}
	}
	return known[span{0, 0, len(text)}]
}

func TestRandomGrammars(t *testing.T) {
	texts := []string{""}
	for i := 0; len(texts[i]) < 4; i++ {
		texts = append(texts, texts[i]+"a", texts[i]+"b")
	}
	spell := strings.NewReplacer("a", ` "a"`, "b", ` "b"`, "0", " root", "1", " one", "2", " two")
	compiled := 0
	for seed := range uint64(200) {
		m := schemaMaker{rand.New(rand.NewPCG(seed, 0))}
		rules, source := make([][]string, 3), ""
		for i := range rules {
			rules[i] = make([]string, 1+m.IntN(3))
			for j := range rules[i] {
				for range m.IntN(4) {
					rules[i][j] += m.pick("a", "b", "a", "b", "0", "1", "2")
				}
			}
			source += spell.Replace(string(rune('0'+i)) + " ::=" + strings.Join(rules[i], " |") + "\n")
		}
		g, err := Compile(t.Context(), GBNF(source), testVocabulary)
		if err != nil && strings.Contains(err.Error(), "left recursion") {
			continue
		}
		for _, text := range texts {
			if got := g != nil && masksAllow(g, text); got != derives(rules, text) {
				t.Fatalf("%q: %v (%v) under\n%s", text, got, err, source)
			}
		}
		if g != nil {
			compiled++
			sample(t, g, m.Rand, 30)
		}
	}
	if compiled < 100 {
		t.Errorf("only %d grammars compiled", compiled)
	}
}

func FuzzGBNF(f *testing.F) {
	for _, seed := range list(arithmetic, `root ::= ("a" | [^b-d\n]){2,5} .? x* x ::= "\u00e9" root?`, `root ::= a a ::= root`, `root ::= "\x`, `root ::= (=`) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if g, err := Compile(t.Context(), GBNF(source), testVocabulary); err == nil {
			if text, finished := sample(t, g, rand.New(rand.NewPCG(1, 2)), 30); finished && !accepts(g, text) {
				t.Errorf("%q is accepted by tokens, but not by bytes", text)
			}
		}
	})
}
