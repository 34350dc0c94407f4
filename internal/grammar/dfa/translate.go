package dfa

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// ecmaSpace is what \s means in ECMAScript. In Go it is only ASCII, without the vertical tab.
var ecmaSpace = NewSet(append(SetOf("\t\n\v\f\r \u00a0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"), Range{0x2000, 0x200a})...)

// irregular names the groups that regexp/syntax lacks.
var irregular = []struct{ opening, name string }{
	{"(?=", "lookahead"}, {"(?!", "lookahead"}, {"(?<=", "lookbehind"}, {"(?<!", "lookbehind"},
	{"(?>", "an atomic group"}, {"(?(", "a conditional group"}, {"(?P=", "a backreference"},
}

var (
	ignoresCase = regexp.MustCompile(`\(\?[msU-]*i`)
	wideRange   = regexp.MustCompile(`-(?:\\x\{[[:xdigit:]]{4}|[^\x00-\x{FFF}])`)
)

// translate rewrites a pattern in Go's syntax, and refuses by name what that lacks. It reads \uXXXX in any pattern.
// With ecma, the dot, \s and the corners of classes get the meanings that ECMAScript gives them.
func translate(b *Budget, pattern string, ecma bool) (string, error) {
	var out strings.Builder
	inClass := false
	for rest := pattern; rest != ""; {
		text, n := rest[:1], 1
		switch c := rest[0]; {
		case c == '\\' && len(rest) > 1:
			var err error
			if text, n, err = translateEscape(rest, ecma, inClass); err != nil {
				return "", err
			}
			if rest[1] == 'p' || rest[1] == 'P' {
				// The parser copies a Unicode table for each of these.
				if err := b.Spend(10_000); err != nil {
					return "", err
				}
			}
		case inClass && c == '[' && ecma:
			text = `\[`
		case inClass:
			inClass = c != ']'
		case ecma && strings.HasPrefix(rest, "[]"):
			text, n = `[^\x00-\x{10FFFF}]`, 2
		case ecma && strings.HasPrefix(rest, "[^]"):
			text, n = `(?s:.)`, 3
		case c == '[':
			inClass = true
		case ecma && c == '.':
			text = `[^\n\r\x{2028}\x{2029}]`
		case c == '(':
			for _, group := range irregular {
				if strings.HasPrefix(rest, group.opening) {
					return "", fmt.Errorf("%s, %s...), is not supported", group.name, group.opening)
				}
			}
		}
		out.WriteString(text)
		rest = rest[n:]
	}
	translated := out.String()
	steps := len(translated)
	if ignoresCase.MatchString(translated) {
		// The parser folds the characters of a range one by one, and can't be interrupted.
		steps += 200_000 * len(wideRange.FindAllStringIndex(translated, -1))
	}
	return translated, b.Spend(steps)
}

// translateEscape rewrites the escape that rest begins with, and returns how many bytes it took.
func translateEscape(rest string, ecma, inClass bool) (string, int, error) {
	char := func(c rune) string { return fmt.Sprintf(`\x{%X}`, c) }
	switch c := rest[1]; {
	case c == 'k' || '1' <= c && c <= '9' && !inClass:
		return "", 0, fmt.Errorf("a backreference, %s, is not supported", rest[:2])
	case c == 'u' && strings.HasPrefix(rest[2:], "{"):
		return `\x`, 2, nil
	case c == 'u':
		first, ok := codeUnit(rest)
		if !ok {
			return "", 0, errors.New(`\u needs four hexadecimal digits`)
		}
		if second, ok := codeUnit(rest[6:]); ok && utf16.DecodeRune(first, second) != utf8.RuneError {
			return char(utf16.DecodeRune(first, second)), 12, nil
		}
		return char(first), 6, nil
	case c == 'Q' && !ecma:
		quoted, _, _ := strings.Cut(rest, `\E`)
		n := min(len(rest), len(quoted)+2)
		return rest[:n], n, nil
	case !ecma:
	case c == 's' || c == 'S':
		set, text := ecmaSpace, ""
		if c == 'S' {
			set = set.Complement()
		}
		for _, r := range set {
			text += char(r.Lo) + "-" + char(r.Hi)
		}
		if !inClass {
			text = "[" + text + "]"
		}
		return text, 2, nil
	case c == 'b' && inClass:
		return char('\b'), 2, nil
	case c == 'c' && len(rest) > 2 && 'a' <= rest[2]|0x20 && rest[2]|0x20 <= 'z':
		return char(rune(rest[2] % 32)), 3, nil
	case c >= utf8.RuneSelf:
		return "", 1, nil
	}
	return rest[:2], 2, nil
}

// codeUnit reads \uXXXX from the start of text.
func codeUnit(text string) (rune, bool) {
	if len(text) < 6 || !strings.HasPrefix(text, `\u`) {
		return 0, false
	}
	unit, err := strconv.ParseUint(text[2:6], 16, 16)
	return rune(unit), err == nil
}
