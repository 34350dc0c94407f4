package hf_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/progress"
)

func TestCacheScales(t *testing.T) {
	scale := func(name string, value float32, shape ...int64) hftest.Tensor {
		return hftest.Tensor{Name: "model.layers.1.self_attn." + name, Shape: shape, DType: dtype.Float32, Mean: value}
	}
	type tensors = []hftest.Tensor
	type scales = []arch.CacheScale
	both := func(key, value float32) scales { return slices.Repeat(scales{{Key: key, Value: value}}, 2) }
	secondIsZero := scale("k_scale", 0.5, 2, 1, 1)
	secondIsZero.ZeroRows = []int{1}
	for name, test := range map[string]struct {
		stored           tensors
		want             scales
		warning, refusal string
	}{
		"none":               {},
		"compressed-tensors": {stored: tensors{scale("k_scale", 0.5, 1), scale("v_scale", 3, 1), scale("q_scale", 9, 4, 1, 1)}, want: both(0.5, 3)},
		"ModelOpt":           {stored: tensors{scale("k_proj.k_scale", 0.1), scale("v_proj.v_scale", 0.2), scale("prob_scale", 9)}, want: both(0.1, 0.2)},
		"of outputs":         {stored: tensors{scale("k_proj.output_scale", 4), scale("v_proj.output_scale", 5), scale("q_proj.output_scale", 9)}, want: both(4, 5)},
		"one for both":       {stored: tensors{scale("kv_scale", 0.25)}, want: both(0.25, 0.25)},
		"for each head": {
			stored: tensors{secondIsZero, scale("v_scale", 3, 2)}, want: scales{{Key: 0.5, Value: 3}, {Key: 1, Value: 3}},
			warning: "the 0 in model.layers.1.self_attn.k_scale",
		},
		"not a number": {
			stored: tensors{scale("k_scale", 2), scale("v_scale", float32(math.NaN()))}, want: both(2, 1),
			warning: "the NaN in model.layers.1.self_attn.v_scale",
		},
		"keys alone":   {stored: tensors{scale("k_scale", 1)}, refusal: "layers.1.self_attn.k_scale has no v_scale"},
		"values alone": {stored: tensors{scale("v_proj.v_scale", 1)}, refusal: "layers.1.self_attn.v_proj.v_scale has no k_scale"},
		"misshapen":    {stored: tensors{scale("k_scale", 1), scale("v_scale", 1, 4, 1, 1)}, refusal: "layers.1.self_attn.v_scale has the shape [4 1 1]"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := hftest.Write(t, hftest.Model{Heads: 4, KVHeads: 2, Edit: func(all tensors) tensors { return append(all, test.stored...) }})
			var warned string
			m, err := hf.Open(t.Context(), hf.Source{Model: dir}, func(e progress.Event) {
				if e.Stage == progress.Warning {
					warned += e.Text
				}
			})
			if test.refusal != "" {
				hftest.Refused(t, err, test.refusal)
				return
			}
			must(t, err)
			first, second := m.Config.Layers[0].Mixer.Attention.CacheScales, m.Config.Layers[1].Mixer.Attention.CacheScales
			if first != nil || !slices.Equal(second, test.want) {
				t.Errorf("the layers have the scales %v and %v, want none and %v", first, second, test.want)
			}
			if (warned == "") != (test.warning == "") || !strings.Contains(warned, test.warning) {
				t.Errorf("the warning is %q, want %q", warned, test.warning)
			}
		})
	}
}
