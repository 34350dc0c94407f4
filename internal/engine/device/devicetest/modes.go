package devicetest

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
)

// modes tests every sampling rule, with masks and without, in each mode of logprobs but the default.
func (s suite) modes(t *testing.T) {
	for name, mode := range map[string]device.LogprobsMode{
		"raw_logits": {Logits: true}, "processed_logprobs": {Processed: true}, "processed_logits": {Processed: true, Logits: true},
	} {
		t.Run(name, func(t *testing.T) {
			shapes := s.vocabularies()[:2]
			for i := range shapes {
				shapes[i].logprobs = mode
			}
			s.each(t, shapes, func(r *rig) { testSample(r, true) })
		})
	}
}

// processed gives the logits that a token is drawn from. Those that a rule may keep or drop are kept only if lenient is set.
func (s *sampler) processed(o odds, lenient bool) []float64 {
	adjusted, weights := s.adjusted(), o.sure
	if lenient {
		weights = o.maybe
	}
	// A weight may be too small even for a float64, so only the rules that look at weights go by them.
	byWeight := s.Temperature > 0 && (s.MinP > 0 || s.TopP < 1 || 0 < s.TopK && s.TopK < len(adjusted))
	logits := make([]float64, len(adjusted))
	for token, logit := range adjusted {
		logits[token] = float64(logit)
		if s.Temperature > 0 {
			logits[token] /= float64(s.Temperature)
		}
		if s.mask != nil && !s.mask.Has(token) || byWeight && weights[token] == 0 {
			logits[token] = math.Inf(-1)
		}
	}
	return logits
}

// checkProcessed is checkLogprobs for a sampled token in a processed mode.
func (s *sampler) checkProcessed(o odds, mode device.LogprobsMode, out device.Output, got device.Result) error {
	strict, lenient := s.processed(o, false), s.processed(o, true)
	peak := slices.Max(strict)
	tolerance := 2e-5 + 5e-7*math.Abs(peak) // A low temperature makes logits so large that float32 rounds them by this.
	least, most := 0.0, 0.0                 // What the logits are shifted by.
	if !mode.Logits {
		least, most = logSumExp(strict, peak), logSumExp(lenient, peak)
	}
	above := func(logits []float64, level float64) (count int) {
		for _, logit := range logits {
			if logit > level {
				count++
			}
		}
		return count
	}

	if logit := lenient[got.Token]; got.Rank <= above(strict, logit+tolerance) || got.Rank > above(lenient, logit-tolerance) {
		return fmt.Errorf("token %d has rank %d, want %d", got.Token, got.Rank, 1+above(lenient, logit))
	}
	if len(got.Top) != out.Top {
		return fmt.Errorf("there are %d alternatives, want %d", len(got.Top), out.Top)
	}
	for i, c := range append(slices.Clone(got.Top), device.Candidate{Token: got.Token, Logprob: got.Logprob}) {
		if c.Token < 0 || c.Token >= len(strict) {
			return fmt.Errorf("token %d is outside the vocabulary", c.Token)
		}
		value, margin := float64(c.Logprob), tolerance+5e-7*math.Abs(max(lenient[c.Token], -math.MaxFloat32))
		if !(strict[c.Token]-most-margin <= value && value <= lenient[c.Token]-least+margin) || i == out.Top && math.IsInf(value, -1) {
			return fmt.Errorf("token %d has %g, want %g", c.Token, value, lenient[c.Token]-least)
		}
		repeated := slices.ContainsFunc(got.Top[:min(i, out.Top)], func(other device.Candidate) bool { return other.Token == c.Token })
		if i < out.Top && (repeated || above(strict, value+most+margin) > i) {
			return fmt.Errorf("token %d doesn't belong in place %d of %v", c.Token, i, got.Top)
		}
	}
	return nil
}

func logSumExp(logits []float64, peak float64) float64 {
	total := 0.0
	for _, logit := range logits {
		total += math.Exp(logit - peak)
	}
	return peak + math.Log(total)
}
