package api

import (
	"slices"
	"strings"
	"unicode"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/openai"
)

// badWords is the engine.Constraint of bad_words. As in vLLM, it forbids a word's last token where
// the reply ends with its others. So it bars the tokenizer's own spelling of a word, and no other.
type badWords struct {
	words   [][]int // Shared by the request's choices.
	longest int
	recent  []int // The reply's last tokens, fewer than the longest word has.
}

// badWords tokenizes each word as it stands at the start of a text. As in vLLM, its
// form after a space is barred too, if that has as many tokens and begins with another.
func (s *server) badWords(words []string) (b badWords, err error) {
	for _, word := range words {
		word = strings.TrimLeftFunc(word, unicode.IsSpace)
		var forms [2][]int
		for i, prefix := range []string{"", " "} {
			if forms[i], err = s.text.tokenizer.Encode(prefix+word, false); err != nil {
				return b, openai.Invalid("bad_words", "bad_words: %v", err)
			}
			if err := s.limits.CheckIDs("bad_words", forms[i]...); err != nil {
				return b, asHTTP(err)
			}
		}
		plain, spaced := forms[0], forms[1]
		if len(plain) == 0 {
			return b, openai.Invalid("bad_words", "bad_words has %.40q, which has no tokens", word)
		}
		if b.words, b.longest = append(b.words, plain), max(b.longest, len(plain)); len(spaced) == len(plain) && spaced[0] != plain[0] {
			b.words = append(b.words, spaced)
		}
	}
	return b, nil
}

func (b *badWords) Advance(token int) error {
	if b.recent = append(b.recent, token); len(b.recent) >= b.longest {
		b.recent = b.recent[1:]
	}
	return nil
}

func (b *badWords) Restrict(mask []uint32) {
	for _, word := range b.words {
		if last := len(word) - 1; last <= len(b.recent) && slices.Equal(word[:last], b.recent[len(b.recent)-last:]) {
			device.Mask(mask).Forbid(word[last])
		}
	}
}
