package kernel

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
)

var (
	infinity   = float32(math.Inf(1))
	notANumber = float32(math.NaN())
)

func eachSet(t *testing.T, test func(t *testing.T, s *Set)) {
	for _, s := range Available() {
		t.Run(s.Name, func(t *testing.T) { test(t, s) })
	}
}

func normal(random *rand.Rand, n int, deviation float64) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(deviation * random.NormFloat64())
	}
	return x
}

func near(got, want, tolerance float32) bool {
	return got == want || got != got && want != want || math.Abs(float64(got-want)) <= float64(tolerance)*(1+math.Abs(float64(want)))
}

func TestVectorsMatchPortable(t *testing.T) {
	none := func(call func(s *Set, x, y, z, w []float32)) func(s *Set, x, y, z, w []float32) float32 {
		return func(s *Set, x, y, z, w []float32) float32 { call(s, x, y, z, w); return 0 }
	}
	kernels := map[string]func(s *Set, x, y, z, w []float32) float32{
		"Mix":        none(func(s *Set, x, y, _, _ []float32) { s.Mix(x, y, 0.3, -0.7) }),
		"Multiply":   none(func(s *Set, x, y, z, _ []float32) { s.Multiply(z, x, y, 1.7) }),
		"Shift":      none(func(s *Set, x, y, _, _ []float32) { s.Shift(y, x, -2.5) }),
		"Rotate":     none(func(s *Set, x, y, z, w []float32) { s.Rotate(x, y, z, w) }),
		"SiLU":       none(func(s *Set, x, _, _, _ []float32) { s.SiLU(x) }),
		"GELUTanh":   none(func(s *Set, x, _, _, _ []float32) { s.GELUTanh(x) }),
		"GELU":       none(func(s *Set, x, _, _, _ []float32) { s.GELU(x) }),
		"ReLU":       none(func(s *Set, x, _, _, _ []float32) { s.ReLU(x) }),
		"Exp":        func(s *Set, x, _, _, _ []float32) float32 { return s.Exp(x, 3, 1.5) },
		"Squares":    func(s *Set, x, _, _, _ []float32) float32 { return s.Squares(x) },
		"Max":        func(s *Set, x, _, _, _ []float32) float32 { return s.Max(x) },
		"SumAbove":   func(s *Set, x, _, _, _ []float32) float32 { return s.SumAbove(x, 0.5) },
		"CountAbove": func(s *Set, x, _, _, _ []float32) float32 { return float32(s.CountAbove(x, 0.5)) },
	}
	eachSet(t, func(t *testing.T, s *Set) {
		random, reference := rand.New(rand.NewPCG(1, 1)), portable()
		for name, kernel := range kernels {
			for _, n := range []int{0, 1, 15, 16, 17, 48, 100, 1000} {
				for _, special := range []float32{0.5, 0, -200, notANumber} {
					// The four slices have a gap after each, which must stay as it is.
					got := normal(random, 4*(n+Lanes), 2)
					got[random.IntN(max(n, 1))] = special
					want := slices.Clone(got)
					run := func(s *Set, m []float32) []float32 {
						return append(m, kernel(s, m[:n], m[n+Lanes:][:n], m[2*(n+Lanes):][:n], m[3*(n+Lanes):][:n]))
					}
					got, want = run(s, got), run(reference, want)
					for i := range got {
						if !near(got[i], want[i], 2e-6) && special != -200 || !near(got[i], want[i], 1e-4) {
							t.Fatalf("%s of %d values with a %g: element %d is %g, want %g", name, n, special, i, got[i], want[i])
						}
					}
				}
			}
		}
	})
}

func TestExpOverItsRange(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		x := make([]float32, 1<<14)
		for i := range x {
			x[i] = -87 + 174*float32(i)/float32(len(x))
		}
		x[0], x[1], x[2] = -infinity, -1e30, 0
		got := slices.Clone(x)
		s.Exp(got, 0, 1)
		if !slices.Equal(got[:3], []float32{0, 0, 1}) {
			t.Errorf("exp of %g is %g, want exactly 0, 0 and 1", x[:3], got[:3])
		}
		for i := range x {
			if want := math.Exp(float64(x[i])); math.Abs(float64(got[i])-want) > 2e-7*want {
				t.Fatalf("exp(%g) is %g, want %g", x[i], got[i], want)
			}
		}
	})
}

func TestSoftCap(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		x := append(normal(rand.New(rand.NewPCG(3, 3)), 100, 40), 0, 1e-6, 1e30, infinity, -infinity, notANumber)
		got := slices.Clone(x)
		s.SoftCap(got, make([]float32, len(x)), 30)
		for i, v := range x {
			if want := float32(30 * math.Tanh(float64(v)/30)); !near(got[i], want, 2e-6) {
				t.Errorf("%g became %g, want %g", v, got[i], want)
			}
		}
	})
}

func TestEncodeRoundsToNearestEven(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set) {
		// Each type's ties, both ways, and what overflows or is subnormal in float16.
		x := []float32{1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 65520, -infinity, 3e-7, 0}
		x = append(x, normal(rand.New(rand.NewPCG(2, 2)), 301, 10)...)
		for _, to := range []dtype.Type{dtype.BFloat16, dtype.Float16, dtype.Float32} {
			got, want := make([]byte, 4*len(x)+LineBytes), make([]byte, 4*len(x)+LineBytes)
			for i, v := range x {
				to.Put(want, i, v)
			}
			if n := len(s.Encode(got, x, to)); n != len(x)*to.Size() || !bytes.Equal(got, want) {
				t.Errorf("%s: wrote %d bytes, starting %x, want %x", to, n, got[:32], want[:32])
			}
		}
	})
}

func TestChoose(t *testing.T) {
	if s, err := Choose(""); err != nil || s.Name != Available()[0].Name {
		t.Errorf("by default: %v, %v, want the fastest", s, err)
	}
	if s, err := Choose("Portable"); err != nil || s.Name != "portable" {
		t.Errorf("by name: %v, %v", s, err)
	}
}
