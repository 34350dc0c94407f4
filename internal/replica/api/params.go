package api

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/turn"
)

// generationSpec is a valid request of any generating route, with the route's own
// spellings and defaults settled.
type generationSpec struct {
	*openai.Params
	prompts      []openai.Prompt
	templated    bool         // The chat template wrote the prompt, and with it any special tokens.
	defaultLimit openai.Limit // Stands for an absent max_tokens.
	adapter      *hf.Adapter  // Nil for the base model.

	// syntax says how a chat's replies set reasoning and calls apart. If it is nil, their text isn't parsed.
	syntax  *turn.Syntax
	markers []int // The special tokens in that syntax, which its parser must see.

	// language is the texts that a reply may have, or nil for any. Each of constraints starts one choice's
	// constraint of some kind. A route may set either, and server.constrain adds what the Params ask for.
	language    *language
	constraints []func() engine.Constraint

	// How many alternatives the route's own form of logprobs needs, if it was asked for.
	top, promptTop *int

	cost                      openai.ReplyCost
	wantsOffsets, wantsPieces bool // See delta.
	keepsSent                 bool // Its stream builds the whole reply too, and so has a plain reply's limit.
}

// holdsReply reports whether the whole reply is in memory at the end.
func (spec *generationSpec) holdsReply() bool { return !spec.Stream || spec.keepsSent }

// finalOnly reports whether a stream sends each choice whole.
func (spec *generationSpec) finalOnly() bool {
	return spec.StreamOptions != nil && spec.StreamOptions.FinalOnly
}

// As in vLLM, a temperature between 0 and this is raised to it, so that logits stay finite.
const minTemperature = 0.01

// maxBias is the most that logit_bias can add or take away, as in OpenAI's API.
const maxBias = 100

// request gives what all of a generation's sequences have in common.
func (s *server) request(spec *generationSpec) engine.Request {
	request := engine.Request{
		Stop:           spec.StopTokenIDs,
		Sampling:       s.sampling(spec.Params),
		Allowed:        spec.AllowedTokenIDs,
		Logprobs:       larger(spec.top, spec.OutputLogprobs),
		PromptLogprobs: larger(spec.promptTop, spec.PromptLogprobs),
		Priority:       spec.Priority,
		CacheSalt:      spec.CacheSalt,
		Adapter:        spec.adapter,
	}
	if !spec.IgnoreEOS || spec.language != nil {
		request.Stop = slices.Concat(request.Stop, s.eos)
	}
	return request
}

// requests gives one request for each choice of each prompt, in the order of the reply.
func requests(spec *generationSpec, header http.Header, common engine.Request, prompts []prompt) []engine.Request {
	serial, err := strconv.ParseUint(header.Get(openai.SerialHeader), 10, 64)
	numbered := err == nil // An older owner sends no number.
	all := make([]engine.Request, 0, len(prompts)*spec.Choices())
	for _, p := range prompts {
		for choice := range spec.Choices() {
			request := common
			request.Prompt, request.MaxTokens, request.MinTokens = p.ids, p.maxTokens, min(spec.MinTokens, p.maxTokens)
			request.Constraint = spec.newConstraint()
			if spec.IgnoreEOS && spec.language != nil { // The reply goes on for as long as its language lets it.
				request.MinTokens = p.maxTokens
			}
			if spec.Seed != nil && *spec.Seed != -1 {
				request.Seed = new(uint64(*spec.Seed) + uint64(choice))
			} else if numbered {
				request.Serial = new(serial + uint64(len(all)))
			}
			all = append(all, request)
		}
	}
	return all
}

func (s *server) sampling(p *openai.Params) device.Sampling {
	sampling := device.Sampling{
		Repetition: float32(orDefault(cmp.Or(p.RepetitionPenalty, s.defaults.RepetitionPenalty), 1)),
		Frequency:  float32(orDefault(cmp.Or(p.FrequencyPenalty, s.defaults.FrequencyPenalty), 0)),
		Presence:   float32(orDefault(cmp.Or(p.PresencePenalty, s.defaults.PresencePenalty), 0)),
		TopP:       1,
	}
	if temperature := orDefault(cmp.Or(p.Temperature, s.defaults.Temperature), 1); temperature > 0 {
		sampling.Temperature = float32(max(temperature, minTemperature))
		sampling.MinP = float32(orDefault(cmp.Or(p.MinP, s.defaults.MinP), 0))
		sampling.TopK = max(0, orDefault(cmp.Or(p.TopK, s.defaults.TopK), 0))
		sampling.TopP = float32(max(orDefault(cmp.Or(p.TopP, s.defaults.TopP), 1), 1e-30)) // Never rounded to 0.
	}
	for key, value := range p.LogitBias {
		id, _ := strconv.Atoi(key) // Validate has parsed it.
		sampling.Bias = append(sampling.Bias, device.Bias{Token: id, Value: float32(max(-maxBias, min(value, maxBias)))})
	}
	return sampling
}

// larger gives the larger of two optional counts, or nil if both are absent.
func larger(a, b *int) *int {
	if a == nil || b != nil && *b > *a {
		return b
	}
	return a
}
