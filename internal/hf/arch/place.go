package arch

import (
	"strconv"
	"strings"
)

// Place is where a checkpoint keeps one of the model's tensors.
type Place struct {
	Tensor
	Name        string  // Of the stored tensor that holds it, as transformers writes it today.
	Shape       []int64 // Of the whole stored tensor.
	First       int     // How many rows (for a vector, values) of other tensors come before this one's.
	Part, Parts int     // Which of the tensors that are stored together this is, and how many they are.
	Transposed  bool    // It is stored as [columns, rows].
}

// Places says where each of Tensors is kept, in the same order.
func (c *Config) Places() []Place {
	f, tensors := find(c.Name), c.Tensors()
	places, stacked := make([]Place, len(tensors)), make(map[string]int, len(tensors))
	parts := make(map[string]int, len(tensors))
	for i, t := range tensors {
		name := f.tensorName(t.Param)
		places[i] = Place{Tensor: t, Name: name, First: stacked[name], Part: parts[name]}
		parts[name]++
		if t.Vector {
			stacked[name] += t.Cols.Len()
		} else {
			stacked[name] += t.Rows.Len()
		}
	}
	for i := range places {
		p := &places[i]
		p.Parts = parts[p.Name]
		switch length, cols := int64(stacked[p.Name]), int64(p.Cols.Len()); {
		case p.Vector:
			p.Shape = []int64{length}
		case f.transposed && p.InLayer():
			p.Shape, p.Transposed = []int64{cols, length}, true
		default:
			p.Shape = []int64{length, cols}
		}
	}
	return places
}

// TensorName is the name of the stored tensor that holds a parameter, if the model has it.
func (c *Config) TensorName(p Param) string { return find(c.Name).tensorName(p) }

func (f *family) tensorName(p Param) string {
	name := strings.Replace(f.modules[p.Role], "#", strconv.Itoa(p.Layer), 1)
	if p.Role != Head {
		name = f.prefix + name
	}
	if p.Bias {
		return name + ".bias"
	}
	return name + ".weight"
}

// Bare gives a tensor's name without the prefix that only some checkpoints have.
func (c *Config) Bare(tensor string) string { return strings.TrimPrefix(tensor, find(c.Name).prefix) }
