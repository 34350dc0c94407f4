package devicetest

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
)

func (s suite) sample(t *testing.T) {
	s.each(t, s.vocabularies(), func(r *rig) { testSample(r, false) })
}

func (s suite) vocabularies() []shape {
	return []shape{
		{model: llama(64, 64, 13), ranks: 2},
		{model: llama(64, 64, sized(s, 300, 32003)), ranks: 2},
		{model: llama(64, 64, sized(s, 1501, 50257)), ranks: 3},
		{model: llama(64, 64, sized(s, 2048, 128256)), ranks: 1},
	}
}

// rule is a way to sample, and the logits that would show it done wrong.
type rule struct {
	device.Sampling      // A Repetition or TopP of 0 stands for 1.
	tied            bool // Logits are rounded, so that many are equal.
	flat            bool // Logits are close, so that most of the vocabulary is kept.
	biased          bool
}

var rules = []rule{
	{Sampling: device.Sampling{Temperature: 0.8, TopK: 40, TopP: 0.9}},
	{},
	{tied: true},
	{biased: true},
	{Sampling: device.Sampling{Repetition: 1.8}},
	{Sampling: device.Sampling{Temperature: 1}},
	{Sampling: device.Sampling{Temperature: 2}, flat: true},
	{Sampling: device.Sampling{Temperature: 0.01}},
	{Sampling: device.Sampling{Temperature: 1e-5}, tied: true},
	{Sampling: device.Sampling{Temperature: 1, TopK: 1}},
	{Sampling: device.Sampling{Temperature: 1.5, TopK: 3}},
	{Sampling: device.Sampling{Temperature: 1.5, TopK: 5}, tied: true},
	{Sampling: device.Sampling{Temperature: 1, TopK: 1200}, flat: true},
	{Sampling: device.Sampling{Temperature: 1, TopK: 1 << 20}},
	{Sampling: device.Sampling{Temperature: 1, TopP: 0.6}},
	{Sampling: device.Sampling{Temperature: 1, TopP: 0.5}, tied: true},
	{Sampling: device.Sampling{Temperature: 1, TopP: 0.95}, flat: true},
	{Sampling: device.Sampling{Temperature: 1, TopP: 1e-6}},
	{Sampling: device.Sampling{Temperature: 0.7, MinP: 0.1}},
	{Sampling: device.Sampling{Temperature: 1, MinP: 1}, tied: true},
	{Sampling: device.Sampling{Temperature: 2, MinP: 0.3, TopP: 0.7}},
	{Sampling: device.Sampling{Temperature: 3, TopK: 6, TopP: 0.6}},
	{Sampling: device.Sampling{Temperature: 1}, biased: true},
	{Sampling: device.Sampling{Frequency: 0.7}},
	{Sampling: device.Sampling{Temperature: 1, Presence: 1.5}},
	{Sampling: device.Sampling{Temperature: 1, Repetition: 0.8, Frequency: -0.3}, flat: true},
	{Sampling: device.Sampling{Temperature: 0.9, Repetition: 1.3, Frequency: 0.4, Presence: 0.6, MinP: 0.02, TopK: 30, TopP: 0.85}, biased: true},
}

// sampler is the reference's idea of one slot. Its logits stay the same from
// step to step, so that its history is of the tokens that matter.
type sampler struct {
	device.Sampling
	logits []float32
	ranked []int // The tokens, likeliest first.
	prompt map[int]bool
	counts map[int]int // Of the output.
	mask   device.Mask // Of the step, or nil.
}

func (r *rig) newSampler(rule rule) *sampler {
	s := &sampler{Sampling: rule.Sampling, logits: r.normal(1, r.model.Vocab, 0, 3, dtype.Float32).data}
	if s.Repetition == 0 {
		s.Repetition = 1
	}
	if s.TopP == 0 {
		s.TopP = 1
	}
	for i, logit := range s.logits {
		if rule.flat {
			s.logits[i] = logit / 10
		} else if rule.tied { // Even the greatest, and all are negative.
			s.logits[i] = min(float32(math.Round(float64(logit))), float32(math.Round(math.Log(float64(len(s.logits)))))-2) - 20
		}
	}
	s.ranked = byLikelihood(s.logits)
	if rule.biased {
		forbid := float32(math.Inf(-1))
		s.Bias = []device.Bias{{Token: s.ranked[0], Value: forbid}, {Token: s.ranked[2], Value: -1}, {Token: s.ranked[9], Value: 3}}
		for _, token := range s.ranked[10:min(310, len(s.ranked))] {
			s.Bias = append(s.Bias, device.Bias{Token: token, Value: []float32{forbid, 1}[token%2]})
		}
	}
	return s
}

// restart gives the slot a new history, mostly of likely tokens.
func (r *rig) restart(s *sampler, slot int) device.History {
	h := device.History{Slot: slot}
	s.prompt, s.counts = map[int]bool{}, map[int]int{}
	for range r.random.IntN(3) * 5 {
		prompt, output := s.ranked[r.random.IntN(12)], s.ranked[r.random.IntN(12)]
		h.Prompt, h.Output = append(h.Prompt, prompt, r.random.IntN(r.model.Vocab)), append(h.Output, output)
		s.counts[output]++
	}
	for _, token := range h.Prompt {
		s.prompt[token] = true
	}
	return h
}

func testSample(r *rig, masked bool) {
	r.ready()
	samplers := make([]*sampler, sized(r.suite, len(rules), 2*len(rules)))
	for slot := range samplers {
		samplers[slot] = r.newSampler(rules[slot%len(rules)])
	}
	all := len(samplers)
	for step, n := range []int{1, 1, 1, 5, 9, 9, all, all, all, all, 17, all, all} {
		// The last step is a prefill, which scores as well.
		lengths := slices.Repeat([]int{1}, n)
		if step == 12 {
			lengths[0] = r.plan.MaxTokens/2 - n
		}
		batch, of := r.batch(lengths...), []*sampler{}
		for i, slot := range r.random.Perm(all)[:n] {
			s := samplers[slot]
			batch.Seqs[i].Slot, batch.Outputs[i].Slot, batch.Outputs[i].Sampling = slot, slot, s.Sampling
			if s.Penalized() && (s.counts == nil || step == 9) {
				batch.Histories = append(batch.Histories, r.restart(s, slot))
			}
			if s.mask = nil; masked && step != 7 && (n == 1 || r.random.IntN(5) > 0) {
				s.mask, batch.Outputs[i].Masked = r.newMask(s), true
			}
			of = append(of, s)
		}
		for row := range lengths[0] - 1 {
			s := samplers[row%all]
			target := []int{s.ranked[row%10], r.random.IntN(r.model.Vocab)}[row%2]
			batch.Outputs = slices.Insert(batch.Outputs, row, device.Output{Row: row, Score: true, Target: target})
			of = slices.Insert(of, row, s)
		}
		r.sampleStep(batch, of, step%3 != 0 || step == 12)
	}
}

// sampleStep runs a batch whose outputs have the logits of the given samplers.
func (r *rig) sampleStep(batch *device.Batch, of []*sampler, logprobs bool) {
	odds := make([]odds, len(of))
	parallel(len(of), func(i int) {
		if !batch.Outputs[i].Score {
			odds[i] = of[i].odds()
		}
	})
	var masks []device.Mask
	for i := range batch.Outputs {
		out := &batch.Outputs[i]
		if out.Masked {
			masks = append(masks, of[i].mask)
		}
		if logprobs && (out.Score || r.random.IntN(3) > 0) {
			out.Logprobs, out.Top = true, min([]int{0, 1, 5, device.MaxTop}[r.random.IntN(4)], r.model.Vocab)
		}
		if !out.Score {
			out.Sampling.Draw = odds[i].aim(r.random)
		}
	}
	r.write(r.logits, compute(len(of), r.model.Vocab, func(i int, row []float32) { copy(row, of[i].logits) }))

	for i, result := range r.step(batch, masks...) {
		out, s := batch.Outputs[i], of[i]
		op := "Sample with Score"
		if !out.Score {
			shown := s.Sampling
			shown.Bias = shown.Bias[:min(len(shown.Bias), 1)]
			op = fmt.Sprintf("Sample with %+v", shown)
		}
		switch {
		case result.Token < 0 || result.Token >= r.model.Vocab:
			r.fail(op, batch, "output %d: token %d is outside the vocabulary", i, result.Token)
			continue
		case out.Score && result.Token != out.Target:
			r.fail(op, batch, "output %d: token %d, want the target, %d", i, result.Token, out.Target)
		case !out.Score:
			if err := odds[i].allow(result.Token, out.Sampling.Draw); err != nil {
				r.fail(op, batch, "output %d: %v", i, err)
			}
		}
		if err := s.checkLogprobs(odds[i], r.mode, out, result); err != nil {
			r.fail("The logprobs of "+op, batch, "output %d: %v", i, err)
		}
		if !out.Score && s.Penalized() {
			s.counts[result.Token]++
		}
	}
}

func (s *sampler) checkLogprobs(o odds, mode device.LogprobsMode, out device.Output, got device.Result) error {
	if !out.Logprobs {
		return nil
	}
	if mode.Processed && !out.Score {
		return s.checkProcessed(o, mode, out, got)
	}
	total, rank := 0.0, 1
	for _, logit := range s.logits {
		if total += math.Exp(float64(logit)); logit > s.logits[got.Token] {
			rank++
		}
	}
	if mode.Logits {
		total = 1
	}
	if got.Rank != rank {
		return fmt.Errorf("token %d has rank %d, want %d", got.Token, got.Rank, rank)
	}
	var top []int
	for _, c := range append(slices.Clone(got.Top), device.Candidate{Token: got.Token, Logprob: got.Logprob}) {
		if top = append(top, c.Token); c.Token < 0 || c.Token >= len(s.logits) {
			continue
		}
		if want := float64(s.logits[c.Token]) - math.Log(total); !(math.Abs(float64(c.Logprob)-want) < 2e-5) {
			return fmt.Errorf("token %d has logprob %g, want %g", c.Token, c.Logprob, want)
		}
	}
	if top = top[:len(got.Top)]; !slices.Equal(top, s.ranked[:out.Top]) {
		return fmt.Errorf("the likeliest are %v, want %v", top, s.ranked[:out.Top])
	}
	return nil
}
