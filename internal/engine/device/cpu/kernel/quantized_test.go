package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// formats reach every codec, with and without each plane.
var formats = []arch.Format{
	{Values: arch.E4M3, RowScales: true},
	{Values: arch.E4M3, Group: 32, Scales: arch.Float32},
	{Values: arch.Uint4, RowScales: true},
	{Values: arch.Uint4, Group: 128},
	{Values: arch.Uint4, Group: 16, Zeros: true},
	{Values: arch.Uint8, RowScales: true},
	{Values: arch.Uint8, Group: 64, Zeros: true},
	{Values: arch.E2M1, Group: 32, Scales: arch.E8M0},
	{Values: arch.E2M1, Group: 16, Scales: arch.E4M3, RowScales: true},
}

// panelInputs leaves a short last group of every size, which is no multiple of Lanes.
const panelInputs = 8*128 + 24

// randomPanel gives a product without its X and Out. Its values and zero points come from code.
func randomPanel(random *rand.Rand, f arch.Format, t dtype.Type, code func() byte) Product {
	numbers := func(plane arch.Plane, put func(data []byte, i int)) []byte {
		if !slices.Contains(f.Planes(), plane) {
			return nil
		}
		n := Width * f.Cols(plane, panelInputs)
		data := make([]byte, n*f.Encoding(plane).Bits(t)/8)
		for i := range min(n, len(data)) {
			put(data, i)
		}
		return data
	}
	scale := func(e arch.Encoding) func([]byte, int) {
		return func(data []byte, i int) {
			switch x := 0.5 + random.Float32(); e {
			case arch.Plain:
				t.Put(data, i, x)
			case arch.Float32:
				dtype.Float32.Put(data, i, x)
			case arch.E4M3:
				data[i] = dtype.ToE4M3(x * []float32{1, 1, -1, 0x1p-8}[i%5%4])
			default:
				data[i] = byte(126 + random.IntN(3))
			}
		}
	}
	return Product{
		W:         numbers(arch.ValuePlane, func(data []byte, i int) { data[i] = code() }),
		Zeros:     numbers(arch.ZeroPlane, func(data []byte, i int) { data[i] = byte(random.IntN(1 << f.Values.Bits(t))) }),
		Scales:    numbers(arch.ScalePlane, scale(f.Scales)),
		RowScales: numbers(arch.RowScalePlane, scale(arch.Float32)),
		Bias:      (*[Width]float32)(normal(random, Width, 100)),
		Lines:     panelInputs * f.Values.Bits(t) / 32, Step: 2 * LineBytes, Second: LineBytes, Ahead: 1 << 30, Room: new(Widened),
	}
}

// multiplyPanel gives rows of Width outputs. It checks that the gaps between them stay as they were.
func multiplyPanel(t *testing.T, s *Set, f arch.Format, dt dtype.Type, p Product, x [][]float32) (out [][]float32) {
	m, ok := s.QuantizedMultiplier(f, dt)
	if !ok {
		t.Fatal("there is no multiplier")
	}
	p.XStride, p.OutStride = 4*panelInputs+LineBytes, Width+1
	p.X, p.Out = make([]byte, len(x)*p.XStride), slices.Repeat([]float32{7}, len(x)*p.OutStride)
	for i, row := range x {
		s.Stage(p.X[i*p.XStride:][:p.XStride], row, &m)
	}
	m.Multiply(&p, len(x))
	for row := range slices.Chunk(p.Out, p.OutStride) {
		if out = append(out, row[:Width]); row[Width] != 7 {
			t.Errorf("%d rows: a gap was overwritten", len(x))
		}
	}
	return out
}

func eachCodec(t *testing.T, test func(t *testing.T, s *Set, f arch.Format, dt dtype.Type)) {
	eachSet(t, func(t *testing.T, s *Set) {
		for _, f := range formats {
			for _, dt := range weightTypes {
				t.Run(fmt.Sprintf("%+v,%s", f, dt), func(t *testing.T) { test(t, s, f, dt) })
			}
		}
	})
}

// checkAgainstPortable allows a share of each row's root mean square. In 16-bit
// plans, that is less than float16's own rounding of the greatest output.
func checkAgainstPortable(t *testing.T, s *Set, f arch.Format, dt dtype.Type, p Product, x [][]float32) [][]float32 {
	tolerance := map[bool]float64{true: 2e-6, false: 0x1p-11}[dt == dtype.Float32]
	got := multiplyPanel(t, s, f, dt, p, x)
	for i, want := range multiplyPanel(t, portable(), f, dt, p, x) {
		typical := math.Sqrt(float64(squaresGo(want)) / Width)
		for j := range want {
			if !(math.Abs(float64(got[i][j]-want[j])) <= tolerance*typical) {
				t.Fatalf("[%d, %d] is %g, want %g", i, j, got[i][j], want[j])
			}
		}
	}
	return got
}

func anyCode(random *rand.Rand, f arch.Format) func() byte {
	return func() byte {
		code := byte(random.Uint32())
		if f.Values == arch.E4M3 && code&0x7f == 0x7f { // NaN.
			code--
		}
		return code
	}
}

func TestEveryQuantizedTile(t *testing.T) {
	eachCodec(t, func(t *testing.T, s *Set, f arch.Format, dt dtype.Type) {
		random := rand.New(rand.NewPCG(4, 4))
		m, _ := s.QuantizedMultiplier(f, dt)
		p, x := randomPanel(random, f, dt, anyCode(random, f)), make([][]float32, 2*m.Rows()+1)
		for i := range x {
			x[i] = normal(random, panelInputs, math.Pow(10, float64(i%5-2)))
		}
		want := checkAgainstPortable(t, s, f, dt, p, x)
		if m.quantization.widen != nil { // So many rows were widened, and summed in another order.
			x = x[:widenAfter*m.Rows()]
			want = checkAgainstPortable(t, s, f, dt, p, x)
		}
		for rows := 1; rows < len(x); rows++ {
			if got := multiplyPanel(t, s, f, dt, p, x[len(x)-rows:]); !slices.EqualFunc(got, want[len(x)-rows:], slices.Equal) {
				t.Errorf("%d rows have other bits alone than among %d", rows, len(x))
			}
		}
	})
}

func TestQuantizedExtremes(t *testing.T) {
	eachCodec(t, func(t *testing.T, s *Set, f arch.Format, dt dtype.Type) {
		random := rand.New(rand.NewPCG(5, 5))
		greatest := map[arch.Encoding]byte{arch.E4M3: 0x7e, arch.E2M1: 0x77, arch.Uint4: 0xff, arch.Uint8: 0xff}[f.Values]
		p := randomPanel(random, f, dt, func() byte { return greatest })
		all := func(v float32) []float32 { return slices.Repeat([]float32{v}, panelInputs) }
		outlier := normal(random, panelInputs, 1)
		outlier[40] = 1e4
		checkAgainstPortable(t, s, f, dt, p, [][]float32{all(4), all(-1e6), all(0), all(1e-38), outlier})

		for _, at := range []int{0, panelInputs - 1} {
			for _, v := range []float32{notANumber, infinity} {
				x := all(1)
				x[at] = v
				if got := multiplyPanel(t, s, f, dt, p, [][]float32{x})[0]; slices.ContainsFunc(got, func(y float32) bool { return y-y == 0 }) {
					t.Errorf("input %d is %g, yet some outputs are finite: %g", at, v, got)
				}
			}
		}
	})
}

// BenchmarkQuantized gives one thread's billions of multiplications a second, with everything in its caches.
func BenchmarkQuantized(b *testing.B) {
	s, random := Available()[0], rand.New(rand.NewPCG(6, 6))
	for _, f := range formats {
		for _, rows := range []int{1, 4, 12, 16, 64} {
			b.Run(fmt.Sprintf("%+v,rows=%d", f, rows), func(b *testing.B) {
				m, _ := s.QuantizedMultiplier(f, dtype.BFloat16)
				p := randomPanel(random, f, dtype.BFloat16, anyCode(random, f))
				p.X, p.Out, p.Ahead = make([]byte, 4*panelInputs), make([]float32, Width), 0
				s.Stage(p.X, normal(random, panelInputs, 1), &m)
				best := time.Hour
				for b.Loop() {
					start := time.Now()
					for range 20 {
						m.Multiply(&p, rows)
					}
					best = min(best, time.Since(start)/20)
				}
				b.ReportMetric(float64(rows*Width*panelInputs)/float64(best), "G/s")
			})
		}
	}
}
