package api

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/turn"
)

// chatSpec checks a chat request, renders its prompt, and settles how its replies are read. A request that
// is translated from another API has its reasoning split off by default, which /v1/chat/completions doesn't.
func (s *server) chatSpec(request *openai.ChatRequest, translated bool) (*generationSpec, error) {
	text, err := s.chatPrompt(request, translated)
	if err != nil {
		return nil, err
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
	if spec.syntax, err = s.text.syntaxOf(request, text, translated); err != nil {
		return nil, err
	}
	if spec.syntax != nil {
		spec.markers = s.text.specialsIn(spec.syntax.Markup())
		err = s.constrainTurn(spec, request)
	} else if translated { // The other APIs write their replies from spans, so even plain text needs a parser.
		spec.syntax = &turn.Syntax{}
	}
	return spec, err
}

// chatPrompt checks a chat request and renders it. It changes the conversation only if the template refuses that as it is.
// So instructions, which the other APIs take anywhere, stay in place where they can, which keeps the prefix cache of use.
func (s *server) chatPrompt(request *openai.ChatRequest, translated bool) (string, error) {
	if err := cmp.Or(s.supports(taskGenerate), request.Validate(), s.text.needTokenizer("messages")); err != nil {
		return "", err
	}
	shown := *request // The request's own tools still decide what the reply may be.
	text, err := s.text.renderChat(&shown)
	if err != nil && shown.FillGaps() {
		text, err = s.text.renderChat(&shown)
	}
	hasDeveloper := slices.ContainsFunc(shown.Messages, func(m openai.Message) bool { return m.Role == openai.RoleDeveloper })
	if err != nil && (translated || hasDeveloper) && shown.MergeInstructions() {
		text, err = s.text.renderChat(&shown)
	}
	return text, err
}

func (s *server) chat(w http.ResponseWriter, r *http.Request, request *openai.ChatRequest) error {
	spec, err := s.chatSpec(request, false)
	if err != nil {
		return err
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
					reply.PromptText = spec.prompts[0].Text
				}
			}
			return reply
		},
	}
	if g.opensWithRole() {
		f.opening = func(index int) openai.ChatChoice {
			return openai.ChatChoice{Choice: g.choice(&delta{index: index}), Delta: &openai.Answer{Role: openai.RoleAssistant, Content: new("")}}
		}
	}
	return f.reply(w, g)
}

// opensWithRole reports whether each choice of a chat begins with a chunk that has only the role.
// OpenAI's clients assume so: they list the choices in that order, and count a first chunk's logprobs twice.
func (spec *generationSpec) opensWithRole() bool { return spec.Stream && !spec.finalOnly() }

func (g *generation) chatChoice(d *delta, request *openai.ChatRequest) openai.ChatChoice {
	var echoed string
	if last := request.Messages[len(request.Messages)-1]; d.first && g.Echo && last.Role == openai.RoleAssistant {
		echoed = last.Content
	}
	answer := g.answer(echoed+string(d.text), d.spans)
	if d.first && !g.opensWithRole() {
		answer.Role = openai.RoleAssistant
	}
	c := openai.ChatChoice{Choice: g.choice(d), Message: answer}
	if g.Stream {
		c.Message, c.Delta = nil, answer
	}
	if d.endsWithCalls() && request.ToolChoice.Name == "" { // As in OpenAI's API, a call that the request named gives "stop".
		c.FinishReason = openai.FinishToolCalls
	}
	if g.top != nil {
		c.Logprobs = &openai.ChatLogprobs{Content: g.chatTokens(d.scores)}
	}
	return c
}

// endsWithCalls reports whether the model has called tools and then stopped by itself.
func (d *delta) endsWithCalls() bool {
	return d.called && d.finish == openai.FinishStop && d.reason.Text == ""
}

// answer gathers spans into a message, or a chunk of one, whose content starts with the given text.
func (g *generation) answer(content string, spans []span) *openai.Answer {
	answer := &openai.Answer{}
	for i, s := range spans {
		switch s.kind {
		case turn.Content:
			content += string(s.text)
		case turn.Reasoning:
			answer.Reasoning += string(s.text)
		case turn.Call, turn.Arguments:
			if s.kind == turn.Call || answer.ToolCalls == nil { // Arguments may continue the call of an earlier chunk.
				answer.ToolCalls = append(answer.ToolCalls, openai.ToolCall{})
			}
			call := &answer.ToolCalls[len(answer.ToolCalls)-1]
			if g.Stream {
				call.Index = &spans[i].call
			}
			if s.kind == turn.Call {
				call.ID, call.Type, call.Function.Name = s.id, "function", string(s.text)
			} else {
				call.Function.Arguments += string(s.text)
			}
		}
	}
	if content != "" || spans == nil {
		answer.Content = &content
	}
	return answer
}
