package hotseat

import (
	"context"
	"iter"

	"github.com/hotseat/hotseat/internal/openai"
)

// Message is one turn of a chat that has only text.
type Message struct {
	Role    string // Such as "system", "user" or "assistant".
	Content string
}

// Turn is a [Message] that may also hold reasoning, tool calls or a tool's result.
type Turn struct {
	Role    string // Such as "system", "user", "assistant" or "tool".
	Content string

	// Reasoning and ToolCalls are an assistant's, as [Output.Turn] gives them.
	Reasoning string
	ToolCalls []ToolCall
	// ToolCallID, with the role "tool", is the ID of the call whose result Content is.
	ToolCallID string
}

func turnsOf(messages []Message) []Turn {
	turns := make([]Turn, len(messages))
	for i, m := range messages {
		turns[i] = Turn{Role: m.Role, Content: m.Content}
	}
	return turns
}

// Chat gives the assistant's next turn, by the model's chat template. There is
// one output unless [SamplingParams.N] asks for more. To answer many
// conversations as one batch, call it from many goroutines.
func (l *LLM) Chat(ctx context.Context, messages []Message, params SamplingParams) ([]Output, error) {
	return l.Converse(ctx, turnsOf(messages), params)
}

// ChatStream is to [LLM.Chat] as [LLM.Stream] is to [LLM.Generate].
func (l *LLM) ChatStream(ctx context.Context, messages []Message, params SamplingParams) iter.Seq2[Output, error] {
	return l.ConverseStream(ctx, turnsOf(messages), params)
}

// Converse is [LLM.Chat] for a conversation that has used tools or reasoning.
func (l *LLM) Converse(ctx context.Context, turns []Turn, params SamplingParams) (outputs []Output, err error) {
	err = l.ask(ctx, func(ctx context.Context) error {
		request, err := l.chatRequest(turns, params)
		if err != nil {
			return err
		}
		reply, err := l.model.Client.Chat(l.numbered(ctx, params), request)
		if err == nil {
			outputs = new(chatReader).outputs(reply)
		}
		return err
	})
	return outputs, err
}

// ConverseStream is to [LLM.Converse] as [LLM.Stream] is to [LLM.Generate].
func (l *LLM) ConverseStream(ctx context.Context, turns []Turn, params SamplingParams) iter.Seq2[Output, error] {
	request, err := l.chatRequest(turns, params)
	return func(yield func(Output, error) bool) {
		if err != nil {
			yield(Output{}, l.call(ctx, func(context.Context) error { return err }))
			return
		}
		stream(ctx, l, new(chatReader).outputs, func(ctx context.Context) iter.Seq2[*openai.ChatCompletion, error] {
			return l.model.Client.ChatStream(l.numbered(ctx, params), request)
		})(yield)
	}
}

func (l *LLM) chatRequest(turns []Turn, params SamplingParams) (openai.ChatRequest, error) {
	request := openai.ChatRequest{Params: params.wire(), ThinkingTokenBudget: params.ThinkingTokenBudget}
	request.ChatTemplateKwargs = l.kwargs
	for _, t := range turns {
		request.Messages = append(request.Messages, t.wire())
	}
	err := params.offerTools(&request)
	return request, err
}
