package cuda

import (
	"slices"
	"unsafe"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// The structs of paging.cuh, where they are explained.
type (
	pagingTask   struct{ row, start, table, from, to, part int32 }
	pagingMerge  struct{ row, firstPart, parts int32 }
	pagingHeader struct {
		decodes, merges, longs, prefills int32
		sections                         [sections]nvidia.Address
	}
)

// pagingOffset is where a cache group's Paging lies in a step's input. It is the same in every step, as graphs need.
func pagingOffset(group int) int {
	return int(unsafe.Sizeof(stepHeader{})) + group*int(unsafe.Sizeof(pagingHeader{}))
}

// taskLimits is what decides how a cache group's attention is cut into tasks. All of a model's
// cards have the same, so they see a step alike: NCCL needs them to capture and replay graphs together.
type taskLimits struct {
	Window        int
	PrefillTokens int // In one task.
	LongTokens    int // In one task of the kernel for long prompts, or 0 if there is none.
	DecodeTasks   int // How many fill a card.
	PrefillTasks  int // Likewise.
	Parts         int // The most partial results that there is room for.
	Shelves       shelves
}

// shelves says how a cache group's blocks lie: so many of the first layer, then as many of the next, and so on.
// The zero value has all of a layer's together.
type shelves struct{ Blocks, Layers int }

// page gives where a block lies, in pages from its layer's first. So the kernels know nothing of shelves.
func (s shelves) page(block int) int32 {
	if block < s.Blocks || s.Blocks == 0 {
		return int32(block)
	}
	return int32(block + int(uint32(block)/uint32(s.Blocks))*s.Blocks*(s.Layers-1))
}

// limitsFor gives the limits that suit one rank.
func limitsFor(c layout.Cache, gpu nvidia.GPU) taskLimits {
	return taskLimits{
		Window:        c.Window,
		PrefillTokens: max(1, attentionShapeOf(c.HeadDim, c.FP8).rows/(c.Heads/c.KVHeads)),
		DecodeTasks:   max(1, gpu.Multiprocessors*residentDecodes(c, gpu)/c.KVHeads),
		PrefillTasks:  max(1, gpu.Multiprocessors*residentPrefills/c.KVHeads),
		Parts:         layout.PartialsBytes / (c.Heads * layout.PartialBytes(c.HeadDim)),
	}
}

// tighten makes the limits suit another rank too.
func (l *taskLimits) tighten(other taskLimits) {
	if *l == (taskLimits{}) {
		*l = other
	}
	l.PrefillTokens, l.DecodeTasks, l.Parts = min(l.PrefillTokens, other.PrefillTokens), min(l.DecodeTasks, other.DecodeTasks), min(l.Parts, other.Parts)
	l.LongTokens, l.PrefillTasks = min(l.LongTokens, other.LongTokens), min(l.PrefillTasks, other.PrefillTasks)
}

// pages gives the range of a sequence's pages that its new tokens see.
func (l taskLimits) pages(seq *device.Seq) (first, end int) {
	return layout.Oldest(seq.Start, l.Window) / layout.BlockSize, layout.BlocksFor(seq.Start + seq.Len)
}

// A decode task is long enough to pay for its start, and short enough that the
// last ones to run don't leave most of the card idle.
const (
	minTaskPages = 2
	maxTaskPages = 32
)

// pagesPerTask gives the most in a decode task, if there are so many pages in all and room for so many parts.
func (l taskLimits) pagesPerTask(total, parts int) int {
	// A sequence that is split has under two parts for each task's worth of its pages.
	return max(min(ceilDiv(total, l.DecodeTasks), maxTaskPages), minTaskPages, ceilDiv(2*total, parts))
}

// The kernel for long prompts is up to a fifth quicker, but slower to start, and any decoding then needs a launch of its own.
const (
	minLongContext = 512 // The positions that a row of a task sees, on average.
	minLongShare   = 200 // The positions that the prompts' tokens see, for each one that is decoded against.
	launchPages    = 4   // What a launch costs, in pages for each of the decode tasks that fill a card.
)

// isLong reports whether a step's prompts are better off in that kernel, beside the decoding of so many pages.
func (l taskLimits) isLong(seqs []device.Seq, decodePages int) bool {
	if l.LongTokens == 0 {
		return false
	}
	rows, seen := 0, 0
	for i := range seqs {
		if seq := &seqs[i]; seq.Len > 1 {
			middle := seq.Start + seq.Len/2
			rows, seen = rows+roundUp(seq.Len, l.LongTokens), seen+seq.Len*(middle+1-layout.Oldest(middle, l.Window))
		}
	}
	context := minLongContext
	if residentPrefills*rows <= l.PrefillTasks*l.LongTokens {
		context /= 2 // With a multiprocessor for each block, the other kernel has no second block to hide its own start.
	}
	if decodePages > 0 {
		decodePages += launchPages * l.DecodeTasks
	}
	return seen > max(context*rows, minLongShare*decodePages*layout.BlockSize)
}

// paging is a step's attention in one cache group, cut into tasks. It reuses its memory from step to step.
type paging struct {
	tokenPages        []int32
	decodes, prefills []pagingTask
	merges            []pagingMerge
	tables            []int32

	longs, shares int // How many of the prefills, at their start, are for the long kernel, and how many at their end are shared tasks.
	parts         int32
	sharing       sharing
}

func (p *paging) encode(seqs []device.Seq, group int, l taskLimits) {
	*p = paging{tokenPages: p.tokenPages[:0], decodes: p.decodes[:0], prefills: p.prefills[:0], merges: p.merges[:0], tables: p.tables[:0], sharing: p.sharing}
	if l == (taskLimits{}) { // No rank allocated this group.
		return
	}
	s := &p.sharing
	s.find(seqs, group, l)
	taskPages, taskTokens, long := l.pagesPerTask(s.ownPages, l.Parts-s.parts), l.PrefillTokens, l.isLong(seqs, s.ownPages)
	if long {
		taskTokens = l.LongTokens
	}
	p.merges = append(p.merges, make([]pagingMerge, s.members)...)
	for i := range seqs {
		seq, member := &seqs[i], s.bySeq[i]
		table := seq.Tables[group]
		first, end := l.pages(seq)
		first += member.pages
		task := pagingTask{row: int32(len(p.tokenPages)), start: int32(seq.Start), table: int32(len(p.tables) - first), part: -1}
		p.addTable(table.Blocks[first-table.First:end-table.First], l.Shelves)
		for position := seq.Start; position < seq.Start+seq.Len; position++ {
			p.tokenPages = append(p.tokenPages, l.Shelves.page(table.Block(position)))
		}
		if seq.Len > 1 {
			p.addPrefills(task, seq.Len, taskTokens)
		} else {
			p.addDecodes(task, first, end-first, taskPages, member)
		}
	}
	if long {
		p.longs = len(p.prefills)
	}
	for i := range s.runs {
		p.addShares(&s.runs[i], l)
	}
}

func (p *paging) addTable(blocks []int, s shelves) {
	first := len(p.tables)
	p.tables = slices.Grow(p.tables, len(blocks))[:first+len(blocks)]
	pages := p.tables[first:]
	for i, block := range blocks {
		pages[i] = s.page(block)
	}
}

func (p *paging) addPrefills(task pagingTask, tokens, taskTokens int) {
	task.part = int32(tokens) // For Task::lastPosition.
	// The latest tokens have the most to read, so they start first.
	for to := tokens; to > 0; to -= taskTokens {
		task.from, task.to = int32(max(0, to-taskTokens)), int32(to)
		p.prefills = append(p.prefills, task)
	}
}

// addDecodes cuts the pages that a token reads by itself. Their parts follow those of its shared tasks.
func (p *paging) addDecodes(task pagingTask, first, pages, taskPages int, m member) {
	tasks := ceilDiv(pages, taskPages)
	merge := pagingMerge{row: task.row, firstPart: p.parts, parts: int32(m.parts + tasks)}
	if m.parts > 0 {
		p.merges[m.merge] = merge
	} else if tasks > 1 {
		p.merges = append(p.merges, merge)
	}
	p.parts += int32(m.parts)
	for i := range tasks {
		if task.from, task.to = int32(first+i*pages/tasks), int32(first+(i+1)*pages/tasks); merge.parts > 1 {
			task.part, p.parts = p.parts, p.parts+1
		}
		p.decodes = append(p.decodes, task)
	}
}

func (p *paging) addShares(r *sharedRun, l taskLimits) {
	table, pages := len(p.tables), len(r.blocks)
	p.addTable(r.blocks, l.Shelves)
	for i := range r.parts {
		first, end := i*pages/r.parts, (i+1)*pages/r.parts
		task := pagingTask{row: -1, start: int32((end-first)*layout.BlockSize - 1), table: int32(table + first), part: int32(r.firstPart + i)}
		for from := r.from; from < r.to; from += l.PrefillTokens {
			task.from, task.to = int32(from), int32(min(from+l.PrefillTokens, r.to))
			p.prefills, p.shares = append(p.prefills, task), p.shares+1
		}
	}
}

// header gives the Paging, once its arrays have their places.
func (p *paging) header(at [sections]nvidia.Address) pagingHeader {
	return pagingHeader{int32(len(p.decodes)), int32(len(p.merges)), int32(p.longs), int32(len(p.prefills) - p.longs), at}
}

// sections gives the arrays in the order of Paging's pointers.
func (p *paging) sections() [sections][]byte {
	return [...][]byte{bytesOf(p.tokenPages), bytesOf(p.decodes), bytesOf(p.prefills), bytesOf(p.merges), bytesOf(p.tables)}
}
