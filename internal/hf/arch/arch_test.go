package arch_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// sizes are those of a small model.
const sizes = `"num_hidden_layers": 3, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 4, "vocab_size": 100, "max_position_embeddings": 4096, `

// parse reads a small Llama's config, in which the given keys are added or replaced.
func parse(changes string) (arch.Config, error) {
	var values map[string]json.RawMessage
	err := json.Unmarshal([]byte(`{"model_type": "llama", `+sizes+changes+`}`), &values)
	if err != nil {
		return arch.Config{}, err
	}
	return arch.Parse(values)
}

func mustParse(t *testing.T, changes string) arch.Config {
	t.Helper()
	c, err := parse(changes)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// The references check today's spellings against transformers. The older ones must mean the same.
func TestSpellings(t *testing.T) {
	const phi3 = `"model_type": "phi3", `
	const lists = `"short_factor": [1, 2], "long_factor": [3, 4]`
	plain := mustParse(t, `"rope_scaling": null, "head_dim": null, "is_causal": true, "per_layer_config": { }, "hidden_size": 16.0, "architectures": ["LLaMAForCausalLM"]`)
	if want := mustParse(t, `"rope_parameters": {"rope_type": "default", "rope_theta": 10000}`); !reflect.DeepEqual(plain, want) {
		t.Errorf("the defaults give %+v, want %+v", plain, want)
	}
	for today, older := range map[string][]string{
		`"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}`: {
			`"rope_theta": 500000`,
			`"rope_theta": 10000, "rope_parameters": {"rope_theta": 5e5}`,
			`"rope_theta": 5e5, "rope_scaling": {"type": "dynamic", "factor": 2}`,
		},
		`"rope_parameters": {"rope_type": "linear", "rope_theta": 100, "factor": 2}`: {
			`"rope_theta": 100, "rope_scaling": {"type": "linear", "factor": 2.0}`,
			`"rope_parameters": {"rope_theta": 100}, "rope_scaling": {"rope_type": "linear", "factor": 2}`,
		},
		`"rope_parameters": {"rope_type": "longrope", "original_max_position_embeddings": 64, ` + lists + `}`: {
			`"original_max_position_embeddings": 64, "rope_scaling": {"type": "su", ` + lists + `}`,
			`"original_max_position_embeddings": 64, "rope_scaling": {"type": "yarn", ` + lists + `}`,
		},
		phi3 + `"rope_parameters": {"partial_rotary_factor": 0.5}`: {phi3 + `"partial_rotary_factor": 0.5`},
	} {
		want := mustParse(t, today)
		if reflect.DeepEqual(want, plain) {
			t.Errorf("%s has no effect", today)
		}
		for _, spelling := range older {
			if got := mustParse(t, spelling); !reflect.DeepEqual(got, want) {
				t.Errorf("%s gives %+v, but %s gives %+v", spelling, got.Layers[0].Mixer.Attention.Rotary, today, want.Layers[0].Mixer.Attention.Rotary)
			}
		}
	}
}

func TestNames(t *testing.T) {
	for keys, want := range map[string]string{
		`"model_type": null, "architectures": ["FSDPLlamaForCausalLM"]`:             "LlamaForCausalLM",
		`"model_type": "mistral", "architectures": ["LlamaForCausalLM"]`:            "MistralForCausalLM",
		`"model_type": "in_house", "architectures": ["MistralForCausalLM"]`:         "MistralForCausalLM",
		`"model_type": "llama", "architectures": ["Other", "FSDPLlamaForCausalLM"]`: "LlamaForCausalLM",
	} {
		if got := mustParse(t, `"num_key_value_heads": 4, `+keys).Name; got != want {
			t.Errorf("%s is read as %s, want %s", keys, got, want)
		}
	}
}

func TestGPT2TakesTheCommonNamesOfItsSizes(t *testing.T) {
	c := mustParse(t, `"model_type": "gpt2", "n_layer": 9, "n_head": 2`)
	if heads := c.Layers[0].Mixer.Attention.Heads; len(c.Layers) != 3 || heads != 4 || c.Hidden != 16 || c.MaxPositions != 4096 {
		t.Errorf("got %d layers, %d heads, a hidden size of %d and %d positions", len(c.Layers), heads, c.Hidden, c.MaxPositions)
	}
}

func TestContextLength(t *testing.T) {
	for scaling, want := range map[string]int{
		`"type": "linear", "factor": 4`:                                              16384,
		`"type": "dynamic", "factor": 4`:                                             4096,
		`"type": "yarn", "factor": 4`:                                                16384,
		`"type": "yarn", "factor": 4, "original_max_position_embeddings": 1024`:      4096,
		`"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4`: 4096,
	} {
		if got := mustParse(t, `"rope_scaling": {`+scaling+`}`).MaxPositions; got != want {
			t.Errorf("%s gives %d positions, want %d", scaling, got, want)
		}
	}
}

func TestWindows(t *testing.T) {
	const qwen = `"model_type": "qwen2", "sliding_window": 7, "max_window_layers": 1, "use_sliding_window": `
	for changes, want := range map[string][]int{
		`"sliding_window": 7`:                             {0, 0, 0},
		`"model_type": "mistral"`:                         {4096, 4096, 4096},
		`"model_type": "mistral", "sliding_window": null`: {0, 0, 0},
		`"model_type": "phi3", "sliding_window": 2047`:    {2047, 2047, 2047},
		`"model_type": "phi3", "sliding_window": 7, "layer_types": ["full_attention", "sliding_attention", "full_attention"]`: {0, 7, 0},
		`"model_type": "gemma2"`:                                                                                {4096, 0, 4096},
		`"model_type": "gemma3_text", "sliding_window_pattern": 2`:                                              {4096, 0, 4096},
		`"model_type": "gemma4_text", "vocab_size_per_layer_input": 100`:                                        {512, 512, 0},
		`"model_type": "smollm3", "use_sliding_window": true, "sliding_window": 7, "no_rope_layers": [1, 0, 1]`: {0, 7, 0},
		experts + `"model_type": "mixtral", "sliding_window": 7`:                                                {7, 7, 7},
		experts + `"model_type": "qwen2_moe", "use_sliding_window": true, "max_window_layers": 2`:               {4096, 0, 0},
		experts + `"model_type": "qwen3_moe", "use_sliding_window": true, "max_window_layers": 2`:               {4096, 4096, 4096},
		qwen + `false`: {0, 0, 0},
		qwen + `true`:  {0, 7, 7},
		qwen + `true, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]`: {7, 0, 7},
	} {
		var got []int
		for _, layer := range mustParse(t, changes).Layers {
			got = append(got, layer.Mixer.Attention.Window)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s gives %v, want %v", changes, got, want)
		}
	}
}

var refusals = map[string][]string{
	`"model_type": "mpt", "architectures": ["MPTForCausalLM"]`: {"MPTForCausalLM isn't supported", "are Bert, Gemma2, Gemma3, Gemma4, ", "GPT2, ", "SmolLM3 and XLMRoberta"},
	`"architectures": ["LlamaForTokenClassification"]`:         {"LlamaForTokenClassification isn't supported: of its family, LlamaForCausalLM and LlamaForSequenceClassification are"},
	`"model_type": "gemma"`:                                    {"gemma isn't supported"},
	`"model_type": null`:                                       {"neither architectures nor model_type"},
	`"rope_scaling": {"type": "ntk"}`:                          {`rope_scaling: the type "ntk" isn't supported`},
	`"rope_parameters": {"rope_type": "llama3"}`:               {"low_freq_factor is missing"},
	`"rope_parameters": {"full_attention": {"rope_theta": 5}}`: {"each kind of layer"},
	`"rope_scaling": {"type": "su", "short_factor": [1]}`:      {"1 values for 2 rotary pairs"},
	`"rope_scaling": {"type": "linear", "factor": 1e-300}`:     {"out of range"},
	`"model_type": "qwen2", "is_causal": false`:                {"is_causal is false"},
	`"per_layer_config": {"1": {"intermediate_size": 8}}`:      {"per_layer_config is set"},
	`"configuration_files": ["config.4.0.0.json"]`:             {"configuration_files is set"},
	`"partial_rotary_factor": 0.5`:                             {"partial_rotary_factor is below 1", "remove it"},
	`"rope_interleaved": true`:                                 {"rope_interleaved"},
	`"hidden_act": "mish"`:                                     {`hidden_act is "mish"`},
	`"hidden_size": null`:                                      {"hidden_size is missing"},
	`"hidden_size": "16"`:                                      {`hidden_size is "16": expected a number`},
	`"num_attention_heads": 0`:                                 {"must be above 0"},
	`"num_attention_heads": 5`:                                 {"16, is not a multiple of the 5"},
	`"num_key_value_heads": 3`:                                 {"4 attention heads are not a multiple of the 3"},
	`"num_hidden_layers": 1e12`:                                {"at most 1024"},
	`"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 2, "scale_attn_by_inverse_layer_idx": true`: {"scale_attn_by_inverse_layer_idx"},
}

func TestRefusals(t *testing.T) {
	for changes, want := range refusals {
		_, err := parse(changes)
		hftest.Refused(t, err, want...)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`"model_type": "phi3", "rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": 9}`)
	for changes := range refusals {
		f.Add(changes)
	}
	for changes := range familyRefusals {
		f.Add(changes)
	}
	f.Fuzz(func(t *testing.T, changes string) {
		c, err := parse(changes)
		if err != nil {
			return
		}
		checkSound(t, changes, c)
	})
}

// checkSound checks what must hold of any config that is accepted: each
// parameter has a place, and the config survives the trip to a replica.
func checkSound(t *testing.T, changes string, c arch.Config) {
	t.Helper()
	for _, tensor := range c.Tensors() {
		name := c.TensorName(tensor.Param)
		if tensor.Rows.Len() <= 0 || tensor.Cols.Len() <= 0 || strings.Contains(name, "..") {
			t.Fatalf("%s gives an empty or nameless tensor, %s: %+v", changes, name, tensor)
		}
	}
	if _, err := json.Marshal(c); err != nil {
		t.Fatalf("%s: %v", changes, err)
	}
}
