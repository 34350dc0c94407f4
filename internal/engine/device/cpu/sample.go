package cpu

import (
	"math"
	"math/bits"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/layout"
)

// Nothing here sorts the vocabulary. Each rule keeps the tokens above some
// threshold, and a threshold is found by bisection, with a vector pass for each bit.

// stretch is how many tokens are summed or passed over at once.
const stretch = 512

func (r *rank) Sample(logits device.Buffer, shares []layout.Span) {
	mine := logits.(*buffer)
	r.require(mine.cols == shares[r.index].Len, "Sample: %d logits for %d tokens", mine.cols, shares[r.index].Len)
	r.widest, r.shares = max(r.widest, r.vocab()), shares
	r.record(r.firstRankOnly(phase{
		share: func() []float32 { return mine.data[:len(r.step.Outputs)*mine.stride] },
		tasks: func() int { return len(r.step.Outputs) },
		do:    r.verify,

		samples: true,
	}))
}

// answer makes the result of output i.
func (g *group) answer(w *worker, i int) {
	out, result := &g.step.Outputs[i], &g.step.results[i]
	*result = device.Result{Token: out.Target, Top: result.Top[:0], Vector: result.Vector}
	var kept int
	if !out.Score {
		result.Token, kept = g.sample(w, i)
	}
	switch {
	case out.Logprobs && g.logprobs.Processed && !out.Score:
		logits := g.adjusted(w, i)
		process(g.kernels, logits, &out.Sampling, kept, result.Token)
		describe(g.kernels, result, logits, out.Top, g.logprobs)
	case out.Logprobs:
		describe(g.kernels, result, g.logits(w, i), out.Top, g.logprobs)
	}
	if out.Score {
		return
	}
	if g.slots.last[out.Slot] = result.Token; out.Sampling.Penalized() {
		g.slots.count(out.Slot, result.Token)
	}
}

// sample picks the token of output i. A masked output gets one of its mask's, even if none of their logits is a number.
// For processed logprobs, it also counts the likeliest tokens that the rules kept, where 0 means all.
func (g *group) sample(w *worker, i int) (token, kept int) {
	out, row := &g.step.Outputs[i], g.adjusted(w, i)
	token, threshold := choose(g.kernels, row, &out.Sampling)
	if kept = out.Sampling.TopK; threshold > 0 && out.Logprobs && g.logprobs.Processed {
		kept = g.kernels.CountAbove(row, threshold)
	}
	if !out.Masked {
		return token, kept
	}
	if mask := g.mask(i); !mask.Has(token) {
		word := max(slices.IndexFunc(mask, func(word uint32) bool { return word != 0 }), 0)
		token = min(32*word+bits.TrailingZeros32(mask[word]), len(row)-1)
	}
	return token, kept
}

// adjusted gives the logits of output i after its bias, its penalties and its mask.
func (g *group) adjusted(w *worker, i int) []float32 {
	out, logits := &g.step.Outputs[i], g.logits(w, i)
	for _, bias := range out.Sampling.Bias {
		logits[bias.Token] += bias.Value
	}
	if out.Sampling.Penalized() {
		g.slots.penalize(logits, out.Slot, &out.Sampling)
	}
	if out.Masked {
		applyMask(logits, g.mask(i))
	}
	return logits
}

// process turns adjusted logits into those that a token was drawn from, when the rules kept so many of the likeliest.
func process(k *kernel.Set, logits []float32, s *device.Sampling, kept, token int) {
	if s.Temperature == 0 {
		return
	}
	drawn := logits[token] // Rounding may have ranked its weight otherwise than its logit.
	keepLikeliest(k, logits, kept, k.Max(logits))
	logits[token] = drawn
	for i := range logits {
		logits[i] /= s.Temperature
	}
}

// logits joins the ranks' shares of output i in the worker's row.
func (g *group) logits(w *worker, i int) []float32 {
	for rank, part := range g.parts {
		vocab := g.shares[rank]
		copy(w.row[vocab.Start:][:vocab.Len], part[i*len(part)/len(g.step.Outputs):])
	}
	return w.row[:g.vocab()]
}

// mask gives the mask of output i.
func (g *group) mask(i int) device.Mask {
	index, _ := slices.BinarySearch(g.step.masked, i)
	words := layout.MaskWords(g.vocab())
	return g.Masks()[index*words:][:words]
}

// describe adds the logprobs to a result. It overwrites logits.
func describe(k *kernel.Set, result *device.Result, logits []float32, top int, mode device.LogprobsMode) {
	logit, peak := logits[result.Token], k.Max(logits)
	result.Rank = 1 + k.CountAbove(logits, logit)
	result.Top = likeliest(k, result.Top, logits, top)
	if mode.Logits {
		result.Logprob = logit
		return
	}
	logSum := float32(math.Log(exponentiate(k, logits, peak, 1)))
	result.Logprob = logit - peak - logSum
	for i := range result.Top {
		result.Top[i].Logprob = result.Top[i].Logprob - peak - logSum
	}
}

// likeliest appends the n greatest logits to best, which is empty.
func likeliest(k *kernel.Set, best []device.Candidate, logits []float32, n int) []device.Candidate {
	beats := func(logit float32) bool { return len(best) < n || n > 0 && logit > best[n-1].Logprob }
	for start := 0; start < len(logits); start += stretch {
		some := logits[start:min(start+stretch, len(logits))]
		if !beats(k.Max(some)) {
			continue
		}
		for i, logit := range some {
			if beats(logit) {
				best = best[:min(len(best), n-1)]
				at := len(best)
				for at > 0 && logit > best[at-1].Logprob {
					at--
				}
				best = slices.Insert(best, at, device.Candidate{Token: start + i, Logprob: logit})
			}
		}
	}
	return best
}

// keepLikeliest drops all but the n likeliest tokens and those tied with them. An n of 0 keeps all.
func keepLikeliest(k *kernel.Set, logits []float32, n int, peak float32) {
	if n <= 0 || n >= len(logits) {
		return
	}
	// The least logit with fewer than n above it is the nth.
	nth := bisect(minusInfinity, peak, func(threshold float32) bool { return k.CountAbove(logits, threshold) < n })
	for i, logit := range logits {
		if logit < nth {
			logits[i] = minusInfinity
		}
	}
}

// choose picks a token, even if no logit is a number. Above temperature 0 it turns
// logits into weights, and draws from those above the threshold that it gives.
func choose(k *kernel.Set, logits []float32, s *device.Sampling) (token int, threshold float32) {
	var room [1]device.Candidate
	best := likeliest(k, room[:0], logits, 1)[0]
	if s.Temperature == 0 {
		return best.Token, 0
	}
	keepLikeliest(k, logits, s.TopK, best.Logprob)
	// The likeliest token's weight is now exactly 1.
	exponentiate(k, logits, best.Logprob, min(1/s.Temperature, math.MaxFloat32))
	weights, threshold := logits, max(below(min(s.MinP, 1)), 0)
	if s.TopP < 1 {
		share := float64(s.TopP) * mass(k, weights, threshold)
		threshold = max(threshold, below(bisect(threshold, 1, func(threshold float32) bool { return mass(k, weights, threshold) < share })))
	}
	if token, ok := draw(k, weights, threshold, float64(s.Draw)*mass(k, weights, threshold)); ok {
		return token, threshold
	}
	return best.Token, threshold
}

// allForbidden is the logits of a mask's word that allows no token.
var allForbidden = slices.Repeat([]float32{minusInfinity}, 32)

// applyMask drops the tokens that a mask forbids.
func applyMask(logits []float32, mask device.Mask) {
	for i, word := range mask {
		some := logits[32*i : min(32*i+32, len(logits))]
		if word == 0 { // As most are, outside free text.
			copy(some, allForbidden)
			continue
		}
		for forbidden := ^word & (math.MaxUint32 >> (32 - len(some))); forbidden != 0; forbidden &= forbidden - 1 {
			some[bits.TrailingZeros32(forbidden)] = minusInfinity
		}
	}
}

// draw finds the first weight above threshold at which their running sum exceeds target.
func draw(k *kernel.Set, weights []float32, threshold float32, target float64) (token int, ok bool) {
	sum := 0.0
	for start := 0; start < len(weights) && !ok; start += stretch {
		some := weights[start:min(start+stretch, len(weights))]
		if next := sum + float64(k.SumAbove(some, threshold)); next <= target {
			sum = next
			continue
		}
		// If rounding keeps this sum short of the target, the last weight is the one.
		for i := 0; i < len(some) && sum <= target; i++ {
			if some[i] > threshold {
				token, ok, sum = start+i, true, sum+float64(some[i])
			}
		}
	}
	return token, ok
}

// exponentiate is Exp with a sum that stays exact over a large vocabulary.
func exponentiate(k *kernel.Set, x []float32, shift, scale float32) (sum float64) {
	for some := range slices.Chunk(x, stretch) {
		sum += float64(k.Exp(some, shift, scale))
	}
	return sum
}

// mass is the sum of the weights above threshold, added as draw adds them.
func mass(k *kernel.Set, weights []float32, threshold float32) (sum float64) {
	for some := range slices.Chunk(weights, stretch) {
		sum += float64(k.SumAbove(some, threshold))
	}
	return sum
}

func below(x float32) float32 { return math.Nextafter32(x, minusInfinity) }

// bisect finds the least float32 in [low, high] that is enough, or else high.
func bisect(low, high float32, enough func(float32) bool) float32 {
	// Flipping a negative number's other bits puts floats in the order of integers, and back.
	flip := func(bits int32) int32 { return bits ^ bits>>31&math.MaxInt32 }
	float := func(n int64) float32 { return math.Float32frombits(uint32(flip(int32(n)))) }
	from, to := int64(flip(int32(math.Float32bits(low)))), int64(flip(int32(math.Float32bits(high))))
	for from < to {
		if middle := (from + to) >> 1; enough(float(middle)) {
			to = middle
		} else {
			from = middle + 1
		}
	}
	return float(to)
}
