package quant

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// ModelOptFile is where NVIDIA's ModelOpt describes a checkpoint whose config.json may not.
const ModelOptFile = "hf_quant_config.json"

// ErrNoAlgorithm is the fault of a config.json that leaves the details to ModelOptFile.
var ErrNoAlgorithm = errors.New("quant_algo is missing")

type modelOptAlgorithm struct {
	Name  string `json:"quant_algo"`
	Group count  `json:"group_size"`
}

func (a modelOptAlgorithm) scheme() (Scheme, error) {
	switch name := strings.ToUpper(a.Name); name {
	case "FP8":
		return Scheme{container: bytewise, values: arch.E4M3, block: perTensor, fp8Inputs: true, static: true}, nil
	case "FP8_PER_CHANNEL_PER_TOKEN":
		return Scheme{container: bytewise, values: arch.E4M3, block: perChannel, fp8Inputs: true}, nil
	case "FP8_PB_WO":
		return Scheme{container: bytewise, values: arch.E4M3, block: block{128, 128}}, nil
	case "NVFP4", "W4A16_NVFP4":
		if a.Group != 0 && a.Group != nvfp4Group {
			return Scheme{}, unsupported("NVFP4 with group_size %d", fmt.Sprint(nvfp4Group, " is"), a.Group)
		}
		return Scheme{container: packedModelOpt, values: arch.E2M1, block: perGroup(nvfp4Group), static: name == "NVFP4"}, nil
	}
	return Scheme{}, unsupported("quant_algo %.40q", "FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, NVFP4, W4A16_NVFP4 and a MIXED_PRECISION of them are", a.Name)
}

func readModelOpt(section json.RawMessage) (chooser, error) {
	var keys struct {
		Algorithm string                       `json:"quant_algo"`
		Group     count                        `json:"group_size"`
		Layers    map[string]modelOptAlgorithm `json:"quantized_layers"`
		Excluded  []string                     `json:"exclude_modules"`
		Ignored   []string                     `json:"ignore"`
		Cache     json.RawMessage              `json:"kv_cache_quant_algo"`
	}
	if err := decode(section, &keys); err != nil {
		return nil, err
	}
	excluded := slices.Concat(keys.Excluded, keys.Ignored)
	switch {
	case keys.Algorithm == "" && keys.Cache != nil: // Only the cache was calibrated.
		return nil, nil
	case keys.Algorithm == "":
		return nil, ErrNoAlgorithm
	case strings.EqualFold(keys.Algorithm, "MIXED_PRECISION"):
		return readMixed(keys.Layers, excluded)
	}
	s, err := modelOptAlgorithm{keys.Algorithm, keys.Group}.scheme()
	if err != nil {
		return nil, err
	}
	return except(excluded, func(m Module) (Scheme, error) {
		// The first releases wrote no list, and never quantized the head.
		if m.Class != Linear || m.Head && keys.Excluded == nil && keys.Ignored == nil {
			return Scheme{}, nil
		}
		return s, nil
	})
}

func readMixed(layers map[string]modelOptAlgorithm, excluded []string) (chooser, error) {
	if len(layers) == 0 {
		return nil, errors.New("quant_algo is MIXED_PRECISION, but quantized_layers is missing")
	}
	var schemes selector[Scheme]
	for _, name := range slices.Sorted(maps.Keys(layers)) {
		s, err := layers[name].scheme()
		if err == nil {
			err = schemes.addGlob(name, s)
		}
		if err != nil {
			return nil, fmt.Errorf("%.100s: %w", name, err)
		}
	}
	return except(excluded, func(m Module) (Scheme, error) {
		s, _, err := schemes.find(m)
		return s, err
	})
}
