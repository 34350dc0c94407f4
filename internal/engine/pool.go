package engine

import (
	"errors"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/sched"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

var errNotFinite = errors.New("the model's output for this input is not finite: if it runs in float16, try the dtype bfloat16")

// newPooledState makes the state of a request for a vector. To the scheduler, that is a
// reply of one token: every position is computed, and the last chunk has an output.
func newPooledState(r *Request, limits Limits, kind arch.PoolingKind) *requestState {
	state := &requestState{
		seq:     sched.Seq{Tokens: slices.Clone(r.Prompt), Limit: len(r.Prompt) + 1, Salt: r.CacheSalt, Certain: true, Fresh: kind != arch.LastToken},
		prompt:  len(r.Prompt),
		pooling: kind,
		sample:  device.Output{Sampling: device.Sampling{Repetition: 1, TopP: 1}},
	}
	if limits.TokenTypes > 1 {
		state.tokenTypes = slices.Clone(r.TokenTypes)
	}
	return state
}

// poolAt gives the output for the vector of a prompt whose last token is in that row.
// A model that has a head too samples a token there, which is dropped.
func (state *requestState) poolAt(row, slot int) device.Output {
	if state.pooling == arch.FirstToken { // Only an encoder pools so, and its prompts are whole.
		row -= state.prompt - 1
	}
	return device.Output{Row: row, Slot: slot, Sampling: state.sample.Sampling}
}

// padTypes gives a batch's token types zeros up to so many.
func padTypes(types []int, length int) []int { return append(types, make([]int, length-len(types))...) }

// recordVector ends a request with its vector, of which the device will reuse its own copy.
func (l *loop) recordVector(state *requestState, vector []float32) {
	l.totals.PromptTokens += int64(state.prompt)
	if slices.ContainsFunc(vector, func(v float32) bool { return v != v || math.IsInf(float64(v), 0) }) {
		l.fail(state, errNotFinite)
		return
	}
	state.stream.begin(state.started, state.seq.Cached(), nil)
	l.end(state)
	l.news = append(l.news, news{state: state, vector: slices.Clone(vector), finish: Pooled})
}
