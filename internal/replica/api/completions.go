package api

import (
	"net/http"

	"github.com/hotseat/hotseat/internal/openai"
)

func (s *server) complete(w http.ResponseWriter, r *http.Request, request *openai.CompletionRequest) error {
	if err := request.Validate(); err != nil {
		return err
	}
	j := &job{
		Params:       &request.Params,
		prompts:      request.Prompt,
		defaultLimit: openai.AtMost(openai.DefaultCompletionTokens),
		top:          request.Logprobs,
	}
	if request.Echo {
		j.promptTop = request.Logprobs
	}
	g, err := s.start(r, j)
	if err != nil {
		return err
	}
	defer g.close()

	head := g.head(r, "cmpl-", "text_completion")
	offsets := make([]int, g.unfinished)
	return g.reply(w, func(deltas []*delta, usage *openai.Usage) any {
		choices := make([]openai.CompletionChoice, len(deltas))
		for i, d := range deltas {
			choices[i] = g.completionChoice(d, &offsets[d.index])
		}
		return &openai.Completion{Head: head, Choices: choices, Usage: usage}
	})
}

func (g *generation) completionChoice(d *delta, offset *int) openai.CompletionChoice {
	c := openai.CompletionChoice{Choice: g.choice(d), PromptInfo: g.promptInfo(d), Text: d.text()}
	if d.first && g.Echo {
		p := g.promptOf(d.index)
		if p.text == "" {
			p.text = g.server.text.tokenizer.Decode(p.ids, false)
		}
		c.Text = p.text + c.Text
	}
	if g.top != nil {
		c.Logprobs = g.completionLogprobs(d, offset)
	}
	return c
}
