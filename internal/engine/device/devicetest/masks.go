package devicetest

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
)

// masks tests every sampling rule under masks, beside outputs that have none.
func (s suite) masks(t *testing.T) {
	s.each(t, s.vocabularies(), func(r *rig) {
		testSample(r, true)
		testMasksOfNoNumbers(r)
		testMasksOutOfOrder(r)
	})
}

func (r *rig) maskOf(tokens ...int) device.Mask {
	mask := make(device.Mask, layout.MaskWords(r.model.Vocab))
	for _, token := range tokens {
		mask[token/32] |= 1 << (token % 32)
	}
	return mask
}

// newMask gives a mask of one of several kinds. It always allows a token that the sampler's bias doesn't forbid.
func (r *rig) newMask(s *sampler) device.Mask {
	vocab, share := r.model.Vocab, r.shares[r.random.IntN(len(r.shares))]
	var tokens []int
	switch r.random.IntN(6) {
	case 0: // All but the likeliest.
		tokens = slices.Clone(s.ranked[3:])
	case 1: // A random half.
		tokens = r.random.Perm(vocab)[:vocab/2]
	case 2: // Fewer than most values of top-k.
		tokens = r.random.Perm(vocab)[:2]
	case 3: // One rank's share, so that the others have nothing to offer.
		for token := range share.Len {
			tokens = append(tokens, share.Start+token)
		}
	case 4: // The ends of the vocabulary.
		tokens = []int{0, vocab - 1}
	}
	forbidden := func(token int) bool {
		return slices.Contains(s.Bias, device.Bias{Token: token, Value: float32(math.Inf(-1))})
	}
	for !slices.ContainsFunc(tokens, func(token int) bool { return !forbidden(token) }) {
		tokens = append(tokens, r.random.IntN(vocab))
	}
	return r.maskOf(tokens...)
}

// testMasksOfNoNumbers wants an allowed token even where only forbidden ones have a usable logit.
func testMasksOfNoNumbers(r *rig) {
	batch, allowed := r.batch(1, 1, 1, 1), []int{5, r.model.Vocab - 2}
	var masks []device.Mask
	for i := range batch.Outputs {
		batch.Outputs[i].Masked, batch.Outputs[i].Sampling.Temperature = true, float32(i/2)
		masks = append(masks, r.maskOf(allowed...))
	}
	r.write(r.logits, compute(len(masks), r.model.Vocab, func(i int, row []float32) {
		for _, token := range allowed {
			row[token] = float32([]float64{math.Inf(-1), math.NaN()}[i%2])
		}
	}))
	for i, result := range r.step(batch, masks...) {
		if !slices.Contains(allowed, result.Token) {
			r.fail("Sample with a mask", batch, "output %d: token %d, want one of %v", i, result.Token, allowed)
		}
	}
}

// testMasksOutOfOrder wants an error for each call that would wait for ever. It leaves a step without its masks, for Close.
func testMasksOutOfOrder(r *rig) {
	want := func(call string, got, want error) {
		if !errors.Is(got, want) {
			r.t.Errorf("%s gave %v, want %v", call, got, want)
		}
	}
	want("ApplyMasks with no step", r.group.ApplyMasks(), device.ErrMasksNotDue)
	plain, masked := r.batch(1), r.batch(1)
	masked.Outputs[0].Masked = true
	r.submit(plain)
	r.submit(masked)
	want("ApplyMasks before the earlier step's Collect", r.group.ApplyMasks(), device.ErrMasksNotDue)
	r.collect(plain)
	want("Submit before ApplyMasks", r.group.Submit(plain, r.forward), device.ErrMasksDue)
	_, err := r.group.Collect(r.t.Context())
	want("Collect before ApplyMasks", err, device.ErrMasksDue)
}
