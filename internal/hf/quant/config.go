// Package quant reads how a checkpoint says that it is quantized. It gives each
// linear layer a Scheme, which names the layer's stored tensors, says how their
// numbers are packed, and reduces to the arch.Format that devices see. It knows
// layers only by their names, and so knows no architecture.
package quant

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// Config is a checkpoint's quantization. The zero Config quantizes nothing.
type Config struct {
	Method string // As in quant_method.
	choose chooser
}

// A chooser gives a module's scheme. Each method's reader makes one from the config's keys.
type chooser func(Module) (Scheme, error)

// Module is a part of a model that has a matrix.
type Module struct {
	// Names has each name that a config may know it by, such as model.layers.0.mlp.up_proj.
	// Those of a layer's first expert stand for all of its experts.
	Names      []string
	Class      Class
	InLayer    bool // It is in one of the repeated layers.
	Head       bool
	Expert     bool
	Sensitive  bool // It is a router or one of DeltaNet's rates: tiny, and hurt by rounding.
	Transposed bool // Unquantized, it is stored as [columns, rows].
	Rows, Cols int
}

// Class is the name of a module's class in transformers, by which a config may select it.
type Class string

// The classes.
const (
	Linear    Class = "Linear"
	Conv1D    Class = "Conv1D" // GPT-2's linear layer, which is stored transposed.
	Embedding Class = "Embedding"
)

// Scheme says how a module is quantized.
func (c Config) Scheme(m Module) (Scheme, error) {
	if c.choose == nil {
		return Scheme{}, nil
	}
	s, err := c.choose(m)
	if err == nil && s.Quantized() && m.Class == Embedding {
		err = unsupported("a quantized embedding", "")
	}
	// The containers that pack numbers together each have an order of their own.
	s.transposed = m.Transposed && s.Quantized() && (s.container == unquantized || s.container == bytewise)
	return s, err
}

// Section finds what describes the quantization among the keys of a config.json. The key is empty if nothing does.
func Section(config map[string]json.RawMessage) (key string, section json.RawMessage) {
	for _, key := range []string{"quantization_config", "compression_config", "quantization"} {
		if !empty(config[key]) {
			return key, config[key]
		}
	}
	return "", nil
}

// Parse reads what Section finds, or the whole of ModelOpt's hf_quant_config.json.
func Parse(section json.RawMessage) (c Config, err error) {
	var head struct {
		Method       string          `json:"quant_method"`
		Algorithm    json.RawMessage `json:"quant_algo"`
		Quantization json.RawMessage `json:"quantization"`
		Groups       json.RawMessage `json:"config_groups"`
	}
	if err := decode(section, &head); err != nil {
		return c, err
	}
	switch c.Method = Method(head.Method); {
	case c.Method != "":
	case head.Method != "":
		return c, unsupported("quant_method %.40q", Methods+" are", head.Method)
	case head.Algorithm != nil || head.Quantization != nil:
		c.Method = "modelopt"
	case head.Groups != nil:
		c.Method = "compressed-tensors"
	default:
		return c, unsupported("quantization without a quant_method, such as MLX's,", Methods+" are")
	}
	switch c.Method {
	case "fp8":
		c.choose, err = readFP8(section)
	case "compressed-tensors":
		c.choose, err = readCompressedTensors(section)
	case "modelopt":
		if !empty(head.Quantization) {
			section = head.Quantization
		}
		c.choose, err = readModelOpt(section)
	case "awq":
		c.choose, err = readAWQ(section)
	case "gptq":
		c.choose, err = readGPTQ(section)
	case "mxfp4":
		c.choose, err = readMXFP4(section)
	}
	return c, err
}

// Methods lists the values of quant_method that can be read, for messages.
const Methods = "fp8, compressed-tensors, modelopt, awq, gptq and mxfp4"

// Method gives the quant_method that a name stands for, or "" if it is none that can be read.
// vLLM has further names, which choose among its kernels.
func Method(name string) string {
	switch name = strings.ToLower(name); name {
	case "fp8", "compressed-tensors", "modelopt", "awq", "gptq", "mxfp4":
		return name
	case "compressed_tensors":
		return "compressed-tensors"
	case "modelopt_fp4", "modelopt_mixed":
		return "modelopt"
	case "awq_marlin", "auto_awq":
		return "awq"
	case "gptq_marlin", "auto_gptq":
		return "gptq"
	}
	return ""
}

// OnLoad is the Config that has the loader quantize the layers of a plain checkpoint to FP8.
func OnLoad() Config {
	return Config{Method: "fp8", choose: func(m Module) (Scheme, error) {
		s := Scheme{values: arch.E4M3, block: perChannel, fp8Inputs: true}
		switch {
		case !m.InLayer || m.Sensitive:
			return Scheme{}, nil
		case m.Transposed:
			// Each row is spread over the whole tensor, so its greatest value isn't known in one pass.
			// Groups of GPT-2's head size leave the ranks free to divide the heads.
			if s.block = perGroup(min(m.Cols&-m.Cols, 64)); s.block.cols < leastGroup {
				return s, unsupported("quantizing a transposed matrix of %d columns", fmt.Sprint("multiples of ", leastGroup, " are"), m.Cols)
			}
		}
		return s, nil
	}}
}

func decode(section json.RawMessage, v any) error {
	err := json.Unmarshal(section, v)
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s can't be a JSON %s", cmp.Or(e.Field, "it"), e.Value)
	}
	return err
}

// A count is a whole number, which some tools write as 128.0.
type count int

func (c *count) UnmarshalJSON(data []byte) error {
	whole, _ := bytes.CutSuffix(data, []byte(".0"))
	return json.Unmarshal(whole, (*int)(c))
}

// empty reports whether a key is absent, null or an object with no keys.
func empty(value json.RawMessage) bool {
	var keys map[string]json.RawMessage
	return value == nil || json.Unmarshal(value, &keys) == nil && len(keys) == 0
}

// integers gives the encoding of integers of so many bits.
func integers(key string, bits count) (arch.Encoding, error) {
	switch bits {
	case 4:
		return arch.Uint4, nil
	case 8:
		return arch.Uint8, nil
	}
	return 0, unsupported("%s %d", "4 and 8 are", key, bits)
}

// readGroup reads a group_size, where -1 is a whole row.
func readGroup(size count) (block, error) {
	if size == -1 {
		return perChannel, nil
	}
	if size < 1 || size > maxSide {
		return block{}, fmt.Errorf("group_size is %d: it must be -1, or from 1 to %d", size, maxSide)
	}
	return perGroup(int(size)), nil
}

func readBlock(key string, sides []count) (block, error) {
	if len(sides) != 2 || min(sides[0], sides[1]) < 1 || max(sides[0], sides[1]) > maxSide {
		return block{}, fmt.Errorf("%s is %.40s: expected rows and columns from 1 to %d, such as [128, 128]", key, fmt.Sprint(sides), maxSide)
	}
	return block{int(sides[0]), int(sides[1])}, nil
}
