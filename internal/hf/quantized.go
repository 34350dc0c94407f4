package hf

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

	if err := o.chooseFormats(everywhere); err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}

	switch asked, own := quant.Method(o.source.Quantization), o.quantization.Method; {
	case asked == "fp8" && len(o.schemes) == 0: // A method may have calibrated only the KV cache.
		if err := o.quantizeOnLoad(); err != nil {
			return fault.OptionErrorf("quantization", "%s can't be quantized as it loads: %w", o.model.name, err)
		}
	case o.source.Quantization == "" || asked != "" && asked == own:
	case own != "":
		return fault.OptionErrorf("quantization", "%s is quantized with %s, not %s: remove %s", o.model.name, own, o.source.Quantization, fault.Option("quantization"))
	default:
		return fault.OptionErrorf("quantization", "%s is not quantized with %s: remove %s, or use %s to quantize it as it loads",
			o.model.name, o.source.Quantization, fault.Option("quantization"), fault.Setting("quantization", "fp8"))
	}
	return nil
}

func (o *opener) quantizeOnLoad() error {
	o.quantization, o.onLoad = quant.OnLoad(), true
	return o.chooseFormats(everywhere)
}

// QuantizedOnLoad gives an unquantized model's config as a Source.Quantization of fp8 would make it.
func QuantizedOnLoad(config arch.Config) (*arch.Config, error) {
	o := opener{manifest: Manifest{Config: config}}
	return &o.manifest.Config, o.quantizeOnLoad()
}

func everywhere(string, quant.Scheme) bool { return true }

// chooseFormats sets o.schemes and the config's formats. A module stays unquantized unless applies accepts its scheme.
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
			if place.Cols.Kind == arch.QueryHeads { // Each KV head's queries may go to a rank of their own.
				s = s.DividedInto(place.Cols.Group * place.Cols.Width)
			}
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
