package cuda

import (
	"errors"
	"math"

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

func (u *uploader) Stage() (_ []byte, err error) {
	if u.pinned == nil { // Pinning is slow, so each uploader's own goroutine does it.
		if u.pinned, err = u.cards[0].stock.takeStages(); err != nil {
			return nil, u.cards[0].annotate(err)
		}
	}
	err = u.eachLane(func(_ *card, l *lane) error {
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
	bits := m.format.Encoding(tile.Plane).Bits(m.card.variant.dtype)
	bytes := func(numbers int) int { return numbers * bits / 8 }
	// put copies what the tile has of rows [top, bottom) and columns [left, right), whose corner belongs at an address.
	put := func(top, bottom, left, right int, corner nvidia.Address, pitch int) {
		firstRow, firstCol := max(top, row), max(left, col)
		if rows, cols := min(bottom, row+tile.Rows)-firstRow, min(right, col+tile.Cols)-firstCol; rows > 0 && cols > 0 {
			stream.CopyRows(corner.Plus((firstRow-top)*pitch+bytes(firstCol-left)), pitch,
				from.Plus(bytes((firstRow-row)*tile.Stride+firstCol-col)), bytes(tile.Stride), bytes(cols), rows)
		}
	}
	return m.card.annotate(m.card.context.Do(func() error {
		const end = math.MaxInt
		first, second, pitch := m.halves(tile.Index, tile.Plane)
		if m.use == layout.GatedVector {
			put(0, end, 0, m.half, first, pitch)
			put(0, end, m.half, end, second, pitch)
		} else {
			put(0, m.half, 0, end, first, pitch)
			put(m.half, end, 0, end, second, pitch)
		}
		return stream.Err()
	}))
}

// Close keeps the pinned memory, a few MiB that go with the context. Freeing it
// would stall the card, and the first token with it.
func (u *uploader) Close() error { return u.Flush() }

func (u *uploader) Flush() error {
	return u.eachLane(func(_ *card, l *lane) error { return l.stream.Wait() })
}
