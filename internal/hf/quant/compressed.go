package quant

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// configGroup is one of the config_groups of compressed-tensors.
type configGroup struct {
	Targets []string   `json:"targets"`
	Format  string     `json:"format"`
	Weights *arguments `json:"weights"`
	Inputs  *arguments `json:"input_activations"`
	Outputs *arguments `json:"output_activations"`
}

// arguments is how compressed-tensors quantized weights or activations.
type arguments struct {
	Bits      count   `json:"num_bits"`
	Type      string  `json:"type"`
	Symmetric *bool   `json:"symmetric"`
	Strategy  string  `json:"strategy"`
	Group     count   `json:"group_size"`
	Block     []count `json:"block_structure"`
	Dynamic   any     `json:"dynamic"` // True, false, or "local" if only the global scale is static.
	Order     any     `json:"actorder"`
}

func readCompressedTensors(section json.RawMessage) (chooser, error) {
	var keys struct {
		Groups   map[string]configGroup `json:"config_groups"`
		Format   string                 `json:"format"`
		Ignore   []string               `json:"ignore"`
		Sparsity struct {
			Format string `json:"format"`
		} `json:"sparsity_config"`
		Transforms json.RawMessage `json:"transform_config"`
	}
	if err := decode(section, &keys); err != nil {
		return nil, err
	}
	switch {
	case cmp.Or(keys.Sparsity.Format, "dense") != "dense": // Dense storage keeps the zeros among the weights.
		return nil, unsupported("sparsity_config's format %.40q", "", keys.Sparsity.Format)
	case !empty(keys.Transforms):
		return nil, unsupported("transform_config", "")
	}

	schemes := map[string]Scheme{}
	for _, name := range slices.Sorted(maps.Keys(keys.Groups)) {
		group := keys.Groups[name]
		s, err := group.scheme(cmp.Or(group.Format, keys.Format))
		if err != nil {
			return nil, fmt.Errorf("%.40s: %w", name, err)
		}
		for _, target := range group.Targets {
			schemes[target] = s
		}
	}
	targets, err := selectTargets(slices.Sorted(maps.Keys(schemes)))
	ignore, ignoreErr := selectTargets(keys.Ignore)
	return func(m Module) (Scheme, error) {
		if ignored, err := ignore(m); ignored != "" || err != nil {
			return Scheme{}, err
		}
		target, err := targets(m)
		if target == "" {
			return Scheme{}, err
		}
		if schemes[target].Quantized() && m.Class == Conv1D {
			return Scheme{}, unsupported("a Conv1D in compressed-tensors", "")
		}
		return schemes[target], err
	}, cmp.Or(err, ignoreErr)
}

// selectTargets gives a function that finds a module's target: its name, or else a pattern after re:, or else its class.
func selectTargets(targets []string) (func(Module) (string, error), error) {
	var s selector[string]
	for _, target := range targets {
		if expression, ok := strings.CutPrefix(target, "re:"); !ok {
			s.addName(target, target)
		} else if err := s.addRegexp(expression, target); err != nil {
			return nil, err
		}
	}
	return func(m Module) (string, error) {
		target, _, err := s.find(m)
		return cmp.Or(target, s.names[string(m.Class)]), err
	}, nil
}

func (g configGroup) scheme(format string) (s Scheme, err error) {
	w := g.Weights
	switch {
	case g.Outputs != nil:
		return s, unsupported("output_activations", "")
	case w == nil: // Activations alone stay unquantized.
		return s, nil
	case w.Order == true || w.Order == "group" || w.Order == "dynamic":
		return s, unsupported("actorder %v", "weight is", w.Order)
	}
	if s.block, err = w.block(); err != nil {
		return s, err
	}
	s.zeros = w.Symmetric != nil && !*w.Symmetric
	if in := g.Inputs; in != nil {
		s.fp8Inputs = in.Type == "float" && cmp.Or(in.Bits, 8) == 8
		s.static = in.Dynamic != true && (in.Strategy == "" || in.Strategy == "tensor" || in.Strategy == "tensor_group")
	}

	// The weights' type decides how they are stored, since a group of an early mixed-precision checkpoint states no format.
	var formats []string
	switch kind, bits := cmp.Or(w.Type, "int"), cmp.Or(w.Bits, 8); {
	case kind == "int":
		s.container, formats = packedCT, []string{"pack-quantized"}
		if s.values, err = integers("an integer of num_bits", bits); err != nil {
			return s, err
		}
		if bits == 8 && format != "pack-quantized" && (format != "mixed-precision" || g.Inputs != nil) {
			s.container, formats = bytewise, []string{"int-quantized", "naive-quantized", "pack-quantized"}
		}
	case kind != "float" || bits != 8 && bits != 4:
		return s, unsupported("the type %.40q of num_bits %d", "int and float, of 4 or 8, are", kind, bits)
	case s.zeros:
		return s, unsupported("a float that is not symmetric", "")
	case bits == 8:
		s.container, s.values, formats = bytewise, arch.E4M3, []string{"float-quantized", "naive-quantized"}
	case w.Strategy == "tensor_group" && w.Group == nvfp4Group:
		s.container, s.values, formats = packedCT, arch.E2M1, []string{"nvfp4-pack-quantized"}
	case w.Strategy != "tensor_group" && s.block == perGroup(mxfp4Group):
		s.container, s.values, formats = packedCT, arch.E2M1, []string{"mxfp4-pack-quantized"}
	default:
		return s, unsupported("FP4 with the strategy %.40q and group_size %d", "NVFP4's tensor_group of 16 and MXFP4's group of 32 are", w.Strategy, w.Group)
	}
	switch {
	case format == "":
		return s, errors.New("format is missing")
	case format != "mixed-precision" && !slices.Contains(formats, format):
		return s, unsupported("the format %.40q", "these weights can be "+strings.Join(formats, " or "), format)
	case w.Strategy == "tensor_group" && !s.nvfp4():
		return s, unsupported("the strategy tensor_group outside NVFP4", "")
	}
	return s, nil
}

func (a *arguments) block() (block, error) {
	switch {
	case a.Strategy == "tensor", a.Strategy == "" && a.Group == 0:
		return perTensor, nil
	case a.Strategy == "channel":
		return perChannel, nil
	case a.Strategy == "group", a.Strategy == "tensor_group", a.Strategy == "":
		return readGroup(a.Group)
	case a.Strategy == "block":
		return readBlock("block_structure", a.Block)
	}
	return block{}, unsupported("the strategy %.40q", "tensor, channel, group, block and tensor_group are", a.Strategy)
}
