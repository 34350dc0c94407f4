package loader

import (
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/quant"
)

// noise is a made-up file of numbers that are uniform within spread of a mean.
type noise struct {
	encoding     arch.Encoding
	mean, spread float32
}

// dummy lays a model out over made-up files, one for each kind of number that it needs.
// So dummy weights take the path that real ones do, and are the same at any number of ranks.
func dummy(c *arch.Config, t dtype.Type) (sources []source, weights []hf.Weight) {
	bound := float32(math.Sqrt(3 / float64(c.Hidden))) // A projection then keeps its input's scale.
	floats := map[arch.Encoding]dtype.Type{arch.Plain: t, arch.Float32: dtype.Float32}
	var files []noise
	var ends []int64
	add := func(w hf.Weight, n noise, count, experts int) {
		if w.File = slices.Index(files, n); w.File < 0 {
			w.File, files, ends, sources = len(files), append(files, n), append(ends, 0), append(sources, n.source(t))
		}
		size := int64(count) * int64(n.encoding.Bits(t)) / 8
		w.Offset = ends[w.File]
		for expert := range int64(experts) {
			w.Files, w.Offsets = append(w.Files, w.File), append(w.Offsets, w.Offset+expert*size)
		}
		ends[w.File] += size * int64(max(experts, 1))
		weights = append(weights, w)
	}
	for _, tensor := range c.Tensors() {
		rows, cols, f := tensor.Rows.Len(), tensor.Cols.Len(), tensor.Format
		if !f.Quantized() {
			w := hf.Weight{Param: tensor.Param, DType: floats[f.Values], Rows: rows, Cols: cols, RowStride: int64(cols), ColStride: 1}
			add(w, plainNoise(c, tensor, bound), rows*cols, tensor.Stack.Units)
			continue
		}
		for _, plane := range f.Planes() {
			encoding := f.Encoding(plane)
			w := hf.Weight{Param: tensor.Param, DType: floats[encoding]}
			w.Packing = quant.Packing{Plane: plane, Bits: encoding.Bits(t), Lines: rows, Length: f.Cols(plane, cols), Weave: 1, Tall: 1, Wide: 1}
			if w.DType != 0 {
				w.Packing.Code = quant.Float
			}
			add(w, planeNoise(f, plane, bound), rows*w.Packing.Length, tensor.Stack.Units)
		}
	}
	return sources, weights
}

// plainNoise gives numbers for an unquantized tensor that make the model behave as a trained one does.
func plainNoise(c *arch.Config, tensor arch.Tensor, bound float32) noise {
	n := noise{mean: 1}
	switch role := tensor.Role; {
	case role == arch.Embedding && !c.TiedHead && hasExperts(c):
		// Random attention averages tokens until they all choose the same few experts, unless their embeddings outweigh it.
		n = noise{spread: 16}
	case !tensor.Vector || tensor.Bias:
		n = noise{spread: bound}
	case role == arch.QueryTaps || role == arch.KeyTaps || role == arch.ValueTaps:
		n = noise{spread: 0.75}
	case role == arch.DecayBias: // A state then lasts for tens of tokens.
		n = noise{mean: -4, spread: 1}
	case role == arch.DecayLog || role == arch.Sinks || role == arch.SelectionBias:
		n = noise{}
	}
	n.encoding = tensor.Format.Values
	return n
}

func hasExperts(c *arch.Config) bool {
	return slices.ContainsFunc(c.Layers, func(l arch.Layer) bool {
		return slices.ContainsFunc(l.Blocks(), func(b *arch.Block) bool { return b.Experts != nil })
	})
}

// planeNoise gives numbers that fill the values' range, and scales that bring that range to about the bound.
func planeNoise(f arch.Format, plane arch.Plane, bound float32) noise {
	values := map[arch.Encoding]noise{
		arch.E4M3: {spread: dtype.MaxE4M3}, arch.E2M1: {spread: 6}, arch.Uint8: {mean: 128, spread: 127}, arch.Uint4: {mean: 8, spread: 7},
	}[f.Values]
	n := noise{mean: bound / values.spread}
	switch {
	case plane == arch.ValuePlane:
		n = values
	case plane == arch.ZeroPlane:
		n = noise{mean: values.mean, spread: 1}
	case plane == arch.ScalePlane && f.RowScales:
		n = noise{mean: 1, spread: 0.25}
	case f.Scales != arch.Float32: // Those come in blocks, whose rows share them.
		n.spread = n.mean / 4
	}
	n.encoding = f.Encoding(plane)
	return n
}

func (n noise) source(t dtype.Type) source {
	return source{name: "dummy weights", open: sync.OnceValues(func() (io.ReaderAt, error) {
		const period = 262139 // A prime, so that rows differ.
		random, bits := rand.New(rand.NewPCG(1, 2)), n.encoding.Bits(t)
		count := period * max(8/bits, 1)
		if n.spread == 0 {
			count = 1024
		}
		values := make(cycle, count*bits/8)
		for i := range count {
			switch x := n.mean + n.spread*(2*random.Float32()-1); n.encoding {
			case arch.Plain:
				t.Put(values, i, x)
			case arch.Float32:
				dtype.Float32.Put(values, i, x)
			default:
				values[i*bits/8] |= encode(n.encoding, x) << (i * bits % 8)
			}
		}
		return values, nil
	})}
}

// encode gives a number of a byte or less that is close to x.
func encode(e arch.Encoding, x float32) byte {
	switch e {
	case arch.E4M3:
		return dtype.ToE4M3(x)
	case arch.E8M0:
		return byte((math.Float32bits(x) + 1<<22) >> 23)
	case arch.E2M1:
		return byte(math.Float32bits(x)>>31<<3) | [...]byte{0, 2, 4, 5, 6, 6, 7}[int(math.Abs(float64(x))+0.5)]
	}
	return byte(x + 0.5)
}

// A cycle is an endless file that repeats its bytes.
type cycle []byte

func (c cycle) ReadAt(data []byte, offset int64) (int, error) {
	n := copy(data, c[offset%int64(len(c)):])
	for n < len(data) {
		n += copy(data[n:], c)
	}
	return n, nil
}
