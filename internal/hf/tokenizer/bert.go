package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// The tokenizers library sorts characters for BERT by the categories of Unicode 8. To it, a later one is a letter.
var unicode8 = rangetable.Assigned("8.0.0")

// bertNormalizer drops control characters, makes each Chinese character a word, strips accents and lowers the case, as c asks.
func bertNormalizer(c *component) func(string) string {
	return func(text string) string {
		if c.CleanText {
			text = strings.Map(cleanRune, text)
		}
		if c.ChineseChars && strings.ContainsFunc(text, isChinese) {
			text = spaceChinese(text)
		}
		if orDefault(c.StripAccents, c.Lowercase) {
			text = strings.Map(dropAccent, norm.NFD.String(text))
		}
		if c.Lowercase {
			text = lowercase(text)
		}
		return text
	}
}

// cleanRune gives a space for any white space, and -1 for a character that doesn't print.
func cleanRune(r rune) rune {
	switch {
	case ' ' <= r && r <= '~':
		return r
	case r == '\t' || r == '\n' || r == '\r':
		return ' '
	case r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co) && unicode.Is(unicode8, r):
		return -1
	case unicode.IsSpace(r):
		return ' '
	}
	return r
}

func dropAccent(r rune) rune {
	if r >= '\u0300' && unicode.Is(unicode.Mn, r) && unicode.Is(unicode8, r) {
		return -1
	}
	return r
}

// isChinese has the blocks of CJK ideographs as the tokenizers library lists them, with its gap before U+2B920.
func isChinese(r rune) bool {
	return r >= 0x3400 && (r <= 0x4dbf || 0x4e00 <= r && r <= 0x9fff || 0xf900 <= r && r <= 0xfaff ||
		0x20000 <= r && r <= 0x2a6df || 0x2a700 <= r && r <= 0x2b81f || 0x2b920 <= r && r <= 0x2ceaf || 0x2f800 <= r && r <= 0x2fa1f)
}

func spaceChinese(text string) string {
	spaced := make([]byte, 0, 2*len(text))
	for _, r := range text {
		if isChinese(r) {
			spaced = append(utf8.AppendRune(append(spaced, ' '), r), ' ')
		} else {
			spaced = utf8.AppendRune(spaced, r)
		}
	}
	return string(spaced)
}

// bertWords cuts text at white space, and makes each punctuation mark a word.
func bertWords(text string, _ bool, _ *budget, emit func(string) error) error {
	for word := range strings.FieldsSeq(text) {
		for word != "" {
			end := strings.IndexFunc(word, isBertPunctuation)
			if end < 0 {
				end = len(word)
			} else if end == 0 {
				_, end = utf8.DecodeRuneInString(word)
			}
			if err := emit(word[:end]); err != nil {
				return err
			}
			word = word[end:]
		}
	}
	return nil
}

func isBertPunctuation(r rune) bool { return isPunctuation(r) && unicode.Is(unicode8, r) }
