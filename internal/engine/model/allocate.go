package model

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// Part is a rectangle of one of the model's tensors, and the matrix that it belongs in.
type Part struct {
	layout.Part
	Matrix device.Matrix
}

// handles is a rank's allocations, to be found by what the layout calls them.
type handles struct {
	matrices map[arch.Param]device.Matrix // By the first tensor in each.
	buffers  map[layout.Buffer]device.Buffer
	caches   []device.Cache
	states   device.States
	rotaries []device.Rotary
}

// allocate makes all that the layout lists, and gives the parts that will fill the matrices.
func allocate(m *layout.Model, shard layout.Shard, rank device.Rank) (h handles, parts []Part, err error) {
	h = handles{
		matrices: make(map[arch.Param]device.Matrix, len(m.Matrices)), buffers: map[layout.Buffer]device.Buffer{},
		caches: make([]device.Cache, len(m.Caches)), rotaries: make([]device.Rotary, len(m.Rotaries)),
	}
	// Caches come first, since a device may start to compile their attention kernels.
	for group := range m.Caches {
		if h.caches[group], err = rank.Cache(m.Cache(group, shard)); err != nil {
			return h, nil, err
		}
	}
	if m.States.Layers > 0 {
		if h.states, err = rank.States(m.State(shard)); err != nil {
			return h, nil, err
		}
	}
	for i, rotary := range m.Rotaries {
		if h.rotaries[i], err = rank.Rotary(rotary); err != nil {
			return h, nil, err
		}
	}
	for _, b := range m.Buffers {
		if h.buffers[b], err = rank.Buffer(b.Extent, b.Cols(shard), b.Precision); err != nil {
			return h, nil, err
		}
	}
	for _, matrix := range m.Matrices {
		shape, cuts := matrix.Cut(shard)
		handle, err := rank.Matrix(shape)
		if err != nil {
			return h, nil, err
		}
		h.matrices[matrix.Tensors[0].Param] = handle
		for _, cut := range cuts {
			parts = append(parts, Part{cut, handle})
		}
	}
	return h, parts, nil
}

// matrix gives the matrix that a role's tensor leads, or nil if the model has none.
func (h handles) matrix(role arch.Role, layer int) device.Matrix {
	return h.matrices[arch.Param{Role: role, Layer: layer}]
}

// linear gives the matrix that a role's weight leads, and that of its bias. Each is nil if the model has none.
func (h handles) linear(role arch.Role, layer int) (weight, bias device.Matrix) {
	return h.matrix(role, layer), h.matrices[arch.Param{Role: role, Layer: layer, Bias: true}]
}

func (h handles) projection(role arch.Role, layer int, norm device.Norm) device.Projection {
	weight, bias := h.linear(role, layer)
	return device.Projection{Norm: norm, Weight: weight, Bias: bias}
}

func (h handles) norm(n arch.Norm, role arch.Role, layer int) device.Norm {
	weight, bias := h.linear(role, layer)
	return device.Norm{Kind: n.Kind, Epsilon: n.Epsilon, Offset: n.Offset, Weight: weight, Bias: bias}
}
