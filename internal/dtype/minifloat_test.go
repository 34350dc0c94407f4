package dtype

import (
	"math"
	"testing"
)

// e4m3 is the format's definition, for a positive value that is a number.
func e4m3(x uint8) float32 {
	if exponent, fraction := int(x>>3), float64(x&7)/8; exponent > 0 {
		return float32(math.Ldexp(1+fraction, exponent-7))
	}
	return float32(math.Ldexp(float64(x), -9))
}

func TestE4M3RoundsToTheNearestEven(t *testing.T) {
	const greatest = 0x7e
	for x := range uint8(greatest) {
		low, high := e4m3(x), e4m3(x+1)
		middle := (low + high) / 2
		if FromE4M3(x+1) != high || FromE4M3(x|0x80) != -low {
			t.Errorf("%#x doesn't widen to %g, or the next to %g", x, low, high)
		}
		for value, want := range map[float32]uint8{low: x, math.Nextafter32(middle, low): x, middle: x + x%2, math.Nextafter32(middle, high): x + 1} {
			if got, negative := ToE4M3(value), ToE4M3(-value); got != want || negative != want|0x80 {
				t.Errorf("±%g rounds to %#x and %#x, want %#x", value, got, negative, want)
			}
		}
	}
	for _, value := range []float32{MaxE4M3, 470, 1e9, float32(math.Inf(1))} {
		if got := ToE4M3(value); got != greatest {
			t.Errorf("%g rounds to %#x, want the greatest", value, got)
		}
	}
	if got := FromE4M3(ToE4M3(float32(math.NaN()))); !math.IsNaN(float64(got)) {
		t.Errorf("NaN became %g", got)
	}
}
