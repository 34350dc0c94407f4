// Package engine runs a model: it loads the weights onto the ranks, and steps
// a changing batch of requests through them. It knows tokens, not text.
package engine

import (
	"time"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
)

// Request asks for one continuation of one prompt, or for its pooled vector.
type Request struct {
	Prompt    []int
	MaxTokens int   // 0 only scores the prompt. The context length bounds it too.
	MinTokens int   // Until there are this many, none of Stop can be sampled.
	Stop      []int // Tokens that end it, the model's own end tokens included if they should.

	Sampling device.Sampling // Its Draw is the engine's to set. A Repetition or TopP of 0 means 1.
	Allowed  []int           // If there are any, no other token can be sampled.

	// Constraint, if not nil, restricts each token in turn. It is the engine's from Submit on.
	// Where it leaves only Stop tokens, the request ends, even short of MinTokens. Where it leaves none, the request fails.
	Constraint Constraint

	// Without a Seed, a request draws from the stream that the engine's own seed has
	// for its Serial. Without that too, the engine counts its requests itself.
	Seed   *uint64
	Serial *uint64

	// Logprobs and PromptLogprobs ask for scores, with that many alternatives.
	Logprobs       *int
	PromptLogprobs *int

	// Priority counts only under the scheduling policy of that name: the lowest goes first. All of one Submit have its first request's.
	Priority int

	CacheSalt string // Requests share cached prefixes only if they share this.

	// Adapter, if not nil, is an opened LoRA adapter. The engine loads it when it is needed, and knows it by its Fingerprint.
	Adapter *hf.Adapter

	// Pool asks for the prompt's vector in place of tokens. Only Prompt, TokenTypes, Priority, CacheSalt and Adapter then count.
	Pool bool
	// TokenTypes has one for each token of a pooled prompt, or is nil for zeros. A model with fewer than two types ignores it.
	TokenTypes []int
}

// Update is what has happened to a request since the last one.
type Update struct {
	// The first update sets these three. PromptLogprobs[i] scores Prompt[i+1].
	Started        time.Time // When it first left the queue. Zero if it needed no step.
	CachedTokens   int
	PromptLogprobs []device.Result

	Tokens []device.Result // A stop token is included.
	Vector []float32       // What a request to Pool gets, before any activation. It is finite, and the reader's own.
	Finish Finish
}

// Finish is why a request ended.
type Finish uint8

// The reasons.
const (
	Unfinished Finish = iota
	Stopped           // Its last token is one of Request.Stop.
	Length
	Pooled // The update has its Vector.
)

// RequestError says why a request can't be run.
type RequestError struct {
	Param   string // The field at fault, as the HTTP API spells it, if there is just one.
	Message string
}

func (e *RequestError) Error() string { return e.Message }
