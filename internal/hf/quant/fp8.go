package quant

import (
	"encoding/json"
	"slices"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// readFP8 reads the method that vLLM and transformers share, with one scale for each tensor or for each block.
func readFP8(section json.RawMessage) (_ chooser, err error) {
	keys := struct {
		Format       string   `json:"fmt"`
		Activations  string   `json:"activation_scheme"`
		Block        []count  `json:"weight_block_size"`
		NotConverted []string `json:"modules_to_not_convert"`
		Ignored      []string `json:"ignored_layers"`
	}{Format: "e4m3", Activations: "dynamic"}
	if err := decode(section, &keys); err != nil {
		return nil, err
	}
	s := Scheme{container: bytewise, values: arch.E4M3, fp8Inputs: true, static: keys.Activations == "static"}
	switch {
	case keys.Format != "e4m3" && keys.Format != "float8_e4m3fn":
		return nil, unsupported("fmt %.40q", "e4m3 is", keys.Format)
	case keys.Activations != "dynamic" && !s.static:
		return nil, unsupported("activation_scheme %.40q", "dynamic and static are", keys.Activations)
	case keys.Block != nil:
		s.invName = true
		if s.block, err = readBlock("weight_block_size", keys.Block); err != nil {
			return nil, err
		}
	}
	return except(slices.Concat(keys.NotConverted, keys.Ignored), func(m Module) (Scheme, error) {
		if m.Class != Linear || m.Head {
			return Scheme{}, nil
		}
		return s, nil
	})
}
