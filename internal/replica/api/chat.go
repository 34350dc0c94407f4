package api

import (
	"net/http"

	"github.com/hotseat/hotseat/internal/openai"
)

const assistant = "assistant"

func (s *server) chat(w http.ResponseWriter, r *http.Request, request *openai.ChatRequest) error {
	if err := request.Validate(); err != nil {
		return err
	}
	text, err := s.text.render(&request.Conversation)
	if err != nil {
		return err
	}
	request.MaxTokens = request.Limit()
	j := &job{
		Params:       &request.Params,
		prompts:      []openai.Prompt{{Text: text}},
		templated:    true,
		defaultLimit: openai.Limit{Set: true, Tokens: s.defaults.MaxNewTokens},
	}
	if request.Logprobs {
		j.top = &request.TopLogprobs
	}
	g, err := s.start(r, j)
	if err != nil {
		return err
	}
	defer g.close()

	head := g.head(r, "chatcmpl-", "chat.completion")
	if request.Stream {
		head.Object += ".chunk"
	}
	described := false
	return g.reply(w, func(deltas []*delta, usage *openai.Usage) any {
		reply := &openai.ChatCompletion{Head: head, Choices: make([]openai.ChatChoice, len(deltas)), Usage: usage}
		for i, d := range deltas {
			reply.Choices[i] = g.chatChoice(d, request)
		}
		if !described { // The choices share one prompt.
			reply.PromptInfo, described = g.promptInfo(deltas[0]), true
			if request.ReturnPromptText {
				reply.PromptText = text
			}
		}
		return reply
	})
}

func (g *generation) chatChoice(d *delta, request *openai.ChatRequest) openai.ChatChoice {
	answer := &openai.Answer{Content: d.text()}
	if d.first {
		answer.Role = assistant
		if last := request.Messages[len(request.Messages)-1]; g.Echo && last.Role == assistant {
			answer.Content = last.Content + answer.Content
		}
	}
	c := openai.ChatChoice{Choice: g.choice(d), Message: answer}
	if g.Stream {
		c.Message, c.Delta = nil, answer
	}
	if g.top != nil {
		c.Logprobs = g.chatLogprobs(d)
	}
	return c
}
