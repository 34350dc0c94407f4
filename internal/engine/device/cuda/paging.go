package cuda

import (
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
		decodes, merges int32
		sections        [sections]nvidia.Address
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
	DecodeTasks   int // How many fill a card.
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
		Parts:         layout.PartialsBytes / (c.Heads * layout.PartialBytes(c.HeadDim)),
	}
}

// tighten makes the limits suit another rank too.
func (l *taskLimits) tighten(other taskLimits) {
	if *l == (taskLimits{}) {
		*l = other
	}
	l.PrefillTokens, l.DecodeTasks, l.Parts = min(l.PrefillTokens, other.PrefillTokens), min(l.DecodeTasks, other.DecodeTasks), min(l.Parts, other.Parts)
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

func (l taskLimits) pagesPerTask(seqs []device.Seq) int {
	total := 0
	for i := range seqs {
		if first, end := l.pages(&seqs[i]); seqs[i].Len == 1 {
			total += end - first
		}
	}
	// A sequence that is split has under two parts for each task's worth of its pages.
	return max(min(ceilDiv(total, l.DecodeTasks), maxTaskPages), minTaskPages, ceilDiv(2*total, l.Parts))
}

// paging is a step's attention in one cache group, cut into tasks. It reuses its memory from step to step.
type paging struct {
	tokenPages        []int32
	decodes, prefills []pagingTask
	merges            []pagingMerge
	tables            []int32
}

func (p *paging) encode(seqs []device.Seq, group int, l taskLimits) {
	*p = paging{p.tokenPages[:0], p.decodes[:0], p.prefills[:0], p.merges[:0], p.tables[:0]}
	if l == (taskLimits{}) { // No rank allocated this group.
		return
	}
	taskPages, parts := l.pagesPerTask(seqs), 0
	for i := range seqs {
		seq := &seqs[i]
		table := seq.Tables[group]
		first, end := l.pages(seq)
		task := pagingTask{row: int32(len(p.tokenPages)), start: int32(seq.Start), table: int32(len(p.tables) - first), part: -1}
		for _, block := range table.Blocks[first-table.First : end-table.First] {
			p.tables = append(p.tables, l.Shelves.page(block))
		}
		for position := seq.Start; position < seq.Start+seq.Len; position++ {
			p.tokenPages = append(p.tokenPages, l.Shelves.page(table.Block(position)))
		}
		if seq.Len > 1 {
			task.part = int32(seq.Len) // For Task::lastPosition.
			// The latest tokens have the most to read, so they start first.
			for to := seq.Len; to > 0; to -= l.PrefillTokens {
				task.from, task.to = int32(max(0, to-l.PrefillTokens)), int32(to)
				p.prefills = append(p.prefills, task)
			}
			continue
		}
		pages := end - first
		tasks := ceilDiv(pages, taskPages)
		if tasks > 1 {
			p.merges = append(p.merges, pagingMerge{row: task.row, firstPart: int32(parts), parts: int32(tasks)})
		}
		for i := range tasks {
			if task.from, task.to = int32(first+i*pages/tasks), int32(first+(i+1)*pages/tasks); tasks > 1 {
				task.part, parts = int32(parts), parts+1
			}
			p.decodes = append(p.decodes, task)
		}
	}
}

// sections gives the arrays in the order of Paging's pointers.
func (p *paging) sections() [sections][]byte {
	return [...][]byte{bytesOf(p.tokenPages), bytesOf(p.decodes), bytesOf(p.prefills), bytesOf(p.merges), bytesOf(p.tables)}
}
