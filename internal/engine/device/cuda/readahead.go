package cuda

import "github.com/hotseat/hotseat/internal/nvidia"

// readAhead is loads.cuh's ReadAhead. The zero value reads nothing.
type readAhead struct {
	at                nvidia.Address
	firstBlock, bytes int32
}

// On an H100, reading further ahead delays the small kernels between two products by more than it gains. So does any, with more rows.
const (
	readAheadBytes     = 4 << 20
	maxRowsToReadAhead = 32
)

// noteProduct learns the order in which steps multiply by their matrices. It is only a hint, and changes no result.
func (c *card) noteProduct(m *matrix) {
	if c.lastMultiplied != nil {
		c.lastMultiplied.follower = m
	}
	c.lastMultiplied = m
}

// readAheadAfter says what a product of so many rows and blocks should read of the next.
func (c *card) readAheadAfter(m *matrix, rows, blocks int) readAhead {
	if m.follower == nil || rows > maxRowsToReadAhead {
		return readAhead{}
	}
	const line = 128
	readers := min(blocks, c.gpu.Multiprocessors)
	return readAhead{m.follower.at, int32(blocks - readers), int32(min(m.follower.valueBytes(), readAheadBytes) / readers / line * line)}
}

// valueBytes is the size of a matrix without its scales.
func (m *matrix) valueBytes() int {
	return m.rows * m.stride * m.format.Values.Bits(m.card.variant.dtype) / 8
}
