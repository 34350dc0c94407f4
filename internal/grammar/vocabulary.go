package grammar

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
)

// sliceLength is the most characters that a token of a slice has.
const sliceLength = 32

var (
	// unescaped holds the characters that a JSON string can hold as they are.
	unescaped = dfa.NewSet(dfa.Range{Lo: 0, Hi: 0x1F}, dfa.Range{Lo: '"', Hi: '"'}, dfa.Range{Lo: '\\', Hi: '\\'}).Complement()
	// plain holds the characters that nearly all free text allows: those of unescaped that a pattern's dot matches.
	plain     = dfa.NewSet(append(unescaped.Complement(), dfa.Range{Lo: 0x2028, Hi: 0x2029})...).Complement()
	plainSize = plain.Size()
)

// A Vocabulary is a model's tokens, arranged for computing masks. Any number of grammars may share it.
type Vocabulary struct {
	text []string // text holds each token's bytes, and nothing for a special or an end token.
	ends []int

	all trie
	// slices[n] is the mask of the tokens of up to n characters that are all plain, and rest holds the tokens that
	// are in no slice. In a large vocabulary, that is a few in a hundred.
	slices [sliceLength + 1][]uint32
	rest   trie
	// continuations lists the tokens that begin inside a character, which neither trie holds.
	continuations []int32

	scratch sync.Pool // scratch holds *[]uint32 of a mask's length.
}

// NewVocabulary arranges the tokens from 0 to size-1. token returns the bytes that one adds to the text. A special
// token, or one without bytes, is allowed only where a Token names it. The tokens in ends finish a reply.
func NewVocabulary(size int, token func(id int) (bytes []byte, special bool), ends []int) *Vocabulary {
	v := &Vocabulary{text: make([]string, size)}
	v.ends = slices.DeleteFunc(slices.Clone(ends), func(id int) bool { return id < 0 || id >= size })
	words := (size + 31) / 32
	v.scratch.New = func() any { return new(make([]uint32, words)) }
	for n := range v.slices {
		v.slices[n] = make([]uint32, words)
	}

	// Most comparisons are decided by the first eight bytes, without reaching for the text.
	type entry struct {
		prefix uint64
		id     int32
	}
	sorted := make([]entry, 0, size)
	for id := range size {
		if bytes, special := token(id); !special && len(bytes) > 0 && !slices.Contains(v.ends, id) {
			var prefix [8]byte
			copy(prefix[:], bytes)
			v.text[id], sorted = string(bytes), append(sorted, entry{binary.BigEndian.Uint64(prefix[:]), int32(id)})
		}
	}
	slices.SortFunc(sorted, func(a, b entry) int {
		if a.prefix != b.prefix {
			return cmp.Compare(a.prefix, b.prefix)
		}
		return strings.Compare(v.text[a.id], v.text[b.id])
	})

	all, rest := trieBuilder{nodes: make(trie, 0, 5*size/2)}, trieBuilder{}
	var path []dfa.Range
	for _, e := range sorted {
		if !utf8.RuneStart(v.text[e.id][0]) {
			v.continuations = append(v.continuations, e.id)
		} else if path = decode(path[:0], v.text[e.id]); len(path) > 0 {
			all.add(path, e.id)
			if len(path) <= sliceLength && !slices.ContainsFunc(path, notPlain) {
				setBit(v.slices[len(path)], e.id)
			} else {
				rest.add(path, e.id)
			}
		}
	}
	v.all, v.rest = all.finish(), rest.finish()
	for n := 1; n <= sliceLength; n++ {
		for i, word := range v.slices[n-1] {
			v.slices[n][i] |= word
		}
	}
	return v
}

// Size returns the number of tokens.
func (v *Vocabulary) Size() int { return len(v.text) }

func setBit(mask []uint32, token int32) { mask[token>>5] |= 1 << (token & 31) }

func notPlain(r dfa.Range) bool { return r.Lo != r.Hi || plain.Count(r.Lo, r.Hi) == 0 }

// decode appends the characters of a text, or returns none if it is not the start of valid UTF-8.
func decode(path []dfa.Range, text string) []dfa.Range {
	for text != "" {
		r, size := firstChar(text)
		if size == 0 {
			return path[:0]
		}
		path, text = append(path, r), text[size:]
	}
	return path
}

// firstChar returns the first character of a text and its size, which is 0 for invalid UTF-8. If the text ends inside
// that character, the range holds all those that it could become.
func firstChar(text string) (dfa.Range, int) {
	if char, size := utf8.DecodeRuneInString(text); char != utf8.RuneError || size > 1 {
		return dfa.Range{Lo: char, Hi: char}, size
	}
	if utf8.FullRuneInString(text) {
		return dfa.Range{}, 0
	}
	length, smallest := 2, rune(0x80)
	if text[0] >= 0xF0 {
		length, smallest = 4, 0x10000
	} else if text[0] >= 0xE0 {
		length, smallest = 3, 0x800
	}
	bits := rune(text[0]) & (0x7F >> length)
	for i := 1; i < len(text); i++ {
		bits = bits<<6 | rune(text[i]&0x3F)
	}
	missing := 6 * (length - len(text))
	return dfa.Range{Lo: max(bits<<missing, smallest), Hi: min((bits+1)<<missing-1, utf8.MaxRune)}, len(text)
}

// A trie holds tokens by their characters. Its nodes are in depth-first order, and siblings ascend.
type trie []trieNode

type trieNode struct {
	dfa.Range       // Range is one character, except in the leaf of a token that ends inside one.
	token     int32 // token ends here, or is -1.
	end       int32 // end is the index past this node's descendants.
}

// A trieBuilder takes tokens in the order of their bytes.
type trieBuilder struct {
	nodes trie
	open  []int32 // open is the path of the last token.
}

func (b *trieBuilder) add(path []dfa.Range, token int32) {
	// The last character always gets a node of its own, so tokens with the same bytes become siblings.
	shared := 0
	for shared < min(len(b.open), len(path)-1) && b.nodes[b.open[shared]].Range == path[shared] {
		shared++
	}
	b.closeTo(shared)
	for _, r := range path[shared:] {
		b.open = append(b.open, int32(len(b.nodes)))
		b.nodes = append(b.nodes, trieNode{Range: r, token: -1})
	}
	b.nodes[len(b.nodes)-1].token = token
}

func (b *trieBuilder) closeTo(depth int) {
	for _, i := range b.open[depth:] {
		b.nodes[i].end = int32(len(b.nodes))
	}
	b.open = b.open[:depth]
}

func (b *trieBuilder) finish() trie {
	b.closeTo(0)
	return b.nodes
}
