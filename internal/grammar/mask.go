package grammar

import (
	"slices"
	"unicode/utf8"
)

// maxFrontier is the most states that plainRun follows at one length before it gives up.
const maxFrontier = 64

// A tokenSet is a cached mask. Most are nearly empty, and keep only the words that have a bit set.
type tokenSet struct {
	words []uint32
	at    []int32 // at holds the place of each of words in the mask, and is nil if words is the whole mask.
}

// restrict clears the bits of mask that the set lacks.
func (s *tokenSet) restrict(mask []uint32) {
	if s.at == nil {
		intersect(mask, s.words)
		return
	}
	done := 0
	for i, at := range s.at {
		if int(at) >= len(mask) {
			break
		}
		clear(mask[done:at])
		mask[at] &= s.words[i]
		done = int(at) + 1
	}
	clear(mask[done:])
}

func intersect(mask, allowed []uint32) {
	n := min(len(mask), len(allowed))
	for i, word := range allowed[:n] {
		mask[i] &= word
	}
	clear(mask[n:])
}

// keep returns a cached copy of a mask. Many states have equal masks, such as those that count a string's characters.
func (a *automaton) keep(mask []uint32) *tokenSet {
	used, hash := 0, uint64(0)
	for i, word := range mask {
		if word != 0 {
			used, hash = used+1, (hash+uint64(i)<<32+uint64(word))*0x9E3779B97F4A7C15
		}
	}
	set := &tokenSet{words: mask}
	if used < len(mask)/8 {
		set = &tokenSet{words: make([]uint32, 0, used), at: make([]int32, 0, used)}
		for i, word := range mask {
			if word != 0 {
				set.words, set.at = append(set.words, word), append(set.at, int32(i))
			}
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if same := a.masks[hash]; same != nil && slices.Equal(same.at, set.at) && slices.Equal(same.words, set.words) {
		return same
	}
	if set.at == nil {
		set.words = slices.Clone(mask)
	}
	if a.size > a.limit {
		a.forget()
	}
	a.size += 96 + 4*(len(set.words)+len(set.at))
	a.masks[hash] = set
	return set
}

// fill sets mask to the tokens that can be read from t.
func (c *cursor) fill(mask []uint32, v *Vocabulary, t *term) {
	s := c.state(t)
	if n, ok := c.plainRun(t); ok && n > 0 {
		copy(mask, v.slices[n])
		c.walk(mask, v.rest, s, 0, int32(len(v.rest)))
	} else {
		clear(mask)
		c.walk(mask, v.all, s, 0, int32(len(v.all)))
	}
	for i := len(s.edges) - 1; i >= 0 && s.edges[i].lo >= firstToken; i-- {
		if id := s.edges[i].lo - firstToken; s.edges[i].to.nullable || !slices.Contains(v.ends, int(id)) {
			setBit(mask, id)
		}
	}
	if t.nullable {
		for _, id := range v.ends {
			setBit(mask, int32(id))
		}
	}
}

// plainRun looks for an n such that, of the plain texts of up to sliceLength characters, t can read exactly those of
// up to n. The slice of that length is then t's answer for all the plain tokens.
func (c *cursor) plainRun(t *term) (n int, ok bool) {
	var buffers [2][maxFrontier]*term
	frontier := append(buffers[0][:0], t)
	for ; n < sliceLength; n++ {
		next := buffers[(n+1)%2][:0]
		all, none := true, true
		for _, t := range frontier {
			if t.absorbs {
				// The term stands for its own derivatives, which absorb as well.
				if none = false; !slices.Contains(next, t) {
					next = append(next, t)
				}
				continue
			}
			s := c.state(t)
			all, none = all && s.plain == plainSize, none && s.plain == 0
			for _, e := range s.edges {
				if all && len(next) <= maxFrontier && plain.Count(e.lo, e.hi) > 0 && !slices.Contains(next, e.to) {
					next = append(next, e.to)
				}
			}
		}
		switch {
		case !all || len(next) > maxFrontier:
			return n, none
		case slices.Equal(next, frontier):
			return sliceLength, true
		}
		frontier = next
	}
	return n, true
}

// walk sets the bits of the tokens that can be read from s, among the siblings from i to end and their descendants.
func (c *cursor) walk(mask []uint32, nodes trie, s *state, i, end int32) {
	for i < end {
		node := &nodes[i]
		var next *term
		switch {
		case node.Lo > s.last:
			return
		case node.Lo >= utf8.RuneSelf:
			next = s.next(node.Lo, node.Hi)
		case s.ascii[node.Lo] != 0:
			next = s.edges[s.ascii[node.Lo]-1].to
		}
		if next != nil {
			if node.token >= 0 {
				setBit(mask, node.token)
			}
			if i+1 < node.end {
				c.walk(mask, nodes, c.state(next), i+1, node.end)
			}
		}
		i = node.end
	}
}
