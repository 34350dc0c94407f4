package api

import (
	"net/http"
	"unicode/utf8"

	"github.com/hotseat/hotseat/internal/openai"
)

func (s *server) complete(w http.ResponseWriter, r *http.Request, request *openai.CompletionRequest) error {
	if err := request.Validate(); err != nil {
		return err
	}
	spec := &generationSpec{
		Params:       &request.Params,
		prompts:      request.Prompt,
		defaultLimit: openai.AtMost(openai.DefaultCompletionTokens),
		top:          request.Logprobs,
		cost:         request.ReplyCost(),
		wantsOffsets: request.Logprobs != nil,
	}
	if request.Echo {
		spec.promptTop = request.Logprobs
	}
	g, err := s.start(r, spec)
	if err != nil {
		return err
	}
	defer g.close()

	head := g.head(r, "cmpl-", "text_completion")
	echoed := make([]int, g.unfinished) // By choice, the code points of the prompt that its text begins with.
	return format[openai.CompletionChoice]{
		choice: func(d *delta) openai.CompletionChoice { return g.completionChoice(d, &echoed[d.index]) },
		wrap: func(choices []openai.CompletionChoice, usage *openai.Usage, _ *delta) any {
			return &openai.Completion{Head: head, Choices: choices, Usage: usage}
		},
	}.reply(w, g)
}

func (g *generation) completionChoice(d *delta, echoed *int) openai.CompletionChoice {
	c := openai.CompletionChoice{Choice: g.choice(d), PromptInfo: g.promptInfo(d), Text: string(d.text)}
	if g.top != nil {
		c.Logprobs = &openai.CompletionLogprobs{
			Tokens: []string{}, TokenLogprobs: []*float64{}, TopLogprobs: []map[string]float64{}, TextOffset: []int{},
		}
	}
	if d.first && g.Echo {
		p := g.promptOf(d.index)
		if p.text == "" {
			p.text = g.server.text.tokenizer.Decode(p.ids, false)
		}
		c.Text, *echoed = p.text+c.Text, utf8.RuneCountInString(p.text)
		if g.top != nil {
			g.addPromptLogprobs(c.Logprobs, p, d.promptScores)
		}
	}
	if g.top != nil {
		g.addLogprobs(c.Logprobs, d.scores, d.offsets, *echoed)
	}
	return c
}
