package tokenizer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"
)

// matches gives the spans that a scanner visits as matches.
func matches(scan scanner, text string, b budget) (spans [][]int, err error) {
	at := 0
	err = scan(text, &b, func(part string, matched bool) error {
		if matched && at < len(text) {
			spans = append(spans, []int{at, at + len(part)})
		}
		at += len(part)
		return nil
	})
	return spans, err
}

func randomExpression(random *rand.Rand, depth int) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var expr strings.Builder
	for range 1 + random.IntN(3) {
		switch kind := random.IntN(10); {
		case kind == 0:
			expr.WriteString(pick("^", "$", `\b`, `\B`, `\A`, `\z`, `\Z`, "|", "|", "|"))
			continue
		case kind == 1 && depth > 0:
			expr.WriteString(pick("(?=", "(?!", "(?<=", "(?<!") + randomExpression(random, depth-1) + ")")
			continue
		case kind < 4 && depth > 0:
			expr.WriteString(pick("(", "(?:", "(?i:", "(?>") + randomExpression(random, depth-1) + pick("a", `\s`, "|é") + ")")
		default:
			expr.WriteString(pick("a", "b", "ab", "é", ".", "[^a]", `\s`, `\S`, `\p{L}`, `[\p{Lu}\d]`))
		}
		expr.WriteString(pick("", "", "", "?", "*", "+", "{2}", "{1,3}", "??", "*?", "+?", "{1,2}?"))
	}
	return expr.String()
}

// regexp2's own matcher is the reference.
func TestRegexMatchesAsRegexp2Does(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	expressions := []string{gpt2Regex, llama3Regex, bloomFlat, `(.)\1+`, `(a|ab)+ \1`, `\d{1,3}(?=(?:\d{3})*\b)`, `\s+$`, `(?:a*)*b`}
	for range 1500 {
		expressions = append(expressions, randomExpression(random, 2))
	}
	chars := []rune("aaabbA1 \néÉ'")
	for _, expr := range expressions {
		scan, err := scanRegex(expr)
		if err != nil {
			t.Fatalf("%s: %v", expr, err)
		}
		reference := regexp2.MustCompile(expr, regexp2.Multiline)
		for range 30 {
			runes := make([]rune, 1+random.IntN(9))
			for i := range runes {
				runes[i] = chars[random.IntN(len(chars))]
			}
			text := string(runes)
			want, _ := reference.FindAllStringIndex(text, -1)
			// A scanner stops at the end of the text, where only an empty match could be.
			want = slices.DeleteFunc(want, func(span []int) bool { return span[0] == len(text) })
			got, err := matches(scan, text, budgetFor(text))
			if err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
				t.Fatalf("%s on %q: got %v, %v; want %v", expr, text, got, err, want)
			}
		}
	}
}

func TestBacktrackingIsBoundedBySteps(t *testing.T) {
	long := strings.Repeat("a", 1<<20)
	for expr, text := range map[string]string{
		`(a|aa)+$`:        long[:100] + "b",
		`(?!(a|aa)+$)a`:   long[:100] + "b",
		`a*?.*?a*?\d`:     long,
		`.(?=.*\d)`:       long,
		`(?:a[a-z]|b)+\d`: long,
	} {
		scan, err := scanRegex(expr)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := matches(scan, text, budget{2_000_000}); err == nil || !strings.Contains(err.Error(), "backtracks too much") {
			t.Errorf("%s: got %v", expr, err)
		}
	}
}

// So a real pattern passes on a text of any length.
func TestRealPatternsKeepToTheStepsForEachByte(t *testing.T) {
	const (
		upper, lower = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
		lead, ending = `[^\r\n\p{L}\p{N}]?`, `(?i:'s|'t|'re|'ve|'m|'ll|'d)?`
		o200k        = lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" + ending +
			`|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	)
	for _, expr := range []string{o200k, llama3Regex, `\s+$`} {
		scan, err := scanRegex(expr)
		if err != nil {
			t.Fatal(err)
		}
		for _, unit := range []string{" ", "A", "中", "\t1", "\n.", "It's 12. "} {
			text := strings.Repeat(unit, 20_000) + "x"
			if _, err := matches(scan, text, budget{stepsPerByte * len(text)}); err != nil {
				t.Errorf("%s on a run of %q: %v", expr, unit, err)
			}
		}
	}
}
