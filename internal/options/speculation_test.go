package options

import (
	"strings"
	"testing"
)

func TestSpeculativeConfig(t *testing.T) {
	for _, c := range []struct {
		config             string
		draft, least, most int
		said               string // The note, or the error.
	}{
		{`{"method": "ngram", "num_speculative_tokens": 3}`, 3, 5, 5, ""},
		{`{"model": "[ngram]", "prompt_lookup_max": 4}`, 5, 4, 4, ""},
		{`{"method": "ngram_gpu", "prompt_lookup_min": 2, "prompt_lookup_max": 7, "model": null}`, 5, 2, 7, ""},
		{`{"method": "ngram", "prompt_lookup_min": 9, "enforce_eager": true}`, 5, 9, 9, "speculative_config.enforce_eager has no effect"},
		{`{"method": "eagle", "model": "some/draft", "num_speculative_tokens": 99}`, 0, 5, 5, "speculative_config has no effect"},
		{`{"model": "some/draft", "num_speculative_tokens": 3}`, 0, 5, 5, "speculative_config has no effect"},
		{`{"num_speculative_tokens": 3}`, 0, 5, 5, "speculative_config has no effect"},
		{`{}`, 0, 5, 5, ""},
		{`{"method": "ngram", "num_speculative_tokens": 33}`, 33, 5, 5, "num_speculative_tokens is 33: use 1 to 32"},
		{`{"method": "ngram", "num_speculative_tokens": "many"}`, 5, 5, 5, "speculative_config: num_speculative_tokens: "},
		{`{"method": "ngram", "prompt_lookup_max": 65}`, 5, 65, 65, "prompt_lookup_max is 65: use 1 to 64"},
		{`{"method": "ngram", "prompt_lookup_min": 3, "prompt_lookup_max": 2}`, 5, 3, 2, "prompt_lookup_min is 3, above prompt_lookup_max of 2"},
		{`{"method": "mtp"}`, 3, 5, 5, ""},
		{`{"method": "qwen3_next_mtp", "num_speculative_tokens": 2}`, 2, 5, 5, ""},
		{`{"method": "mtp", "rejection_sample_method": "synthetic", "synthetic_acceptance_length": 4}`, 3, 5, 5, ""},
		{`{"method": "mtp", "rejection_sample_method": "synthetic", "synthetic_acceptance_rates": [1, 0.5, 0]}`, 3, 5, 5, ""},
		{`{"method": "mtp", "rejection_sample_method": "block"}`, 3, 5, 5, "rejection_sample_method has no effect"},
		{`{"method": "mtp", "rejection_sample_method": "synthetic"}`, 3, 5, 5, "goes with one of"},
		{`{"method": "mtp", "synthetic_acceptance_length": 2}`, 3, 5, 5, "goes with one of"},
		{`{"method": "mtp", "rejection_sample_method": "synthetic", "synthetic_acceptance_length": 4.5}`, 3, 5, 5, "is 4.5: use 1 to 4"},
		{`{"method": "mtp", "rejection_sample_method": "synthetic", "synthetic_acceptance_rates": [0.5, 0.6, 0]}`, 3, 5, 5, "none above the one before"},
		{`{"method": "mtp", "rejection_sample_method": "synthetic", "synthetic_acceptance_rates": [0.5]}`, 3, 5, 5, "must be 3 shares"},
		{`{"method": "mtp", "rejection_sample_method": "synthetic", "synthetic_acceptance_rates": "half"}`, 3, 5, 5, "expected a list of numbers"},
		{`ngram`, 0, 5, 5, "is not a JSON object"},
	} {
		var o Options
		said, err := o.Set("speculative_config", c.config)
		if err == nil {
			err = o.Validate()
		}
		if err != nil {
			said = err.Error()
		}
		least, most := o.Speculation.Lookup()
		if o.Speculation.DraftLen() != c.draft || least != c.least || most != c.most || !strings.Contains(said, c.said) || c.said == "" && said != "" {
			t.Errorf("%s gives %+v, and says %q", c.config, o.Speculation, said)
		}
	}
}

func TestEachKeyOfSpeculationHasAnOptionOfItsOwn(t *testing.T) {
	for _, values := range []map[string]any{
		{"spec_method": "ngram", "spec_tokens": 3, "speculative_config": `{"prompt_lookup_min": 1, "prompt_lookup_max": 2}`},
		{"speculative_model": "[ngram]", "num_speculative_tokens": "3", "ngram_prompt_lookup_min": 1, "ngram_prompt_lookup_max": 2},
	} {
		var o Options
		if err := o.SetAll(values, nil); err != nil || o.Speculation != (Speculation{Method: NGram, Tokens: 3, LookupMin: 1, LookupMax: 2}) {
			t.Errorf("%v gives %+v, %v", values, o.Speculation, err)
		}
	}
}
