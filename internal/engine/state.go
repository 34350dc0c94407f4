package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/sched"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// A requestState is a request in the engine. It shares no memory with the Request, and
// once it is submitted only the loop touches it.
type requestState struct {
	seq    sched.Seq
	prompt int // The prompt's length.
	seed   uint64
	stream *Stream

	adapter *adapter // May be nil.

	sample, score device.Output // What all its outputs of each kind have in common.
	minTokens     int
	earlyBias     []device.Bias
	stop          []int // Sorted.

	pooling    arch.PoolingKind // Empty unless it wants a vector.
	tokenTypes []int            // Nil if all are 0.

	constraints []Constraint // All apply to each token.
	advanced    int          // How many tokens of the reply they have heard.
	maskTime    *maskTime    // Shared by the requests of one Submit.

	drafter drafter // Nil until it is first asked.
	draft   []int   // Its guesses for the step being planned.

	started time.Time       // When it first left the queue.
	scores  []device.Result // Of the prompt, until the first update takes them.
	over    bool            // What the steps in flight compute for it is dropped.
}

func newRequestState(r *Request, vocab, contextLen int) *requestState {
	state := &requestState{
		seq: sched.Seq{
			Limit: len(r.Prompt) + min(r.MaxTokens, contextLen-len(r.Prompt)),
			Score: r.PromptLogprobs != nil,
			Salt:  r.CacheSalt,

			Certain: len(r.Stop) == 0 || r.MinTokens >= r.MaxTokens,
		},
		prompt:    len(r.Prompt),
		sample:    device.Output{Sampling: r.Sampling},
		minTokens: r.MinTokens,
		stop:      slices.Sorted(slices.Values(r.Stop)),
	}
	state.seq.Tokens = append(make([]int, 0, min(state.seq.Limit, state.prompt+headroom)), r.Prompt...)

	s := &state.sample.Sampling
	s.Bias, s.Repetition, s.TopP = slices.Clone(s.Bias), cmp.Or(s.Repetition, 1), cmp.Or(s.TopP, 1)
	if s.TopK >= vocab {
		s.TopK = 0
	}
	if len(r.Allowed) > 0 {
		state.constraints = append(state.constraints, &allowedTokens{ids: slices.Clone(r.Allowed)})
	}
	if r.Constraint != nil {
		state.constraints = append(state.constraints, r.Constraint)
	}
	// A masked request's stop tokens are held off by its masks, which can give way.
	state.sample.Masked, state.earlyBias = len(state.constraints) > 0, s.Bias
	if r.MinTokens > 0 && !state.sample.Masked {
		state.earlyBias = r.earlyBias(vocab)
	}
	if r.Logprobs != nil {
		state.sample.Logprobs, state.sample.Top = true, min(*r.Logprobs, vocab)
	}
	if r.PromptLogprobs != nil {
		state.score = device.Output{Score: true, Logprobs: true, Top: min(*r.PromptLogprobs, vocab)}
	}
	return state
}

// needsSteps is false for a request that wants no token and has none to score.
func (state *requestState) needsSteps() bool {
	return state.seq.Limit > state.prompt || state.seq.Score && state.prompt > 1
}

// sampleAt gives the output that samples the token at a position.
func (state *requestState) sampleAt(position, row, slot int) device.Output {
	out := state.sample
	out.Row, out.Slot = row, slot
	out.Sampling.Draw = float32(mix(state.seed, position)>>40) / (1 << 24)
	if position-state.prompt < state.minTokens {
		out.Sampling.Bias = state.earlyBias
	}
	return out
}

// scoreAt gives the output that scores the prompt's token at a position.
func (state *requestState) scoreAt(position, row int) device.Output {
	out := state.score
	out.Row, out.Target = row, state.seq.Tokens[position]
	return out
}

// finish says whether the latest token is the last. A stop token at the limit is still a stop.
func (state *requestState) finish() Finish {
	if _, stop := slices.BinarySearch(state.stop, state.seq.Tokens[len(state.seq.Tokens)-1]); stop {
		return Stopped
	}
	if len(state.seq.Tokens) == state.seq.Limit {
		return Length
	}
	return Unfinished
}

// mix gives the nth random number of a seed, by SplitMix64. Having no state, it
// can't depend on batching or preemption. The seed is scrambled first so that
// near seeds give unrelated numbers.
func mix(seed uint64, n int) uint64 {
	scramble := func(z uint64) uint64 {
		z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		return z ^ z>>31
	}
	return scramble(scramble(seed) + uint64(n+1)*0x9e3779b97f4a7c15)
}
