package engine

import (
	"math"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/options"
)

// The default mode, which other tests hold to transformers, is the reference for the rest.
func TestLogprobsModes(t *testing.T) {
	model, on := tiny(t), chosenDevice(t)
	const temperature, kept = 0.5, 3
	run := func(mode string) (sampled, scored device.Result) {
		opts := options.Options{LogprobsMode: mode, MaxModelLen: 64, MaxNumSeqs: 2}
		if on.Kind != host.Kind {
			opts.DType = "bfloat16"
		}
		reply := generate(t, startEngine(t, configure(t, model, on, opts)), Request{
			Prompt: []int{5, 6}, MaxTokens: 1, Seed: new(uint64(1)), Logprobs: new(kept + 1), PromptLogprobs: new(0),
			Sampling: device.Sampling{Temperature: temperature, TopK: kept},
		})[0]
		return reply.Tokens[0], reply.PromptLogprobs[0]
	}
	near := func(what string, got float32, want float64) {
		if float64(got) != want && !(math.Abs(float64(got)-want) < 1e-4) {
			t.Errorf("%s is %v, want %v", what, got, want)
		}
	}
	raw, rawScore := run("raw_logprobs")
	logits, logitScore := run("raw_logits")
	processed, processedScore := run("processed_logprobs")
	scaled, scaledScore := run("processed_logits")

	total, shift := 0.0, float64(logits.Logprob-raw.Logprob)
	for _, c := range raw.Top[:kept] {
		total += math.Exp(float64(c.Logprob) / temperature)
	}
	if shift < 1 || processed.Token != raw.Token || scaled.Token != raw.Token {
		t.Errorf("the modes give %+v, %+v, %+v and %+v", raw, logits, processed, scaled)
	}
	for i, c := range raw.Top {
		logprob, dropped := float64(c.Logprob), 0.0
		if i == kept {
			dropped = math.Inf(-1)
		}
		near("a raw logit", logits.Top[i].Logprob, logprob+shift)
		near("a processed logprob", processed.Top[i].Logprob, logprob/temperature-math.Log(total)+dropped)
		near("a processed logit", scaled.Top[i].Logprob, (logprob+shift)/temperature+dropped)
	}
	near("a prompt's processed logprob", processedScore.Logprob, float64(rawScore.Logprob))
	near("a prompt's processed logit", scaledScore.Logprob, float64(logitScore.Logprob))
}

func TestPriorityCountsOnlyUnderItsPolicy(t *testing.T) {
	model := tiny(t)
	long := Request{Prompt: []int{5, 6}, MaxTokens: 100, Priority: 1}
	var replies [][]device.Result
	for policy, overtakes := range map[string]bool{"fcfs": false, "priority": true} {
		e := startEngine(t, configure(t, model, host, options.Options{SchedulingPolicy: policy, MaxNumSeqs: 1}))
		// The long request can't get past its third token until the urgent one is in the inbox.
		gate := &gatedConstraint{reached: make(chan struct{}), open: make(chan struct{})}
		long.Constraint = gate
		slow, err := e.Submit(long)
		must(t, err)
		<-gate.reached
		urgent, err := e.Submit(Request{Prompt: []int{7}, MaxTokens: 2})
		close(gate.open)
		must(t, err)
		_, err = readAll(t, urgent[0])
		must(t, err)
		reply, err := readAll(t, slow[0])
		must(t, err)
		if replies = append(replies, reply.Tokens); e.Stats().Preemptions > 0 != overtakes {
			t.Errorf("%s: %d preemptions", policy, e.Stats().Preemptions)
		}
	}
	for i := range long.MaxTokens {
		if replies[0][i].Token != replies[1][i].Token {
			t.Fatalf("being preempted changed token %d", i)
		}
	}
}

// gatedConstraint allows any token, but holds the loop after the third until open is closed.
type gatedConstraint struct {
	tokens        int
	reached, open chan struct{}
}

func (*gatedConstraint) Restrict([]uint32) {}

func (g *gatedConstraint) Advance(int) error {
	if g.tokens++; g.tokens == 3 {
		close(g.reached)
		<-g.open
	}
	return nil
}
