package tokenizer

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// wordPiece encodes a word as BERT does: it keeps taking the longest token that what is left begins with.
type wordPiece struct {
	starts   *vocabulary
	rests    *vocabulary // the tokens that continue a word, without their prefix
	longest  int         // characters of a token
	maxChars int         // A longer word is unknown.
	unk      int
}

func newWordPiece(m *model, v *vocabulary) (*wordPiece, error) {
	rests := make([]string, len(v.tokens))
	for id, token := range v.tokens {
		if rest, ok := strings.CutPrefix(token, m.Prefix); ok {
			rests[id] = rest
		}
	}
	w := &wordPiece{starts: v, rests: newVocabulary(rests), maxChars: m.MaxWordChars, unk: int(v.id(m.UnkToken))}
	if w.unk < 0 {
		return nil, fmt.Errorf("the unknown token %.40q is not in the vocabulary", m.UnkToken)
	}
	var err error
	w.longest, err = v.longest()
	return w, err
}

// encode makes the whole word unknown if any part of it has no token.
func (w *wordPiece) encode(ids []int, word string, _ *scratch) []int {
	if len(word) > w.maxChars && utf8.RuneCountInString(word) > w.maxChars {
		return append(ids, w.unk)
	}
	before := len(ids)
	for v := w.starts; word != ""; v = w.rests {
		id, length := w.longestPrefix(v, word)
		if id < 0 {
			return append(ids[:before], w.unk)
		}
		ids, word = append(ids, int(id)), word[length:]
	}
	return ids
}

// longestPrefix gives the longest token that word begins with, and its bytes. The id is -1 if there is none.
func (w *wordPiece) longestPrefix(v *vocabulary, word string) (id int32, length int) {
	for word = firstChars(word, w.longest); word != ""; {
		if id := v.id(word); id >= 0 {
			return id, len(word)
		}
		_, size := utf8.DecodeLastRuneInString(word)
		word = word[:len(word)-size]
	}
	return -1, 0
}

// firstChars cuts text to n characters.
func firstChars(text string, n int) string {
	if len(text) > n {
		for i := range text {
			if n--; n < 0 {
				return text[:i]
			}
		}
	}
	return text
}

// parseVocabText reads vocab.txt, which has a token on each line.
func parseVocabText(data string) (*description, error) {
	d := &description{model: model{Type: "WordPiece"}}
	for line := range strings.Lines(strings.TrimRight(data, "\r\n")) {
		token := strings.TrimRight(line, "\r\n")
		if !utf8.ValidString(token) {
			return nil, fmt.Errorf("the token %.40q is not UTF-8", token)
		}
		if d.model.vocab = append(d.model.vocab, token); len(d.model.vocab) > maxTokens {
			return nil, errTooManyTokens
		}
	}
	return d, nil
}
