// Package peft reads adapter_config.json, as the peft library writes it. It
// gives each module's rank and scale, and refuses by name whatever isn't plain LoRA.
package peft

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// Config is what of an adapter's config affects its output. Which modules it changes is told by its tensors.
type Config struct {
	Base, BaseRevision string

	rank          int
	alpha         float64
	stabilized    bool // rsLoRA.
	ranks, alphas patterns
}

// variants gives what each key asks for, unless it is false, null or empty.
var variants = map[string]string{
	"use_dora":                "DoRA",
	"modules_to_save":         "replacing whole modules",
	"lora_bias":               "a bias in B",
	"alora_invocation_tokens": "activated LoRA (aLoRA)",
	"target_parameters":       "LoRA on bare parameters, such as routed experts,",
	"trainable_token_indices": "replacing tokens' embeddings",
	"layer_replication":       "replicating layers",
	"use_qalora":              "QA-LoRA",
	"use_bdlora":              "block-diagonal LoRA",
	"arrow_config":            "Arrow's routing",
	"kasa_config":             "KaSA",
	"velora_config":           "VeLoRA",
	"monteclora_config":       "MonteCLoRA",
	"megatron_config":         "LoRA on Megatron's layers",
}

// harmless lists the other keys that may be true, a list or an object. They matter only to training, or the tensors say the same.
var harmless = strings.Fields(`auto_mapping inference_mode target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out
	ensure_weight_tying target_modules_to_tie modules_to_tie merge_weights runtime_config loftq_config eva_config corda_config astra_config
	lora_ga_config init_lora_weights use_rslora rank_pattern alpha_pattern`)

// plainStarts are the values of init_lora_weights that leave the base's weights as they are.
var plainStarts = []string{"gaussian", "eva", "orthogonal", "mica", "nora"}

// promptMethods are the values of peft_type that learn a prompt or a prefix, and so have no change of weights to merge.
var promptMethods = []string{"PROMPT_TUNING", "MULTITASK_PROMPT_TUNING", "P_TUNING", "PREFIX_TUNING", "ADAPTION_PROMPT", "CPT"}

const advice = "merge the adapter into its base instead (merge_and_unload, then save_pretrained)"

// Parse reads the keys of an adapter_config.json.
func Parse(values map[string]json.RawMessage) (*Config, error) {
	c := &Config{rank: 8, alpha: 8}
	var kind, bias string
	for _, key := range []struct {
		name, expected string
		into           any
	}{
		{"peft_type", "a string", &kind}, {"bias", "a string", &bias},
		{"base_model_name_or_path", "a string", &c.Base}, {"revision", "a string", &c.BaseRevision},
		{"r", "a whole number", &c.rank}, {"lora_alpha", "a number", &c.alpha}, {"use_rslora", "true or false", &c.stabilized},
	} {
		if raw := values[key.name]; raw != nil && json.Unmarshal(raw, key.into) != nil {
			return nil, fmt.Errorf("%s is %.60s: expected %s", key.name, raw, key.expected)
		}
	}
	switch {
	case slices.Contains(promptMethods, kind):
		return nil, fmt.Errorf("peft_type is %q, and only LORA is implemented: run this adapter with peft, since it can't be merged into its base", kind)
	case !strings.EqualFold(kind, "LORA"):
		return nil, fmt.Errorf("peft_type is %.60q, and only LORA is implemented: %s", kind, advice)
	case bias != "" && bias != "none":
		return nil, fmt.Errorf("bias is %.60q, and replacing biases isn't implemented: %s", bias, advice)
	case c.rank < 1:
		return nil, fmt.Errorf("r is %d: expected at least 1", c.rank)
	}
	if err := refuseVariants(values); err != nil {
		return nil, err
	}
	var rankErr, alphaErr error
	c.ranks, rankErr = parsePatterns("rank_pattern", values)
	c.alphas, alphaErr = parsePatterns("alpha_pattern", values)
	for _, p := range c.ranks {
		if p.value < 1 || p.value > math.MaxInt32 || p.value != math.Trunc(p.value) {
			return nil, fmt.Errorf("rank_pattern gives %.60q the rank %v: expected a whole number from 1", p.key, p.value)
		}
	}
	return c, errors.Join(rankErr, alphaErr)
}

func refuseVariants(values map[string]json.RawMessage) error {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		var compact bytes.Buffer
		_ = json.Compact(&compact, values[key]) // It has been parsed once.
		value := compact.String()
		if slices.Contains([]string{"", "null", "false", "[]", "{}"}, value) {
			continue
		}
		switch variant := variants[key]; {
		case variant != "":
			return fmt.Errorf("%s is %.80s, and %s isn't implemented: %s", key, value, variant, advice)
		case key == "init_lora_weights" && value != "true" && !slices.Contains(plainStarts, strings.ToLower(strings.Trim(value, `"`))):
			return fmt.Errorf("init_lora_weights is %.60s, which changes the base's own weights: save the adapter with path_initial_model_for_weight_conversion, or %s", value, advice)
		case strings.ContainsAny(value[:1], "t[{") && !slices.Contains(harmless, key):
			// This is how peft turns on each new variant. A number or a string only tunes one.
			return fmt.Errorf("%.60s is %.80s, which isn't known and may change the output: remove the key if it doesn't, or %s", key, value, advice)
		}
	}
	return nil
}

// Module gives a module's rank, and the scale of its B·A. name is the module's in the model that was trained.
func (c *Config) Module(name string) (rank int, scale float64) {
	r, alpha := c.ranks.find(name, float64(c.rank)), c.alphas.find(name, c.alpha)
	if c.stabilized {
		return int(r), alpha / math.Sqrt(r)
	}
	return int(r), alpha / r
}

// GreatestRank bounds the ranks of all modules.
func (c *Config) GreatestRank() int {
	rank := c.rank
	for _, p := range c.ranks {
		rank = max(rank, int(p.value))
	}
	return rank
}
