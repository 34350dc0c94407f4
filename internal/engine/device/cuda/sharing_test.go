package cuda

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
)

// Whatever the sequences share, the parts that a token merges must be its own blocks, each once and in order.
func TestSharedTasksCoverEveryTokenOnce(t *testing.T) {
	random, steps, nested := rand.New(rand.NewPCG(2, 2)), 0, 0
	var e encoder
	for range 300 {
		l := taskLimits{
			Window: random.IntN(2) * (1 + random.IntN(2000)), PrefillTokens: 1 + random.IntN(32),
			DecodeTasks: 1 + random.IntN(20), PrefillTasks: 1 + random.IntN(200), Parts: 1 + random.IntN(600),
		}
		batch := branchingBatch(random)
		e.encode(batch, []taskLimits{l})
		p, s := &e.pagings[0], e.shape(true, false, maxReplayedRows)
		if n := e.tasks(0, s); n.prefills < len(p.prefills) || n.merges < len(p.merges) || s.replayed != (len(batch.Tokens) == len(batch.Seqs)) {
			t.Fatalf("%+v doesn't suit %d prefill tasks, of which %d are shared", s, len(p.prefills), p.shares)
		}
		read, row := blocksRead(t, p, l), int32(0)
		for _, seq := range batch.Seqs {
			if want := seq.Tables[0].Blocks[firstPage(seq, l.Window):]; seq.Len == 1 && !slices.Equal(read[row], appendInts(nil, want)) {
				t.Fatalf("row %d reads blocks %v, not %v", row, read[row], want)
			}
			row += int32(seq.Len)
		}
		steps += min(p.shares, 1)
		if slices.ContainsFunc(p.sharing.runs, func(r sharedRun) bool { return r.depth > 1 }) {
			nested++
		}
	}
	if steps < 100 || nested < 30 {
		t.Errorf("only %d steps had shared tasks, and %d had a prefix within another", steps, nested)
	}
}

// branchingBatch makes sequences of which most continue an earlier one. Some have another copy of one of its blocks.
func branchingBatch(random *rand.Rand) *device.Batch {
	batch, next, prompts := new(device.Batch), 0, random.IntN(2)
	for slot := range 1 + random.IntN(100) {
		var blocks []int
		if slot > 0 && random.IntN(20) > 0 {
			other := batch.Seqs[random.IntN(slot)]
			full := other.Start / layout.BlockSize
			blocks = slices.Clone(other.Tables[0].Blocks[:max(0, full-random.IntN(2)*random.IntN(12))])
		}
		if len(blocks) > 0 && random.IntN(30) == 0 {
			blocks[random.IntN(len(blocks))], next = next, next+1
		}
		seq := device.Seq{Slot: slot, Start: len(blocks)*layout.BlockSize + random.IntN(400), Len: 1 + prompts*random.IntN(10)/9*random.IntN(50)}
		for ; len(blocks) < layout.BlocksFor(seq.Start+seq.Len); next++ {
			blocks = append(blocks, next)
		}
		seq.Tables = []layout.BlockTable{{Blocks: blocks}}
		batch.Outputs = append(batch.Outputs, device.Output{Row: len(batch.Tokens)})
		batch.Seqs, batch.Tokens = append(batch.Seqs, seq), append(batch.Tokens, make([]int, seq.Len)...)
	}
	return batch
}

// blocksRead follows the tasks and the merges as the kernels do, and gives the blocks that reach each decoded row.
func blocksRead(t *testing.T, p *paging, l taskLimits) map[int32][]int32 {
	type partial struct {
		row    int32
		blocks []int32
	}
	read, parts := map[int32][]int32{}, map[int32]partial{}
	leave := func(part, row int32, blocks []int32) {
		if _, taken := parts[part]; taken || int(part) >= l.Parts || len(blocks) == 0 {
			t.Fatalf("row %d leaves %d blocks in part %d of %d, which is taken: %t", row, len(blocks), part, l.Parts, taken)
		}
		parts[part] = partial{row, blocks}
	}
	for _, task := range p.decodes {
		if blocks := p.tables[task.table+task.from : task.table+task.to]; task.part < 0 {
			read[task.row] = append(read[task.row], blocks...)
		} else {
			leave(task.part, task.row, blocks)
		}
	}
	for _, task := range p.prefills[len(p.prefills)-p.shares:] {
		if task.row >= 0 || int(task.to-task.from) > l.PrefillTokens || (task.start+1)%layout.BlockSize != 0 {
			t.Fatalf("%+v isn't a shared task of up to %d tokens", task, l.PrefillTokens)
		}
		for _, m := range p.merges[task.from:task.to] {
			leave(m.firstPart+task.part, m.row, p.tables[task.table:][:(task.start+1)/layout.BlockSize])
		}
	}
	for _, m := range p.merges {
		for i := range m.parts {
			part, written := parts[m.firstPart+i]
			if !written || part.row != m.row {
				t.Fatalf("merge %+v joins a part that isn't its row's", m)
			}
			read[m.row] = append(read[m.row], part.blocks...)
		}
	}
	return read
}

// llamaLimits are those of Llama-3-8B on an H100.
var llamaLimits = taskLimits{PrefillTokens: 32, LongTokens: 32, DecodeTasks: 82, PrefillTasks: 33, Parts: 2978}

func TestKernelsAreChosenByWhatTheySave(t *testing.T) {
	for _, c := range []struct {
		step         attendStep
		shared, long bool
	}{
		{attendStep{512, 2032, 1, 1936}, true, false},
		{attendStep{512, 2032, 1, 0}, false, false},
		{attendStep{512, 8000, 1, 160}, false, false},
		{attendStep{4, 512, 1, 496}, false, false},
		{attendStep{4, 0, 512, 0}, false, false},
		{attendStep{1, 0, 512, 0}, false, true},
		{attendStep{1, 16384, 2048, 0}, false, true},
	} {
		var p paging
		batch, _ := c.step.batch()
		if p.encode(batch.Seqs, 0, llamaLimits); p.shares > 0 != c.shared || p.longs > 0 != c.long {
			t.Errorf("%v has %d shared tasks and %d long ones", c.step, p.shares, p.longs)
		}
	}
}

// BenchmarkPaging times the host's cutting of a step into tasks.
func BenchmarkPaging(b *testing.B) {
	for _, step := range []attendStep{{512, 192, 1, 0}, {512, 2032, 1, 0}, {512, 2032, 1, 1936}} {
		b.Run(step.String(), func(b *testing.B) {
			var p paging
			batch, _ := step.batch()
			rand.Shuffle(len(batch.Seqs), func(i, j int) { batch.Seqs[i], batch.Seqs[j] = batch.Seqs[j], batch.Seqs[i] })
			for b.Loop() {
				p.encode(batch.Seqs, 0, llamaLimits)
			}
		})
	}
}
