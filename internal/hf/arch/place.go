package arch

import (
	"slices"
	"strconv"
	"strings"
)

// Place is where a checkpoint keeps one of the model's tensors.
type Place struct {
	Tensor
	Name       string  // Of the stored tensor that holds it. If each expert has its own, a * stands for the expert.
	Shape      []int64 // Of the whole stored tensor.
	Transposed bool    // It is stored as [columns, rows].

	// Several of the model's tensors may be stored together. This is number Part of those Parts, and its row r
	// (for a vector, its value r) is number First + r/Run*Period + r%Run of the Period*Turns that they have in all.
	Part, Parts               int
	First, Run, Period, Turns int

	Others []Place // Where other checkpoints keep it instead.
}

// Places says where each of Tensors is kept, in the same order.
func (c *Config) Places() []Place {
	s, tensors := &find(c.Name).storage, c.Tensors()
	all, together := make([][]Place, len(tensors)), make(map[string][]*Place, len(tensors))
	for i, t := range tensors {
		names := s.names(c, t.Param)
		all[i] = make([]Place, len(names))
		for j, name := range names {
			all[i][j] = Place{Tensor: t, Name: name}
			together[name] = append(together[name], &all[i][j])
		}
	}
	for _, parts := range together {
		s.arrange(c, parts)
	}
	places := make([]Place, len(tensors))
	for i, ways := range all {
		for _, p := range ways {
			if s.stacks == eitherFirst && p.Stacked() && !p.Vector {
				p.transpose()
				ways = append(ways, p)
			}
		}
		places[i] = ways[0]
		places[i].Others = ways[1:]
	}
	return places
}

// arrange completes the places of the tensors that are stored under one name.
func (s *storage) arrange(c *Config, parts []*Place) {
	turns, period := 1, 0
	if len(parts) > 1 {
		turns = s.interleaved[parts[0].Role].turns(parts[0].along())
	}
	for i, p := range parts {
		p.Part, p.Parts, p.First, p.Run, p.Turns = i, len(parts), period, p.along().Len()/turns, turns
		period += p.Run
	}
	for _, p := range parts {
		p.Period, p.Shape = period, []int64{int64(period * turns)}
		switch {
		case p.Role == QueryTaps || p.Role == KeyTaps || p.Role == ValueTaps:
			taps := int64(c.Layers[p.Layer].Mixer.Delta.Taps)
			p.Shape = []int64{p.Shape[0] / taps, 1, taps}
		case !p.Vector:
			p.Shape = append(p.Shape, int64(p.Cols.Len()))
		}
		if p.Stacked() {
			p.Shape = slices.Insert(p.Shape, 0, int64(p.Stack.Units))
		}
		if !p.Vector && (s.transposed && p.InLayer() || s.stacks == inputsFirst && p.Stacked()) {
			p.transpose()
		}
	}
}

// along is the axis along which tensors that are stored together follow each other.
func (p *Place) along() Axis {
	if p.Vector {
		return p.Cols
	}
	return p.Rows
}

func (p *Place) transpose() {
	p.Shape, p.Transposed = slices.Clone(p.Shape), true
	slices.Reverse(p.Shape[len(p.Shape)-2:])
}

// Stacked reports whether one stored tensor holds all the experts' matrices or vectors, along its first side.
func (p *Place) Stacked() bool { return p.Stack.Units > 0 && !strings.Contains(p.Name, "*") }

// Copies is how many stored tensors the place stands for: one for each expert, if they are stored one by one.
func (p *Place) Copies() int {
	if p.Stacked() {
		return 1
	}
	return max(p.Stack.Units, 1)
}

// NameOf is the name of the stored tensor that holds an expert's share. Other parameters are their own expert 0.
func (p *Place) NameOf(expert int) string { return numbered(p.Name, expert) }

func numbered(name string, expert int) string {
	return strings.Replace(name, "*", strconv.Itoa(expert), 1)
}

// TensorNames lists what a checkpoint may call the tensor that holds a parameter, the usual name first.
func (c *Config) TensorNames(p Param) []string {
	names := find(c.Name).names(c, p)
	for i, name := range names {
		names[i] = numbered(name, p.Expert)
	}
	return names
}

// TensorName is the usual name of the stored tensor that holds a parameter, if the model has it.
func (c *Config) TensorName(p Param) string { return c.TensorNames(p)[0] }

// Prefix starts the name of every tensor but the head. Only some checkpoints have it.
func (c *Config) Prefix() string { return find(c.Name).prefix }
