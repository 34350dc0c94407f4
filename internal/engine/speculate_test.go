package engine

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/sched"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

var eager = options.Speculation{Method: options.NGram, Tokens: 5, LookupMin: 1, LookupMax: 3}

// An oracle drafts from sequences that are known already, since a random model's text seldom
// repeats. About one guess in five is wrong, and it always claims to be sure.
type oracle [][]int

func oracleOf(requests []Request, replies []Update) func() drafter {
	var o oracle
	for i := range requests {
		o = append(o, slices.Concat(requests[i].Prompt, ids(replies[i].Tokens)))
	}
	return func() drafter { return o }
}

func (oracle) odds(int) float64 { return 1 }

func (o oracle) propose(tokens []int, unknown int, draft []int) []int {
	known := slices.IndexFunc(o, func(whole []int) bool { return len(whole) >= len(tokens) && slices.Equal(whole[:len(tokens)], tokens) })
	if known < 0 || len(tokens)%7 == 0 { // Steps without a draft then overlap with those that have one.
		return nil
	}
	for i := range draft {
		position := len(tokens) + unknown + i
		if draft[i] = o[known][position%len(o[known])]; mix(uint64(len(tokens)), position)%5 == 0 {
			draft[i] ^= 1
		}
	}
	return draft
}

// checkDrafted wants some drafts to have been accepted whole, and some to have failed at each place.
func checkDrafted(t *testing.T, s DraftStats) {
	t.Helper()
	reached := append([]int64{s.Drafts}, s.Accepted[:eager.Tokens+1]...)
	for place := range eager.Tokens + 1 {
		if reached[place] <= reached[place+1] {
			t.Fatalf("the run didn't test drafts as it should: %+v", s)
		}
	}
}

// draftable is long replies that no constraint keeps from drafting, under each kind of sampling, with several choices and adapters.
func draftable(adapters []*hf.Adapter) (requests []Request) {
	for i, r := range workload()[:5] {
		r.Constraint, r.Allowed, r.Adapter = nil, nil, adapters[i%len(adapters)]
		r.MaxTokens, r.MinTokens, r.Stop = 220, 200, prompt(20)
		requests = append(requests, r)
	}
	choice := requests[3]
	choice.Seed = new(uint64(1))
	return append(requests, choice)
}

func TestDraftsChangeNoReplyUnderPreemptionOrAcrossMachines(t *testing.T) {
	model := hftest.RecurrentMixture()
	model.MaxPositions = 512
	manifest := open(t, hf.Source{Model: hftest.Write(t, model)})
	requests := draftable(someAdapters(t, manifest)[:2])
	opts := options.Options{MaxNumSeqs: 4, MaxNumBatchedTokens: 40, EnableLoRA: true, MaxLoRARank: 20}
	want := generate(t, startEngine(t, configure(t, manifest, host, opts)), requests...)

	opts.Speculation = eager
	config := configure(t, manifest, host, opts)
	config.Plan.Caches[0].Blocks, config.newDrafter = 30, oracleOf(requests, want)
	e := startEngine(t, config)
	sameReplies(t, generate(t, e, requests...), want, true)
	if checkDrafted(t, e.Stats().Drafting); e.Stats().Preemptions == 0 {
		t.Error("nothing was preempted")
	}

	opts.TensorParallelSize = 4
	config = configure(t, manifest, host, opts)
	config.newDrafter = oracleOf(requests, want)
	c := startCluster(t, config)
	sameReplies(t, generate(t, c.engine, requests[3]), want[3:], false)
	checkDrafted(t, c.engine.Stats().Drafting)
	generate(t, c.engine, Request{Prompt: prompt(1), MaxTokens: 1}) // No step is in flight after this one.
	must(t, c.engine.Close())
	for i, follower := range c.followers {
		must(t, errors.Join(c.orders[i].Close(), follower.wait(t.Context())))
	}
}

// A GPU rounds differently in a step of more rows, and a sample may then go another way. So the reference scores the reply itself.
func TestDraftedRepliesHaveThePlainLogprobsOnAnyDevice(t *testing.T) {
	on := chosenDevice(t)
	for name, model := range map[string]hftest.Model{"llama": {Heads: 4, KVHeads: 2, MaxPositions: 256}, "recurrent": hftest.RecurrentMixture()} {
		t.Run(name, func(t *testing.T) {
			manifest := open(t, hf.Source{Model: hftest.Write(t, model)})
			e := startCounted(t, configure(t, manifest, on, options.Options{DType: dtypesOn(on)[0], MaxNumSeqs: 4, MaxModelLen: 128, Speculation: eager}))
			// The penalty takes these tokens in turn, so the text repeats until the logits break the tie.
			r := Request{Prompt: prompt(20), MaxTokens: 60, Logprobs: new(0), Sampling: device.Sampling{Frequency: 100}}
			for token := range 5 {
				r.Sampling.Bias = append(r.Sampling.Bias, device.Bias{Token: token, Value: 1e4 + 15*float32(token)})
			}
			other := Request{Prompt: prompt(30), MaxTokens: 60, Logprobs: new(0), Sampling: device.Sampling{Temperature: 1}, Allowed: []int{7, 8}}
			for i, got := range generate(t, e, r, other) {
				own := []Request{r, other}[i].Prompt
				scored := generate(t, e, Request{Prompt: slices.Concat(own, ids(got.Tokens)), PromptLogprobs: new(0)})[0].PromptLogprobs
				if _, mean := deviation(t, got.Tokens, logprobs(scored[len(own)-1:])); mean > 0.05 {
					t.Errorf("request %d has other logprobs, by %g on average", i, mean)
				}
			}
			if s := e.Stats().Drafting; s.Accepted[1] == 0 {
				t.Errorf("the run didn't test drafts as it should: %+v", s)
			}
		})
	}
}

func TestNGramGuessesWhatFollowedTheLongestMatch(t *testing.T) {
	for _, c := range []struct {
		texts       []string // The sequence, each time that it is asked.
		least, most int
		unknown     int
		want        string
	}{
		{[]string{"abcdefgab"}, 2, 2, 0, "cdef"},
		{[]string{"abcdefgab"}, 2, 2, 1, "defg"},
		{[]string{"abcdefgab"}, 3, 5, 0, ""},
		{[]string{"a"}, 1, 1, 0, ""},
		{[]string{"xbc1234abc5678abc"}, 2, 3, 0, "5678"},
		{[]string{"xbc1234abc5678abc"}, 2, 2, 0, "1234"},
		{[]string{"xyababa"}, 3, 3, 0, "baba"},
		{[]string{"aaa"}, 2, 2, 1, "aaaa"},
		// It stays with a match that holds, and after an edit looks on from there.
		{[]string{"ab1234cdab5678;cd", "ab1234cdab5678;cdab"}, 2, 2, 0, "5678"},
		{[]string{"ab1234cd!ab5678;cd", "ab1234cd!ab5678;cd?ab"}, 2, 2, 0, "5678"},
	} {
		n, got := newNGram(c.least, c.most), ""
		for _, text := range c.texts {
			var tokens []int
			for _, letter := range text {
				tokens = append(tokens, int(letter))
			}
			got = ""
			for _, token := range n.propose(tokens, c.unknown, make([]int, 4)) {
				got += string(rune(token))
			}
		}
		if got != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}

// guessesFor feeds sequences a text, a token a step, and counts the guesses that the scheduler gets for each part of it.
func guessesFor(kind plan.Kind, seqs int, parts ...[]int) (guesses []int) {
	config := Config{
		Plan:    plan.Plan{MaxSeqs: 128, MaxGuesses: 96, Ranks: []plan.Rank{{Device: plan.Device{Kind: kind}}}},
		Options: options.Options{Speculation: eager},
	}
	s, scheduler := newSpeculator(config), sched.New(sched.Config{})
	latest := &step{batch: device.Batch{Seqs: make([]device.Seq, seqs), Outputs: make([]device.Output, seqs)}}
	for range seqs {
		latest.owners = append(latest.owners, new(requestState))
	}
	for _, part := range parts {
		count := 0
		for _, token := range part {
			for _, state := range latest.owners {
				state.seq.Tokens = append(state.seq.Tokens, token)
			}
			s.watch(latest)
			s.offer(scheduler, 0)
			count += len(latest.owners[0].draft)
		}
		guesses = append(guesses, count)
	}
	return guesses
}

func TestSpeculationTurnsDownWhenDraftsMissOrTheBatchIsLarge(t *testing.T) {
	r, noise := rand.New(rand.NewPCG(1, 1)), make([]int, 400)
	for i := range noise {
		noise[i] = r.IntN(40) // Almost every token has a match, and almost every guess is wrong.
	}
	// At worst, each wrong guess costs its row and a wait, in steps.
	wasted := func(guesses int, kind plan.Kind) float64 {
		return float64(guesses) * (waitCost + 1/float64(kind.EvenRows()))
	}
	for _, kind := range []plan.Kind{plan.CPU, plan.CUDA} {
		if got := guessesFor(kind, 1, noise[:100], noise[100:], noise[:100]); wasted(got[1], kind) > 0.03*300 || got[2] < 400 {
			t.Errorf("%s: %d guesses in 300 steps of noise, and %d in 100 that repeat it", kind, got[1], got[2])
		}
	}
	repeats := func(kind plan.Kind, seqs int) int { return guessesFor(kind, seqs, noise[:20], noise[:20])[1] }
	if one, many := repeats(plan.CPU, 1), repeats(plan.CPU, 12); many >= one || repeats(plan.CUDA, 12) <= many || repeats(plan.CUDA, 97) > 0 {
		t.Errorf("a sequence gets %d guesses alone on the CPU, and %d among 12. On a GPU, %d among 12 and %d among 97",
			one, many, repeats(plan.CUDA, 12), repeats(plan.CUDA, 97))
	}
}
