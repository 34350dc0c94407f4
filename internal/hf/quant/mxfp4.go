package quant

import (
	"encoding/json"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// readMXFP4 reads gpt-oss's method, which quantizes only experts.
func readMXFP4(section json.RawMessage) (chooser, error) {
	var keys struct {
		NotConverted []string `json:"modules_to_not_convert"`
	}
	if err := decode(section, &keys); err != nil {
		return nil, err
	}
	return except(keys.NotConverted, func(m Module) (Scheme, error) {
		switch {
		case !m.Expert:
			return Scheme{}, nil
		case m.Cols%mxfp4Group != 0:
			return Scheme{}, unsupported("MXFP4 with rows of %d weights", "multiples of 32 are", m.Cols)
		}
		return Scheme{container: packedBlocks, values: arch.E2M1, block: perGroup(mxfp4Group)}, nil
	})
}
