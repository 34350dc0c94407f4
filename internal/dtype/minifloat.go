package dtype

import "math"

// MaxE4M3 is the greatest FP8 value.
const MaxE4M3 = 448

// FromE4M3 widens an FP8 value. The format has no infinity, and one NaN of each sign.
func FromE4M3(x uint8) float32 {
	if x&0x7f == 0x7f {
		return float32(math.NaN())
	}
	// A half has one more bit of exponent, which makes its bias greater by 8.
	return 256 * FromFloat16(uint16(x&0x80)<<8|uint16(x&0x7f)<<7)
}

// ToE4M3 rounds to the nearest FP8 value, and to the even one of two. What is out of range becomes the greatest.
func ToE4M3(x float32) uint8 {
	const leastNormal, greatest, infinity = (127 - 6) << 23, (127+8)<<23 | 6<<20, 255 << 23
	bits := math.Float32bits(x)
	sign, size := uint8(bits>>24&0x80), bits&0x7fffffff
	switch {
	case size > infinity:
		return sign | 0x7f
	case size < leastNormal: // The last bit of a float32 this large is FP8's least step, so the addition rounds.
		return sign | uint8(math.Float32bits(math.Float32frombits(size)+1<<14))
	}
	size = min(size, greatest) - leastNormal
	return sign | uint8((size+1<<23+0x7ffff+size>>20&1)>>20)
}

// FromE2M1 widens the FP4 value in the low four bits of x.
func FromE2M1(x uint8) float32 {
	return [16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}[x&15]
}

// FromE8M0 widens a power of two. The least, 2^-127, counts as zero.
func FromE8M0(x uint8) float32 { return math.Float32frombits(uint32(x) << 23) }
