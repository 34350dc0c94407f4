package cuda

import (
	"cmp"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// These are norms.cu's Norm, Sum and Addition, and sections.cu's Section.
type (
	normArgument struct {
		weight, bias    nvidia.Address
		centred         int32
		epsilon, offset float32
	}
	sumArgument struct {
		terms, bias    nvidia.Address
		stride         int
		count, replace int32
	}
	additionArgument struct {
		norm             normArgument
		wideTerm, factor nvidia.Address
		scale            float32
	}
	sectionArgument struct {
		weight         nvidia.Address
		start, cols    int32
		share, epsilon float32
	}
)

func normOf(n device.Norm) normArgument {
	return normArgument{addressOf(n.Weight), addressOf(n.Bias), flag(n.Kind == arch.LayerNorm), n.Epsilon, n.Offset}
}

func sectionOf(s device.Section) []byte {
	return byValue(sectionArgument{addressOf(s.Norm.Weight), int32(s.Cols.Start), int32(s.Cols.Len), s.Share, s.Norm.Epsilon})
}

// input is where a product's x is. It is narrow, or FP8 if its rows have scales.
type input struct{ at, scales nvidia.Address }

// narrowInput gives the scratch space for x as a product's narrow input.
func (o *ops) narrowInput(x *buffer) input {
	return input{at: o.card.scratchFor(layout.Input, x.capacity*x.stride*narrowBytes)}
}

// normed says that an input holds the norm of a buffer.
type normed struct {
	x    *buffer
	norm device.Norm
	in   input
}

// prepareInput writes the norm of x to an input, unless the product before had the same, as a router has its experts'.
func (o *ops) prepareInput(x *buffer, norm device.Norm, in input) {
	if want := (normed{x, norm, in}); o.normed != want {
		o.addNorm(x, norm, in)
		o.normed = want
	}
}

func (o *ops) Normalize(x device.Buffer, norm device.Norm) { o.addNorm(x.(*buffer), norm, input{}) }

// addNorm adds any pending sum, and writes the norm of x to out, or else in place.
func (o *ops) addNorm(x *buffer, norm device.Norm, out input) {
	if o.pending.to != x {
		o.flushSum()
	}
	c, d := o.card, o.pending
	o.pending = pendingSum{}
	perThread := 16
	if d.count > 1 && o.rows(x) <= maxReplayedRows {
		perThread = 8 // Few rows wait on latency, so more threads share out the terms' loads.
	}
	launch := func(k *nvidia.Kernel, added ...any) {
		args := append([]any{int(x.extent), x.at, x.cols, x.stride}, added...)
		c.launch(k, o.rowGrid(x, perThread), append(args, byValue(normOf(norm)), out.at, out.scales)...)
	}
	sum := byValue(sumArgument{d.at, d.bias, d.stride, int32(d.count), flag(d.Replace)})
	switch {
	case d.to == nil && norm.Weight != nil && out.at != 0:
		launch(c.normalize)
	case plain(d.Addition) && d.wideTerm == 0:
		launch(c.addNorm, sum)
	default:
		launch(c.addScaledNorm, sum, byValue(additionArgument{normOf(d.Norm), d.wideTerm, addressOf(d.Factor), cmp.Or(d.Scale, 1)}))
	}
}

const sectionThreads = 256

func (o *ops) NormalizeAcross(x device.Buffer, sections [2]device.Section) {
	c, b := o.card, x.(*buffer)
	if o.flushSum(); o.rows(b) == 0 {
		return
	}
	launch := func(k *nvidia.Kernel, squares ...any) {
		args := []any{int(b.extent), b.at, b.stride, sectionOf(sections[0]), sectionOf(sections[1])}
		c.launch(k, nvidia.Grid{X: o.rows(b), Y: len(sections), Threads: sectionThreads}, append(args, squares...)...)
	}
	const squaresInRow = 8
	squares := o.shareTerms(buffer{extent: b.extent, capacity: b.capacity, stride: squaresInRow, dtype: dtype.Float32},
		func(term *buffer) { launch(c.measureSections, term.at) })
	launch(c.normalizeSections, squares.at, squares.count, squares.stride)
}

func (o *ops) Modulate(x device.Buffer, in device.LayerInput) {
	o.flushSum()
	b, projected, layerAt := x.(*buffer), in.Projected.(*buffer), 4*in.Layer.Start
	o.card.launch(o.card.modulate, nvidia.Grid{X: o.rows(b), Threads: sectionThreads}, int(b.extent), b.at, b.stride,
		projected.at.Plus(layerAt), in.Embedded.(*buffer).at.Plus(layerAt), projected.stride, in.Layer.Len,
		sectionOf(device.Section{Cols: in.Cols, Norm: in.Norm, Share: 1 / float32(in.Layer.Len)}))
}
