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
	spec := &generationSpec{
		Params:       &request.Params,
		prompts:      []openai.Prompt{{Text: text}},
		templated:    true,
		cost:         request.ReplyCost(),
		defaultLimit: openai.Limit{Set: true, Tokens: s.defaults.MaxNewTokens},
	}
	if request.Logprobs {
		spec.top = &request.TopLogprobs
	}
	g, err := s.start(r, spec)
	if err != nil {
		return err
	}
	defer g.close()

	head := g.head(r, "chatcmpl-", "chat.completion")
	if request.Stream {
		head.Object += ".chunk"
	}
	f := format[openai.ChatChoice]{
		choice: func(d *delta) openai.ChatChoice { return g.chatChoice(d, request) },
		wrap: func(choices []openai.ChatChoice, usage *openai.Usage, first *delta) any {
			reply := &openai.ChatCompletion{Head: head, Choices: choices, Usage: usage}
			if first != nil { // The choices share one prompt.
				reply.PromptInfo = g.promptInfo(first)
				if request.ReturnPromptText {
					reply.PromptText = text
				}
			}
			return reply
		},
	}
	if g.opensWithRole() {
		f.opening = func(index int) openai.ChatChoice {
			return openai.ChatChoice{Choice: g.choice(&delta{index: index}), Delta: &openai.Answer{Role: assistant, Content: new("")}}
		}
	}
	return f.reply(w, g)
}

// opensWithRole reports whether each choice of a chat begins with a chunk that has only the role.
// OpenAI's clients assume so: they list the choices in that order, and count a first chunk's logprobs twice.
func (spec *generationSpec) opensWithRole() bool { return spec.Stream && !spec.finalOnly() }

func (g *generation) chatChoice(d *delta, request *openai.ChatRequest) openai.ChatChoice {
	answer := &openai.Answer{Content: new(string(d.text))}
	if d.first && !g.opensWithRole() {
		answer.Role = assistant
	}
	if last := request.Messages[len(request.Messages)-1]; d.first && g.Echo && last.Role == assistant {
		*answer.Content = last.Content + *answer.Content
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
