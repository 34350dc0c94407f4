package devicetest

import (
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

var testSlots = layout.Slots{Count: 3, Rank: 48}

// testAdapterList begins with the base. The last adapter takes the slot of one with a greater rank and more targets.
var testAdapterList = []struct {
	device.Adapter
	rank int // Before padding.
}{
	{},
	{device.Adapter{Slot: 0, Rank: 16, Kinds: math.MaxUint64}, 5},
	{device.Adapter{Slot: 2, Rank: 48, Kinds: math.MaxUint64}, 48},
	{device.Adapter{Slot: 1, Rank: 32, Kinds: 0b10110101101}, 20},
	{device.Adapter{Slot: 2, Rank: 16, Kinds: 0b11011011110}, 16},
}

// adaptersOf gives each row's index in testAdapterList.
func adaptersOf(batch *device.Batch, extent layout.Extent) (adapters []int) {
	for _, seq := range batch.Seqs {
		for i, known := range testAdapterList {
			if known.Adapter == seq.Adapter {
				adapters = append(adapters, slices.Repeat([]int{i}, seq.Len)...)
			}
		}
	}
	if extent == layout.PerToken {
		return adapters
	}
	var ofOutputs []int
	for _, out := range batch.Outputs {
		ofOutputs = append(ofOutputs, adapters[out.Row])
	}
	return ofOutputs
}

// adapterRig is a rig whose matrices have slots. Each matrix is a kind of its own.
type adapterRig struct {
	*rig
	adapted []*adaptedMatrix
}

// adaptedMatrix is a matrix on every rank, and each adapter's change to it.
type adaptedMatrix struct {
	base  tensor
	table bool
	parts []arch.Axis
	cols  arch.Axis
	on    []device.Adapted
	pairs [][]pair // By adapter, and then by part. The base has none.
}

// A pair changes a part by left·rightᵀ. Both have testSlots.Rank columns, padding included.
type pair struct{ left, right tensor }

// adapt gives slots to the matrices that hold base. shape has only Use and Table.
func (l *adapterRig) adapt(base tensor, handles matrices, shape layout.LoRA, parts []arch.Axis, cols arch.Axis) *adaptedMatrix {
	l.t.Helper()
	m := &adaptedMatrix{base: base, table: shape.Table, parts: parts, cols: cols, pairs: make([][]pair, len(testAdapterList))}
	shape.Slots, shape.Parts, shape.Kind = testSlots, len(parts), 1<<len(l.adapted)
	for i, rank := range l.ranks {
		shape.Rows, shape.Cols = 0, l.plan.Shard(i).Values(cols).Len
		for p, part := range parts {
			shape.PartRows[p] = l.plan.Shard(i).Values(part).Len
			shape.Rows += shape.PartRows[p]
		}
		adapted, err := rank.Adapt(handles[i], shape)
		l.must(err)
		m.on = append(m.on, adapted)
	}
	size := 0.7 * math.Sqrt(dot(base.data, base.data)/float64(len(base.data))) // Of the change to a weight.
	for i, adapter := range testAdapterList[1:] {
		for _, part := range parts {
			factor := func(rows int, deviation float64) tensor {
				x := l.normal(rows, testSlots.Rank, 0, deviation, l.dtype)
				for row := range rows {
					if clear(x.row(row)[adapter.rank:]); adapter.Kinds&shape.Kind == 0 {
						clear(x.row(row))
					}
				}
				return x
			}
			m.pairs[i+1] = append(m.pairs[i+1], pair{factor(part.Len(), 1/math.Sqrt(float64(adapter.rank))), factor(cols.Len(), size)})
		}
	}
	l.adapted = append(l.adapted, m)
	return m
}

// merged gives the weights that an adapter stands for.
func (m *adaptedMatrix) merged(adapter int) tensor {
	sum := tensor{m.base.rows, m.base.cols, slices.Clone(m.base.data)}
	rest := sum.data
	for _, p := range m.pairs[adapter] {
		used := firstIndexes(testAdapterList[adapter].rank)
		change := product(p.left.columns(used), p.right.columns(used), tensor{}).data
		for i, v := range change {
			rest[i] += v
		}
		rest = rest[len(change):]
	}
	return sum
}

func firstIndexes(n int) []int {
	indexes := make([]int, n)
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

// load fills an adapter's slot as the engine does: in whole rows, and an A only up to the adapter's rank.
func (l *adapterRig) load(uploader device.Uploader, adapter int) {
	l.t.Helper()
	a, allRanks := testAdapterList[adapter], firstIndexes(testSlots.Rank)
	queue := func(dst device.Matrix, row int, x tensor, rows, cols []int) {
		for band := range slices.Chunk(rows, device.StageBytes/8/(len(cols)+tileSlack)) {
			l.uploads = append(l.uploads, upload{dst: dst, index: a.Slot, row: row, from: new(plain(x)), rows: band, cols: cols})
			row += len(band)
		}
	}
	for _, m := range l.adapted {
		for rank, on := range m.on {
			row, cols := 0, l.deal(m.cols)[rank]
			for part, p := range m.pairs[adapter] {
				rows := l.deal(m.parts[part])[rank]
				if m.table {
					queue(on.A, 0, p.left, rows, allRanks)
					queue(on.B, 0, p.right, cols, allRanks)
					continue
				}
				queue(on.A, part*testSlots.Rank, p.right.transposed(), allRanks[:a.Rank], cols)
				queue(on.B, row, p.left, rows, allRanks)
				row += len(rows)
			}
		}
	}
	l.must(l.put(uploader, 0, 1))
	l.must(uploader.Flush())
	l.uploads = nil
}

func (x tensor) transposed() tensor {
	return compute(x.cols, x.rows, func(i int, row []float32) {
		for j := range row {
			row[j] = x.row(j)[i]
		}
	})
}
