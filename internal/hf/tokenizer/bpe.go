package tokenizer

import (
	"fmt"
	"slices"
	"unicode/utf8"
)

// bpe encodes one word: it starts from characters, and keeps applying the
// earliest-learned merge that fits, leftmost first.
type bpe struct {
	*vocabulary
	ranks table   // of merges, by pairOf their two tokens
	made  []int32 // the token that each rank makes

	chars [alphabetEnd]int32 // the ids of low code points, or -1: spares a hash for each character
	bytes *byteTokens
	unk   int32 // -1 drops unknown characters

	fuseUnk, ignoreMerges bool
}

func pairOf(left, right int32) uint64 { return uint64(left)*maxTokens + uint64(right) }

func newBPE(m *model, v *vocabulary) (*bpe, error) {
	b := &bpe{vocabulary: v, bytes: v.byteTokens(m.ByteFallback), unk: v.id(m.UnkToken), fuseUnk: m.FuseUnk, ignoreMerges: m.IgnoreMerges}
	for r := range b.chars {
		b.chars[r] = b.id(string(rune(r)))
	}
	return b, b.indexMerges(m.merges)
}

// indexMerges goes by fingerprints alone, which is exact for tokens of the vocabulary.
// It works in batches, so that the processor can wait for many look-ups at once.
func (b *bpe) indexMerges(merges [][2]string) error {
	b.ranks, b.made = newTable(len(merges)), make([]int32, 0, len(merges))
	var keys []uint64
	var ids []int32
	for batch := range slices.Chunk(merges, 1<<14) {
		keys, ids = keys[:0], ids[:0]
		for _, parts := range batch {
			keys = append(keys, b.fingerprint(parts[0]), b.fingerprint(parts[1]), b.fingerprint(parts[0]+parts[1]))
		}
		for _, key := range keys {
			ids = append(ids, b.ids.get(key))
		}
		for i, parts := range batch {
			left, right, made, rank := ids[3*i], ids[3*i+1], ids[3*i+2], len(b.made)
			if min(left, right, made) < 0 {
				return fmt.Errorf("merge %d, of %.40q and %.40q, uses or makes a token that is not in the vocabulary", rank+1, parts[0], parts[1])
			}
			b.ranks.put(pairOf(left, right), rank)
			b.made = append(b.made, made)
		}
	}
	return nil
}

// A merger holds the word that is being merged.
type merger struct {
	symbols []symbol
	queue   queue
}

// A symbol is a token of the word, in a list linked by index.
type symbol struct {
	id         int32 // -1 once merged into the symbol before it
	prev, next int32 // -1 at the ends
	rank       int32 // of the merge with the next symbol, or -1
}

func (b *bpe) encode(ids []int, word string, s *scratch) []int {
	m := &s.merger
	if b.ignoreMerges {
		if id := b.id(word); id >= 0 {
			return append(ids, int(id))
		}
	}
	m.symbols = b.spell(slices.Grow(m.symbols[:0], len(word)), word)
	m.queue = slices.Grow(m.queue, len(word))
	symbols := m.symbols
	for i := range symbols {
		b.offer(m, int32(i))
	}
	for len(m.queue) > 0 {
		rank, at := m.queue.pop()
		s := &symbols[at]
		if s.id < 0 || s.rank != rank { // An earlier merge took one of the two.
			continue
		}
		right := &symbols[s.next]
		s.id, s.next, right.id = b.made[rank], right.next, -1
		if s.next >= 0 {
			symbols[s.next].prev = at
		}
		if s.prev >= 0 {
			b.offer(m, s.prev)
		}
		b.offer(m, at)
	}
	for _, s := range symbols {
		if s.id >= 0 {
			ids = append(ids, int(s.id))
		}
	}
	return ids
}

// offer queues the merge, if any, of symbol at with the next.
func (b *bpe) offer(m *merger, at int32) {
	s := &m.symbols[at]
	if s.rank = -1; s.next >= 0 {
		s.rank = b.ranks.get(pairOf(s.id, m.symbols[s.next].id))
	}
	if s.rank >= 0 {
		m.queue.push(s.rank, at)
	}
}

// spell fills the empty slice symbols with word's characters, linked and unmerged.
func (b *bpe) spell(symbols []symbol, word string) []symbol {
	add := func(id int32) {
		n := int32(len(symbols))
		symbols = append(symbols, symbol{id: id, prev: n - 1, next: n + 1})
	}
	for i, r := range word {
		char := word[i : i+utf8.RuneLen(r)]
		var id int32
		if r < alphabetEnd {
			id = b.chars[r]
		} else {
			id = b.id(char)
		}
		switch {
		case id >= 0:
			add(id)
		case b.bytes.cover(char):
			for _, c := range []byte(char) {
				add(b.bytes[c])
			}
		case b.unk >= 0 && (!b.fuseUnk || len(symbols) == 0 || symbols[len(symbols)-1].id != b.unk):
			add(b.unk)
		}
	}
	if len(symbols) > 0 {
		symbols[len(symbols)-1].next = -1
	}
	return symbols
}

// A queue is a min-heap of merges, ordered by rank and then position.
// container/heap would allocate for every push.
type queue []uint64

func (q *queue) push(rank, at int32) {
	key := uint64(rank)<<32 | uint64(at)
	h := append(*q, key)
	i := len(h) - 1
	for ; i > 0 && h[(i-1)/2] > key; i = (i - 1) / 2 {
		h[i] = h[(i-1)/2]
	}
	h[i], *q = key, h
}

func (q *queue) pop() (rank, at int32) {
	h, n := *q, len(*q)-1
	top, key := h[0], h[n]
	i := 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && h[child+1] < h[child] {
			child++
		}
		if key <= h[child] {
			break
		}
		h[i], i = h[child], child
	}
	h[i], *q = key, h[:n]
	return int32(top >> 32), int32(top)
}
