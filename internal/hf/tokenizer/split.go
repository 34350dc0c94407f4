package tokenizer

import (
	"cmp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A splitter, or pre-tokenizer, cuts text into the words that tokens don't
// cross, and may respell them. first says that text opens the whole input.
// Neither text nor any word is empty.
type splitter func(text string, first bool, b *budget, emit func(word string) error) error

func compileSplitter(c *component) (splitter, error) {
	switch c.Type {
	case "ByteLevel":
		return byteLevel(orDefault(c.AddPrefixSpace, true), orDefault(c.UseRegex, true)), nil
	case "Metaspace":
		return metaspace(c)
	case "BertPreTokenizer":
		return bertWords, nil
	case "WhitespaceSplit":
		return splitAt(scanRunes(unicode.IsSpace), "Removed", false)
	case "Split":
		scan, err := c.Pattern.compile()
		if err != nil {
			return nil, err
		}
		return splitAt(scan, c.Behavior, c.Invert)
	case "Digits":
		if c.IndividualDigits {
			return splitAt(scanRunes(unicode.IsNumber), "Isolated", false)
		}
		return splitAt(scanRunes(unicode.IsNumber), "Contiguous", false)
	case "Punctuation":
		return splitAt(scanRunes(isPunctuation), cmp.Or(c.Behavior, "Isolated"), false)
	}
	return nil, unsupported("pre-tokenizer", c.Type)
}

func isPunctuation(r rune) bool {
	return unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r)
}

func byteLevel(prefixSpace, useRegex bool) splitter {
	scan := scanWords(gpt2Word)
	return func(text string, _ bool, b *budget, emit func(string) error) error {
		if prefixSpace && text[0] != ' ' {
			text = " " + text
		}
		if !useRegex {
			return emit(toAlphabet(text))
		}
		return scan(text, b, func(word string, _ bool) error { return emit(toAlphabet(word)) })
	}
}

// metaspace writes spaces as a visible marker, as SentencePiece does.
func metaspace(c *component) (splitter, error) {
	marker, scheme := c.Replacement, c.prependScheme()
	if utf8.RuneCountInString(marker) != 1 {
		return nil, unsupported("Metaspace replacement", marker)
	}
	if scheme != "always" && scheme != "first" && scheme != "never" {
		return nil, unsupported("Metaspace prepend_scheme", scheme)
	}
	words, err := splitAt(scanString(marker), "MergedWithNext", false)
	return func(text string, first bool, b *budget, emit func(string) error) error {
		text = strings.ReplaceAll(text, " ", marker)
		if (scheme == "always" || scheme == "first" && first) && !strings.HasPrefix(text, marker) {
			text = marker + text
		}
		if !orDefault(c.Split, true) {
			return emit(text)
		}
		return words(text, first, b, emit)
	}, err
}

// splitAt cuts at what scan matches. behavior says which neighboring parts stay together.
func splitAt(scan scanner, behavior string, invert bool) (splitter, error) {
	var joins func(left, right bool) bool // by whether each part is a match
	switch behavior {
	case "Isolated", "Removed":
		joins = func(_, _ bool) bool { return false }
	case "Contiguous":
		joins = func(left, right bool) bool { return left == right }
	case "MergedWithPrevious":
		joins = func(left, right bool) bool { return !left && right }
	case "MergedWithNext":
		joins = func(left, right bool) bool { return left && !right }
	default:
		return nil, unsupported("split behavior", behavior)
	}
	removes := behavior == "Removed"
	return func(text string, _ bool, b *budget, emit func(string) error) error {
		start, end, previous := 0, 0, false // text[start:end] is the word so far
		flush := func() error {
			word := text[start:end]
			if start = end; word == "" || removes && previous {
				return nil
			}
			return emit(word)
		}
		err := scan(text, b, func(part string, matched bool) (err error) {
			if matched = matched != invert; !joins(previous, matched) {
				err = flush()
			}
			end, previous = end+len(part), matched
			return err
		})
		if err != nil {
			return err
		}
		return flush()
	}, nil
}
