package arch_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// These are keys for parse, to go before others.
const (
	experts = `"num_key_value_heads": 2, "num_experts": 8, "n_routed_experts": 8, "num_experts_per_tok": 3, "top_k_experts": 3,
		"moe_intermediate_size": 24, "shared_expert_intermediate_size": 40, `
	glm    = experts + `"model_type": "glm4_moe", `
	gemma4 = `"model_type": "gemma4_text", "hidden_size_per_layer_input": 0, "layer_types": ["full_attention", "sliding_attention", "full_attention"], `
	qwen35 = `"model_type": "qwen3_5_text", `
)

// Each pair is the Hub's spelling, and what transformers 5.27 saves when it has read that.
func TestFamiliesSpellings(t *testing.T) {
	const gemma3 = `"model_type": "gemma3_text", `
	for hub, saved := range map[string]string{
		gemma4 + `"attention_k_eq_v": true, "global_head_dim": 32, "num_global_key_value_heads": 1`: gemma4 + `"attention_k_eq_v": true,
			"per_layer_config": {"00": {"head_dim": 32, "num_key_value_heads": 1}, "02": {"head_dim": 32, "num_key_value_heads": 1}}`,

		gemma4 + `"num_global_key_value_heads": 1`: gemma4 + `"per_layer_config": {"0": {"head_dim": 512}, "2": {"head_dim": 512}}, "rope_parameters": {
			"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}, "sliding_attention": {"rope_theta": 1e4}}`,

		gemma4 + `"global_head_dim": 256`: gemma4 + `"per_layer_config": {}`,

		gemma3 + `"sliding_window_pattern": 2, "rope_theta": 500, "rope_local_base_freq": 30, "rope_scaling": {"rope_type": "linear", "factor": 8}`: gemma3 + `
			"layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
			"rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 500}, "sliding_attention": {"rope_theta": 30}}`,

		qwen35 + `"full_attention_interval": 2`: qwen35 + `"layer_types": ["linear_attention", "full_attention", "linear_attention"],
			"rope_parameters": {"partial_rotary_factor": 0.25, "rope_theta": 1e4}`,

		`"model_type": "gpt_neox", "rotary_pct": 0.5, "rotary_emb_base": 70`: `"model_type": "gpt_neox",
			"rope_parameters": {"partial_rotary_factor": 0.5, "rope_theta": 70}`,

		experts + `"model_type": "qwen3_moe"`: experts + `"model_type": "qwen3_moe", "num_experts": null, "num_local_experts": 8, "norm_topk_prob": false`,

		`"model_type": "qwen2_5_vl", "num_key_value_heads": 2, "rope_scaling": {"type": "mrope"}`: `"model_type": "qwen2_5_vl",
			"text_config": {` + sizes + `"num_key_value_heads": 2, "rms_norm_eps": 1e-5, "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}`,
	} {
		if got, want := mustParse(t, hub), mustParse(t, saved); !reflect.DeepEqual(got, want) {
			t.Errorf("%s differs from %s", hub, saved)
		}
	}
}

func TestGemma3StatesItsContextAfterScaling(t *testing.T) {
	c := mustParse(t, `"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8}`)
	if c.MaxPositions != 4096 {
		t.Errorf("got %d positions, want 4096", c.MaxPositions)
	}
}

func TestNullTurnsACapOff(t *testing.T) {
	for changes, want := range map[string][2]float32{
		`"model_type": "gemma2"`: {50, 30},
		`"model_type": "gemma2", "attn_logit_softcapping": null, "final_logit_softcapping": null`: {0, 0},
	} {
		c := mustParse(t, changes)
		if got := [2]float32{c.Layers[0].Mixer.Attention.SoftCap, c.LogitCap}; got != want {
			t.Errorf("%s gives the caps %v, want %v", changes, got, want)
		}
	}
}

func TestAMultimodalConfigIsItsTextModel(t *testing.T) {
	const own = `"model_type": "ministral3", "num_key_value_heads": 2, "tie_word_embeddings": true, "dtype": "float16"`
	const whole = `"model_type": "mistral3", "hidden_size": 999, "vision_config": {}, "audio_config": null, "text_config": {` + sizes + own + `}`
	want := mustParse(t, own)
	want.Name, want.Towers = "Mistral3ForConditionalGeneration", []string{"vision"}
	if got := mustParse(t, whole); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if c := mustParse(t, whole+`, "tie_word_embeddings": false, "torch_dtype": "bfloat16"`); c.TiedHead || c.DType != dtype.BFloat16 {
		t.Errorf("the top level doesn't come first: the head is tied is %t, and the dtype is %v", c.TiedHead, c.DType)
	}
}

func TestTextConfig(t *testing.T) {
	var values map[string]json.RawMessage
	const config = `{"eos_token_id":[1,2],"quantization_config":null,"image_token_id":5,"text_config":{"eos_token_id":1,"quantization_config":{}}}`
	if err := json.Unmarshal([]byte(config), &values); err != nil {
		t.Fatal(err)
	}
	if got, _ := json.Marshal(arch.TextConfig(values)); string(got) != `{"eos_token_id":[1,2],"quantization_config":{}}` {
		t.Errorf("got %s", got)
	}
}

var familyRefusals = map[string]string{
	`"model_type": "deepseek_v3", "kv_lora_rank": 512`:                                 "it needs latent attention, which hotseat lacks",
	`"model_type": "nemotron_h", "mamba_num_heads": 64`:                                "it needs Mamba2 layers,",
	`"model_type": "qwen4", "text_config": {"hc_count": 4, "indexer_budget": 2048}`:    "it needs sparse attention and hyper-connections,",
	`"model_type": "mistral3", "text_config": {"model_type": "mistral4"}`:              `a text model of type "mistral4" isn't supported`,
	`"model_type": "gemma3", "text_config": {"num_hidden_layers": 2}`:                  "text_config: hidden_size is missing",
	`"model_type": "gemma3", "text_config": 7`:                                         "text_config is 7: expected an object",
	`"model_type": "gemma3", "vision_config": {}, "final_logit_softcapping": 30`:       "final_logit_softcapping is set, which transformers ignores",
	`"model_type": "gemma3_text", "attn_logit_softcapping": 50`:                        "attn_logit_softcapping is set, which transformers ignores",
	`"model_type": "gemma3_text", "use_bidirectional_attention": true`:                 "use_bidirectional_attention is true",
	`"model_type": "olmo3", "rope_parameters": {"rope_type": "yarn"}`:                  "must have settings for full_attention and for sliding_attention",
	`"model_type": "olmo3", "rope_parameters": {"sliding_attention": {"type": "ntk"}}`: `rope_parameters: sliding_attention: the type "ntk"`,
	`"model_type": "granite", "logits_scaling": 1e-60`:                                 "logits_scaling is 1e-60: it must be between",
	`"model_type": "smollm3", "no_rope_layers": [1]`:                                   "no_rope_layers has 1 entries for 3 layers",
	`"model_type": "gpt_neox", "rope_theta": 500`:                                      "rope_theta differs from rotary_emb_base, which transformers ignores",
	`"model_type": "gpt_neox", "hidden_size": 65536`:                                   "heads are of size 16384: the limit is 4096",
	`"hidden_size": 16777216, "head_dim": 4, "intermediate_size": 16777216`:            "parameters: the limit is",
	experts + `"model_type": "olmoe", "clip_qkv": 8`:                                   "clip_qkv is set",
	experts + `"model_type": "mixtral", "num_experts": 2000`:                           "at most 1024",
	experts + `"model_type": "mixtral", "num_experts": 2`:                              "num_experts_per_tok is 3, but there are only 2 experts",
	experts + `"model_type": "mixtral", "num_experts": 99, "num_experts_per_tok": 33`:  "at most 32",
	experts + `"model_type": "mixtral", "num_experts": 1024, "num_hidden_layers": 129`: "132096 experts in all",
	experts + `"model_type": "qwen3_5_moe_text", "norm_topk_prob": false`:              "norm_topk_prob is false, which transformers ignores",
	glm + `"n_group": 3`:                     "must divide the 8 experts",
	glm + `"n_group": 4`:                     "leaves only 2 experts to choose 3 from",
	glm + `"n_group": 2, "topk_group": 3`:    "topk_group is 3",
	qwen35 + `"linear_conv_kernel_dim": 17`:  "at most 16",
	qwen35 + `"linear_num_value_heads": 24`:  "24 linear value heads are not a multiple of the 16",
	qwen35 + `"hidden_act": "gelu"`:          `hidden_act is "gelu"`,
	qwen35 + `"attn_output_gate": false`:     "attn_output_gate is false",
	qwen35 + `"output_gate_type": "sigmoid"`: `output_gate_type is "sigmoid"`,
	qwen35 + `"layer_types": ["full_attention", "sliding_attention", "full_attention"]`: `layer_types has "sliding_attention"`,
	gemma4 + `"use_bidirectional_attention": "all"`:                                     `use_bidirectional_attention is "all"`,
	gemma4 + `"per_layer_config": {"3": {}}`:                                            `per_layer_config: "3" isn't the index`,
	gemma4 + `"per_layer_config": {"1": {"intermediate_size": 8}}`:                      "per_layer_config: 1: intermediate_size is set",
	gemma4 + `"per_layer_config": {"2": {"head_dim": 8}}`:                               "layer 2 has other heads",
	gemma4 + `"num_kv_shared_layers": 2`:                                                "leaves no sliding_attention layer",
	gemma4 + `"hidden_size_per_layer_input": 8`:                                         "vocab_size_per_layer_input is 262144",
}

func TestFamiliesRefusals(t *testing.T) {
	for changes, want := range familyRefusals {
		_, err := parse(changes)
		hftest.Refused(t, err, want)
	}
}

// Every family must refuse a hostile value, or make a sound model of it.
func TestHostileValues(t *testing.T) {
	names := strings.Fields(`num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim vocab_size
		max_position_embeddings rms_norm_eps layer_norm_eps layer_types sliding_window sliding_window_pattern max_window_layers text_config
		rope_theta rope_parameters rope_scaling rope_local_base_freq partial_rotary_factor rotary_pct no_rope_layers no_rope_layer_interval
		num_experts n_routed_experts num_experts_per_tok top_k_experts moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
		n_shared_experts n_group topk_group routed_scaling_factor first_k_dense_replace decoder_sparse_step mlp_only_layers swiglu_limit
		full_attention_interval linear_num_key_heads linear_num_value_heads linear_key_head_dim linear_conv_kernel_dim
		global_head_dim num_global_key_value_heads per_layer_config num_kv_shared_layers hidden_size_per_layer_input
		query_pre_attn_scalar final_logit_softcapping attention_multiplier logits_scaling residual_multiplier`)
	values := strings.Fields(`null 0 -1 1 3 0.5 1e-300 1e300 16777216 "x" true [] [-1,9999] {} {"0":null} {"full_attention":{"factor":0}}`)
	random := rand.New(rand.NewPCG(1, 2))
	for _, architecture := range arch.Supported() {
		sound := fmt.Sprintf(`%s"model_type": null, "architectures": [%q], "head_dim": 8, "global_head_dim": 16, "ffn_dim": 8, "rotary_pct": 0.5,
			"use_sliding_window": %t, "enable_moe_block": true, "attention_k_eq_v": true, "vocab_size_per_layer_input": 100`,
			experts, architecture, !slices.Contains([]string{"Qwen3VLForConditionalGeneration", "Qwen3VLMoeForConditionalGeneration"}, architecture))
		checkSound(t, sound, mustParse(t, sound))
		for range 30 {
			changes := sound
			for range 2 {
				changes += fmt.Sprintf(", %q: %s", names[random.IntN(len(names))], values[random.IntN(len(values))])
			}
			if c, err := parse(changes); err == nil {
				checkSound(t, changes, c)
			}
		}
	}
}
