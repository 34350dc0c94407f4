package kernel

import (
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

func quantizedTilesGo() map[codec][]tile {
	codecs := []codec{{arch.E4M3, arch.Float32, dtype.Float32, false}, {arch.E2M1, arch.E4M3, dtype.Float32, false}, {arch.E2M1, arch.E8M0, dtype.Float32, false}}
	for _, t := range []dtype.Type{dtype.Float32, dtype.Float16, dtype.BFloat16} {
		codecs = append(codecs, codec{arch.Uint4, arch.Plain, t, false}, codec{arch.Uint8, arch.Plain, t, false})
	}
	tiles := map[codec][]tile{}
	for _, c := range codecs {
		tiles[c] = []tile{quantizedGo(c)}
	}
	return tiles
}

// quantizedGo makes a tile of one row, of float32 inputs.
func quantizedGo(c codec) tile {
	bits := c.values.Bits(c.dtype)
	var values [256]float32
	for code := range values {
		values[code] = c.number(c.values, []byte{byte(code)}, 0)
	}
	perLine, mask, integers := 32/bits, uint32(1<<bits-1), c.values == arch.Uint4 || c.values == arch.Uint8
	return func(p *Product, out []float32, operand []byte) {
		x, w := View[float32](operand), &p.panel
		for row := range Width {
			strip := Strip{StripType(c.values, c.dtype), w.values[row/Lanes*LineBytes:], 2 * LineBytes}
			out[row] = w.bias[row]
			for group, first := 0, 0; first < p.Lines; group, first = group+1, first+w.groupLines {
				var zero, sum float32
				if integers {
					zero = float32(w.zeros[group*w.zeroStep+row])
				}
				for line := first; line < min(first+w.groupLines, p.Lines); line++ {
					word := strip.word(row%Lanes, line)
					for _, input := range x[line*perLine:][:perLine] {
						sum += (values[uint8(word&mask)] - zero) * input
						word >>= bits
					}
				}
				out[row] += sum * (c.number(c.scales, w.scales[group*w.scaleStep:], row) * View[float32](w.rowScales)[row])
			}
		}
	}
}

// number widens the ith number of data. One of 4 bits has a byte to itself.
func (c codec) number(e arch.Encoding, data []byte, i int) float32 {
	switch e {
	case arch.Plain, arch.Float32:
		return c.dtype.Get(data, i)
	case arch.E4M3:
		return dtype.FromE4M3(data[i])
	case arch.E8M0:
		return dtype.FromE8M0(data[i])
	case arch.E2M1:
		return dtype.FromE2M1(data[i])
	}
	return float32(data[i])
}
