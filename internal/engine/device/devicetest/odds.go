package devicetest

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// odds is the reference for sampling. Rounding may move a share by up to slack,
// and so may keep or drop a token at the edge of a rule. It holds the weights of
// the tokens that are surely kept, and of those that may be.
type odds struct{ sure, maybe []float64 }

const slack = 2e-5

// byLikelihood gives the tokens, likeliest first, and the lower id first of equals.
func byLikelihood(logits []float32) []int {
	tokens := make([]int, len(logits))
	for i := range tokens {
		tokens[i] = i
	}
	slices.SortFunc(tokens, func(a, b int) int { return cmp.Or(cmp.Compare(logits[b], logits[a]), a-b) })
	return tokens
}

// adjusted gives the logits after the bias and the penalties.
func (s *sampler) adjusted() []float32 {
	logits := slices.Clone(s.logits)
	for _, bias := range s.Bias {
		logits[bias.Token] += bias.Value
	}
	if !s.Penalized() {
		return logits
	}
	for token, logit := range logits {
		count := s.counts[token]
		if seen := s.prompt[token] || count > 0; seen && logit > 0 {
			logits[token] /= s.Repetition
		} else if seen {
			logits[token] *= s.Repetition
		}
		if count > 0 {
			logits[token] -= s.Frequency*float32(count) + s.Presence
		}
	}
	return logits
}

func (s *sampler) odds() odds {
	logits, ranked := s.adjusted(), s.ranked
	if s.Penalized() || s.Bias != nil {
		ranked = byLikelihood(logits)
	}
	if s.mask != nil {
		ranked = slices.DeleteFunc(slices.Clone(ranked), func(token int) bool { return s.mask[token/32]&(1<<(token%32)) == 0 })
	}
	return odds{s.kept(logits, ranked, -slack), s.kept(logits, ranked, slack)}
}

// kept gives the weights of the tokens that the rules keep, when they are so much more lenient.
func (s *sampler) kept(logits []float32, ranked []int, lenience float64) []float64 {
	weights := make([]float64, len(logits))
	if s.Temperature == 0 {
		weights[ranked[0]] = 1
		return weights
	}
	total := 0.0
	for i, token := range ranked {
		weight := math.Exp((float64(logits[token]) - float64(logits[ranked[0]])) / float64(s.Temperature))
		if weight < min(float64(s.MinP)*(1-lenience), 1) || 0 < s.TopK && s.TopK <= i && logits[token] < logits[ranked[s.TopK-1]] {
			break
		}
		weights[token], total = weight, total+weight
	}
	likelier, sum := 0.0, 0.0
	for i, token := range ranked {
		if i > 0 && logits[token] < logits[ranked[i-1]] {
			likelier = sum
		}
		if sum += weights[token]; s.TopP < 1 && likelier > 0 && likelier/total >= float64(s.TopP)+lenience {
			weights[token] = 0
		}
	}
	return weights
}

func sum(weights []float64) (total float64) {
	for _, weight := range weights {
		total += weight
	}
	return total
}

// pick gives the token that a draw picks, and the draws at which it starts and ends.
func (o odds) pick(draw float64) (token int, from, to float64) {
	total := sum(o.sure)
	for i, weight := range o.sure {
		if weight > 0 && to <= draw {
			token, from, to = i, to, to+weight/total
		}
	}
	return token, from, to
}

// aim gives a draw that is likely to expose a wrong distribution: one of the
// extremes, or one just inside an end of some token's share.
func (o odds) aim(random *rand.Rand) float32 {
	_, from, to := o.pick(random.Float64())
	margin := min(5*slack, (to-from)/2)
	draws := []float64{from + margin, to - margin, from + margin, to - margin, from + margin, to - margin, 0, 1}
	return min(float32(draws[random.IntN(len(draws))]), math.Nextafter32(1, 0))
}

// allow says whether a draw may pick a token.
func (o odds) allow(token int, draw float32) error {
	from, to := sum(o.sure[:token])/sum(o.maybe), sum(o.maybe[:token+1])/sum(o.sure)
	if o.maybe[token] > 0 && from-slack <= float64(draw) && float64(draw) < to+slack {
		return nil
	}
	want, _, _ := o.pick(float64(draw))
	if o.maybe[token] == 0 {
		return fmt.Errorf("draw %.7f gave token %d, which isn't kept; want %d", draw, token, want)
	}
	return fmt.Errorf("draw %.7f gave token %d, whose share runs from %.7f to %.7f; want %d", draw, token, from, to, want)
}
