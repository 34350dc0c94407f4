package options

import (
	"cmp"
	"errors"
	"slices"

	"github.com/hotseat/hotseat/internal/fault"
)

// Synthetic is vLLM's synthetic rejection sampling, for benchmarks: guesses are accepted by chance, whether or not they are right.
type Synthetic struct {
	On bool

	// One of these says how often.
	Length float64           // The mean number of tokens that a draft's step gives.
	Rates  [MaxDraft]float64 // For each guess, the chance that it and all before it are accepted.

	Given int // How many Rates there are.
}

// Rate gives the chance that a guess and all before it are accepted. As in vLLM, a Length has the least variance that it can.
func (s Synthetic) Rate(guess int) float64 {
	if s.Given > 0 {
		return s.Rates[guess]
	}
	return min(max(s.Length-1-float64(guess), 0), 1)
}

func (s Synthetic) check(draftLen int) error {
	refuse := func(format string, args ...any) error {
		return fault.OptionErrorf(speculativeConfig, speculativeConfig+": "+format, args...)
	}
	descending := func(a, b float64) int { return cmp.Compare(b, a) }
	switch hasLength, hasRates := s.Length != 0, s.Given > 0; {
	case !s.On && !hasLength && !hasRates:
	case !s.On || hasLength == hasRates:
		return refuse(`the rejection_sample_method "synthetic" goes with one of synthetic_acceptance_length and synthetic_acceptance_rates`)
	case hasLength && (s.Length < 1 || s.Length > float64(1+draftLen)):
		return refuse("synthetic_acceptance_length is %v: use 1 to %d, which is one more than num_speculative_tokens", s.Length, 1+draftLen)
	case hasRates && (s.Given != draftLen || !slices.IsSortedFunc(s.Rates[:draftLen], descending) || s.Rates[0] > 1 || s.Rates[draftLen-1] < 0):
		return refuse("synthetic_acceptance_rates must be %d shares from 0 to 1, as many as num_speculative_tokens, and none above the one before", draftLen)
	}
	return nil
}

// set stores one key of speculative_config.
func (s *Synthetic) set(name string, value any) (err error) {
	switch name {
	case "rejection_sample_method":
		if s.On = value == "synthetic"; !s.On {
			err = noEffect("")
		}
	case "synthetic_acceptance_length":
		s.Length, err = readFloat(value)
	case "synthetic_acceptance_rates":
		var rates []float64
		if !decodeJSON(asJSON(value), &rates) {
			err = errors.New("expected a list of numbers, such as [0.8, 0.5, 0.2]")
		}
		copy(s.Rates[:], rates)
		s.Given = len(rates)
	default:
		err = noEffect("")
	}
	return err
}
