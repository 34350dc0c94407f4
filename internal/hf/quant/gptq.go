package quant

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// gptqSettings are the keys that an entry of dynamic may override.
type gptqSettings struct {
	Bits      count `json:"bits"`
	Group     count `json:"group_size"`
	Symmetric bool  `json:"sym"`
	Reordered bool  `json:"desc_act"`
	Static    bool  `json:"static_groups"`
}

func (g gptqSettings) scheme(c container, m Module) (s Scheme, err error) {
	s = Scheme{container: c, zeros: !g.Symmetric}
	if s.values, err = integers("GPTQ with bits", g.Bits); err != nil {
		return s, err
	}
	if s.block, err = readGroup(g.Group); err != nil {
		return s, err
	}
	// The order in which columns were quantized decides their groups, unless those were fixed beforehand or there is only one.
	if g.Reordered && !g.Static && s.block != perChannel && int(g.Group) < m.Cols {
		return s, unsupported("GPTQ with desc_act", "use a checkpoint that was made without it")
	}
	return s, nil
}

func readGPTQ(section json.RawMessage) (chooser, error) {
	var keys struct {
		Format       string          `json:"checkpoint_format"`
		NewFormat    string          `json:"format"`
		Marlin       bool            `json:"is_marlin_format"`
		Head         bool            `json:"lm_head"`
		Only         [][]string      `json:"modules_in_block_to_quantize"`
		NotConverted []string        `json:"modules_to_not_convert"`
		Dynamic      json.RawMessage `json:"dynamic"`
	}
	usual := gptqSettings{Group: 128, Symmetric: true}
	if err := cmp.Or(decode(section, &keys), decode(section, &usual)); err != nil {
		return nil, err
	}
	format := strings.ToLower(cmp.Or(keys.Format, keys.NewFormat, "gptq"))
	if keys.Marlin {
		format = "marlin"
	}
	container, known := map[string]container{"gptq": packedGPTQ, "gptq_v2": packedGPTQv2}[format]
	if !known {
		return nil, unsupported("GPTQ's checkpoint_format %.40q", "gptq and gptq_v2 are", format)
	}
	overrides, err := readDynamic(keys.Dynamic, usual)
	if err != nil {
		return nil, fmt.Errorf("dynamic: %w", err)
	}
	only := selector[struct{}]{parts: true}
	for _, name := range slices.Concat(keys.Only...) {
		only.addName(name, struct{}{})
	}

	return except(keys.NotConverted, func(m Module) (Scheme, error) {
		_, listed, _ := only.find(m)
		if eligible := m.InLayer && (listed || only.names == nil) || m.Head && keys.Head; !eligible {
			return Scheme{}, nil
		}
		switch settings, found, err := overrides.find(m); {
		case err != nil || found && settings == nil:
			return Scheme{}, err
		case found:
			return settings.scheme(container, m)
		}
		return usual.scheme(container, m)
	})
}

// readDynamic reads the patterns that override settings, in their order. Those that start with -: leave modules unquantized, and get nil.
func readDynamic(dynamic json.RawMessage, usual gptqSettings) (overrides selector[*gptqSettings], err error) {
	if empty(dynamic) {
		return overrides, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(dynamic))
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return overrides, errors.New("expected an object")
	}
	for decoder.More() {
		var value json.RawMessage
		key, _ := decoder.Token() // The section is known to be valid JSON.
		if err := decoder.Decode(&value); err != nil {
			return overrides, err
		}
		var settings *gptqSettings
		expression, excluded := strings.CutPrefix(fmt.Sprint(key), "-:")
		if !excluded {
			expression, settings = strings.TrimPrefix(expression, "+:"), new(usual)
			err = decode(value, settings)
		}
		if err := cmp.Or(err, overrides.addRegexp(expression, settings)); err != nil {
			return overrides, err
		}
	}
	return overrides, nil
}
