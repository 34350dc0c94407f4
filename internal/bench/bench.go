// Package bench times a model as its users meet it: through the Go library, the
// run command and the server. Prompts are random tokens, so none is cached.
package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hotseat/hotseat"
)

// Load is some requests of one shape, all sent at once.
type Load struct{ Requests, In, Out int }

func (l Load) String() string { return fmt.Sprintf("%d x %d in, %d out", l.Requests, l.In, l.Out) }

// ParseLoad reads a load such as 256x2048/128.
func ParseLoad(text string) (l Load, err error) {
	_, _ = fmt.Sscanf(text, "%dx%d/%d", &l.Requests, &l.In, &l.Out)
	if min(l.Requests, l.In, l.Out-1) < 1 || text != fmt.Sprintf("%dx%d/%d", l.Requests, l.In, l.Out) {
		return l, fmt.Errorf("%q isn't a load: give REQUESTSxIN/OUT, such as 256x2048/128, with OUT at least 2", text)
	}
	return l, nil
}

func (l Load) prompts(vocab int) [][]int {
	prompts := make([][]int, l.Requests)
	for i := range prompts {
		prompts[i] = make([]int, l.In)
		for j := range prompts[i] {
			prompts[i][j] = rand.IntN(vocab)
		}
	}
	return prompts
}

// rate gives output tokens a second, if there were as many as the load asked for.
func (l Load) rate(tokens int, took time.Duration) (float64, error) {
	if want := l.Requests * l.Out; tokens != want {
		return 0, fmt.Errorf("%s gave %d tokens, not %d", l, tokens, want)
	}
	return float64(tokens) / took.Seconds(), nil
}

// Greedy takes the likeliest token.
func Greedy() hotseat.SamplingParams { return hotseat.SamplingParams{Temperature: new(0.0)} }

// Sampled is a usual setting for chat, which needs the whole distribution.
func Sampled() hotseat.SamplingParams {
	return hotseat.SamplingParams{Temperature: new(0.8), TopP: new(0.95)}
}

// Decode gives one stream's tokens a second, from its first token to its last.
func Decode(ctx context.Context, llm *hotseat.LLM, vocab int, l Load, params hotseat.SamplingParams) (float64, error) {
	params.MaxTokens, params.IgnoreEOS = l.Out, true
	var (
		first time.Time
		later int
	)
	for piece, err := range llm.StreamFromTokens(ctx, l.prompts(vocab)[0], params) {
		switch {
		case err != nil:
			return 0, err
		case !first.IsZero():
			later += len(piece.TokenIDs)
		case len(piece.TokenIDs) > 0:
			first = time.Now()
		}
	}
	if later == 0 {
		return 0, fmt.Errorf("%s came in one piece: ask for more tokens", l)
	}
	return float64(later) / time.Since(first).Seconds(), nil
}

// Offline gives output tokens a second for a load in one call, its prompts' time included.
func Offline(ctx context.Context, llm *hotseat.LLM, vocab int, l Load, params hotseat.SamplingParams) (float64, error) {
	prompts := l.prompts(vocab)
	params.MaxTokens, params.IgnoreEOS = l.Out, true
	start := time.Now()
	outputs, err := llm.GenerateFromTokens(ctx, prompts, params)
	if err != nil {
		return 0, err
	}
	tokens := 0
	for _, output := range outputs {
		tokens += len(output.TokenIDs)
	}
	return l.rate(tokens, time.Since(start))
}

// Median repeats a measurement.
func Median(runs int, measure func() (float64, error)) (_ float64, err error) {
	values := make([]float64, runs)
	for i := range values {
		if values[i], err = measure(); err != nil {
			return 0, err
		}
	}
	return median(values), nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
