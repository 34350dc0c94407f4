package loader

import (
	"math"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// quantize rounds a slab's window of floats to FP8, and sends the values and their scales.
func (w *worker) quantize(s slab) error {
	rows, cols := s.rows(), s.cols()
	scales := s // The same window, of the plane of scales.
	part := *s.packedPart
	scales.packedPart = &part
	part.Plane = s.format.Planes()[1]
	if part.Plane == arch.ScalePlane {
		part.left, scales.left, scales.right = part.left/s.format.Group, s.left/s.format.Group, s.right/s.format.Group
	} else {
		part.left, scales.left, scales.right = 0, 0, 1
	}
	stage, err := w.reserve(rows * (cols + 4*scales.cols()))
	if err != nil {
		return err
	}
	values, factors := stage[:rows*cols], as[float32](stage[rows*cols:])
	size := s.from.Size()
	for row := range rows {
		out := values[row*cols:][:cols]
		if !s.Transposed {
			whole := s.at(s.top+row, 0)[:s.Length*size]
			factors[row] = scaleOf(whole, s.from)
			round(out, whole[s.left*size:], s.from, factors[row])
			continue
		}
		for g := range scales.cols() {
			group := scratch(&w.packed, s.format.Group*size)
			for i := range s.format.Group {
				copy(group[i*size:][:size], s.at(s.top+row, s.left+g*s.format.Group+i))
			}
			factors[row*scales.cols()+g] = scaleOf(group, s.from)
			round(out[g*s.format.Group:][:s.format.Group], group, s.from, factors[row*scales.cols()+g])
		}
	}
	if err := w.putWindow(s, values, cols); err != nil {
		return err
	}
	return w.putWindow(scales, stage[rows*cols:], scales.cols())
}

func scaleOf(src []byte, t dtype.Type) float32 {
	var greatest float64
	for i := range len(src) / t.Size() {
		greatest = max(greatest, math.Abs(float64(t.Get(src, i))))
	}
	return max(float32(greatest)/dtype.MaxE4M3, 0x1p-126)
}

func round(dst, src []byte, t dtype.Type, scale float32) {
	for i := range dst {
		dst[i] = dtype.ToE4M3(t.Get(src, i) / scale)
	}
}
