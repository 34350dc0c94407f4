package arch

import (
	"maps"
	"strconv"
	"strings"
)

// storage says how a family's checkpoints name and arrange its tensors.
type storage struct {
	// modules names the module that holds each role's weight and bias. Roles that name
	// one module follow one another in it, in the order of Tensors. In a name:
	//
	//	#  stands for the layer.
	//	*  stands for the expert. Without it, one tensor stacks all the experts.
	//	$  ends the name of a bare parameter: x$ is x and x_bias, not x.weight and x.bias.
	//	|  separates the names that different tools write. The Hub's usual one is first.
	modules map[Role]string
	// beside has the names that differ in a layer with a second FFN beside the first.
	beside map[Role]string
	// interleaved marks, by its first role, each module whose roles take turns instead.
	interleaved map[Role]interleaving
	// prefix starts every name but those of the head and the classifier, unless the checkpoint was saved without a head.
	// The longer prefixes that a multimodal model gives its language model follow from it.
	prefix string
	// transposed means that the layers' matrices are stored as [columns, rows].
	transposed bool
	// stacks says the same of the tensors that stack experts.
	stacks stackOrder
}

// interleaving says how much of a role a module holds before it is the next one's turn.
type interleaving uint8

const (
	byUnit   interleaving = iota + 1 // A head, or a column.
	byKVHead                         // A KV head, or all the heads that read one.
)

// turns is how many turns a role has, if its rows lie along that axis.
func (i interleaving) turns(a Axis) int {
	switch {
	case i == 0:
		return 1
	case i == byKVHead && a.Kind == QueryHeads:
		return a.Units / a.Group
	}
	return a.Units
}

// stackOrder is the order of the sides of a stack of experts.
type stackOrder uint8

const (
	outputsFirst stackOrder = iota // [experts, rows, columns]
	inputsFirst                    // [experts, columns, rows]
	eitherFirst                    // The stored shape tells, and a square one has its outputs first.
)

// with gives the same storage with more modules, or other names for some.
func (s storage) with(modules map[Role]string) storage {
	s.modules = maps.Clone(s.modules)
	maps.Copy(s.modules, modules)
	return s
}

// withExperts adds a module of experts that are stored one by one or stacked, under transformers' usual names.
// The module itself may have several.
func (s storage) withExperts(modules ...string) storage {
	names := func(each, stack string) string {
		var all []string
		for _, module := range modules {
			all = append(all, module+".*."+each, module+"."+stack+"$")
		}
		return strings.Join(all, "|")
	}
	return s.with(map[Role]string{
		ExpertGate: names("gate_proj", "gate_up_proj"), ExpertUp: names("up_proj", "gate_up_proj"), ExpertDown: names("down_proj", "down_proj"),
	})
}

// interleaving gives the same storage, with turns taken in the module that a role leads.
func (s storage) interleaving(first Role, by interleaving) storage {
	interleaved := map[Role]interleaving{first: by}
	maps.Copy(interleaved, s.interleaved)
	s.interleaved = interleaved
	return s
}

// names lists what a checkpoint may call the tensor that holds a parameter. The experts' * is still in them.
func (s *storage) names(c *Config, p Param) (names []string) {
	module := s.modules[p.Role]
	if other, differs := s.beside[p.Role]; differs && c.Layers[p.Layer].Beside != nil {
		module = other
	}
	switch {
	case p.Role == PooledDense:
		module = c.Pooling.Layers[p.Layer].Module + ".linear"
	case p.Role == Classifier && module == "":
		module = "score" // Every decoder's has this name.
	}
	for name := range strings.SplitSeq(module, "|") {
		if name = strings.TrimSpace(name); c.InMTP(p) {
			name = mtpName(name)
		} else if inBase := p.Role != Head && !p.Pooled() || strings.HasPrefix(name, "pooler."); inBase {
			name = s.prefix + name
		}
		name = strings.Replace(name, "#", strconv.Itoa(p.Layer), 1)
		switch name, bare := strings.CutSuffix(name, "$"); {
		case bare && p.Bias:
			names = append(names, name+"_bias")
		case bare:
			names = append(names, name)
		case p.Bias:
			names = append(names, name+".bias")
		default:
			names = append(names, name+".weight")
		}
	}
	return names
}
