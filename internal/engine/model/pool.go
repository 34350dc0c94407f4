package model

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// pool gives each output its sequence's vector. It leaves the outputs' residual
// normalized, for a head that may follow. Pooling by one token is only that token's row.
func (b *builder) pool() {
	m, x := b.model, b.residual(layout.PerOutput)
	last := x
	if m.Averages() {
		last = b.residual(layout.PerToken)
	}
	if norm := b.norm(m.FinalNorm, arch.FinalNorm, 0); norm.Weight != nil {
		b.then(func(ops device.Ops) { ops.Normalize(last, norm) })
	}
	if m.Averages() {
		outputs, mean := x, b.buffers[m.Mean()]
		b.then(func(ops device.Ops) {
			if ops.Average(mean, last); !m.Headless {
				ops.Select(outputs, last)
			}
		})
		x = mean
	}
	if projected := b.buffers[m.Embedded(layout.PerOutput)]; projected != nil {
		b.then(project(projected, x, b.projection(arch.ProjectOut, 0, device.Norm{})))
		x = projected
	}
	for i, layer := range m.Pooling.Layers {
		out := b.buffers[m.Pooled(i)]
		if b.then(project(out, x, b.projection(layer.Role, i, device.Norm{}))); layer.Tanh {
			b.then(func(ops device.Ops) { ops.Rescale(out, 1, 1) }) // A soft cap of 1 is tanh.
		}
		x = out
	}
	b.then(func(ops device.Ops) { ops.Emit(x) })
}
