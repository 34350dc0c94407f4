package library

import (
	"context"
	"errors"
	"math"
	"net/http"
	"reflect"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/openai"
)

func sizes(b Batch, contextLen int) (prompts []int) {
	for start, end := range b.split(contextLen) {
		prompts = append(prompts, end-start)
	}
	return prompts
}

func TestABatchIsSplitAtWhicheverLimitComesFirst(t *testing.T) {
	short := func(n int) []int { return slices.Repeat([]int{2}, n) }
	for name, c := range map[string]struct {
		params      openai.Params
		sizes, want []int
	}{
		"no prompts":     {openai.Params{}, nil, nil},
		"within all":     {openai.Params{}, short(20_000), []int{20_000}},
		"choices":        {openai.Params{N: new(10_000)}, short(7), []int{3, 3, 1}},
		"a huge prompt":  {openai.Params{}, []int{1, 1, 1 << 25, 1}, []int{2, 1, 1}},
		"allowed tokens": {openai.Params{AllowedTokenIDs: make([]int, 1<<14-4)}, short(1500), []int{1024, 476}},
		// Each of these prompts has 21 scores of 64 bytes at 40,000 positions, which is 51 MiB.
		"scored prompts": {openai.Params{PromptLogprobs: new(20)}, slices.Repeat([]int{50_000}, 5), []int{2, 2, 1}},
		"scored replies": {openai.Params{OutputLogprobs: new(20), MaxTokens: openai.Unlimited()}, short(5), []int{2, 2, 1}},
		"a stream":       {openai.Params{OutputLogprobs: new(20), MaxTokens: openai.Unlimited(), Stream: true}, short(20), []int{14, 6}},
		"a bad n":        {openai.Params{N: new(math.MaxInt)}, short(3), []int{2, 1}},
	} {
		if got := sizes(Batch{Request: &openai.CompletionRequest{Params: c.params}, Sizes: c.sizes}, 40_000); !slices.Equal(got, c.want) {
			t.Errorf("%s: the requests have %v prompts, want %v", name, got, c.want)
		}
	}
}

func TestARefusalCountsPromptsFromTheStartOfTheBatch(t *testing.T) {
	m := New(fleet.Config{}).Add("model")
	defer m.Close()
	empty := openai.Invalid("prompt", "raise %s", fault.Option("max_model_len"))
	b := Batch{Request: &openai.CompletionRequest{Params: openai.Params{N: new(10_000)}}, Sizes: make([]int, 7)} // Requests of 3, 3 and 1.
	for _, c := range []struct {
		start int
		err   error
		want  Failure
	}{
		{3, fault.AtPrompt(2, empty), Failure{Kind: fault.BadRequest, Message: "prompt[5]: raise max_model_len", Param: "prompt"}},
		{6, empty, Failure{Kind: fault.BadRequest, Message: "prompt[6]: raise max_model_len", Param: "prompt"}},
		{3, empty, Failure{Kind: fault.BadRequest, Message: "raise max_model_len", Param: "prompt"}},
		{6, openai.Errorf(http.StatusInternalServerError, "it died"), Failure{Message: "it died"}},
	} {
		err := m.Run(t.Context(), b, func(_ context.Context, start, _ int) error {
			if start == c.start {
				return c.err
			}
			return nil
		})
		if got := Classify(err, func(m fault.Mention) string { return m.Key }); !reflect.DeepEqual(got, c.want) {
			t.Errorf("got %+v, want %+v", got, c.want)
		}
	}
}

func TestANameIsNumberedOnlyWhileItIsTaken(t *testing.T) {
	l := New(fleet.Config{})
	first, second := l.Add("model"), l.Add("model")
	first.Close()
	if third := l.Add("model"); second.App != "model#2" || third.App != "model" {
		t.Errorf("the names are %q and %q", second.App, third.App)
	}
	if err := first.Call(t.Context(), nil); !errors.Is(err, ErrClosed) {
		t.Errorf("a call on the closed model gives %v", err)
	}
}
