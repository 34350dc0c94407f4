package hf_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/quant/quanttest"
)

func TestAnMTPHeadIsReadOnlyIfItIsAskedForAndStored(t *testing.T) {
	with, without := hftest.RecurrentMixture(), hftest.RecurrentMixture()
	with.MTP = true
	deep := with
	deep.Config = maps.Clone(with.Config)
	deep.Config["mtp_num_hidden_layers"] = 2
	for name, c := range map[string]struct {
		model       hftest.Model
		asked, want bool
	}{
		"asked for": {with, true, true}, "not asked for": {with, false, false}, "not stored": {without, true, false},
		"of two layers": {deep, true, false}, "of another family": {hftest.Model{Layers: 3, Heads: 1}, true, false},
	} {
		source := hf.Source{Model: hftest.Write(t, c.model), MTP: c.asked}
		described, err := hf.Describe(t.Context(), source, nil)
		must(t, err)
		opened := open(t, source)
		read := slices.ContainsFunc(opened.Weights, func(w hf.Weight) bool { return w.Param.Layer == 3 })
		if has := opened.Config.MTP != nil; has != c.want || read != c.want || opened.Config.Depth() != 3 {
			t.Errorf("a head %s: the config has it: %t, and the weights: %t", name, has, read)
		}
		same(t, described.Config, opened.Config)
	}

	with.Edit = func(tensors []hftest.Tensor) []hftest.Tensor {
		return slices.DeleteFunc(tensors, func(t hftest.Tensor) bool { return t.Name == "mtp.fc.weight" })
	}
	_, err := hf.Open(t.Context(), hf.Source{Model: hftest.Write(t, with), MTP: true}, nil)
	hftest.Refused(t, err, "has no tensor mtp.fc.weight")
}

// Quantizers that load a model with transformers never see its head, so that is copied as it was, and isn't listed as left out.
func TestAnMTPHeadMayBeQuantizedOrNot(t *testing.T) {
	m := hftest.Model{Arch: "qwen3_5_moe_text", Heads: 8, Experts: 2, FFN: 128, MTP: true}
	var plain []hftest.Tensor
	m.Edit = func(tensors []hftest.Tensor) []hftest.Tensor {
		plain = tensors
		return tensors
	}
	hftest.Write(t, m)
	inHead := func(t hftest.Tensor) bool { return strings.HasPrefix(t.Name, "mtp.") }
	head := slices.DeleteFunc(plain, func(t hftest.Tensor) bool { return !inHead(t) })
	for _, quantized := range []bool{true, false} {
		if m.Edit = nil; !quantized {
			m.Edit = func(tensors []hftest.Tensor) []hftest.Tensor {
				return append(slices.DeleteFunc(tensors, inHead), head...)
			}
		}
		dir, _ := quanttest.Formats()[0].Write(t, m)
		c := open(t, hf.Source{Model: dir, MTP: true}).Config
		layer := c.Layers[c.Depth()]
		got := []bool{c.MTP.In.Format.Quantized(), layer.Mixer.Attention.In.Format.Quantized(), layer.FFN.Experts.In.Format.Quantized()}
		same(t, got, []bool{quantized, quantized, quantized})
		same(t, c.Layers[1].Mixer.Attention.In.Format.Quantized(), true)
	}
}
