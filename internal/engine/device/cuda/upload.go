package cuda

import (
	"errors"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// uploader is a device.Uploader: two pinned stages, one being filled while the
// other is copied. It belongs to one goroutine.
type uploader struct {
	cards  []*card
	pinned []byte
	lanes  []lane // By card.
	turn   int    // The latest stage.
}

// lane is an uploader's way to one card.
type lane struct {
	stream *nvidia.Stream
	copied [2]*nvidia.Event // By stage.
}

func (g *group) Uploader() (device.Uploader, error) {
	u := &uploader{cards: g.cards, lanes: make([]lane, len(g.cards))}
	return u, u.eachLane(func(c *card, l *lane) (err error) {
		if l.stream, err = c.context.Stream(); err != nil {
			return err
		}
		for i := range l.copied {
			if l.copied[i], err = c.context.Event(false); err != nil {
				return err
			}
		}
		l.stream.After(c.zeroed)
		return l.stream.Err()
	})
}

func (u *uploader) eachLane(f func(*card, *lane) error) error {
	var failures error
	for i, c := range u.cards {
		failures = errors.Join(failures, c.annotate(c.context.Do(func() error { return f(c, &u.lanes[i]) })))
	}
	return failures
}

func (u *uploader) Stage() ([]byte, error) {
	err := u.eachLane(func(c *card, l *lane) (err error) {
		if u.pinned == nil { // Pinning is slow, so each uploader's own goroutine does it.
			if u.pinned, err = c.context.Pin(2 * device.StageBytes); err != nil {
				return err
			}
		}
		l.stream.Mark(l.copied[u.turn])
		return errors.Join(l.stream.Err(), l.copied[1-u.turn].Wait())
	})
	if err != nil {
		return nil, err
	}
	u.turn = 1 - u.turn
	return u.pinned[u.turn*device.StageBytes:][:device.StageBytes:device.StageBytes], nil
}

func (u *uploader) Put(dst device.Matrix, row, col int, tile device.Tile) error {
	m := dst.(*matrix)
	stream, from := u.lanes[m.card.index].stream, nvidia.AddressOf(tile.Data)
	// put copies rows [top, bottom) and columns [left, right) of the matrix, shifted by skip values.
	put := func(top, bottom, left, right, skip int) {
		if top < bottom && left < right {
			stream.CopyRows(m.at.Plus((top*m.stride+left+skip)*narrowBytes), m.stride*narrowBytes,
				from.Plus(((top-row)*tile.Stride+left-col)*narrowBytes), tile.Stride*narrowBytes, (right-left)*narrowBytes, bottom-top)
		}
	}
	return m.card.annotate(m.card.context.Do(func() error {
		bottom, right, gap := row+tile.Rows, col+tile.Cols, layout.Padded(m.half)-m.half
		if m.use == layout.GatedVector {
			put(row, bottom, col, min(right, m.half), 0)
			put(row, bottom, max(col, m.half), right, gap)
		} else {
			put(row, min(bottom, m.half), col, right, 0)
			put(max(row, m.half), bottom, col, right, gap*m.stride)
		}
		return stream.Err()
	}))
}

// Close keeps the pinned memory, a few MiB that go with the context. Freeing it
// would stall the card, and the first token with it.
func (u *uploader) Close() error {
	return u.eachLane(func(_ *card, l *lane) error { return l.stream.Wait() })
}
