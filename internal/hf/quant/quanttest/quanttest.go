// Package quanttest writes random checkpoints in every quantized format, and keeps the weights
// that they stand for. It packs one number at a time, and shares no code with what reads them.
package quanttest

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// Format is a quantization_config, and a way to write a layer under it.
type Format struct {
	Name   string
	Config string
	Head   bool // The head is quantized too.
	write  func(*layer)
}

// Write makes a model of this format. It gives the weights of each quantized module too, row after row, by
// the name that they would have unquantized. Their scales are exact in every dtype. The model's Edit sees the quantized tensors.
func (f Format) Write(t testing.TB, m hftest.Model) (dir string, weights map[string][]float64) {
	t.Helper()
	weights, edit := map[string][]float64{}, m.Edit
	m.Config = map[string]any{"quantization_config": json.RawMessage(f.Config)}
	m.Edit = func(plain []hftest.Tensor) (tensors []hftest.Tensor) {
		for _, tensor := range plain {
			module := strings.TrimSuffix(tensor.Name, ".weight")
			if quantized := strings.HasSuffix(module, "_proj") || f.Head && module == "lm_head"; !quantized {
				tensors = append(tensors, tensor)
				continue
			}
			l := &layer{Rand: rand.New(rand.NewPCG(tensor.Seed, 1)), name: module, n: int(tensor.Shape[0]), k: int(tensor.Shape[1])}
			switch {
			case strings.HasSuffix(module, "qkv_proj"):
				l.parts = []int{l.k, (l.n + l.k) / 2}
			case strings.HasSuffix(module, "gate_up_proj"):
				l.parts = []int{l.n / 2}
			}
			f.write(l)
			tensors, weights[tensor.Name] = append(tensors, l.tensors...), l.weights
		}
		if edit != nil {
			return edit(tensors)
		}
		return tensors
	}
	return hftest.Write(t, m), weights
}

// layer is a linear layer of n outputs and k inputs that is being written.
type layer struct {
	*rand.Rand
	name    string
	n, k    int
	parts   []int // The rows at which the later parts of a fused layer begin.
	tensors []hftest.Tensor
	weights []float64
}

// A grid is a rectangle of numbers.
type grid struct {
	rows, cols int
	numbers    []float64
}

func (g grid) at(row, col int) float64 { return g.numbers[row*g.cols+col] }

func newGrid(rows, cols int, number func(row, col int) float64) grid {
	g := grid{rows, cols, make([]float64, rows*cols)}
	for i := range g.numbers {
		g.numbers[i] = number(i/cols, i%cols)
	}
	return g
}

func (g grid) transposed() grid {
	return newGrid(g.cols, g.rows, func(row, col int) float64 { return g.at(col, row) })
}

// words packs each row's numbers into words of 32 bits. Field i of a word, from the lowest, takes number order[i].
func (g grid) words(order ...int) grid {
	per := len(order)
	return newGrid(g.rows, (g.cols+per-1)/per, func(row, col int) (word float64) {
		for field, i := range order {
			if col*per+i < g.cols {
				word += math.Ldexp(g.at(row, col*per+i), field*32/per)
			}
		}
		return word
	})
}

func inOrder(bits int) []int { return []int{0, 1, 2, 3, 4, 5, 6, 7}[:32/bits] }

// draw gives a number for each block of weights.
func (l *layer) draw(tall, wide int, number func() float64) grid {
	return newGrid((l.n+tall-1)/tall, (l.k+wide-1)/wide, func(int, int) float64 { return number() })
}

func (l *layer) below(n int) func() float64 { return func() float64 { return float64(l.IntN(n)) } }
func (l *layer) scale() float64             { return float64(1+l.IntN(127)) / 4096 }

// e4m3 draws the bits of an FP8 value other than NaN.
func (l *layer) e4m3() float64 { return float64(l.IntN(0x7f) | l.IntN(2)<<7) }

// e8m0 draws the bits of a power of two, of a size that scales have.
func (l *layer) e8m0() float64 { return float64(115 + l.IntN(10)) }

// partScales draws a scale for each part of a fused layer, and stores them.
func (l *layer) partScales(suffix string) func(row int) float64 {
	scales := newGrid(1, len(l.parts)+1, func(int, int) float64 { return l.scale() })
	l.store(suffix, "F32", scales, scales.cols)
	return func(row int) float64 {
		part, _ := slices.BinarySearch(l.parts, row+1)
		return scales.at(0, part)
	}
}

func (l *layer) define(weight func(row, col int) float64) {
	l.weights = newGrid(l.n, l.k, weight).numbers
}

func (l *layer) scalar(suffix string, x float64) { l.store(suffix, "F32", grid{numbers: []float64{x}}) }

func (l *layer) matrix(suffix, kind string, g grid) { l.store(suffix, kind, g, g.rows, g.cols) }

// store adds a tensor. Floats are given by value, and all else by its bits.
func (l *layer) store(suffix, kind string, g grid, shape ...int) {
	t := hftest.Tensor{Name: l.name + "." + suffix, Type: kind}
	for _, n := range shape {
		t.Shape = append(t.Shape, int64(n))
	}
	for _, x := range g.numbers {
		switch kind {
		case "F32":
			t.Data = binary.LittleEndian.AppendUint32(t.Data, math.Float32bits(float32(x)))
		case "F16":
			t.Data = binary.LittleEndian.AppendUint16(t.Data, dtype.ToFloat16(float32(x)))
		case "BF16":
			t.Data = binary.LittleEndian.AppendUint16(t.Data, dtype.ToBFloat16(float32(x)))
		case "I64":
			t.Data = binary.LittleEndian.AppendUint64(t.Data, uint64(x))
		case "I32":
			t.Data = binary.LittleEndian.AppendUint32(t.Data, uint32(int64(x)))
		default:
			t.Data = append(t.Data, byte(int(x)))
		}
	}
	l.tensors = append(l.tensors, t)
}
