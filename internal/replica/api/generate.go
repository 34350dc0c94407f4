package api

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/hotseat/hotseat/internal/openai"
)

// This file is POST /generate, the route of ray_vllm_inference, which has its
// own defaults, error shape and stream of JSON lines.

const (
	generateTokens      = 128
	generateTemperature = 0.7
)

func detail(err error) any { return map[string]string{"detail": err.Error()} }

func writeDetail(w http.ResponseWriter, _ *http.Request, err error) {
	openai.WriteJSON(w, openai.AsError(err).Status, detail(err))
}

func (s *server) generate(w http.ResponseWriter, r *http.Request, request *openai.GenerateRequest) error {
	spec, err := s.generateSpec(request)
	if err != nil {
		return err
	}
	g, err := s.start(r, spec)
	if err != nil {
		return err
	}
	defer g.close()

	if request.Stream {
		g.sendLines(w)
		return nil
	}
	deltas, err := g.all()
	if err != nil {
		return err
	}
	openai.WriteJSON(w, http.StatusOK, openai.Generated{
		Output: string(deltas[0].text), FinishReason: deltas[0].finish,
		PromptTokens: g.usage.PromptTokens, OutputTokens: g.usage.CompletionTokens,
	})
	return nil
}

func (s *server) generateSpec(request *openai.GenerateRequest) (*generationSpec, error) {
	if err := s.supports(taskGenerate); err != nil {
		return nil, err
	}
	text, templated := request.Prompt, request.Prompt == ""
	if templated {
		if len(request.Messages) == 0 {
			return nil, openai.Invalid("prompt", "the request needs a prompt or messages")
		}
		var err error
		if text, err = s.text.render(&openai.Conversation{Messages: request.Messages}); err != nil {
			return nil, err
		}
	}
	same := openai.CompletionRequest{Prompt: openai.Prompts{{Text: text}}, Params: openai.Params{
		MaxTokens:   request.MaxTokens,
		Temperature: cmp.Or(request.Temperature, new(generateTemperature)),
		IgnoreEOS:   request.IgnoreEOS,
		Stream:      request.Stream,
	}}
	spec := &generationSpec{Params: &same.Params, prompts: same.Prompt, templated: templated, defaultLimit: openai.AtMost(generateTokens)}
	spec.cost, spec.wantsPieces = same.ReplyCost(), request.Stream
	return spec, same.Validate()
}

// sendLines streams a line for each token, since this route's clients count them.
func (g *generation) sendLines(w http.ResponseWriter) {
	out := newStreamWriter(w, "application/x-ndjson", "", "")
	err := g.stream(out, func(d *delta) {
		line := openai.Generated{PromptTokens: g.usage.PromptTokens, OutputTokens: min(1, len(d.ids))}
		last := max(0, len(d.ids)-1)
		for _, line.Output = range d.pieces[:last] {
			out.add(line)
		}
		line.Output, line.FinishReason = strings.Join(d.pieces[last:], ""), d.finish
		out.add(line)
	})
	if err != nil {
		out.add(detail(err))
	}
	_ = out.flush() // It fails only if the client has gone.
}
