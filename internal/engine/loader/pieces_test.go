package loader

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

var types = []dtype.Type{dtype.Float32, dtype.Float16, dtype.BFloat16}

// A checkpoint is a made-up file, and parts of its weights to load.
type checkpoint struct {
	*rand.Rand
	file    countedFile
	weights []hf.Weight
	parts   []model.Part
}

// store appends a storage of random values, and gives its offset.
func (c *checkpoint) store(t dtype.Type, values int) int64 {
	storage := make([]byte, values*t.Size())
	for i := range values {
		t.Put(storage, i, float32(c.NormFloat64()))
	}
	c.file.data = append(c.file.data, storage...)
	return int64(len(c.file.data) - len(storage))
}

// add adds a weight, and a part of it for each span of its rows and each of its columns.
func (c *checkpoint) add(w hf.Weight, rowSpans, colSpans []layout.Span) {
	w.Param = arch.Param{Layer: len(c.weights)}
	c.weights = append(c.weights, w)
	for _, rows := range rowSpans {
		for _, cols := range colSpans {
			part := model.Part{Part: layout.Part{Param: w.Param, Rows: rows, Cols: cols, Row: c.IntN(2), Col: c.IntN(2)}}
			part.Matrix = newMatrix(part.Row+rows.Len, part.Col+cols.Len)
			c.parts = append(c.parts, part)
		}
	}
}

// split deals n among up to three ranks, one of which may share another's.
func (c *checkpoint) split(n int) []layout.Span {
	at := c.IntN(n)
	if at == 0 || c.IntN(2) == 0 {
		return []layout.Span{{Len: n}}
	}
	return []layout.Span{{Len: at}, {Start: at, Len: n - at}, {Len: at}}[:2+c.IntN(2)]
}

// addRandomStorage adds up to three weights that are views of one storage.
func (c *checkpoint) addRandomStorage() {
	c.file.data = append(c.file.data, make([]byte, c.IntN(2)*c.IntN(8))...)
	t, rows, cols := types[c.IntN(3)], 1+c.IntN(24), 1+c.IntN(24)
	strides := [][2]int{{cols, 1}, {cols, 1}, {3 * cols, 1}, {1, rows}, {1, 3 * rows}, {c.IntN(30), c.IntN(30)}, {c.IntN(2), c.IntN(2)}}[c.IntN(7)]
	apart := []int{0, rows, cols, rows * cols}[c.IntN(4)]
	offset := c.store(t, 2*apart+(rows-1)*strides[0]+(cols-1)*strides[1]+1)
	for i := range 1 + c.IntN(3) {
		c.add(hf.Weight{
			Offset: offset + int64(i*apart*t.Size()), DType: t,
			Rows: rows, Cols: cols, RowStride: int64(strides[0]), ColStride: int64(strides[1]),
		}, c.split(rows), c.split(cols))
	}
}

// load checks every value against the formula in hf.Weight, and that no byte was read twice.
func (c *checkpoint) load(t *testing.T, to dtype.Type, limit int64) {
	t.Helper()
	l := newLoader(to, c.weights, &c.file)
	defer l.Close()
	l.limit = limit
	if err := l.Fill(t.Context(), c.parts, uploaders(to)); err != nil {
		t.Fatal(err)
	}
	for _, part := range c.parts {
		w, m := c.weights[part.Param.Layer], part.Matrix.(*matrix)
		for r := range part.Rows.Len {
			for col := range part.Cols.Len {
				i := (part.Rows.Start+r)*int(w.RowStride) + (part.Cols.Start+col)*int(w.ColStride)
				got, want := m.values[(part.Row+r)*m.cols+part.Col+col], to.Round(w.DType.Get(c.file.data[w.Offset:], i))
				if got != want {
					t.Fatalf("(%d, %d) of part %v × %v of %+v is %g, want %g", r, col, part.Rows, part.Cols, w, got, want)
				}
			}
		}
	}
	if most := slices.Max(c.file.reads); most != 1 {
		t.Errorf("a byte was read %d times", most)
	}
}

func TestAnyLayoutLoadsWithEachByteReadOnce(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			c := &checkpoint{Rand: rand.New(rand.NewPCG(seed, 0))}
			for range 1 + c.IntN(6) {
				c.addRandomStorage()
			}
			c.load(t, types[c.IntN(3)], 4<<c.IntN(12))
		})
	}
}

func TestValuesThatOutgrowAStage(t *testing.T) {
	const many = device.StageBytes/2 + 5
	for name, w := range map[string]hf.Weight{
		"long row":   {Rows: 1, Cols: many, ColStride: 1},
		"transposed": {Rows: 1100, Cols: 1000, RowStride: 1, ColStride: 1100},
		"broadcast":  {Rows: 1100, Cols: 1000, ColStride: 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := &checkpoint{Rand: rand.New(rand.NewPCG(1, 0))}
			w.DType, w.Offset = dtype.BFloat16, c.store(dtype.BFloat16, 1100*1000)
			c.add(w, []layout.Span{{Len: w.Rows}}, []layout.Span{{Len: w.Cols}})
			c.load(t, dtype.Float32, device.StageBytes)
		})
	}
}

// A layer of an 8B model over 8 ranks, as safetensors hold it.
func TestPiecesAreLargeOrderedAndDirect(t *testing.T) {
	var weights []hf.Weight
	var parts []model.Part
	end := int64(8)
	for i, shape := range [][2]int{{1, 4096}, {4096, 14336}, {14336, 4096}, {1, 4096}, {1024, 4096}, {4096, 4096}} {
		w := hf.Weight{Param: arch.Param{Layer: i}, Offset: end, DType: dtype.BFloat16, Rows: shape[0], Cols: shape[1], RowStride: int64(shape[1]), ColStride: 1}
		weights, end = append(weights, w), end+int64(2*w.Rows*w.Cols)
		for rank := range 8 {
			part := whole(w, nil)
			if w.Rows == 4096 {
				part.Cols = layout.Span{Start: rank * w.Cols / 8, Len: w.Cols / 8}
			} else if w.Rows > 1 {
				part.Rows = layout.Span{Start: rank * w.Rows / 8, Len: w.Rows / 8}
			}
			parts = append(parts, part)
		}
	}
	views, err := locate(parts, weights, device.StageBytes)
	if err != nil {
		t.Fatal(err)
	}
	at := int64(8)
	for _, p := range cut(views, device.StageBytes) {
		if size := p.end - p.start; p.start != at || size > device.StageBytes || size < device.StageBytes*15/16 && p.end < end || !p.isTile(dtype.BFloat16) {
			t.Fatalf("after byte %d comes [%d, %d); direct: %t", at, p.start, p.end, p.isTile(dtype.BFloat16))
		}
		for _, v := range p.views {
			if copies := len(slices.Collect(v.within(p.start, p.end))); copies > 1 {
				t.Fatalf("[%d, %d) takes %d copies for one part", p.start, p.end, copies)
			}
		}
		at = p.end
	}
	if at != end {
		t.Errorf("the pieces end at %d of %d", at, end)
	}
}
