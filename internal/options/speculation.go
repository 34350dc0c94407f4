package options

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/hotseat/hotseat/internal/fault"
)

// The limits of speculative decoding.
const (
	MaxDraft  = 32 // Tokens in one sequence's draft.
	maxLookup = 64 // Tokens that NGram matches.
)

// The methods of drafting.
const (
	NGram = "ngram" // It looks a sequence's latest tokens up among its earlier ones.
	MTP   = "mtp"   // It asks the head that the model's checkpoint has for that.
)

// Speculation is vLLM's speculative_config. Without a Method, the rest has no effect.
type Speculation struct {
	Method               string
	Tokens               int // The most in a draft.
	LookupMin, LookupMax int // How many of the latest tokens NGram must match, and how many it tries to.

	Synthetic Synthetic `json:",omitzero"`
}

// DraftLen gives the most tokens in a draft, or 0 without speculation.
func (s Speculation) DraftLen() int {
	switch s.Method {
	case "":
		return 0
	case MTP:
		return cmp.Or(s.Tokens, 3)
	}
	return cmp.Or(s.Tokens, 5)
}

// Lookup gives the lengths of NGram's matches. As in vLLM, either stands for the other, and both are 5 by default.
func (s Speculation) Lookup() (least, most int) {
	return cmp.Or(s.LookupMin, s.LookupMax, 5), cmp.Or(s.LookupMax, s.LookupMin, 5)
}

func (s Speculation) check() error {
	if s.Method == "" {
		return nil
	}
	inRange := func(name string, value, limit int) error {
		if value < 0 || value > limit {
			return fault.OptionErrorf(speculativeConfig, "%s: %s is %d: use 1 to %d", speculativeConfig, name, value, limit)
		}
		return nil
	}
	err := errors.Join(
		inRange("num_speculative_tokens", s.Tokens, MaxDraft),
		inRange("prompt_lookup_min", s.LookupMin, maxLookup), inRange("prompt_lookup_max", s.LookupMax, maxLookup),
	)
	if err != nil {
		return err
	}
	if least, most := s.Lookup(); least > most {
		return fault.OptionErrorf(speculativeConfig, "%s: prompt_lookup_min is %d, above prompt_lookup_max of %d", speculativeConfig, least, most)
	}
	return s.Synthetic.check(s.DraftLen())
}

const speculativeConfig = "speculative_config"

// speculationKeys is speculative_config, and vLLM's options that each set one of its keys.
func speculationKeys() []key {
	one := func(name, setting string) key {
		return key{name, scalar, "", func(o *Options, value any) error { return o.Speculation.set(setting, value) }}
	}
	return []key{
		{speculativeConfig, object, `guess tokens ahead and check them in one step, such as {"method": "ngram", "num_speculative_tokens": 7}`, setSpeculation},
		one("spec_method", "method"), one("spec_model", "model"), one("spec_tokens", "num_speculative_tokens"),
		one("speculative_model", "model"), one("num_speculative_tokens", "num_speculative_tokens"),
		one("ngram_prompt_lookup_min", "prompt_lookup_min"), one("ngram_prompt_lookup_max", "prompt_lookup_max"),
	}
}

// setSpeculation ignores the whole of a configuration whose method is missing here. The output is the same without it.
func setSpeculation(o *Options, value any) error {
	settings, err := readObject(value)
	if len(settings) == 0 {
		return err
	}
	if name := cmp.Or(settings["method"], settings["model"]); name != nil && methodOf(name) == "" {
		return noEffect("")
	}
	if err = eachSetting(value, o.Speculation.set); err == nil && o.Speculation.Method == "" {
		return noEffect("")
	}
	return err
}

// methodOf gives the method that one of vLLM's names stands for, or "" if there is none here.
func methodOf(name any) string {
	switch fmt.Sprint(name) {
	case NGram, "[ngram]", "ngram_gpu":
		return NGram
	case MTP, "qwen3_5_mtp", "qwen3_next_mtp":
		return MTP
	}
	return ""
}

// set stores one key. vLLM's many others tune its own drafters and samplers.
func (s *Speculation) set(name string, value any) (err error) {
	switch name {
	case "method", "model":
		if methodOf(value) == "" {
			return noEffect("")
		}
		s.Method = methodOf(value)
	case "num_speculative_tokens":
		s.Tokens, err = readCount(value)
	case "prompt_lookup_min":
		s.LookupMin, err = readCount(value)
	case "prompt_lookup_max":
		s.LookupMax, err = readCount(value)
	default:
		err = s.Synthetic.set(name, value)
	}
	return err
}
