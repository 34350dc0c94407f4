package cuda

import (
	"slices"
	"unsafe"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// The structs of delta.cuh, where they are explained.
type (
	deltaChunk struct{ row, start, length, from, to, snapshot, snapshotAfter int32 }
	deltaTile  struct {
		chunk         deltaChunk
		first, length int32
	}
	chunkingHeader struct {
		decodes, prefills int32
		sections          [sections]nvidia.Address
	}
)

// deltaTileTokens is delta_tiles.cuh's TILE.
const deltaTileTokens = 16

// chunkingOffset is where the Chunking lies in a step's input: after the Paging of each of so many cache groups.
func chunkingOffset(groups int) int { return pagingOffset(groups) }

// headersBytes is the size of all that has a fixed place in a step's input.
func headersBytes(groups int) int {
	return chunkingOffset(groups) + int(unsafe.Sizeof(chunkingHeader{}))
}

// chunking is a step's sequences as the Delta layers take them. It reuses its memory from step to step.
type chunking struct {
	wanted            bool // The model has such layers.
	drafted           bool // Some of decodes are guesses.
	decodes, prefills []deltaChunk
	tiles             []deltaTile
}

func (k *chunking) encode(seqs []device.Seq) {
	if !k.wanted {
		return
	}
	k.decodes, k.prefills, k.tiles, k.drafted = k.decodes[:0], k.prefills[:0], k.tiles[:0], false
	row := 0
	for i := range seqs {
		seq, use := &seqs[i], seqs[i].State
		c := deltaChunk{int32(row), int32(seq.Start), int32(seq.Len), int32(use.From), int32(use.To), int32(use.Snapshot), int32(use.SnapshotAfter)}
		if row += seq.Len; seq.Len == 1+seq.Draft.Len {
			for token := range seq.Len {
				c.length, c.to = int32(token+1), int32(seq.StateAfter(token))
				k.decodes = append(k.decodes, c)
			}
			k.drafted = k.drafted || seq.Len > 1
			continue
		}
		k.prefills = append(k.prefills, c)
		// A state is whole only between tiles, so one ends where the snapshot is taken.
		k.addTiles(c, 0, c.snapshotAfter)
		k.addTiles(c, c.snapshotAfter, c.length)
	}
	// A chunk's tiles run in turn, so the longest start first.
	slices.SortFunc(k.prefills, func(a, b deltaChunk) int { return int(b.length - a.length) })
}

func (k *chunking) addTiles(c deltaChunk, first, end int32) {
	for ; first < end; first += deltaTileTokens {
		k.tiles = append(k.tiles, deltaTile{c, first, min(deltaTileTokens, end-first)})
	}
}

// sections gives the arrays in the order of Chunking's pointers.
func (k *chunking) sections() [sections][]byte {
	return [sections][]byte{bytesOf(k.decodes), bytesOf(k.prefills), bytesOf(k.tiles)}
}
