package model

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// Slots is where a rank keeps the adapters' changes to one of the model's tensors: its rectangles of their A, and of their B.
type Slots struct {
	Kind layout.Kinds
	A, B Part
}

// adapt gives slots to the matrices that have them, and puts the adapted handles in the place of the plain ones.
func (h handles) adapt(m *layout.Model, shard layout.Shard, rank device.Rank) (map[arch.Param]Slots, error) {
	slots := map[arch.Param]Slots{}
	for _, matrix := range m.Adaptable() {
		shape, leader := matrix.LoRA(shard, m.Slots), matrix.Tensors[0].Param
		adapted, err := rank.Adapt(h.matrices[leader], shape)
		if err != nil {
			return nil, err
		}
		h.matrices[leader] = adapted.Matrix
		_, parts := matrix.Cut(shard)
		for i, part := range parts {
			all := layout.Span{Len: shape.Rank}
			a, b := layout.Part{Rows: all, Cols: part.Cols, Row: i * shape.Rank}, layout.Part{Rows: part.Rows, Cols: all, Row: part.Row}
			if shape.Table {
				a, b = b, layout.Part{Rows: part.Cols, Cols: all}
			}
			slots[part.Param] = Slots{shape.Kind, Part{a, adapted.A}, Part{b, adapted.B}}
		}
	}
	return slots, nil
}
