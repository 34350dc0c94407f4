package hf_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func TestAdaptersAreRefusedByName(t *testing.T) {
	type tensors = []hftest.Tensor
	key := func(name string, value any) hftest.LoRA { return hftest.LoRA{Config: map[string]any{name: value}} }
	edit := func(change func(tensors) tensors) hftest.LoRA { return hftest.LoRA{Edit: change} }
	with := func(name string, shape ...int64) hftest.LoRA {
		return edit(func(all tensors) tensors {
			return append(all, hftest.Tensor{Name: "base_model.model." + name, Shape: shape, DType: dtype.Float32})
		})
	}
	renamed := func(old, name string) hftest.LoRA {
		return edit(func(all tensors) tensors {
			for i := range all {
				all[i].Name = strings.Replace(all[i].Name, old, name, 1)
			}
			return all
		})
	}
	dir := hftest.Write(t, hftest.Model{Heads: 2})
	base, err := hf.Describe(t.Context(), hf.Source{Model: dir}, nil)
	if err != nil {
		t.Fatal(err)
	}
	refusal := func(adapterDir string) error {
		adapter, err := hf.OpenAdapter(t.Context(), hf.Source{Model: adapterDir}, nil)
		if err == nil {
			err = adapter.Check(&base.Config, 16)
		}
		if err != nil && !errors.Is(err, fault.BadModel) {
			t.Errorf("%v is not a fault.BadModel", err)
		}
		return err
	}
	for message, l := range map[string]hftest.LoRA{
		`peft_type is "IA3"`:                             key("peft_type", "IA3"),
		"it can't be merged":                             key("peft_type", "PROMPT_TUNING"),
		"use_dora is true, and DoRA":                     key("use_dora", true),
		`modules_to_save is ["score"]`:                   key("modules_to_save", []string{"score"}),
		`bias is "all"`:                                  key("bias", "all"),
		"lora_bias is true":                              key("lora_bias", true),
		"aLoRA":                                          key("alora_invocation_tokens", []int{1}),
		"routed experts":                                 key("target_parameters", []string{"mlp.experts.down_proj"}),
		`init_lora_weights is "pissa_niter_4"`:           key("init_lora_weights", "pissa_niter_4"),
		"use_newer is true, which isn't known":           key("use_newer", true),
		`r is "4": expected a whole number`:              key("r", "4"),
		"r is 0":                                         key("r", 0),
		"gives it the rank 8":                            key("r", 8),
		`rank_pattern gives "q_proj" the rank 2.5`:       key("rank_pattern", map[string]any{"q_proj": 2.5}),
		`alpha_pattern has the key "(?<!k)_proj"`:        key("alpha_pattern", map[string]any{"(?<!k)_proj": 2}),
		"alpha_pattern is too large":                     key("alpha_pattern", map[string]any{strings.Repeat("a", 1025): 2}),
		"rank 32, and the model takes up to 16":          {Rank: 32},
		"it has no lora_A or lora_B tensors":             edit(func(tensors) tensors { return nil }),
		"q_proj has only one of lora_A and lora_B":       edit(func(all tensors) tensors { return all[1:] }),
		"it changes model.layers.2.self_attn.q_proj":     renamed("layers.1", "layers.2"),
		"changes a routed expert":                        renamed("mlp.", "mlp.experts.0."),
		"it changes only parts that don't run":           renamed("model.layers", "model.visual.blocks"),
		"lora_magnitude_vector, which is no part":        with("model.layers.0.mlp.up_proj.lora_magnitude_vector", 64),
		"model.norm.weight, which is no part":            with("model.norm.weight", 32),
		"it was trained with another vocabulary":         with("lm_head.base_layer.weight", hftest.Tokens+2, 32),
		"lm_head.lora_A.weight is F32 [4]: expected a m": with("lm_head.lora_A.weight", 4),
	} {
		adapterDir := hftest.WriteAdapter(t, dir, l)
		hftest.Refused(t, refusal(adapterDir), adapterDir, message)
	}
	hftest.Refused(t, refusal(hftest.WriteAdapter(t, hftest.Write(t, hftest.Model{Heads: 3}), hftest.LoRA{Base: "org/wider"})),
		"q_proj has 48 inputs and 48 outputs, and the base's has 32 and 32. It was trained on org/wider")
	hftest.Refused(t, refusal(dir), "is not a LoRA adapter")

	sound := hftest.WriteAdapter(t, dir, hftest.LoRA{Config: map[string]any{"use_dora": false, "modules_to_save": nil, "newer_size": 16, "init_lora_weights": "gaussian"}})
	if err := errors.Join(refusal(sound), os.Remove(filepath.Join(sound, "adapter_model.safetensors"))); err != nil {
		t.Fatal(err)
	}
	hftest.Refused(t, refusal(sound), "has no weights")
}

func TestOnlyAnAdapterIsDescribedAsOne(t *testing.T) {
	base := hftest.Write(t, hftest.Model{Heads: 2})
	l := hftest.LoRA{Base: "org/base", Config: map[string]any{"revision": "v2", "rank_pattern": map[string]int{"lm_head": 9}}}
	adapter, err := hf.DescribeAdapter(t.Context(), hf.Source{Model: hftest.WriteAdapter(t, base, l)}, nil)
	if err != nil || adapter.Base != "org/base" || adapter.BaseRevision != "v2" || adapter.Rank != 9 {
		t.Errorf("got %+v (%v)", adapter, err)
	}
	l.Dir = base // A merged model may still have its adapter beside it.
	if adapter, err := hf.DescribeAdapter(t.Context(), hf.Source{Model: hftest.WriteAdapter(t, base, l)}, nil); adapter != nil || err != nil {
		t.Errorf("a model gave %+v (%v)", adapter, err)
	}
}

func TestAnAdapterFromTheHubKeepsItsFingerprint(t *testing.T) {
	base := hftest.Write(t, hftest.Model{Heads: 2})
	dir := hftest.WriteAdapter(t, base, hftest.LoRA{})
	hub := hftest.NewHub(t, hftest.WriteAdapter(t, base, hftest.LoRA{Dir: dir, Bin: true}))
	source := hf.Source{Model: hftest.HubModel, Env: hub.Env(t)}
	_, err := hf.DescribeAdapter(t.Context(), source, nil)
	must(t, err)
	same(t, downloaded(hub), []string{"adapter_config.json"})
	first, err := hf.OpenAdapter(t.Context(), source, nil)
	must(t, err)
	same(t, downloaded(hub), []string{"adapter_model.safetensors"})
	for _, offline := range []string{"0", "1"} {
		source.Env = source.Env.With("HF_HUB_OFFLINE=" + offline)
		again, err := hf.OpenAdapter(t.Context(), source, nil)
		must(t, errors.Join(err, first.Verify()))
		same(t, again.Fingerprint, first.Fingerprint)
	}
}
