package lark

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// Each grammar has texts that Lark's own parser accepts, and texts that it rejects.
var samples = []struct {
	grammar string
	yes, no []string
}{
	{
		"// An edit.\n?start: \"BEGIN\" LF edit+ \"END\" LF?\n\nedit: \"add \" path LF line* -> add\n  // Or else:\n  | \"rm \" path LF\n" +
			"path: /[^\\/\\n]+/ # No folders.\nline: (\"+\" | \"//\") /.+/ LF\n%import common.LF\n",
		[]string{"BEGIN\nrm a\nEND", "BEGIN\nadd é\n+x\n//y\nrm b\nEND\n"},
		[]string{"BEGIN\nEND", "BEGIN\nrm a/b\nEND", "BEGIN\nrm a\n+x\nEND"},
	},
	{`start: "a.b"i ["x" | "y"] "z"~2..3 "!"~1`, []string{"A.bzz!", "a.Byzzz!"}, []string{"axbzz!", "a.bxyzz!", "a.bz!", "a.bzzzz!"}},
	{"start: X+ \"\\t\\u00e9\\\"\\d\"\nX.2: \"a\"..\"c\"", []string{"abc\té\"\\d"}, []string{"d\té\"\\d", "a\té\"1"}},
	{`start: /a.|[.]/s /b./i`, []string{"a\nB1", ".b1"}, []string{"a\nb\n", "xb1", "a1"}},
	{
		"start: N \" \" WORD \" \" ESCAPED_STRING\n%import common.SIGNED_NUMBER -> N\n%import common (WORD, ESCAPED_STRING)",
		[]string{`-1.5e3 ab "\""`, `7 Z ""`, `.5 a "b"`},
		[]string{`1e a ""`, `1 a1 ""`, `1 a """`},
	},
}

func TestAnExpressionMatchesItsGrammarsTexts(t *testing.T) {
	for _, c := range samples {
		expression, err := Regexp(c.grammar)
		if err != nil {
			t.Fatalf("%s: %v", c.grammar, err)
		}
		whole := regexp.MustCompile("^" + strings.ReplaceAll(expression, `\u{`, `\x{`) + "$")
		for i, text := range append(c.yes, c.no...) {
			if want := i < len(c.yes); whole.MatchString(text) != want {
				t.Errorf("%s matches %q: %v", expression, text, !want)
			}
		}
	}
}

func TestWhatHasNoExpressionIsRefusedByName(t *testing.T) {
	doubling := "start: r0\nr40: \"\"\n"
	for i := range 40 {
		doubling += fmt.Sprintf("r%d: r%d r%[2]d\n", i, i+1)
	}
	for grammar, want := range map[string]string{
		"start: a\na: \"(\" start \")\" | \"x\"": `"start" refers to itself`,
		"start: \"a\"\n%ignore \" \"":            "%ignore is not supported",
		"%import python.NAME":                    "only for the terminals of common",
		"%import common.C_COMMENT":               "common.C_COMMENT is not supported",
		"start: \"a\"\nstart: \"b\"":             "defined twice",
		"":                                       `"start" is not defined`,
		`root ::= "a"`:                           `":" is out of place`,
		`start "a"`:                              "expected a rule",
		`| "a"`:                                  "begins with |",
		`start: ("a"]`:                           `"]" is out of place`,
		`start: ["a"`:                            "a ] is missing",
		`start: "a"+?`:                           `"?" is out of place`,
		`start: "ab".."c"`:                       "one character",
		`start: /a)|(b/`:                         "lacks its other half",
		`start: /a/x`:                            "the flag x",
		doubling:                                 "more than the limit of 64 KiB",
		strings.Repeat(" ", MaxBytes+1):          "the limit is 64 KiB",
	} {
		if _, err := Regexp(grammar); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", grammar, err, want)
		}
	}
}

func FuzzRegexp(f *testing.F) {
	for _, c := range samples {
		f.Add(c.grammar)
	}
	f.Fuzz(func(t *testing.T, grammar string) {
		expression, err := Regexp(grammar)
		if err != nil {
			return
		}
		if _, err := Group(expression, ""); err != nil {
			t.Errorf("%q gives %s: %v", grammar, expression, err)
		}
	})
}
