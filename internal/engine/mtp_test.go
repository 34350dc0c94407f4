package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

var byHead = options.Speculation{Method: options.MTP, Tokens: 3}

// A headSpy stands between an engine and its devices while one sequence runs, and checks the logits of each draft's last
// guess. It has the model verify the true tokens in place of the guesses, so any number of them can be accepted.
type headSpy struct {
	device.Group
	t       *testing.T
	want    hftest.MTPReference
	ranks   []*spiedRank
	flying  []*device.Batch
	checked int
}

// A spiedRank gives its predictor logits of its own, which the model's then don't overwrite.
type spiedRank struct {
	device.Rank
	t *testing.T
	device.Predictor
}

func (r *spiedRank) Predict(p device.Predictor) {
	var err error
	if p.Logits, err = r.Buffer(layout.PerOutput, p.Tokens.Len, layout.Wide); err != nil {
		r.t.Error(err)
	}
	r.Predictor = p
	r.Rank.Predict(p)
}

func (s *headSpy) Ranks() (ranks []device.Rank) {
	for _, rank := range s.Group.Ranks() {
		s.ranks = append(s.ranks, &spiedRank{Rank: rank, t: s.t})
		ranks = append(ranks, s.ranks[len(s.ranks)-1])
	}
	return ranks
}

func (s *headSpy) Submit(b *device.Batch, forward func(int, device.Ops)) error {
	if s.flying = append(s.flying, b); b.DraftVocab > 0 {
		copy(b.Tokens[1:], s.want.Greedy[b.Seqs[0].Start+1-len(s.want.Prompt):])
	}
	return s.Group.Submit(b, forward)
}

func (s *headSpy) Collect(ctx context.Context) ([]device.Result, error) {
	results, err := s.Group.Collect(ctx)
	b := s.flying[0]
	if s.flying = s.flying[1:]; err == nil && b.DraftVocab > 0 {
		s.check(b.Seqs[0].Start-len(s.want.Prompt), b.Seqs[0].Draft.Len)
	}
	return results, err
}

func (s *headSpy) check(draft, guesses int) {
	var logits []float32
	for _, r := range s.ranks {
		share := make([]float32, r.Tokens.Len)
		if err := r.Rank.(device.Inspector).Read(share, r.Logits); err != nil {
			s.t.Error(err)
		}
		logits = append(logits, share...)
	}
	if got, want := slices.Index(logits, slices.Max(logits)), s.want.Drafts[draft]; got != want[guesses-1] {
		s.t.Errorf("guess %d of draft %d is %d, want the one in %v", guesses, draft, got, want)
	}
	if guesses < byHead.Tokens {
		return
	}
	worst := 0.0
	for i, want := range s.want.Logits[draft] {
		worst = max(worst, math.Abs(float64(logits[i])-want))
	}
	if s.checked++; !(worst <= 2e-4) {
		s.t.Errorf("draft %d ends in logits that are off by up to %.2g, where 0.0002 is allowed", draft, worst)
	}
}

func TestTheMTPHeadMatchesPyTorch(t *testing.T) {
	references, on := hftest.MTPReferences(t), chosenDevice(t)
	if len(references) == 0 {
		t.Skip("HOTSEAT_TEST_REFERENCES has no base for an MTP head")
	}
	for _, want := range references {
		manifest := open(t, hf.Source{Model: want.Dir, MTP: true})
		for ranks := 1; ranks <= 3; ranks++ {
			t.Run(fmt.Sprintf("%s/%d", want.Name, ranks), func(t *testing.T) {
				parallelOnCPU(t)
				if checkGuesses(t, manifest, want, on, ranks); on.Kind == plan.CPU { // Only the conformance suite can read a GPU's buffers.
					checkHeadLogits(t, manifest, want, ranks)
				}
			})
		}
	}
}

// A steerer has each step with a draft sample the guesses that are expected of it. So it accepts them all only if they are those.
type steerer struct {
	device.Group
	want hftest.MTPReference
}

func (s steerer) Submit(b *device.Batch, forward func(int, device.Ops)) error {
	for i := range b.Seqs[0].Draft.Len {
		b.Outputs[i].Sampling.Bias = []device.Bias{{Token: s.want.Drafts[b.Seqs[0].Start-len(s.want.Prompt)][i], Value: 1e6}}
	}
	return s.Group.Submit(b, forward)
}

func checkGuesses(t *testing.T, manifest *hf.Manifest, want hftest.MTPReference, on plan.Device, ranks int) {
	opts := options.Options{TensorParallelSize: ranks, DType: dtypesOn(on)[0], MaxNumSeqs: 4, MaxModelLen: 256, Speculation: byHead}
	e, err := start(t.Context(), configure(t, manifest, on, opts), func(c device.Config) (device.Group, error) {
		group, err := openDevice(c)
		return steerer{group, want}, err
	})
	must(t, err)
	defer func() { must(t, e.Close()) }()
	for i, draft := range want.Drafts {
		before := e.Stats().Drafting.Accepted
		generate(t, e, Request{Prompt: slices.Concat(want.Prompt, want.Greedy[:i]), MaxTokens: 2 + len(draft)})
		if e.Stats().Drafting.Accepted[len(draft)-1] == before[len(draft)-1] {
			t.Errorf("draft %d isn't %v", i, draft)
		}
	}
}

// checkHeadLogits runs a prompt in chunks, after one that parts from it right at the end of a block, and then again from the prefix cache.
func checkHeadLogits(t *testing.T, manifest *hf.Manifest, want hftest.MTPReference, ranks int) {
	opts := options.Options{TensorParallelSize: ranks, MaxNumSeqs: 4, MaxNumBatchedTokens: 29, MaxModelLen: 256, Speculation: byHead}
	opts.Speculation.Synthetic = options.Synthetic{On: true, Rates: [options.MaxDraft]float64{0.6, 0.4, 0.2}, Given: 3}
	config, spy := configure(t, manifest, host, opts), &headSpy{t: t, want: want}
	for i := range config.Plan.Ranks {
		config.Plan.Ranks[i].Workspace += 1 << 20
	}
	e, err := start(t.Context(), config, func(c device.Config) (_ device.Group, err error) {
		spy.Group, err = openDevice(c)
		return spy, err
	})
	must(t, err)
	defer func() { must(t, e.Close()) }()

	snapshot := (len(want.Prompt) - 8) / layout.BlockSize * layout.BlockSize
	other := slices.Clone(want.Prompt)
	other[snapshot] ^= 1
	generate(t, e, Request{Prompt: other, MaxTokens: 1})
	for _, cached := range []int{0, snapshot, snapshot} {
		got := generate(t, e, Request{Prompt: want.Prompt, MaxTokens: len(want.Greedy)})[0]
		if !slices.Equal(ids(got.Tokens), want.Greedy) || got.CachedTokens != cached {
			t.Errorf("got %v with %d tokens cached, want %v with %d", ids(got.Tokens), got.CachedTokens, want.Greedy, cached)
		}
	}
	if stats := e.Stats().Drafting; spy.checked < 10 || stats.Accepted[2] == 0 || stats.Accepted[0] == stats.Drafts {
		t.Errorf("the run didn't test what it should: %d whole drafts, %+v", spy.checked, stats)
	}
}

// The reference is the same checkpoint without its head.
func TestAnMTPHeadChangesNoReply(t *testing.T) {
	t.Parallel()
	model := hftest.Predictable()
	model.MaxPositions = 512
	dir := hftest.Write(t, model)
	plain, manifest := open(t, hf.Source{Model: dir}), open(t, hf.Source{Model: dir, MTP: true})
	want := generate(t, startEngine(t, configure(t, plain, host, options.Options{})), workload()...)
	for name, opts := range map[string]options.Options{
		"3 at a time": {MaxNumSeqs: 3},
		"3 ranks":     {MaxNumSeqs: 2, MaxNumBatchedTokens: 20, TensorParallelSize: 3},
		"resized":     {MaxNumSeqs: 8, MaxNumBatchedTokens: 64},
	} {
		t.Run(name, func(t *testing.T) {
			launch := startEngine
			if opts.Speculation = byHead; name == "resized" {
				launch = startResizing
			}
			e := launch(t, configure(t, manifest, host, opts))
			sameReplies(t, generate(t, e, workload()...), want, opts.TensorParallelSize == 0)
			if s := e.Stats().Drafting; s.Accepted[0] == s.Drafts || s.Accepted[1] == 0 {
				t.Errorf("the run didn't test drafts as it should: %+v", s)
			}
		})
	}
}

func TestAnMTPHeadDraftsForAdaptersAcrossMachines(t *testing.T) {
	t.Parallel()
	dir := hftest.Write(t, hftest.Predictable())
	plain, manifest := open(t, hf.Source{Model: dir}), open(t, hf.Source{Model: dir, MTP: true})
	requests := withEach(someAdapters(t, plain))
	opts := options.Options{TensorParallelSize: 4, MaxModelLen: 64, MaxNumSeqs: 2, MaxNumBatchedTokens: 50, EnableLoRA: true, MaxLoRAs: 2, MaxLoRARank: 20}
	want := generate(t, startEngine(t, configure(t, plain, host, opts)), requests...)

	opts.Speculation = byHead
	c := startCluster(t, configure(t, manifest, host, opts))
	if sameReplies(t, generate(t, c.engine, requests...), want, true); c.engine.Stats().Drafting.Accepted[0] == 0 {
		t.Error("no guess was accepted")
	}
	generate(t, c.engine, Request{Prompt: prompt(1), MaxTokens: 1}) // No step is in flight after this one.
	must(t, c.engine.Close())
	for i, follower := range c.followers {
		must(t, errors.Join(c.orders[i].Close(), follower.wait(t.Context())))
	}
}

func TestSyntheticAcceptanceHasItsMeanLength(t *testing.T) {
	opts := options.Options{MaxModelLen: 512, Speculation: byHead, Quantization: "fp8", DType: dtypesOn(chosenDevice(t))[0]}
	opts.Speculation.Synthetic = options.Synthetic{On: true, Length: 2.5}
	manifest := open(t, hf.Source{Model: hftest.Write(t, hftest.RecurrentMixture()), LoadFormat: "dummy", Quantization: "fp8", MTP: true})
	e := startEngine(t, configure(t, manifest, chosenDevice(t), opts))
	generate(t, e, Request{Prompt: prompt(5), MaxTokens: 200})
	s := e.Stats().Drafting
	if length := 1 + float64(s.Accepted[0]+s.Accepted[1]+s.Accepted[2])/float64(s.Drafts); math.Abs(length-2.5) > 0.03 || s.Guesses < 3*s.Drafts-3 {
		t.Errorf("a step gave %.2f tokens on average, from %+v", length, s)
	}
}

func TestAHeadThatMissesIsTriedOnlyNowAndThen(t *testing.T) {
	model := hftest.RecurrentMixture()
	model.MTP = true
	e := startEngine(t, configure(t, open(t, hf.Source{Model: hftest.Write(t, model), MTP: true}), host, options.Options{MaxModelLen: 512, Speculation: byHead}))
	generate(t, e, Request{Prompt: prompt(5), MaxTokens: 300})
	if s := e.Stats().Drafting; s.Drafts < 10 || s.Guesses > 40 {
		t.Errorf("300 tokens had %d drafts of %d guesses in all", s.Drafts, s.Guesses)
	}
}

func TestGuessesAreAmongTheTokensThatATextUses(t *testing.T) {
	const vocab = 248320
	text := func(rare, of int) []int { return append(slices.Repeat([]int{of}, rare), make([]int, 128-rare)...) }
	for _, c := range []struct {
		tokens      []int
		vocab, want int
	}{
		{text(0, 0), vocab, 32768},
		{text(2, vocab-1), vocab, 32768},
		{text(8, 50000), vocab, 65536},
		{text(100, 110000), vocab, 131072},
		{text(60, 200000), vocab, vocab},
		{slices.Concat(text(128, 200000), text(0, 0)), vocab, 32768},
		{nil, vocab, 32768},
		{[]int{7}, 300, 300},
	} {
		if got := draftVocab(c.tokens, c.vocab); got != c.want {
			t.Errorf("after %v, got %d, want %d", c.tokens, got, c.want)
		}
	}
}
