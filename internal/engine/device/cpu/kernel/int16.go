package kernel

import (
	"encoding/binary"
	"math"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// Decoding a weight to a float32 takes longer than memory takes to deliver its four
// bits. As an int16 it takes a third of that time. So in a 16-bit plan, integers and E2M1
// are multiplied by inputs that are rounded to int16, with a scale for each group.
// int8 would be faster still for many rows, but int16 loses no more than the plan's dtype does.

// greatestInt16 is the greatest input with which a group's sum can't overflow an int32.
func greatestInt16(values arch.Encoding, group int) float32 {
	factor := math.MaxUint8
	if values == arch.E2M1 {
		factor = 2 * 6 << 8 // A tile has twice the value, in the high byte.
	}
	return float32(min(math.MaxInt16, math.MaxInt32/(factor*group)))
}

// stageInt16 writes each group of x as int16s, and then as float32s the negative of their sum, if the tile takes it, and their scale.
func (s *Set) stageInt16(dst []byte, x []float32, q *quantization) {
	const leastPeak = 0x1p-100 // Below this, the scale's inverse might overflow.
	toInt16 := s.toInt16For4Bits
	if q.bits == 8 {
		toInt16 = s.toInt16For8Bits
	}
	for size := q.blank.groupLines * 32 / q.bits; len(x) > 0; {
		group := x[:min(size, len(x))]
		n := whole(group)
		peak := max(s.peak(group[:n]), peakGo(group[n:]), leastPeak)
		sum := toInt16(group[:n], dst, q.greatest/peak) + toInt16Go(group[n:], dst[2*n:], q.greatest/peak, q.bits)
		x, dst = x[len(group):], dst[2*len(group):]
		if q.summed {
			dst = putFloat32(dst, -sum)
		}
		dst = putFloat32(dst, peak/q.greatest+0*sum) // An input that isn't finite makes this NaN.
	}
}

// putFloat32 gives the rest of dst.
func putFloat32(dst []byte, x float32) []byte {
	binary.LittleEndian.PutUint32(dst, math.Float32bits(x))
	return dst[4:]
}

func peakGo(x []float32) (peak float32) {
	for _, v := range x {
		peak = max(peak, v, -v)
	}
	return peak
}

// toInt16Go rounds x·scale, and gives the sum. A tile takes a value from each half of
// a lane's word at once, so the inputs of those two go side by side.
func toInt16Go(x []float32, out []byte, scale float32, bits int) (sum float32) {
	half := 16 / bits
	for i, v := range x {
		rounded, inWord := float32(math.RoundToEven(float64(v*scale))), i%(2*half)
		binary.LittleEndian.PutUint16(out[2*(i-inWord+inWord%half*2+inWord/half):], uint16(int16(rounded)))
		sum += rounded
	}
	return sum
}
