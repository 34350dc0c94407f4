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

	if err := o.chooseFormats(o.manifest.Config.Places(), likely); err != nil {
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
	return o.chooseFormats(o.manifest.Config.Places(), likely)
}

// QuantizedOnLoad gives an unquantized model's config as a Source.Quantization of fp8 would make it.
func QuantizedOnLoad(config arch.Config) (*arch.Config, error) {
	o := opener{manifest: Manifest{Config: config}}
	return &o.manifest.Config, o.quantizeOnLoad()
}

// likely guesses from the config alone whether a scheme was applied. Tools leave
// routers, classifiers and the MTP head's input alone, but few say so.
func likely(place *arch.Place, _ quant.Scheme) bool {
	return !isRouter(place) && !place.Pooled() && place.Role != arch.MTPIn
}

func isRouter(place *arch.Place) bool {
	return place.Role == arch.Router || place.Role == arch.SharedRouter
}

// chooseFormats sets o.schemes and the config's formats. A module stays unquantized unless applies accepts its scheme.
func (o *opener) chooseFormats(places []arch.Place, applies func(*arch.Place, quant.Scheme) bool) error {
	if o.quantization.Method == "" {
		return nil
	}
	o.schemes = map[arch.Param]quant.Scheme{}
	formats := map[arch.Param]arch.Format{}
	for i := range places {
		place := &places[i]
		if place.Vector {
			continue
		}
		m := o.moduleOf(place)
		s, err := o.quantization.Scheme(m)
		if err == nil && s.Quantized() && applies(place, s) {
			if place.Cols.Kind == arch.QueryHeads { // Each KV head's queries may go to a rank of their own.
				s = s.DividedInto(place.Cols.Group * place.Cols.Width)
			}
			o.schemes[place.Param] = s
			formats[place.Param], err = s.Format(m.Rows, m.Cols)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", m.Names[0], err)
		}
	}
	return o.manifest.Config.SetFormats(formats)
}

func (o *opener) moduleOf(place *arch.Place) quant.Module {
	m := quant.Module{
		Class: quant.Linear, InLayer: place.InLayer(), Head: place.Role == arch.Head, Expert: place.Stack.Units > 0,
		Sensitive:  isRouter(place) || place.Role == arch.WriteRate || place.Role == arch.DecayRate || place.Role == arch.MTPIn,
		Transposed: place.Transposed, Rows: place.Period * place.Turns, Cols: place.Cols.Len(),
	}
	for _, way := range append([]arch.Place{*place}, place.Others...) {
		m.Names = append(m.Names, o.spellings(strings.TrimSuffix(way.NameOf(0), ".weight"))...)
	}
	switch {
	case place.Transposed && !m.Expert:
		m.Class = quant.Conv1D
	case place.Role == arch.Embedding || place.Role == arch.Positions || place.Role == arch.TokenTypes || place.Role == arch.InputEmbedding:
		m.Class = quant.Embedding
	}
	return m
}
