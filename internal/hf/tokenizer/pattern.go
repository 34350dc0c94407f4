package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2/syntax"
)

// A pattern is a literal string or a regular expression.
type pattern struct{ String, Regex string }

// A scanner visits all of text in order, as parts that match and parts between them.
type scanner func(text string, b *budget, visit func(part string, matched bool) error) error

// The expressions that nearly every model uses have scanners of their own,
// which take linear time and are tested against the general engine.
const (
	gpt2Regex   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Regex = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen2Regex  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// qwen35Regex is qwen2Regex, with combining marks counted as letters.
const qwen35Regex = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`

// BLOOM's expression, which other tokenizers have copied, has a set within a set. The flat one means the same.
const (
	bloomRegex = ` ?[^(\s|[.,!?…。，、।۔،])]+`
	bloomFlat  = ` ?[^(\s|.,!?…。，、।۔،)]+`
)

func (p pattern) compile() (scanner, error) {
	switch p.Regex {
	case gpt2Regex:
		return scanWords(gpt2Word), nil
	case llama3Regex:
		return scanWords(func(text string) int { return llama3Word(text, 3) }), nil
	case qwen2Regex:
		return scanWords(func(text string) int { return llama3Word(text, 1) }), nil
	case bloomRegex:
		return scanRegex(bloomFlat)
	case "":
		if p.String == "" {
			return nil, errors.New("a pattern is empty")
		}
		return scanString(p.String), nil
	}
	return scanRegex(p.Regex)
}

func scanRegex(expr string) (scanner, error) {
	if len(expr) > maxPattern {
		return nil, fmt.Errorf("a pattern has %d bytes, more than the limit of %d", len(expr), maxPattern)
	}
	if part := foreignSyntax(expr); part != "" {
		return nil, unsupported("pattern syntax", part)
	}
	tree, err := syntax.Parse(expr, syntax.ParseOptions{RegexOptions: syntax.Multiline})
	if err != nil {
		return nil, fmt.Errorf("a pattern is not supported: %w", err)
	}
	re, err := compileRegex(tree)
	return func(text string, b *budget, visit func(string, bool) error) error {
		return scanSpans(text, func(part string, matched bool) error {
			if b.steps < 0 {
				return fmt.Errorf("the tokenizer's pattern %.60q backtracks too much on this text", expr)
			}
			return visit(part, matched)
		}, re.spans(text, b))
	}, err
}

// foreignSyntax finds what regexp2 accepts, but reads otherwise than the tokenizers library's
// Oniguruma does: a set within a set, an intersection of sets, and a + after a count.
func foreignSyntax(expr string) string {
	inSet := false
	for _, part := range regexp.MustCompile(`(?s)\\[pPx]\{[^}]*\}|\\.|&&|\{[\d,]+\}\+|\[\^?\]?|\]`).FindAllString(expr, -1) {
		switch {
		case inSet && (part[0] == '[' || part == "&&"), !inSet && part[0] == '{':
			return part
		case part[0] == '[', part == "]":
			inSet = part[0] == '['
		}
	}
	return ""
}

func scanString(literal string) scanner {
	return func(text string, _ *budget, visit func(string, bool) error) error {
		return scanSpans(text, visit, func(from int) (int, int) {
			i := strings.Index(text[from:], literal)
			if i < 0 {
				return -1, -1
			}
			return from + i, from + i + len(literal)
		})
	}
}

// scanRunes matches single characters.
func scanRunes(match func(rune) bool) scanner {
	return func(text string, _ *budget, visit func(string, bool) error) error {
		return scanSpans(text, visit, func(from int) (int, int) {
			i := strings.IndexFunc(text[from:], match)
			if i < 0 {
				return -1, -1
			}
			_, size := utf8.DecodeRuneInString(text[from+i:])
			return from + i, from + i + size
		})
	}
}

// scanWords matches everywhere. word gives the length of the match that opens a text.
func scanWords(word func(text string) int) scanner {
	return func(text string, _ *budget, visit func(string, bool) error) error {
		return scanSpans(text, visit, func(from int) (int, int) { return from, from + word(text[from:]) })
	}
}

// scanSpans visits the matches that next finds, until it gives -1, and the gaps around them.
func scanSpans(text string, visit func(string, bool) error, next func(from int) (start, end int)) error {
	for done := 0; done < len(text); {
		start, end := next(done)
		if start < 0 {
			return visit(text[done:], false)
		}
		if start > done {
			if err := visit(text[done:start], false); err != nil {
				return err
			}
		}
		if err := visit(text[start:end], true); err != nil {
			return err
		}
		done = end
	}
	return nil
}

// A class is one of the four kinds of character that those expressions tell apart.
type class int

const (
	none class = iota // the end of the text
	letter
	number
	space
	other
)

// classOf gives the class and size of text's first character.
func classOf(text string) (class, int) {
	r, size := utf8.DecodeRuneInString(text)
	switch {
	case size == 0:
		return none, 0
	case unicode.IsLetter(r):
		return letter, size
	case unicode.IsSpace(r):
		return space, size
	case unicode.IsNumber(r):
		return number, size
	}
	return other, size
}

// runEnd gives the end of a run of up to limit characters of class c, from text[at].
func runEnd(text string, at int, c class, limit int) int {
	for range limit {
		next, size := classOf(text[at:])
		if next != c {
			break
		}
		at += size
	}
	return at
}

// gpt2Word gives the length of gpt2Regex's match at the start of text.
func gpt2Word(text string) int {
	if n := contraction(text, func(a, b string) bool { return a == b }); n > 0 {
		return n
	}
	at := 0
	if text[0] == ' ' {
		at = 1
	}
	if c, _ := classOf(text[at:]); c != space && c != none {
		return runEnd(text, at, c, len(text))
	}
	return spareLast(text, runEnd(text, 0, space, len(text)))
}

// llama3Word is gpt2Word for llama3Regex and qwen2Regex, which differ in the digits of a number.
func llama3Word(text string, digits int) int {
	if n := contraction(text, strings.EqualFold); n > 0 {
		return n
	}
	first, size := classOf(text)
	second, _ := classOf(text[size:])
	switch {
	case first == number:
		return runEnd(text, 0, number, digits)
	case first == letter, second == letter && text[0] != '\r' && text[0] != '\n':
		return runEnd(text, size, letter, len(text))
	case first == other, second == other && text[0] == ' ':
		end := runEnd(text, size, other, len(text))
		return len(text) - len(strings.TrimLeft(text[end:], "\r\n"))
	}
	end := runEnd(text, 0, space, len(text))
	if i := strings.LastIndexAny(text[:end], "\r\n"); i >= 0 {
		return i + 1
	}
	return spareLast(text, end)
}

// contraction gives the length of an English ending such as 'll at the start of text, or 0.
func contraction(text string, equal func(a, b string) bool) int {
	if text[0] != '\'' {
		return 0
	}
	for _, ending := range []string{"s", "t", "re", "ve", "m", "ll", "d"} {
		end := runEnd(text, 1, letter, len(ending))
		if equal(text[1:end], ending) {
			return end
		}
	}
	return 0
}

// spareLast is \s+(?!\S)|\s+ for the white space text[:end]: it leaves the last character to a following word.
func spareLast(text string, end int) int {
	if _, size := utf8.DecodeLastRuneInString(text[:end]); size < end && end < len(text) {
		return end - size
	}
	return end
}
