package arch

import (
	"maps"
	"strconv"
	"strings"
)

// storage says how a family's checkpoints name and arrange its tensors.
type storage struct {
	// modules names the module that holds each role's weight and bias, with # for the
	// layer. Roles that name one module follow one another in it, in the order of Tensors.
	modules map[Role]string
	// parameters gives the whole names of the tensors that aren't a module's weight or bias.
	parameters map[Role]string
	// interleaved marks, by its first role, each module whose roles take turns instead.
	interleaved map[Role]interleaving
	// prefix starts every name but the head's, unless the checkpoint was saved without a head.
	prefix string
	// transposed means that the layers' matrices are stored as [columns, rows].
	transposed bool
}

// with gives the same storage with more modules, or other names for some.
func (s storage) with(modules map[Role]string) storage {
	s.modules = maps.Clone(s.modules)
	maps.Copy(s.modules, modules)
	return s
}

// interleaving says how much of a role a module holds before it is the next one's turn.
type interleaving uint8

const (
	byUnit   interleaving = iota + 1 // A head, or a column.
	byKVHead                         // A KV head, or all the heads that read one.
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
