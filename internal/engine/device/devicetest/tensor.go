package devicetest

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// tensor is a matrix on the host, as the whole model has it.
type tensor struct {
	rows, cols int
	data       []float32
}

func newTensor(rows, cols int) tensor { return tensor{rows, cols, make([]float32, rows*cols)} }

func (x tensor) row(i int) []float32 { return x.data[i*x.cols:][:x.cols] }

func (x tensor) slice(first, rows int) tensor {
	return tensor{rows, x.cols, x.data[first*x.cols:][:rows*x.cols]}
}

// compute makes a tensor a row at a time, on all cores.
func compute(rows, cols int, fill func(i int, row []float32)) tensor {
	x := newTensor(rows, cols)
	parallel(rows, func(i int) { fill(i, x.row(i)) })
	return x
}

// mapValues gives f of each value.
func mapValues(x tensor, f func(float64) float64) tensor {
	return compute(x.rows, x.cols, func(i int, row []float32) {
		for j, v := range x.row(i) {
			row[j] = float32(f(float64(v)))
		}
	})
}

func parallel(n int, do func(i int)) {
	var wg sync.WaitGroup
	threads := min(n, runtime.GOMAXPROCS(0))
	for thread := range threads {
		wg.Go(func() {
			for i := thread; i < n; i += threads {
				do(i)
			}
		})
	}
	wg.Wait()
}

// normal gives normally distributed values that a dtype holds exactly.
func (r *rig) normal(rows, cols int, mean, deviation float64, exact dtype.Type) tensor {
	return r.draw(rows, cols, func(random *rand.Rand) float32 { return exact.Round(float32(mean + deviation*random.NormFloat64())) })
}

// draw makes a tensor of random numbers, the same ones on any number of cores.
func (r *rig) draw(rows, cols int, number func(*rand.Rand) float32) tensor {
	seed := r.random.Uint64()
	return compute(rows, cols, func(i int, row []float32) {
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		for j := range row {
			row[j] = number(random)
		}
	})
}

// weights keep a product's outputs about the size of its inputs.
func (r *rig) weights(rows, cols int) tensor {
	return r.normal(rows, cols, 0, 1/math.Sqrt(float64(cols)), r.dtype)
}

func notNumbers(rows, cols int) tensor {
	x := newTensor(rows, cols)
	for i := range x.data {
		x.data[i] = float32(math.NaN())
	}
	return x
}

// spread says which of a tensor's rows or columns each rank has, in order.
type spread [][]int

// deal makes a spread of a tensor that has these axes one after the other.
func (r *rig) deal(axes ...arch.Axis) spread {
	s := make(spread, len(r.ranks))
	for rank := range s {
		before := 0
		for _, axis := range axes {
			span := r.plan.Shard(rank).Values(axis)
			for i := range span.Len {
				s[rank] = append(s[rank], before+span.Start+i)
			}
			before += axis.Len()
		}
	}
	return s
}

func columns(n int) arch.Axis { return (&arch.Dense{Width: n}).Axis() }

func (r *rig) ffnAxis() arch.Axis {
	return (&arch.Dense{Width: r.model.FFN, Out: arch.Linear{Format: r.model.Format}}).Axis()
}

func (r *rig) whole(n int) spread            { return r.deal(arch.WholeAxis(n)) }
func (r *rig) vocabulary() spread            { return r.deal(columns(r.model.Vocab)) }
func (r *rig) ffn() spread                   { return r.deal(r.ffnAxis()) }
func (r *rig) gateAndUp() spread             { return r.deal(r.ffnAxis(), r.ffnAxis()) }
func (r *rig) heads(a arch.Attention) spread { return r.deal(a.QueryAxis()) }

func (r *rig) qkv(a arch.Attention) spread {
	axes := a.Projected()
	return r.deal(slices.DeleteFunc(axes[:], func(axis arch.Axis) bool { return axis.Units == 0 })...)
}

func qkvCols(a arch.Attention) (cols int) {
	for _, axis := range a.Projected() {
		cols += axis.Len()
	}
	return cols
}

// columns gives a copy of some of the columns.
func (x tensor) columns(cols []int) tensor {
	return compute(x.rows, len(cols), func(i int, to []float32) {
		from := x.row(i)
		for j, col := range cols {
			to[j] = from[col]
		}
	})
}
