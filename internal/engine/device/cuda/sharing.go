package cuda

import (
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
)

// A shared task multiplies a whole tile however few of its rows are in use, and leaves parts to merge.
// These say when that costs less than each sequence's reading the pages by itself.
const (
	minSharers     = 4
	minSharedPages = 8
	maxNesting     = 4 // Prefixes within prefixes, such as a system prompt, a document and the question that is sampled.

	minSavedPages = 8 // For each of the decode tasks that fill a card.
	minSavedShare = 8 // The step must be spared one in so many of its pages.
)

// sharing finds the pages that several of a step's decoded tokens see, so that they are read once for
// a tile of those tokens: cascade attention. It reuses its memory from step to step.
type sharing struct {
	runs     []sharedRun // Each comes after any that it continues.
	bySeq    []member
	members  int // How many sequences are in a run.
	parts    int // Those of the runs, and one more for each member's own pages.
	ownPages int // What is left for decode tasks.

	seqs  []device.Seq
	group int
	keys  []sortKey // The sequences that might share. Those of a run are neighbours.
}

// sharedRun is blocks that follow one another in the tables of several sequences.
type sharedRun struct {
	blocks           []int
	end, depth       int // The pages and the runs that its sequences have shared by its end.
	from, to         int // Its sequences: a range of the keys until split makes it a range of the merges.
	firstPart, parts int // Among each member's parts.
}

// member is what a sequence shares. The zero value is nothing.
type member struct {
	pages, parts int // Its first so many pages, and the parts that they yield.
	merge        int // Its place among the members, and so in the step's merges.
}

// sortKey is one of a sequence's blocks, and then its place in the step.
type sortKey uint64

func (k sortKey) block() uint32 { return uint32(k >> 32) }
func (k sortKey) seq() int      { return int(uint32(k)) }

func (s *sharing) find(seqs []device.Seq, group int, l taskLimits) {
	*s = sharing{runs: s.runs[:0], bySeq: append(s.bySeq[:0], make([]member, len(seqs))...), seqs: seqs, group: group, keys: s.keys[:0]}
	// Most steps share nothing. A tally of the blocks' remainders shows that without a sort.
	var tally [4093]uint8 // A prime, since tables often lie a power of two apart.
	likely := false
	for i := range seqs {
		if seq := &seqs[i]; seq.Len == 1 {
			first, end := l.pages(seq)
			// Shared tasks have no mask, so their tokens must see all that came before.
			if s.ownPages += end - first; end > minSharedPages && layout.Oldest(seq.Start, l.Window) == 0 {
				count := &tally[uint(seq.Tables[group].Blocks[minSharedPages-1])%uint(len(tally))]
				*count++
				s.keys, likely = append(s.keys, sortKey(i)), likely || *count == minSharers
			}
		}
	}
	if !likely {
		return
	}
	room := l.Parts * 3 / 4 // The rest is for cutting up long sequences.
	s.branch(sharedRun{to: len(s.keys)}, room)

	shared, read := 0, 0
	for _, r := range s.runs {
		shared, read = shared+len(r.blocks)*(r.to-r.from), read+len(r.blocks)*ceilDiv(r.to-r.from, l.PrefillTokens)
	}
	if shared-read < max(minSavedPages*l.DecodeTasks, s.ownPages/minSavedShare) {
		s.runs, s.parts = s.runs[:0], 0
		return
	}
	s.ownPages -= shared
	s.split(max(ceilDiv(read, l.PrefillTasks), minSharedPages), room)
}

// full gives a sequence's blocks that lie wholly before its new token.
func (s *sharing) full(k sortKey) []int {
	seq := &s.seqs[k.seq()]
	return seq.Tables[s.group].Blocks[:seq.Start/layout.BlockSize]
}

// branch finds the runs within a run, or within a range of the keys that has nothing in common yet.
func (s *sharing) branch(outer sharedRun, room int) {
	if outer.to-outer.from < minSharers || outer.depth == maxNesting {
		return
	}
	// Sequences that have a run in common have the same block where the shortest run would end.
	const tooShort = 1<<32 - 1
	keys, last := s.keys[:outer.to], outer.end+minSharedPages-1
	for i := outer.from; i < outer.to; i++ {
		block := sortKey(tooShort)
		if blocks := s.full(keys[i]); last < len(blocks) {
			block = sortKey(blocks[last])
		}
		keys[i] = block<<32 | sortKey(keys[i].seq())
	}
	slices.Sort(keys[outer.from:])
	for from, to := outer.from, outer.from; from < len(keys) && keys[from].block() != tooShort; from = to {
		for to < len(keys) && keys[to].block() == keys[from].block() {
			to++
		}
		if to-from >= minSharers {
			s.addRun(outer, from, to, room)
		}
	}
}

// addRun continues a run with the blocks that a range of its sequences have in common, for as many as there are parts.
func (s *sharing) addRun(outer sharedRun, from, to, room int) {
	partsEach := 1
	if outer.depth == 0 {
		partsEach++ // For its own pages.
	}
	if to = min(to, from+(room-s.parts)/partsEach); to-from < minSharers {
		return
	}
	blocks := s.full(s.keys[from])[outer.end:]
	for _, k := range s.keys[from+1 : to] {
		blocks = commonPrefix(blocks, s.full(k)[outer.end:])
	}
	if len(blocks) >= minSharedPages {
		r := sharedRun{blocks: blocks, end: outer.end + len(blocks), depth: outer.depth + 1, from: from, to: to}
		s.runs, s.parts = append(s.runs, r), s.parts+partsEach*(to-from)
		s.branch(r, room)
	}
}

func commonPrefix(a, b []int) []int {
	a = a[:min(len(a), len(b))]
	for i, block := range a {
		if block != b[i] {
			return a[:i]
		}
	}
	return a
}

// split cuts the runs into parts of at least so many pages, while there is room, and numbers their members.
func (s *sharing) split(taskPages, room int) {
	for i := range s.runs {
		r := &s.runs[i]
		keys := s.keys[r.from:r.to]
		r.parts = min(max(1, len(r.blocks)/taskPages), 1+(room-s.parts)/len(keys))
		r.firstPart = s.bySeq[keys[0].seq()].parts
		s.parts += (r.parts - 1) * len(keys)
		for _, k := range keys {
			m := &s.bySeq[k.seq()]
			if m.pages, m.parts = r.end, m.parts+r.parts; r.depth == 1 {
				m.merge, s.members = s.members, s.members+1
			}
		}
		r.from = s.bySeq[keys[0].seq()].merge
		r.to = r.from + len(keys)
	}
}
