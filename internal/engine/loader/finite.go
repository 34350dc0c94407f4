package loader

import (
	"encoding/binary"
	"math"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// scaleError says that a quantized matrix has a scale that is NaN or infinite. The model would only produce garbage.
// With a scale that the loader derived, the fault is in the stored weights.
type scaleError struct{ param arch.Param }

func (scaleError) Error() string { return "a scale or a weight is NaN or infinite" }

// finite reports whether a tile of scales has no NaN and no infinity. NVFP4 has
// a scale for every eight bytes of values, so it tests a word of them at a time.
func finite(tile device.Tile, encoding arch.Encoding, t dtype.Type) bool {
	bits := encoding.Bits(t)
	var special uint64 // A number that has all of these bits is not finite.
	switch {
	case encoding == arch.E4M3:
		special = 0x7f
	case encoding == arch.E8M0:
		special = 0xff
	case bits == 32:
		special = 0x7f800000
	case t == dtype.BFloat16:
		special = 0x7f80
	default:
		special = 0x7c00
	}
	ones := math.MaxUint64 / (uint64(1)<<bits - 1) // A one in each lane.
	special *= ones

	rows, length, pitch := tile.Rows, tile.Cols*bits/8, tile.Stride*bits/8
	if length == pitch {
		rows, length = 1, rows*length
	}
	var borrows uint64
	test := func(word uint64) {
		lacking := special &^ word // Subtracting one borrows from the top bit of a lane only if a lane lacks nothing.
		borrows |= (lacking - ones) &^ lacking
	}
	for row := range rows {
		data := tile.Data[row*pitch:][:length]
		for _, word := range as[uint64](data) {
			test(word)
		}
		var rest [8]byte
		copy(rest[:], data[length&^7:])
		test(binary.LittleEndian.Uint64(rest[:]))
	}
	return borrows&(ones<<(bits-1)) == 0
}
