package devicetest

import (
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// pool tests the operations that only a model with a pooling has.
func (s suite) pool(t *testing.T) {
	shapes := []shape{
		{model: llama(sized(s, 96, 384), 64, 64), ranks: 1, tokens: fewBatchesTokens},
		{model: llama(sized(s, 51, 4099), 64, 64), ranks: 2, tokens: fewBatchesTokens},
	}
	for i, c := range shapes {
		shapes[i].adjust = func(p *plan.Plan, _ layout.Rules) {
			for rank := range p.Ranks {
				p.Ranks[rank].Widths.Pooled, p.Ranks[rank].Widths.Averaged = c.model.Hidden, c.model.Hidden
			}
		}
	}
	t.Run("TokenTypes", func(t *testing.T) { s.each(t, shapes, testTokenTypes) })
	t.Run("Average", func(t *testing.T) { s.each(t, shapes, testAverage) })
}

func testTokenTypes(r *rig) {
	const types = 3
	hidden := r.model.Hidden
	table := r.normal(types, hidden, 0, 1, r.dtype)
	tables, typed := r.matrix(table, layout.Plain, r.whole(types), r.whole(hidden)), r.buffer(layout.PerToken, layout.Wide, r.whole(hidden))
	r.issue(func(rank int, ops device.Ops) { ops.AddTokenTypes(typed.on[rank], tables.on(rank)) })
	r.ready()

	for turn, batch := range r.fewBatches() {
		want := make([]int, len(batch.Tokens))
		if turn%3 != 1 { // A step that is replayed may have types or none.
			for i := range want {
				want[i] = r.random.IntN(types)
			}
			batch.TokenTypes = want
		}
		x := r.residual(len(want))
		r.write(typed, x)
		r.step(batch)
		r.check("AddTokenTypes", batch, typed, compute(x.rows, hidden, func(i int, row []float32) {
			for j := range row {
				row[j] = x.row(i)[j] + table.row(want[i])[j]
			}
		}), 0)
	}
}

// testAverage takes sequences in chunks, beside others that decode, and gives their slots to new ones.
func testAverage(r *rig) {
	all := r.whole(r.model.Hidden)
	x, mean := r.buffer(layout.PerToken, layout.Wide, all), r.buffer(layout.PerOutput, layout.Wide, all)
	r.issue(func(rank int, ops device.Ops) {
		ops.Average(mean.on[rank], x.on[rank])
		ops.Emit(mean.on[rank])
	})
	r.ready()

	seen := map[int][][]float32{} // The rows of each slot's sequence.
	for turn, lengths := range [][]int{{1}, {40, 1, 17}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {3, 100}, {2, 2, 2, 2, 9}, slices.Repeat([]int{1}, maxSeqs)} {
		batch := new(device.Batch)
		for i, n := range lengths {
			slot := maxSeqs - 1 - i
			if (turn+i)%4 == 3 {
				seen[slot] = nil
			}
			r.add(batch, device.Seq{Slot: slot, Start: len(seen[slot]), Len: n})
		}
		if turn == 5 { // A chunk that isn't its prompt's last has no output.
			batch.Outputs = batch.Outputs[1:]
		}
		rows := r.residual(len(batch.Tokens))
		r.write(x, rows)
		results, row := r.step(batch), 0
		for _, seq := range batch.Seqs {
			for ; len(seen[seq.Slot]) < seq.Start+seq.Len; row++ {
				seen[seq.Slot] = append(seen[seq.Slot], rows.row(row))
			}
		}
		r.check("Average", batch, mean, compute(len(results), rows.cols, func(i int, want []float32) {
			sequence := seen[batch.Outputs[i].Slot]
			for j := range want {
				sum := 0.0
				for _, values := range sequence {
					sum += float64(values[j])
				}
				want[j] = float32(sum / float64(len(sequence)))
			}
		}), wide)
		for i, stored := 0, r.read(mean, 0, len(results)); i < len(results); i++ {
			if !sameBits(results[i].Vector, stored.row(i)) {
				r.fail("Emit", batch, "output %d's vector is not its row", i)
			}
		}
	}
}

var twoWayCases = []attentionCase{
	{heads: 3, kvHeads: 3, dim: 32, ranks: 2},
	{heads: 2, kvHeads: 2, dim: 64, ranks: 1},
}

// attendTwoWay runs whole sequences, whose ends lie on both sides of those of blocks, spans and tasks.
func (s suite) attendTwoWay(t *testing.T) {
	for _, c := range twoWayCases {
		c.twoWay = true
		t.Run(c.String()+",two-way", func(t *testing.T) {
			a := s.newAttention(t, c, 600)
			for _, lengths := range [][]int{{1}, {2, 15, 16, 1, 17, 33}, {63, 64, 65, 1}, {128, 129, 3}, {530, 7}, {1, 1}} {
				seqs := make([]*sequence, len(lengths))
				for i := range seqs {
					seqs[i] = &sequence{slot: i}
				}
				a.advance(seqs, lengths...)
			}
		})
	}
}
