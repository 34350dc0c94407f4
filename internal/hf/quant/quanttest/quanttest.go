// Package quanttest writes random checkpoints in every quantized format, and keeps the weights
// that they stand for. It packs one number at a time, and shares no code with what reads them.
package quanttest

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// Format is a quantization_config, and a way to write a layer under it.
type Format struct {
	Name   string
	Config string
	Head   bool // The head is quantized too.
	write  func(*layer)
}

// Write makes a model of this format. It gives the weights of each quantized module too, expert after expert and row after
// row, by the name that they would have unquantized. Their scales are exact in every dtype. The model's Edit sees the quantized tensors.
func (f Format) Write(t testing.TB, m hftest.Model) (dir string, weights map[string][]float64) {
	t.Helper()
	weights, edit := map[string][]float64{}, m.Edit
	config := map[string]any{"quantization_config": json.RawMessage(f.Config)}
	maps.Copy(config, m.Config)
	m.Config = config
	m.Edit = func(plain []hftest.Tensor) (tensors []hftest.Tensor) {
		for _, tensor := range plain {
			switch place := tensor.Place; {
			case !f.covers(place):
				tensors = append(tensors, tensor)
			case place.Stacked():
				stack, numbers := f.writeStack(tensor)
				tensors, weights[tensor.Name] = append(tensors, stack...), numbers
			default:
				l := newLayer(tensor, 0)
				f.write(l)
				tensors, weights[tensor.Name] = append(tensors, l.tensors...), l.weights
			}
		}
		if edit != nil {
			return edit(tensors)
		}
		return tensors
	}
	return hftest.Write(t, m), weights
}

func (f Format) covers(place *arch.Place) bool {
	switch {
	case place.Vector || place.Role == arch.Router || place.Role == arch.SharedRouter:
		return false
	case f.Name == OnlyExperts.Name:
		return place.Stack.Units > 0
	}
	return place.InLayer() || f.Head && place.Role == arch.Head
}

// writeStack writes each expert as a layer, and stacks their tensors. Values of a byte each keep the plain tensor's order.
func (f Format) writeStack(plain hftest.Tensor) (stack []hftest.Tensor, weights []float64) {
	trial := newLayer(plain, 0)
	f.write(trial)
	bytewise := trial.tensors[0].Type == "F8_E4M3" || trial.tensors[0].Type == "I8"
	for expert := range plain.Place.Stack.Units {
		l := newLayer(plain, expert)
		l.transposed = plain.Place.Transposed && bytewise
		f.write(l)
		weights = append(weights, l.weights...)
		for i, t := range l.tensors {
			if expert > 0 {
				stack[i].Data = append(stack[i].Data, t.Data...)
				continue
			}
			if suffix := strings.TrimPrefix(t.Name, l.name+"."); l.name == plain.Name { // A bare parameter's companions are x_scale, x_qzeros and so on.
				t.Name = l.name + strings.TrimPrefix("_"+suffix, "_weight")
			}
			t.Shape = append([]int64{int64(plain.Place.Stack.Units)}, t.Shape...)
			stack = append(stack, t)
		}
	}
	return stack, weights
}

// layer is a linear layer of n outputs and k inputs that is being written.
type layer struct {
	*rand.Rand
	name       string
	n, k       int
	parts      []int // The rows at which the later parts of a fused layer begin.
	transposed bool  // Its matrices are stored as [inputs, outputs].
	tensors    []hftest.Tensor
	weights    []float64
}

func newLayer(plain hftest.Tensor, expert int) *layer {
	place := plain.Place
	l := &layer{
		Rand: rand.New(rand.NewPCG(plain.Seed, 1+uint64(expert))), name: strings.TrimSuffix(plain.Name, ".weight"),
		n: place.Period * place.Turns, k: place.Cols.Len(),
	}
	switch {
	case strings.HasSuffix(l.name, "qkv_proj"):
		l.parts = []int{l.k, (l.n + l.k) / 2}
	case strings.HasSuffix(l.name, "gate_up_proj") && place.Turns == 1:
		l.parts = []int{l.n / 2}
	}
	return l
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

func (l *layer) matrix(suffix, kind string, g grid) {
	if l.transposed {
		g = g.transposed()
	}
	l.store(suffix, kind, g, g.rows, g.cols)
}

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
