package loader

import (
	"context"
	"errors"
	"runtime"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/model"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// Band is some whole rows of the A or the B that changes one tensor, as all of the model's ranks
// together have it: padded, scaled, and in the plan's dtype. It holds only numbers, so it can cross machines.
type Band struct {
	Slot            int
	Param           arch.Param
	IsB             bool
	Row, Rows, Cols int
	Data            []byte // Nil for zeros.
}

// Slots writes to the adapter slots of this process's ranks, while steps run. It is safe for concurrent use.
type Slots struct {
	dtype dtype.Type
	ranks []map[arch.Param]model.Slots
	idle  chan device.Uploader // Whoever takes one puts it back without waiting for storage. Its capacity is their number.
}

// NewSlots makes all the uploaders that will be needed, so it comes before the devices start.
func NewSlots(t dtype.Type, decoders []*model.Decoder, uploader func() (device.Uploader, error)) (*Slots, error) {
	// Half of the processors leaves room for the steps.
	uploaders := make([]device.Uploader, min(max(runtime.GOMAXPROCS(0)/2, 2), 8))
	for i := range uploaders {
		var err error
		if uploaders[i], err = uploader(); err == nil {
			_, err = uploaders[i].Stage()
		}
		if err != nil {
			for _, made := range uploaders[:i] {
				err = errors.Join(err, made.Close())
			}
			return nil, err
		}
	}
	s := &Slots{dtype: t, idle: make(chan device.Uploader, len(uploaders))}
	for _, u := range uploaders {
		s.idle <- u
	}
	for _, decoder := range decoders {
		s.ranks = append(s.ranks, decoder.Slots)
	}
	return s, nil
}

// Put gives each local rank its part of a band, and waits for the copies. Once ctx has ended, it starts none.
func (s *Slots) Put(ctx context.Context, b *Band) error {
	return s.write(ctx, b, func(stage []byte) error {
		clear(stage[copy(stage, b.Data):])
		return nil
	})
}

// write is Put for the data that fill makes in staging memory.
func (s *Slots) write(ctx context.Context, b *Band, fill func(stage []byte) error) error {
	var u device.Uploader
	select {
	case u = <-s.idle:
		defer func() { s.idle <- u }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	stage, err := u.Stage()
	if err != nil {
		return err
	}
	size := s.dtype.Size()
	if err := fill(stage[:b.Rows*b.Cols*size]); err != nil {
		return err
	}
	for _, slots := range s.ranks {
		part := slots[b.Param].A
		if b.IsB {
			part = slots[b.Param].B
		}
		first, end := max(b.Row, part.Rows.Start), min(b.Row+b.Rows, part.Rows.Start+part.Rows.Len)
		if first >= end {
			continue
		}
		tile := device.Tile{Index: b.Slot, Rows: end - first, Cols: part.Cols.Len, Stride: b.Cols}
		tile.Data = stage[((first-b.Row)*b.Cols+part.Cols.Start)*size:][:((tile.Rows-1)*tile.Stride+tile.Cols)*size]
		err = errors.Join(err, u.Put(part.Matrix, part.Row+first-part.Rows.Start, 0, tile))
	}
	return errors.Join(err, u.Flush())
}

// Close waits for the writes that have begun. Any later one waits for its context to end.
func (s *Slots) Close() (err error) {
	for range cap(s.idle) {
		err = errors.Join(err, (<-s.idle).Close())
	}
	return err
}
