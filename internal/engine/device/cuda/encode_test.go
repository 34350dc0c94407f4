package cuda

import (
	"math/rand/v2"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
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
				window: group * (1 + random.IntN(5000)), prefillTokens: 1 + random.IntN(128), decodeTasks: 1 + random.IntN(700), parts: 1 + random.IntN(3000),
			}
		}
		var batch device.Batch
		for slot, prefills := 0, random.IntN(2); slot <= random.IntN(mostRows*20) && slot < mostRows; slot++ {
			seq := device.Seq{Slot: slot, Start: random.IntN(1 << random.IntN(17)), Len: 1 + prefills*random.IntN(2)*random.IntN(200)}
			for _, l := range limits {
				first := random.IntN(firstPage(seq, l.window) + 1)
				seq.Tables = append(seq.Tables, layout.BlockTable{First: first, Blocks: blocks[first:]})
			}
			batch.Outputs = append(batch.Outputs, device.Output{Row: len(batch.Tokens)})
			batch.Seqs, batch.Tokens = append(batch.Seqs, seq), append(batch.Tokens, make([]int, seq.Len)...)
		}
		e.encode(&batch, limits)
		s := e.shape(true, mostRows)
		if s.rows[0] < len(e.tokens) || s.replayed() && s.rows[0] > mostRows {
			t.Fatalf("%+v doesn't suit %d tokens", s, len(e.tokens))
		}
		for group, l := range limits {
			p := &e.pagings[group]
			checkTasks(t, batch.Seqs, p, l)
			if n := e.tasks(group, s); n.decodes < len(p.decodes) || n.merges < len(p.merges) || n.prefills != len(p.prefills) {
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

// checkTasks takes page i of every sequence to be block i.
func checkTasks(t *testing.T, seqs []device.Seq, p *paging, l taskLimits) {
	left, byRow := map[int32]int{}, map[int32]device.Seq{} // By first row: a decoded token's pages, or a prefill's tokens.
	row := int32(0)
	for _, seq := range seqs {
		if byRow[row], left[row] = seq, seq.Len; seq.Len == 1 {
			left[row] = seq.Start/layout.BlockSize + 1 - firstPage(seq, l.window)
		}
		if row += int32(seq.Len); int(p.tokenPages[row-1]) != (seq.Start+seq.Len-1)/layout.BlockSize {
			t.Fatalf("the last token of %d from %d goes to page %d", seq.Len, seq.Start, p.tokenPages[row-1])
		}
	}
	owners := map[int32]int32{}
	for _, task := range append(p.prefills, p.decodes...) {
		left[task.row] -= int(task.to - task.from)
		if _, taken := owners[task.part]; task.from >= task.to || int(task.part) >= l.parts || taken && task.part >= 0 {
			t.Fatalf("task %+v is empty, or has no part of its own among %d", task, l.parts)
		}
		owners[task.part] = task.row
		seq := byRow[task.row]
		first, last := int32(firstPage(seq, l.window)), int32((seq.Start+seq.Len-1)/layout.BlockSize)
		if p.tables[task.table+first] != first || p.tables[task.table+last] != last || seq.Len == 1 && task.from < first {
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
