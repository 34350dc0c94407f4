package arch

import (
	"fmt"
	"slices"
	"strings"
)

// SetFormats gives each matrix its format in the map, or the plain one. Copies of the Config keep theirs.
// Matrices that multiply the same input are joined on a device, so their formats must agree.
func (c *Config) SetFormats(formats map[Param]Format) error {
	c.Layers = slices.Clone(c.Layers)
	for i := range c.Layers {
		for _, b := range []*Block{&c.Layers[i].Mixer, &c.Layers[i].FFN} {
			if b.Attention != nil {
				b.Attention = new(*b.Attention)
			}
			if b.Dense != nil {
				b.Dense = new(*b.Dense)
			}
		}
	}
	leaders := map[*Linear]Param{}
	for _, t := range c.Tensors() {
		l, format := c.linear(t.Param), formats[t.Param]
		if l == nil || t.Vector {
			continue
		}
		if leader, joined := leaders[l]; !joined {
			leaders[l], l.Format = t.Param, format
		} else if format != l.Format {
			return fmt.Errorf("%s is %v, but %s is %v, and matrices that multiply the same input must have one format%s",
				c.TensorName(leader), l.Format, c.TensorName(t.Param), format, GuestAdvice)
		}
	}
	return nil
}

// linear gives the settings of the linear layer that a parameter belongs to, or nil if it belongs to none.
func (c *Config) linear(p Param) *Linear {
	switch layer := &c.Layers[p.Layer]; p.Role {
	case ProjectIn:
		return &c.ProjectIn
	case ProjectOut:
		return &c.ProjectOut
	case Head:
		return &c.Head
	case Query, Key, Value:
		return &layer.Mixer.Attention.In
	case AttentionOut:
		return &layer.Mixer.Attention.Out
	case Gate, Up:
		return &layer.FFN.Dense.In
	case Down:
		return &layer.FFN.Dense.Out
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
