package devicetest

import (
	"errors"
	"math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// matrices is each rank's part of a tensor. Where there is none, it is nil.
type matrices []device.Matrix

func (m matrices) on(rank int) device.Matrix {
	if m == nil {
		return nil
	}
	return m[rank]
}

// upload is a rectangle of a plane of one rank's matrix, and where its numbers come from.
type upload struct {
	dst        device.Matrix
	index      int // In its stack.
	plane      arch.Plane
	row, col   int
	from       *weight
	rows, cols []int
}

func (u upload) encoding() arch.Encoding { return u.from.format.Encoding(u.plane) }

// run is how many of a row's numbers stay together.
func (u upload) run() int {
	if u.plane == arch.ValuePlane && u.from.format.Quantized() {
		return arch.PackedRun
	}
	return 1
}

// matrix gives each rank its rows and columns of x, or nothing if x is empty.
func (r *rig) matrix(x tensor, use layout.Use, rows, cols spread) matrices {
	r.t.Helper()
	if x.data == nil {
		return nil
	}
	return r.place(plain(x), use, rows, cols)
}

// place gives each rank its rows and columns of w. If w is quantized, a rank's columns are consecutive.
func (r *rig) place(w weight, use layout.Use, rows, cols spread) (m matrices) {
	r.t.Helper()
	for i, rank := range r.ranks {
		dst, err := rank.Matrix(layout.Shape{Rows: len(rows[i]), Cols: len(cols[i]), Use: use, Format: w.format})
		r.must(err)
		m = append(m, dst)
		r.fill(dst, 0, &w, rows[i], cols[i])
	}
	return m
}

// stack gives each rank those rows and columns of some of ws, or nothing if there are none.
func (r *rig) stack(ws []weight, use layout.Use, which, rows, cols spread) (m matrices) {
	r.t.Helper()
	if ws == nil {
		return nil
	}
	for i, rank := range r.ranks {
		dst, err := rank.Matrix(layout.Shape{Rows: len(rows[i]), Cols: len(cols[i]), Use: use, Format: ws[0].format, Count: len(which[i])})
		r.must(err)
		m = append(m, dst)
		for index, w := range which[i] {
			r.fill(dst, index, &ws[w], rows[i], cols[i])
		}
	}
	return m
}

// fill queues every plane of a matrix, or of one of a stack.
func (r *rig) fill(dst device.Matrix, index int, w *weight, rows, cols []int) {
	for _, plane := range w.format.Planes() {
		u := upload{dst: dst, index: index, plane: plane, from: w, rows: rows}
		for _, col := range cols {
			u.cols = append(u.cols, w.format.Cols(plane, col+1)-1)
		}
		u.cols = slices.Compact(u.cols)
		r.cut(u)
	}
}

// exact gives each rank its part of a vector that stays in float32.
func (r *rig) exact(x tensor, cols spread) matrices {
	r.t.Helper()
	w := plain(x)
	w.format.Values = arch.Float32
	return r.place(w, layout.Vector, r.whole(1), cols)
}

func (r *rig) vector(x tensor) matrices {
	r.t.Helper()
	return r.matrix(x, layout.Vector, r.whole(1), r.whole(x.cols))
}

// cut queues a matrix as tiles, whose edges fall anywhere and which fill at most half a stage.
func (r *rig) cut(u upload) {
	most := device.StageBytes / 2 * 8 / u.encoding().Bits(r.dtype) / (len(u.cols) + tileSlack*u.run())
	for row := 0; row < len(u.rows); {
		rows := u.rows[row:min(row+1+r.random.IntN(min(most, len(u.rows))), len(u.rows))]
		col := r.random.IntN(len(u.cols)/u.run()) * u.run()
		if col > 0 {
			r.uploads = append(r.uploads, upload{u.dst, u.index, u.plane, row, 0, u.from, rows, u.cols[:col]})
		}
		r.uploads = append(r.uploads, upload{u.dst, u.index, u.plane, row, col, u.from, rows, u.cols[col:]})
		row += len(rows)
	}
}

// tileSlack bounds the unused runs after each of a tile's rows.
const tileSlack = 4

// upload deals the tiles out to several uploaders, so that neighbours are written at once.
func (r *rig) upload() {
	r.t.Helper()
	uploaders := sized(r.suite, 2, 8)
	var workers errgroup.Group
	for i := range uploaders {
		uploader, err := r.group.Uploader()
		r.must(err)
		workers.Go(func() error { return errors.Join(r.put(uploader, i, uploaders), uploader.Close()) })
	}
	r.must(workers.Wait())
	r.uploads = nil
}

func (r *rig) put(uploader device.Uploader, first, step int) (err error) {
	random := rand.New(rand.NewPCG(uint64(first), 0))
	var stage []byte
	for i := first; i < len(r.uploads); i += step {
		u := r.uploads[i]
		tile := device.Tile{Index: u.index, Plane: u.plane, Rows: len(u.rows), Cols: len(u.cols), Stride: len(u.cols) + random.IntN(tileSlack)*u.run()}
		encoding := u.encoding()
		bits := encoding.Bits(r.dtype)
		bytes := ((tile.Rows-1)*tile.Stride + tile.Cols) * bits / 8
		stage = stage[len(stage)%(bits*u.run()/8):] // A tile is aligned to its runs, and no better.
		if len(stage) < bytes {
			if stage, err = uploader.Stage(); err != nil {
				return err
			}
		}
		tile.Data, stage = stage[:bytes], stage[bytes:]
		for i, row := range u.rows {
			values := u.from.planes[u.plane].row(row)
			for j, col := range u.cols {
				r.encode(encoding, tile.Data, i*tile.Stride+j, values[col])
			}
		}
		if err := uploader.Put(u.dst, u.row, u.col, tile); err != nil {
			return err
		}
	}
	return nil
}

// buffer is each rank's columns of some activations.
type buffer struct {
	on     []device.Buffer
	cols   spread
	extent layout.Extent
}

// rowsOf is how many rows an extent has in a batch.
func rowsOf(batch *device.Batch, extent layout.Extent) int {
	if extent == layout.PerOutput {
		return len(batch.Outputs)
	}
	return len(batch.Tokens)
}

func (r *rig) buffer(extent layout.Extent, precision layout.Precision, cols spread) *buffer {
	r.t.Helper()
	b := &buffer{cols: cols, extent: extent}
	for i, rank := range r.ranks {
		handle, err := rank.Buffer(extent, len(cols[i]), precision)
		r.must(err)
		b.on = append(b.on, handle)
	}
	return b
}

func (r *rig) inspector(rank int) device.Inspector {
	r.t.Helper()
	inspector, ok := r.ranks[rank].(device.Inspector)
	if !ok {
		r.t.Fatalf("%T is not a device.Inspector", r.ranks[rank])
	}
	return inspector
}

func (r *rig) write(b *buffer, x tensor) {
	r.t.Helper()
	for rank := range r.ranks {
		if x.rows > 0 {
			r.must(r.inspector(rank).Write(b.on[rank], x.columns(b.cols[rank]).data))
		}
	}
}

func (r *rig) read(b *buffer, rank, rows int) tensor {
	r.t.Helper()
	x := newTensor(rows, len(b.cols[rank]))
	if rows > 0 {
		r.must(r.inspector(rank).Read(x.data, b.on[rank]))
	}
	return x
}
