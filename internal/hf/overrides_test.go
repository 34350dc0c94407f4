package hf_test

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// withConfig makes a folder that has only the config of a small Llama with these keys, which may be nested as a multimodal model's are.
func withConfig(t *testing.T, keys string, nested bool) string {
	config := object{"model_type": "llama", "hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1,
		"intermediate_size": 64, "vocab_size": 300, "max_position_embeddings": 128}
	var added object
	must(t, json.Unmarshal([]byte(keys), &added))
	if maps.Copy(config, added); nested {
		config["model_type"] = "mistral"
		config = object{"model_type": "mistral3", "text_config": config}
	}
	dir := t.TempDir()
	hftest.WriteJSON(t, filepath.Join(dir, "config.json"), config)
	return dir
}

func TestOverridesGiveTheModelOfAnEditedConfig(t *testing.T) {
	const (
		yarn   = `"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 128`
		linear = `"rope_scaling": {"type": "linear", "factor": 2}`
		newer  = `{"rope_parameters": {"rope_type": "default", "rope_theta": 500}}`
		scaled = `{"rope_parameters": {"rope_theta": 500, ` + yarn + `}}`
	)
	for _, c := range []struct{ config, overrides, edited string }{
		{`{}`, `{"max_position_embeddings": 999}`, `{"max_position_embeddings": 999}`},
		{newer, `{"rope_parameters": {` + yarn + `}}`, scaled},
		{newer, `{"rope_scaling": {` + yarn + `}}`, scaled},
		{newer, `{"text_config": {"rope_parameters": {` + yarn + `}}}`, scaled},
		{newer, `{"text_config": {"rope_parameters": {"type": "linear", "factor": 2}}}`, `{"rope_theta": 500, ` + linear + `}`},
		{newer, `{"rope_theta": 7}`, `{"rope_theta": 7}`},
		{`{"rope_theta": 500, ` + linear + `}`, `{"rope_parameters": {` + yarn + `}}`, scaled},
		{`{` + linear + `}`, `{"text_config": {"rope_parameters": {"factor": 8}}}`, `{"rope_scaling": {"type": "linear", "factor": 8}}`},
		{scaled, `{"rope_scaling": null}`, newer},
	} {
		for _, nested := range []bool{false, true} {
			got, err := hf.Describe(t.Context(), hf.Source{Model: withConfig(t, c.config, nested), HFOverrides: c.overrides}, nil)
			must(t, err)
			want, err := hf.Describe(t.Context(), hf.Source{Model: withConfig(t, c.edited, nested)}, nil)
			must(t, err)
			if same(t, got.Config, want.Config); t.Failed() {
				t.Fatalf("that is %s over %s, with nested %t", c.overrides, c.config, nested)
			}
		}
	}
}

func TestAnOverriddenConfigIsCheckedAsAnyIs(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{})
	for overrides, want := range map[string]string{
		`{"num_attention_heads": 0}`:                  "config.json with hf_overrides: num_attention_heads is 0",
		`{"architectures": ["NoSuchForCausalLM"]}`:    "NoSuchForCausalLM isn't supported",
		`{"rope_parameters": {"rope_type": "other"}}`: `the type "other" isn't supported`,
		`{"text_config": 1}`:                          "hf_overrides: text_config is 1",
		`{"num_hidden_layers": 3}`:                    "layers.2",
	} {
		_, err := hf.Open(t.Context(), hf.Source{Model: dir, HFOverrides: overrides}, nil)
		hftest.Refused(t, err, want)
	}
	if open(t, hf.Source{Model: dir}).Fingerprint == open(t, hf.Source{Model: dir, HFOverrides: `{"rope_theta": 7}`}).Fingerprint {
		t.Error("an override leaves the fingerprint as it is")
	}
}

func TestTheUsersGenerationConfig(t *testing.T) {
	type defaults = hf.SamplingDefaults
	dir, own := hftest.Write(t, hftest.Model{}), t.TempDir()
	write(t, dir, "generation_config.json", `{"eos_token_id": 5, "temperature": 0.5, "top_k": 20, "max_new_tokens": 9, "presence_penalty": 1}`)
	write(t, own, "generation_config.json", `{"eos_token_id": [6], "top_p": 0.25, "top_k": 2, "max_new_tokens": 7}`)
	for _, c := range []struct {
		config, overrides string
		want              hf.Generation
	}{
		{"vllm", "", hf.Generation{EOS: []int{5}}},
		{"vllm", `{"presence_penalty": 2}`, hf.Generation{EOS: []int{5}, SamplingDefaults: defaults{PresencePenalty: new(2.0)}}},
		{"auto", `{"top_k": 3}`, hf.Generation{EOS: []int{5}, SamplingDefaults: defaults{Temperature: new(0.5), TopK: new(3), MaxNewTokens: new(9)}}},
		{own, `{"top_k": 3}`, hf.Generation{EOS: []int{6}, SamplingDefaults: defaults{TopP: new(0.25), TopK: new(3), MaxNewTokens: new(7)}, TokenCap: new(7)}},
	} {
		same(t, open(t, hf.Source{Model: dir, GenerationConfig: c.config, GenerationOverrides: c.overrides}).Generation, c.want)
	}

	// The folder is watched from the start, and another machine does without it.
	source := hf.Source{Model: dir, GenerationConfig: own}
	described, err := hf.Describe(t.Context(), source, nil)
	must(t, err)
	want := open(t, source).Generation
	inlined, err := source.InlineGeneration()
	must(t, errors.Join(err, os.RemoveAll(own)))
	same(t, open(t, inlined).Generation, want)
	hftest.Refused(t, described.Verify(), "generation_config.json has disappeared")
	_, err = hf.Describe(t.Context(), source, nil)
	hftest.Refused(t, err, "must be auto, vllm or a folder")
	same(t, errors.Is(err, fault.BadOption), true)
}

func TestAModelWithoutATokenizer(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{})
	must(t, os.Remove(filepath.Join(dir, "tokenizer.json")))
	same(t, open(t, hf.Source{Model: dir, SkipTokenizer: true}).TokenizerDir, "")
}
