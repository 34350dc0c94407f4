package sched

import "github.com/hotseat/hotseat/internal/layout"

// A forecast is how many blocks the running sequences will want as they grow and
// end. A sequence starts only if it fits the forecast. Room for the next token
// alone would start sequences only to preempt them, and room for all that each
// may generate would idle most of the cache, since most stop far short of that.
//
// It looks ahead in periods of a few steps. Every sequence is given Config.Headroom
// steps, up to its limit. A wrong guess about the later ones costs only time.
type forecast struct {
	period   int
	headroom int
	maxChunk int // The most tokens that a sequence computes in one step.
	caches   []*cache
	groups   []demand // One for each of caches.

	reply   float64 // The mean length of the latest replies.
	replies int     // How many that is of, up to memory.
}

// demand is the forecast of one cache group.
type demand struct {
	room   int   // The free blocks, and those that the sequences will give back.
	wanted []int // By period, at its end.
}

// longestPeriod is in steps. A sequence is counted until its last period ends, so longer ones
// would hide the room that staggered sequences leave each other. Shorter ones take longer to add up.
const longestPeriod = 32

// memory is about how many replies the mean is of.
const memory = 64

// learn notes the length of a reply that has ended.
func (f *forecast) learn(q *Seq) {
	f.replies = min(f.replies+1, memory)
	f.reply += (float64(q.length()-q.prompt) - f.reply) / float64(f.replies)
}

// reset makes the forecast of these sequences.
func (f *forecast) reset(sequences []*Seq) {
	f.empty(sequences)
	for _, q := range sequences {
		f.add(q)
	}
}

// empty makes a forecast of no sequence, with the room that there would be if these left.
func (f *forecast) empty(sequences []*Seq) {
	for group, c := range f.caches {
		d := &f.groups[group]
		d.room, d.wanted = c.free, d.wanted[:0]
		for _, q := range sequences {
			d.room += len(q.tables[group].Blocks) - q.borrowed[group]
		}
	}
}

func (f *forecast) add(q *Seq) {
	for group := range f.groups {
		d := &f.groups[group]
		for i := range f.periods(q) {
			if i == len(d.wanted) {
				d.wanted = append(d.wanted, 0)
			}
			d.wanted[i] += f.size(q, group, i) - f.borrowed(q, group, i)
		}
	}
}

// fits reports whether there is room for a sequence that has been looked up.
// Any fits alone, so periods that no other reaches need no check.
func (f *forecast) fits(q *Seq) bool {
	for group, d := range f.groups {
		for i := range min(f.periods(q), len(d.wanted)) {
			if d.wanted[i]+f.size(q, group, i)-f.borrowed(q, group, i) > d.room {
				return false
			}
		}
	}
	return true
}

// periods is how many a sequence is expected to run in.
func (f *forecast) periods(q *Seq) int {
	end := q.Limit
	if !q.Certain {
		end = min(end, max(q.prompt+int(f.reply), q.length()+f.headroom))
	}
	return 1 + max(end-1-q.length(), 0)/max(f.period, 1)
}

// length is how many positions a sequence has computed by the end of period i, if it gets there.
func (f *forecast) length(q *Seq, i int) int { return min(q.length()+(i+1)*f.period, q.Limit-1) }

// borrowed is how many of a sequence's borrowed blocks are still in its window by then.
func (f *forecast) borrowed(q *Seq, group, i int) int {
	if q.borrowed[group] == 0 {
		return 0
	}
	return max(q.borrowed[group]-max(f.caches[group].firstBlock(f.length(q, i))-q.tables[group].First, 0), 0)
}

// size is the most blocks of a group that a sequence has in period i, if it gets there.
func (f *forecast) size(q *Seq, group, i int) int {
	whole, window := layout.BlocksFor(f.length(q, i)), f.caches[group].window
	switch {
	case window == 0:
		return whole
	case i > 0:
		return min(whole, layout.WindowBlocks(window, 1))
	}
	// Until its prompt is computed, a window's blocks come with those of a whole chunk.
	chunk := min(max(q.target()-q.computed, 1), f.maxChunk)
	blocks := min(whole, layout.WindowBlocks(window, chunk))
	if q.tables != nil {
		blocks = max(blocks, len(q.tables[group].Blocks))
	}
	return blocks
}

// peak is the most blocks of a group that a running or waiting sequence is expected to need for itself.
func (f *forecast) peak(q *Seq, group int) int {
	last := f.periods(q) - 1
	blocks := max(f.size(q, group, 0), f.size(q, group, last))
	if q.state == running {
		blocks -= f.borrowed(q, group, last)
	}
	return blocks
}
