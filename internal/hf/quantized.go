package hf

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/quant"
)

// readQuantization gives the model's matrices the formats that its config, or the user, calls for.
func (o *opener) readQuantization(ctx context.Context, config map[string]json.RawMessage) (err error) {
	where := o.model.path(configFile)
	key, section := quant.Section(config)
	if key != "" {
		where += ": " + key
		o.quantization, err = quant.Parse(section)
	}
	if (key == "" || errors.Is(err, quant.ErrNoAlgorithm)) && o.model.has(quant.ModelOptFile) {
		where = o.model.path(quant.ModelOptFile)
		if err := o.need(ctx, o.model, quant.ModelOptFile); err != nil {
			return err
		}
		if err := o.readJSON(where, &section); err != nil {
			return err
		}
		o.quantization, err = quant.Parse(section)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}

	switch asked, own := quant.Method(o.source.Quantization), o.quantization.Method; {
	case o.source.Quantization == "" || asked != "" && asked == own:
	case own != "":
		return fault.OptionErrorf("quantization", "%s is quantized with %s, not %s: remove %s", o.model.name, own, o.source.Quantization, fault.Option("quantization"))
	case asked != "fp8":
		return fault.OptionErrorf("quantization", "%s is not quantized with %s: remove %s, or use %s to quantize it as it loads",
			o.model.name, o.source.Quantization, fault.Option("quantization"), fault.Setting("quantization", "fp8"))
	default:
		o.quantization, o.onLoad = quant.OnLoad(), true
	}
	if err := o.chooseFormats(func(string, quant.Scheme) bool { return true }); err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}
	return nil
}

// chooseFormats gives each module its scheme, if that passes a test, and each matrix the format that follows.
func (o *opener) chooseFormats(applies func(module string, s quant.Scheme) bool) error {
	if o.quantization.Method == "" {
		return nil
	}
	config := &o.manifest.Config
	o.schemes = map[string]quant.Scheme{}
	formats := map[arch.Param]arch.Format{}
	for _, place := range config.Places() {
		if place.Vector {
			continue
		}
		m := moduleOf(place)
		s, err := o.quantization.Scheme(m)
		if err == nil && s.Quantized() && applies(m.Name, s) {
			o.schemes[place.Name] = s
			formats[place.Param], err = s.Format(m.Rows, m.Cols)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", m.Name, err)
		}
	}
	return config.SetFormats(formats)
}

func moduleOf(place arch.Place) quant.Module {
	m := quant.Module{
		Name: strings.TrimSuffix(place.Name, ".weight"), Class: quant.Linear, InLayer: place.InLayer(), Head: place.Role == arch.Head,
		Rows: int(place.Shape[0]), Cols: int(place.Shape[1]),
	}
	switch {
	case place.Transposed:
		m.Class, m.Rows, m.Cols = quant.Conv1D, m.Cols, m.Rows
	case place.Role == arch.Embedding || place.Role == arch.Positions:
		m.Class = quant.Embedding
	}
	return m
}

// quantizedSuffixes end the names of tensors that only a quantized module has.
var quantizedSuffixes = []string{"weight_scale", "weight_scale_inv", "weight_packed", "qweight"}

// sign finds a tensor that shows a module to be stored quantized, or gives nil.
func (b *binder) sign(module string) *stored {
	if t := b.find(module, "weight"); t != nil && t.DType == 0 && t.Type != "F64" {
		return t
	}
	return b.find(module, quantizedSuffixes...)
}

// find gives the first of a module's tensors that is stored, or nil.
func (b *binder) find(module string, suffixes ...string) *stored {
	for _, suffix := range suffixes {
		if t := b.tensors[b.manifest.Config.Bare(module)+"."+suffix]; t != nil {
			return t
		}
	}
	return nil
}

// settleFormats reconciles the config's formats with what is stored. Tools
// leave modules unquantized without listing them, and those load as they are.
func (b *binder) settleFormats() error {
	err := b.chooseFormats(func(module string, s quant.Scheme) bool {
		return !s.Stored() || b.sign(module) != nil || b.find(module, "weight") == nil
	})
	if err != nil {
		return fmt.Errorf("%s: %w", b.model.name, err)
	}
	return nil
}

// undeclared refuses a module that is stored quantized though the config doesn't say so.
func (b *binder) undeclared(t *stored) error {
	return fmt.Errorf("%s: %s is stored as %s, so its module is quantized, but %s has no quantization_config that covers it",
		b.path(t), t.Name, t.Type, configFile)
}

// planes finds the stored tensors of a quantized matrix.
func (b *binder) planes(place arch.Place, s quant.Scheme) (weights []Weight, err error) {
	m := moduleOf(place)
	for _, want := range s.Tensors(m.Rows, m.Cols) {
		t := b.find(m.Name, want.Names...)
		switch {
		case !s.Stored() && b.sign(m.Name) != nil:
			return nil, b.undeclared(b.sign(m.Name))
		case t == nil && want.Optional:
			continue
		case t == nil:
			return nil, b.missing(m.Name + "." + want.Names[0])
		}
		perPart := want.Shape == nil && place.Parts > 1 && slices.Equal(squeeze(t.Shape), []int64{int64(place.Parts)})
		if err := b.check(t, want, perPart); err != nil {
			return nil, err
		}
		if t.used = true; want.Unused {
			continue
		}

		w := Weight{Param: place.Param, File: t.file, Offset: t.Offset, DType: t.DType, Packing: want.Packing}
		if w.Packing.First = place.First; w.Packing.Bits == 0 {
			w.Packing.Bits = 8 * t.DType.Size()
		}
		if perPart {
			w.Offset += int64(place.Part) * w.Packing.Bytes(1)
		}
		weights = append(weights, w)
	}
	return weights, nil
}

func (b *binder) check(t *stored, want quant.Tensor, perPart bool) error {
	switch method := b.quantization.Method; {
	case !slices.Contains(want.Types, t.Type):
		return fmt.Errorf("%s: %s is stored as %s, but its %s quantization calls for %s", b.path(t), t.Name, t.Type, method, strings.Join(want.Types, " or "))
	case !perPart && !slices.Equal(squeeze(t.Shape), squeeze(want.Shape)):
		shape := "a scalar"
		if want.Shape != nil {
			shape = fmt.Sprint(want.Shape)
		}
		return fmt.Errorf("%s: %s has the shape %v, but %s and its %s quantization call for %s", b.path(t), t.Name, t.Shape, configFile, method, shape)
	case !want.Unused && !t.Contiguous():
		return fmt.Errorf("%s: %s is not contiguous, as a quantized matrix's tensors must be: save the model as safetensors", b.path(t), t.Name)
	}
	return nil
}

// squeeze drops the sides of 1, which tools add and omit freely.
func squeeze(shape []int64) []int64 {
	return slices.DeleteFunc(slices.Clone(shape), func(n int64) bool { return n == 1 })
}
