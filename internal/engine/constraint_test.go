package engine

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/options"
)

// hashed allows a random half of the tokens, which depends on every token so far. So
// a mask that comes a step late, or goes to another row, or a token heard twice, changes the reply.
type hashed struct{ state uint64 }

func (h *hashed) Advance(token int) error {
	h.state = mix(h.state, token)
	return nil
}

func (h *hashed) Restrict(mask []uint32) {
	for i := range mask {
		mask[i] &= uint32(mix(h.state, -i-1))
	}
}

// checkObeyed follows a reply with the constraint of a request that hasn't been submitted.
func checkObeyed(t *testing.T, request Request, reply Update) {
	t.Helper()
	for i, token := range ids(reply.Tokens) {
		mask := slices.Repeat([]uint32{1<<32 - 1}, token/32+1)
		if c := request.Constraint; c != nil {
			c.Restrict(mask)
			must(t, c.Advance(token))
		}
		early := i < request.MinTokens && slices.Contains(request.Stop, token)
		if early || mask[token/32]>>(token%32)&1 == 0 || request.Allowed != nil && !slices.Contains(request.Allowed, token) {
			t.Fatalf("token %d of a reply is %d, which its request forbids", i, token)
		}
	}
}

// scripted allows the given tokens at each position, and none after them. Its hooks may be nil.
type scripted struct {
	allowed    [][]int
	heard      []int
	onAdvance  func() error
	onRestrict func()
}

func (s *scripted) Advance(token int) error {
	if s.heard = append(s.heard, token); s.onAdvance != nil {
		return s.onAdvance()
	}
	return nil
}

func (s *scripted) Restrict(mask []uint32) {
	if s.onRestrict != nil {
		s.onRestrict()
	}
	for token := range 32 * len(mask) {
		if len(s.heard) >= len(s.allowed) || !slices.Contains(s.allowed[len(s.heard)], token) {
			device.Mask(mask).Forbid(token)
		}
	}
}

func TestHowConstrainedRequestsEnd(t *testing.T) {
	e := startTiny(t, options.Options{})
	plain := Request{Prompt: prompt(5), MaxTokens: 30, Seed: new(uint64(1)), Sampling: device.Sampling{Temperature: 1}}
	alone := generate(t, e, plain)
	twice := [][]int{{8, 9}, {8, 9}}
	for name, test := range map[string]struct {
		request    Request
		constraint scripted
		tokens     []int
		err        string
	}{
		"at a stop token":            {Request{Stop: []int{9}}, scripted{allowed: [][]int{{7}, {8, 9}}}, []int{7, 9}, ""},
		"at min tokens":              {Request{Stop: []int{9, 1 << 30}, MinTokens: 1}, scripted{allowed: twice}, []int{8, 9}, ""},
		"short of min tokens":        {Request{Stop: []int{9}, MinTokens: 5}, scripted{allowed: [][]int{{8, 9}, {9}}}, []int{8, 9}, ""},
		"with no token left":         {Request{}, scripted{allowed: twice}, []int{9, 9}, "after 2 tokens: they allow no token"},
		"against its allowed tokens": {Request{Allowed: []int{7, 8}}, scripted{allowed: [][]int{{8, 9}, {9}}}, []int{8}, "allow no token"},
		"by an error":                {Request{}, scripted{allowed: twice, onAdvance: func() error { return errGone }}, []int{9}, errGone.Error()},
		"by a panic":                 {Request{}, scripted{onRestrict: func() { panic("a bug") }}, nil, "panicked: a bug"},
		"by an error at its last":    {Request{Stop: []int{9}}, scripted{allowed: twice, onAdvance: func() error { return errGone }}, nil, errGone.Error()},
	} {
		r := test.request
		r.Prompt, r.MaxTokens, r.Constraint = prompt(3), 9, &test.constraint
		r.Sampling.Bias = []device.Bias{{Token: 9, Value: 200}, {Token: 8, Value: 100}}
		streams, err := e.Submit(r, plain)
		must(t, err)
		got, err := readAll(t, streams[0])
		if failed := err != nil; !slices.Equal(ids(got.Tokens), test.tokens) || failed != (test.err != "") ||
			failed && !strings.Contains(err.Error(), test.err) || !failed && got.Finish != Stopped {
			t.Errorf("%s: got %v, finish %d and %v", name, ids(got.Tokens), got.Finish, err)
		}
		neighbour, err := readAll(t, streams[1])
		must(t, err)
		sameReplies(t, []Update{neighbour}, alone, true)
	}
	if stats := e.Stats(); stats.Running+stats.Waiting+stats.UsedBlocks > 0 {
		t.Errorf("every request has ended, but %+v", stats)
	}
}

func TestLogprobsIgnoreTheMask(t *testing.T) {
	e := startTiny(t, options.Options{})
	forced := generate(t, e, Request{Prompt: prompt(3), MaxTokens: 2, Logprobs: new(5), Constraint: &scripted{allowed: [][]int{{40}, {41}}}})[0]
	scored := generate(t, e, Request{Prompt: append(prompt(3), 40, 41), PromptLogprobs: new(5)})[0]
	if want := scored.PromptLogprobs[2:]; !reflect.DeepEqual(forced.Tokens, want) {
		t.Errorf("got %v, want %v", forced.Tokens, want)
	}
}

func TestMasksAreComputedWhileTheirStepIsOnTheDevice(t *testing.T) {
	f := &fake{}
	calls := 0
	constraint := &scripted{allowed: slices.Repeat([][]int{{0}}, 20), onRestrict: func() {
		if calls++; f.steps != calls || f.done != calls-1 {
			t.Errorf("mask %d was computed with %d steps submitted and %d collected", calls, f.steps, f.done)
		}
	}}
	generate(t, f.start(t), Request{Prompt: prompt(3), MaxTokens: 20, Constraint: constraint})
	if calls != 20 || f.masked != 20 || len(constraint.heard) != 20 || f.starved != 1 {
		t.Errorf("%d masks for %d steps, after %d tokens; %d steps had none behind them", calls, f.masked, len(constraint.heard), f.starved)
	}
}

func TestCancelingConstrainedRequestsLeavesTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, requests := timed().start(t), distinct(40, 5, 50)
		for i := range requests {
			requests[i].Constraint = &hashed{}
		}
		streams, err := e.Submit(requests...)
		must(t, err)
		for _, stream := range streams[1:] {
			time.Sleep(stepTime / 3)
			stream.Cancel()
		}
		if got, err := readAll(t, streams[0]); len(got.Tokens) != 50 || err != nil {
			t.Errorf("got %d tokens and %v", len(got.Tokens), err)
		}
		if synctest.Wait(); len(e.inbox.open) > 0 {
			t.Errorf("%d streams are still held", len(e.inbox.open))
		}
	})
}

func TestSlowMasksEndTheirOwnRequests(t *testing.T) {
	const tokens = 200
	for name, test := range map[string]struct {
		choices int
		each    time.Duration
		want    error
	}{
		"one that is bearable": {1, 50 * time.Millisecond, nil},
		"one that isn't":       {1, 400 * time.Millisecond, errSlowMasks},
		"too many together":    {1000, 150 * time.Millisecond, errSlowMasks},
	} {
		synctest.Test(t, func(t *testing.T) {
			e, requests, began := timed().start(t), distinct(test.choices, 1, tokens), time.Now()
			for i := range requests {
				requests[i].Constraint = &scripted{allowed: slices.Repeat([][]int{{0}}, tokens), onRestrict: func() { time.Sleep(test.each) }}
			}
			slow, err := e.Submit(requests...)
			must(t, err)
			generate(t, e, Request{Prompt: prompt(3), MaxTokens: tokens, Constraint: &hashed{}})
			if took := time.Since(began); took > 15*time.Second {
				t.Errorf("%s: a neighbour took %v", name, took)
			}
			for _, stream := range slow {
				if _, err := readAll(t, stream); !errors.Is(err, test.want) {
					t.Fatalf("%s: got %v, want %v", name, err, test.want)
				}
			}
		})
	}
}
