package arch

import (
	"fmt"
	"slices"
	"strings"
)

// SetFormats gives each matrix its format in the map, or the plain one. Copies of the Config keep theirs.
// Matrices that multiply the same input are joined on a device, so their formats must agree.
func (c *Config) SetFormats(formats map[Param]Format) error {
	c.Layers, c.Pooling, c.MTP = slices.Clone(c.Layers), c.Pooling.clone(), cloned(c.MTP)
	for i := range c.Layers {
		c.Layers[i] = c.Layers[i].clone()
	}
	leaders := map[*Linear]Param{}
	for _, t := range c.Tensors() {
		l, format := t.linear, formats[t.Param]
		if l == nil {
			continue
		}
		if leader, joined := leaders[l]; !joined {
			leaders[l], l.Format = t.Param, format
		} else if format != l.Format {
			return Unsupported(fmt.Sprintf("%s is %v, but %s is %v, and matrices that multiply the same input must have one format",
				c.TensorName(leader), l.Format, c.TensorName(t.Param), format))
		}
	}
	return nil
}

// Quantization names the model's quantized formats, in the order of their first use. It is empty if there are none.
func (c *Config) Quantization() string {
	var names []string
	for _, t := range c.Tensors() {
		if t.Format.Quantized() && !slices.Contains(names, t.Format.String()) {
			names = append(names, t.Format.String())
		}
	}
	return strings.Join(names, " and ")
}

// String names a format for people, as in "INT4 (groups of 128, zero points)".
func (f Format) String() string {
	switch {
	case !f.Quantized():
		return "unquantized"
	case f.Values == E2M1 && f.Scales == E8M0:
		return "MXFP4"
	case f.Values == E2M1:
		return "NVFP4"
	}
	details := "a scale for each row"
	if f.Group > 0 {
		details = fmt.Sprint("groups of ", f.Group)
	}
	if f.Zeros {
		details += ", zero points"
	}
	if f.FP8Inputs {
		details += ", FP8 inputs"
	}
	return fmt.Sprintf("%s (%s)", map[Encoding]string{E4M3: "FP8", Uint8: "INT8", Uint4: "INT4"}[f.Values], details)
}
