package devicetest

import (
	"errors"
	"math/rand/v2"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/engine/device"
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

// upload is a rectangle of one rank's matrix, and where its values come from.
type upload struct {
	dst        device.Matrix
	row, col   int
	from       tensor
	rows, cols []int
}

// matrix gives each rank its rows and columns of x, or nothing if x is empty.
func (r *rig) matrix(x tensor, use layout.Use, rows, cols spread) (m matrices) {
	r.t.Helper()
	if x.data == nil {
		return nil
	}
	for i, rank := range r.ranks {
		dst, err := rank.Matrix(layout.Shape{Rows: len(rows[i]), Cols: len(cols[i]), Use: use})
		r.must(err)
		m = append(m, dst)
		r.cut(upload{dst: dst, from: x, rows: rows[i], cols: cols[i]})
	}
	return m
}

func (r *rig) vector(x tensor) matrices {
	r.t.Helper()
	return r.matrix(x, layout.Vector, r.whole(1), r.whole(x.cols))
}

// cut queues a matrix as tiles, whose edges fall anywhere and which fill at most half a stage.
func (r *rig) cut(u upload) {
	most := device.StageBytes / 2 / r.dtype.Size() / (len(u.cols) + tileSlack)
	for row := 0; row < len(u.rows); {
		rows := u.rows[row:min(row+1+r.random.IntN(min(most, len(u.rows))), len(u.rows))]
		col := r.random.IntN(len(u.cols))
		if col > 0 {
			r.uploads = append(r.uploads, upload{u.dst, row, 0, u.from, rows, u.cols[:col]})
		}
		r.uploads = append(r.uploads, upload{u.dst, row, col, u.from, rows, u.cols[col:]})
		row += len(rows)
	}
}

// tileSlack bounds the unused values after each of a tile's rows.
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
	random, size := rand.New(rand.NewPCG(uint64(first), 0)), r.dtype.Size()
	var stage []byte
	for i := first; i < len(r.uploads); i += step {
		u := r.uploads[i]
		tile := device.Tile{Rows: len(u.rows), Cols: len(u.cols), Stride: len(u.cols) + random.IntN(tileSlack)}
		bytes := ((tile.Rows-1)*tile.Stride + tile.Cols) * size
		if len(stage) < bytes {
			if stage, err = uploader.Stage(); err != nil {
				return err
			}
		}
		tile.Data, stage = stage[:bytes], stage[bytes:]
		for i, row := range u.rows {
			values := u.from.row(row)
			for j, col := range u.cols {
				r.dtype.Put(tile.Data, i*tile.Stride+j, values[col])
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
	on   []device.Buffer
	cols spread
}

func (r *rig) buffer(extent layout.Extent, precision layout.Precision, cols spread) *buffer {
	r.t.Helper()
	b := &buffer{cols: cols}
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
