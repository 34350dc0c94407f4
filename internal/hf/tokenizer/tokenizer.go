// Package tokenizer turns text into token ids and back, as transformers'
// AutoTokenizer does for byte-pair encodings, WordPiece and Unigram.
//
// Each layout of files is read into one description, that of tokenizer.json,
// which is then compiled into a pipeline:
//
//	added tokens -> normalizers -> added tokens -> splitters -> model
//
// A component that the pipeline lacks fails the load. It is never skipped.
package tokenizer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"
)

// maxText is about four million tokens. Merging takes 24 bytes for each of a
// word's, and to a SentencePiece tokenizer the whole text is one word.
const maxText = 16 << 20

// A Tokenizer is immutable, and so safe for concurrent use.
type Tokenizer struct {
	tokens   []string     // by id; empty where the vocabulary has a gap
	special  map[int]bool // ids that skipSpecial leaves out
	named    map[string]string
	bos, eos int // -1 if there is none

	verbatim, normalized addedSet // matched before and after the normalizers
	normalizers          []normalizer
	splitters            []splitter
	vocab                *vocabulary // the model's, without added tokens
	model                wordEncoder
	frame
	decoder decoder
}

// A wordEncoder is a tokenizer's model: it appends the ids of one word to ids.
type wordEncoder interface {
	encode(ids []int, word string, s *scratch) []int
}

// scratch is the memory that a wordEncoder reuses from word to word.
type scratch struct {
	merger merger
	paths  []path
}

// Encode gives the ids of text. Special tokens spelled out in the text are
// recognized, unless the config says to split them. With addSpecial, those that the model expects around a
// plain prompt, such as BOS, are added: a rendered chat brings its own.
func (t *Tokenizer) Encode(text string, addSpecial bool) ([]int, error) {
	if t.tokens == nil {
		return nil, ErrNone
	}
	if len(text) > maxText {
		return nil, fmt.Errorf("the text has %d bytes, more than the limit of %d MiB: split it", len(text), maxText>>20)
	}
	if !utf8.ValidString(text) {
		return nil, errors.New("the text is not valid UTF-8")
	}
	e := encoder{Tokenizer: t, ids: make([]int, 0, len(text)/4+2), budget: budgetFor(text)}
	if addSpecial {
		e.ids = append(e.ids, t.prefix...)
	}
	if err := e.section(text); err != nil {
		return nil, err
	}
	if addSpecial {
		e.ids = append(e.ids, t.suffix...)
	}
	return e.ids, nil
}

// An encoder is the state of one call of Encode.
type encoder struct {
	*Tokenizer
	ids     []int
	begun   bool // some of the text is already encoded
	scratch scratch
	budget  budget
}

func (e *encoder) section(text string) error {
	return e.around(&e.verbatim, text, func(text string) error {
		text, err := e.normalize(text, &e.budget)
		if err != nil {
			return err
		}
		return e.around(&e.normalized, text, func(text string) error {
			return e.split(e.splitters, text)
		})
	})
}

// around encodes the added tokens in text, and hands what lies between them to plain.
func (e *encoder) around(set *addedSet, text string, plain func(string) error) error {
	for done := 0; done < len(text); {
		start, end, id := set.find(text, done)
		if start > done {
			if err := plain(text[done:start]); err != nil {
				return err
			}
		}
		if id >= 0 {
			e.ids, e.begun = append(e.ids, id), true
		}
		done = end
	}
	return nil
}

// split passes text down the splitters, and encodes each word that comes out.
func (e *encoder) split(splitters []splitter, text string) error {
	if len(splitters) == 0 {
		e.ids, e.begun = e.model.encode(e.ids, text, &e.scratch), true
		return nil
	}
	return splitters[0](text, !e.begun, &e.budget, func(word string) error {
		return e.split(splitters[1:], word)
	})
}

func (t *Tokenizer) normalize(text string, b *budget) (_ string, err error) {
	limit := maxGrowth * len(text)
	for _, step := range t.normalizers {
		if text, err = step(text, b); err != nil {
			return "", err
		}
		if len(text) > limit {
			return "", errGrowth
		}
	}
	return text, nil
}

// Decode gives the text of ids. Unknown ids have none, and bytes that are not
// UTF-8 become U+FFFD. Spacing is never cleaned up.
func (t *Tokenizer) Decode(ids []int, skipSpecial bool) string {
	r := reader{Tokenizer: t, skipSpecial: skipSpecial}
	var text []byte
	for _, id := range ids {
		text = r.read(text, id)
	}
	return string(r.finish(text))
}

// Token gives id's spelling in the vocabulary, such as "Ġthe", or "" for an unknown id.
func (t *Tokenizer) Token(id int) string {
	if id < 0 || id >= len(t.tokens) {
		return ""
	}
	return t.tokens[id]
}

// Bytes gives what id stands for within a text. It may be part of a character.
func (t *Tokenizer) Bytes(id int) []byte {
	return t.decoder.append(nil, t.Token(id))
}

// IsSpecial reports whether id is one of the tokens that skipSpecial leaves out.
func (t *Tokenizer) IsSpecial(id int) bool { return t.special[id] }

// Size is one more than the largest id. A model's vocabulary may be padded beyond it.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// SpecialIDs lists, in order, the tokens that skipSpecial leaves out.
func (t *Tokenizer) SpecialIDs() []int { return slices.Sorted(maps.Keys(t.special)) }

// EOS gives the id of eos_token, if there is one.
func (t *Tokenizer) EOS() (int, bool) { return t.eos, t.eos >= 0 }

// Special gives the named special tokens, as chat templates see them: bos_token and the like.
func (t *Tokenizer) Special() map[string]string { return maps.Clone(t.named) }
