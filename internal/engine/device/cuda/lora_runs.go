package cuda

import (
	"slices"
	"unsafe"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// loraRun is lora.cu's Run: rows that share an adapter, or that have none.
type loraRun struct {
	kinds       layout.Kinds
	slot, bands int32
	rows        [layout.RunRows]int32
}

// The layout package counts runs. This compiles only if it has their size right.
var _ [layout.RunBytes]struct{} = [unsafe.Sizeof(loraRun{})]struct{}{}

var emptyRun = loraRun{rows: [layout.RunRows]int32(slices.Repeat([]int32{-1}, layout.RunRows))}

// loraShape is what the adapters' kernels are launched for, in one extent of a step. It is zero if the step has no adapter.
type loraShape struct {
	kinds layout.Kinds // Of the matrices that any of the adapters changes.
	runs  int
	bands int // The greatest rank, in steps of layout.LoRAStep.
}

// grouping sorts a step's rows into runs by adapter. It reuses its memory from step to step.
type grouping struct {
	runs   []loraRun        // Those of the tokens, and then those of the outputs.
	rows   []device.Adapter // Of each token, and then of each output.
	latest []openRun        // For the base model, and then for each slot.
}

// openRun is a run that may have room for more rows.
type openRun struct{ index, room int }

// encode groups a batch whose shape is otherwise known, and gives the adapters' part of that shape.
func (g *grouping) encode(batch *device.Batch, s shape, slots layout.Slots) (shapes [2]loraShape) {
	g.runs, g.rows = g.runs[:0], g.rows[:0]
	if !slices.ContainsFunc(batch.Seqs, func(seq device.Seq) bool { return seq.Adapter.Rank > 0 }) {
		return shapes
	}
	for i := range batch.Seqs {
		for range batch.Seqs[i].Len {
			g.rows = append(g.rows, batch.Seqs[i].Adapter)
		}
	}
	tokens := len(g.rows)
	for i := range batch.Outputs {
		g.rows = append(g.rows, g.rows[batch.Outputs[i].Row])
	}
	for extent, rows := range [][]device.Adapter{layout.PerToken: g.rows[:tokens], layout.PerOutput: g.rows[tokens:]} {
		first := len(g.runs)
		if shapes[extent] = g.addRuns(rows, slots); s.replayed {
			shapes[extent].roundUp(s.rows[extent], slots)
		}
		for len(g.runs) < first+shapes[extent].runs {
			g.runs = append(g.runs, emptyRun)
		}
	}
	return shapes
}

func (g *grouping) addRuns(rows []device.Adapter, slots layout.Slots) (s loraShape) {
	g.latest = append(g.latest[:0], make([]openRun, 1+slots.Count)...)
	for row, adapter := range rows {
		open, run := &g.latest[0], emptyRun
		if adapter.Rank > 0 {
			open = &g.latest[1+adapter.Slot]
			run.kinds, run.slot, run.bands = adapter.Kinds, int32(adapter.Slot), int32(adapter.Rank/layout.LoRAStep)
		}
		if open.room == 0 {
			*open, g.runs = openRun{len(g.runs), layout.RunRows}, append(g.runs, run)
			s = loraShape{s.kinds | run.kinds, s.runs + 1, max(s.bands, int(run.bands))}
		}
		g.runs[open.index].rows[layout.RunRows-open.room] = int32(row)
		open.room--
	}
	return s
}

// roundUp lets a few graphs serve every mix of adapters over so many rows.
func (s *loraShape) roundUp(rows int, slots layout.Slots) {
	const freeRuns = 16 // So many empty runs cost less than more graphs would.
	s.runs = min(max(powerOfTwo(s.runs), freeRuns), slots.MostRuns(rows))
	s.bands = min(powerOfTwo(s.bands), slots.Rank/layout.LoRAStep)
}

// allocRuns pins the room from which each step's runs cross to the card, unless it is there.
func (c *card) allocRuns() (err error) {
	for i := range c.mailboxes {
		if box := &c.mailboxes[i]; box.runs == nil && err == nil {
			box.runs, err = c.context.Pin(c.scratch[layout.AdapterRuns].Bytes)
		}
	}
	return err
}

// copyRuns sends the step's runs, if it has adapters. They have a fixed place, so a block finds its own with one read.
func (c *card) copyRuns(box *mailbox) {
	if runs := bytesOf(c.grouping.runs); len(runs) > 0 {
		c.stream.Copy(c.scratchFor(layout.AdapterRuns, len(runs)), nvidia.AddressOf(box.runs), copy(box.runs, runs))
	}
}

// runsAt gives the address of the step's runs of an extent.
func (c *card) runsAt(extent layout.Extent) nvidia.Address {
	if extent == layout.PerToken {
		return c.scratch[layout.AdapterRuns].At
	}
	return c.scratch[layout.AdapterRuns].At.Plus(c.shape.lora[layout.PerToken].runs * layout.RunBytes)
}
