package quant

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// readAWQ ignores zero_point. AutoRound and GPTQModel set it to false for symmetric weights, but the layout has zero points all the same.
func readAWQ(section json.RawMessage) (chooser, error) {
	var keys struct {
		Bits         count    `json:"bits"`
		OldBits      count    `json:"w_bit"`
		Group        count    `json:"group_size"`
		OldGroup     count    `json:"q_group_size"`
		Version      string   `json:"version"`
		Format       string   `json:"format"`
		Backend      string   `json:"backend"`
		Head         bool     `json:"lm_head"`
		NotConverted []string `json:"modules_to_not_convert"`
	}
	if err := decode(section, &keys); err != nil {
		return nil, err
	}
	switch bits, version := cmp.Or(keys.Bits, keys.OldBits, 4), cmp.Or(keys.Version, keys.Format, "gemm"); {
	case bits != 4:
		return nil, unsupported("AWQ with bits %d", "4 is", bits)
	case !strings.EqualFold(version, "gemm"):
		return nil, unsupported("AWQ's version %.40q", "gemm is", version)
	case keys.Backend == "llm-awq":
		return nil, unsupported("AWQ's backend %q", "autoawq is", keys.Backend)
	}
	group, err := readGroup(cmp.Or(keys.Group, keys.OldGroup, 128))
	if err != nil {
		return nil, err
	}
	return except(keys.NotConverted, func(m Module) (Scheme, error) {
		if eligible := m.InLayer || m.Head && keys.Head; !eligible {
			return Scheme{}, nil
		}
		return Scheme{container: packedAWQ, values: arch.Uint4, block: group, zeros: true}, nil
	})
}
