package cuda

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// Whatever the batch, each cache group's tasks must cover what each sequence sees once,
// their partial results must fit, and a graph's grid must be no smaller than the work.
func TestTasksCoverEverySequenceOnce(t *testing.T) {
	const mostRows = 300
	random, blocks := rand.New(rand.NewPCG(1, 1)), make([]int, 1<<13)
	for i := range blocks {
		blocks[i] = i
	}
	var e encoder
	for range 300 {
		limits := make([]taskLimits, 2)
		for group := range limits {
			limits[group] = taskLimits{
				Window: group * (1 + random.IntN(5000)), PrefillTokens: 1 + random.IntN(128), DecodeTasks: 1 + random.IntN(700), Parts: 1 + random.IntN(3000),
				LongTokens: random.IntN(64), PrefillTasks: 1 + random.IntN(100),
			}
		}
		var batch device.Batch
		for slot, prefills := 0, random.IntN(2); slot <= random.IntN(mostRows*20) && slot < mostRows; slot++ {
			seq := device.Seq{Slot: slot, Start: random.IntN(1 << random.IntN(17)), Len: 1 + prefills*random.IntN(2)*random.IntN(200)}
			for _, l := range limits {
				first := random.IntN(firstPage(seq, l.Window) + 1)
				seq.Tables = append(seq.Tables, layout.BlockTable{First: first, Blocks: blocks[slot+first:]})
			}
			batch.Outputs = append(batch.Outputs, device.Output{Row: len(batch.Tokens), Logprobs: slot%3 == 1})
			batch.Seqs, batch.Tokens = append(batch.Seqs, seq), append(batch.Tokens, make([]int, seq.Len)...)
		}
		e.encode(&batch, limits)
		s := e.shape(true, true, mostRows)
		if s.rows[0] < len(e.tokens) || s.replayed && s.rows[0] > mostRows {
			t.Fatalf("%+v doesn't suit %d tokens", s, len(e.tokens))
		}
		if want := (len(batch.Outputs) + 1) / 3; e.wholeRows != want || s.wholeRows < want || s.wholeRows > s.rows[1] || want == 0 && s.wholeRows > 0 {
			t.Fatalf("%+v doesn't suit %d rows with logprobs, counted as %d", s, want, e.wholeRows)
		}
		for group, l := range limits {
			p := &e.pagings[group]
			checkTasks(t, batch.Seqs, p, l)
			if n := e.tasks(group, s); n.decodes < len(p.decodes) || n.merges < len(p.merges) || n.longs+n.prefills != len(p.prefills) {
				t.Fatalf("%+v doesn't suit %d decode tasks and %d prefill tasks", n, len(p.decodes), len(p.prefills))
			}
		}
	}
}

func firstPage(seq device.Seq, window int) int {
	if window == 0 || seq.Start < window {
		return 0
	}
	return (seq.Start - window + 1) / layout.BlockSize
}

// checkTasks takes page i of every sequence to be block i + Slot, so that none shares a prefix.
func checkTasks(t *testing.T, seqs []device.Seq, p *paging, l taskLimits) {
	left, byRow := map[int32]int{}, map[int32]device.Seq{} // By first row: a decoded token's pages, or a prefill's tokens.
	row := int32(0)
	for _, seq := range seqs {
		if byRow[row], left[row] = seq, seq.Len; seq.Len == 1 {
			left[row] = seq.Start/layout.BlockSize + 1 - firstPage(seq, l.Window)
		}
		if row += int32(seq.Len); int(p.tokenPages[row-1]) != seq.Slot+(seq.Start+seq.Len-1)/layout.BlockSize {
			t.Fatalf("the last token of %d from %d goes to page %d", seq.Len, seq.Start, p.tokenPages[row-1])
		}
	}
	owners := map[int32]int32{}
	for _, task := range append(p.prefills, p.decodes...) {
		left[task.row] -= int(task.to - task.from)
		if length := byRow[task.row].Len; length > 1 { // A prefill has its length in place of a part.
			if int(task.part) != length {
				t.Fatalf("task %+v is of %d tokens", task, length)
			}
			task.part = -1
		}
		if _, taken := owners[task.part]; task.from >= task.to || int(task.part) >= l.Parts || taken && task.part >= 0 {
			t.Fatalf("task %+v is empty, or has no part of its own among %d", task, l.Parts)
		}
		owners[task.part] = task.row
		seq := byRow[task.row]
		first, last := int32(firstPage(seq, l.Window)), int32((seq.Start+seq.Len-1)/layout.BlockSize)
		if p.tables[task.table+first] != first+int32(seq.Slot) || p.tables[task.table+last] != last+int32(seq.Slot) || seq.Len == 1 && task.from < first {
			t.Fatalf("task %+v doesn't find pages %d to %d", task, first, last)
		}
	}
	for row, n := range left {
		if n != 0 {
			t.Fatalf("the tasks of row %d leave %d undone", row, n)
		}
	}
	for _, merge := range p.merges {
		if owners[merge.firstPart] != merge.row || owners[merge.firstPart+merge.parts-1] != merge.row {
			t.Fatalf("merge %+v joins another row's parts", merge)
		}
	}
}

// The sizes that a multiprocessor's shared memory can have are from the CUDA programming guide.
func TestFiveDecodeBlocksFitEveryCard(t *testing.T) {
	for arch, sizes := range map[int][]int{
		80: {0, 8, 16, 32, 64, 100, 132, 164},
		86: {0, 8, 16, 32, 64, 100}, // Like 89 and 120.
		90: {0, 8, 16, 32, 64, 100, 132, 164, 196, 228},
	} {
		most := sizes[len(sizes)-1]
		gpu := nvidia.GPU{SharedBytes: most << 10}
		granted := sizes[slices.IndexFunc(sizes, func(size int) bool { return 100*size >= sharedPercent(gpu)*most })]
		if granted != 100 || residentDecodes(layout.Cache{HeadDim: 128}, gpu) != 5 {
			t.Errorf("sm_%d gets %d KiB, and is counted to hold %d blocks", arch, granted, residentDecodes(layout.Cache{HeadDim: 128}, gpu))
		}
	}
}
