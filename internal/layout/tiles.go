package layout

import (
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// A GPU keeps a quantized matrix, or an expert's, as tiles of this size, each with its own scales and zero points.
// A panel is a run of TileRows rows, and its tiles follow one another. Any row scales come after the last panel.
const (
	TileRows = 64
	TileCols = 128
)

// maxQuantizedCols keeps a panel within the Partials region, through which it is rearranged as it loads.
const maxQuantizedCols = 1 << 19

// TileRowBytes gives the bytes of one row of a tile that come before a plane's: values, scales and then zero points.
// So for RowScalePlane, which isn't in the tiles, it is the bytes of the whole row.
func TileRowBytes(f arch.Format, before arch.Plane) (bytes int) {
	for _, p := range f.Planes() {
		if p < before {
			bytes += f.Cols(p, TileCols) * f.Encoding(p).Bits(dtype.BFloat16) / 8
		}
	}
	return bytes
}

// TileBytes is the size of a tile.
func TileBytes(f arch.Format) int { return TileRows * TileRowBytes(f, arch.RowScalePlane) }

// tiledBytes is the size of a tiled matrix, given its padded rows.
func tiledBytes(f arch.Format, rows, cols int) int {
	bytes := rows / TileRows * ceilDiv(cols, TileCols) * TileBytes(f)
	if f.RowScales {
		bytes += 4 * rows
	}
	return roundUp(bytes, addressAlign)
}
