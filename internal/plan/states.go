package plan

import (
	"fmt"
	"sort"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/layout"
)

// blocksPerState is how the states and the blocks share memory: 2,048 tokens for each state. The keys
// and values of so many take about as much as a state does, so neither short nor long requests idle most of it.
const blocksPerState = 2048 / layout.BlockSize

func (p planner) recurrent() bool { return p.model.States.Layers > 0 }

// statesFor gives the fewest and the most states for a batch. Each sequence needs
// one, and the others hold the prefix cache's snapshots, of which a sequence leaves two.
func (p planner) statesFor(seqs int) (least, most int) {
	switch {
	case !p.recurrent():
		return 0, 0
	case p.opts.DisablePrefixCaching:
		return seqs, seqs
	}
	snapshots := (seqs + 7) / 8
	if p.opts.MaxNumSeqs > 0 { // Snapshots shouldn't be why a stated batch is refused.
		snapshots = min(snapshots, 16)
	}
	return seqs + snapshots, seqs + 2*max(seqs, 8)
}

// boundByStates gives a batch as many of its sequences as have room for their states, and one
// at least. A stated max_num_seqs stays as it is.
func (p planner) boundByStates(group []Device, b layout.Batch, context int) layout.Batch {
	if !p.recurrent() || p.opts.MaxNumSeqs > 0 {
		return b
	}
	more := sort.Search(b.Seqs-1, func(i int) bool { return !p.affords(group, p.batchOf(i+2, b.Tokens), context) })
	return p.batchOf(1+more, b.Tokens)
}

// affords reports whether there is room for a batch's states, and for the blocks that go with them.
func (p planner) affords(group []Device, b layout.Batch, context int) bool {
	r := p.batchRange(b, context)
	size := r.at(r.least.States * blocksPerState)
	for ranks, here := range p.eachDevice(p.place(p.seat(group, b, context), b, context, size)) {
		d, used := ranks[0].Device, sum(ranks).Used()
		if used > p.room(d) || p.booking(d) == 0 && used > p.limit || (cacheSize{States: size.States}).bytes(here) > p.cacheLimit(d) {
			return false
		}
	}
	return !p.overStated(size)
}

// statesNote says how the states were chosen.
func (p planner) statesNote(plan Plan) string {
	size := bytesize.Format(p.mostCacheBytes(cacheSize{States: 1}))
	if len(plan.Ranks) > 1 {
		size = "up to " + size + " a rank"
	}
	note := fmt.Sprintf("a state takes %s: there are %d for running sequences (max_num_seqs)", size, plan.MaxSeqs)
	if spare := plan.States - plan.MaxSeqs; spare > 0 {
		note += fmt.Sprintf(" and %d more for the prefix cache's snapshots", spare)
		if plan.MaxGuesses > 0 {
			note += " and for drafts"
		}
	}
	return note
}
