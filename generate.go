package hotseat

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/openai"
)

// Generate continues each prompt, as it is, with no chat template. The prompts
// run as one batch, so pass many at once. The outputs are in the prompts' order,
// with [SamplingParams.N] in a row for each.
//
// Ending the context cancels the call, and leaves the model usable.
func (l *LLM) Generate(ctx context.Context, prompts []string, params SamplingParams) ([]Output, error) {
	wire := make(openai.Prompts, len(prompts))
	for i, text := range prompts {
		wire[i].Text = text
	}
	return l.generate(ctx, wire, params)
}

// GenerateFromTokens is [LLM.Generate] for prompts that are token ids. Nothing is added to them.
func (l *LLM) GenerateFromTokens(ctx context.Context, prompts [][]int, params SamplingParams) ([]Output, error) {
	wire := make(openai.Prompts, len(prompts))
	for i, ids := range prompts {
		wire[i] = tokenPrompt(ids)
	}
	return l.generate(ctx, wire, params)
}

// tokenPrompt keeps a nil list from passing for empty text.
func tokenPrompt(ids []int) openai.Prompt {
	if ids == nil {
		ids = []int{}
	}
	return openai.Prompt{IDs: ids}
}

func (l *LLM) generate(ctx context.Context, prompts openai.Prompts, params SamplingParams) (outputs []Output, err error) {
	n := max(1, params.N)
	err = l.call(ctx, func(ctx context.Context) error {
		// A request's tokens count once for each choice.
		maxBytes := min(openai.MaxBodyBytes, openai.MaxPromptTokens/n*perElement)
		for batch := range batches(prompts, openai.MaxChoices/n, maxBytes) {
			reply, err := l.client.Complete(ctx, openai.CompletionRequest{Prompt: batch, Params: params.wire()})
			if err != nil {
				return locate(err, len(outputs)/n, len(batch), len(prompts))
			}
			outputs = append(outputs, completionOutputs(reply)...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i := range outputs {
		outputs[i].Index %= n
	}
	return outputs, nil
}

// locate makes the refusal of a batch count prompts from the start of its call.
func locate(err error, start, size, total int) error {
	if i := fault.Of(err).Prompt; i != nil {
		return fault.AtPrompt(start+*i, err)
	}
	if _, refused := errors.AsType[*openai.Error](err); refused && size == 1 && total > 1 {
		return fault.AtPrompt(start, err)
	}
	return err
}

// perElement bounds the JSON of a byte of text or of a token id, and leaves room for the rest.
const perElement = 8

// batches cuts prompts into as few requests as the limits of one allow.
func batches(prompts openai.Prompts, maxPrompts, maxBytes int) iter.Seq[openai.Prompts] {
	return func(yield func(openai.Prompts) bool) {
		for len(prompts) > 0 {
			n, bytes := 0, 0
			for ; n < len(prompts); n++ {
				bytes += perElement * (1 + len(prompts[n].Text) + len(prompts[n].IDs))
				if n > 0 && (n >= maxPrompts || bytes > maxBytes) {
					break
				}
			}
			if !yield(prompts[:n]) {
				return
			}
			prompts = prompts[n:]
		}
	}
}

// Stream is [LLM.Generate] for one prompt, piece by piece. The request is made
// when the loop begins, and leaving the loop cancels it. An error is the last
// thing yielded. A slow loop holds up neither this model nor any other.
func (l *LLM) Stream(ctx context.Context, prompt string, params SamplingParams) iter.Seq2[Output, error] {
	return stream(ctx, l, l.client.CompleteStream, openai.CompletionRequest{Prompt: openai.Prompts{{Text: prompt}}, Params: params.wire()}, completionOutputs)
}

// StreamFromTokens is [LLM.Stream] for a prompt that is token ids.
func (l *LLM) StreamFromTokens(ctx context.Context, prompt []int, params SamplingParams) iter.Seq2[Output, error] {
	return stream(ctx, l, l.client.CompleteStream, openai.CompletionRequest{Prompt: openai.Prompts{tokenPrompt(prompt)}, Params: params.wire()}, completionOutputs)
}

// Message is one turn of a chat.
type Message struct {
	Role    string // Such as "system", "user" or "assistant".
	Content string
}

// Chat gives the assistant's next turn, by the model's chat template. There is
// one output unless [SamplingParams.N] asks for more. To answer many
// conversations as one batch, call it from many goroutines.
func (l *LLM) Chat(ctx context.Context, messages []Message, params SamplingParams) (outputs []Output, err error) {
	err = l.call(ctx, func(ctx context.Context) error {
		reply, err := l.client.Chat(ctx, l.chatRequest(messages, params))
		if err == nil {
			outputs = new(chatReader).outputs(reply)
		}
		return err
	})
	return outputs, err
}

// ChatStream is to [LLM.Chat] as [LLM.Stream] is to [LLM.Generate].
func (l *LLM) ChatStream(ctx context.Context, messages []Message, params SamplingParams) iter.Seq2[Output, error] {
	request := l.chatRequest(messages, params)
	return func(yield func(Output, error) bool) {
		stream(ctx, l, l.client.ChatStream, request, new(chatReader).outputs)(yield)
	}
}

func (l *LLM) chatRequest(messages []Message, params SamplingParams) openai.ChatRequest {
	request := openai.ChatRequest{Params: params.wire()}
	request.ChatTemplateKwargs = l.kwargs
	for _, m := range messages {
		request.Messages = append(request.Messages, openai.Message{Role: m.Role, Content: m.Content})
	}
	return request
}

func stream[Request, Chunk any](ctx context.Context, l *LLM, send func(context.Context, Request) iter.Seq2[Chunk, error],
	request Request, outputs func(Chunk) []Output) iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		err := l.call(ctx, func(both context.Context) error {
			for chunk, err := range send(both, request) {
				// Pieces that had already arrived don't outlast a cancellation.
				if err := cmp.Or(err, ctx.Err(), both.Err()); err != nil {
					return err
				}
				for _, piece := range outputs(chunk) {
					if !yield(piece, nil) {
						return nil
					}
				}
			}
			return nil
		})
		if err != nil {
			yield(Output{}, err)
		}
	}
}

// Tokenize gives the token ids of a prompt, as [LLM.Generate] would see it.
func (l *LLM) Tokenize(ctx context.Context, text string) (ids []int, err error) {
	err = l.call(ctx, func(ctx context.Context) error {
		reply, err := l.client.Tokenize(ctx, openai.TokenizeRequest{Prompt: &text})
		if err == nil {
			ids = reply.Tokens
		}
		return err
	})
	return ids, err
}

// Detokenize gives the text of token ids, special tokens included.
func (l *LLM) Detokenize(ctx context.Context, ids []int) (text string, err error) {
	err = l.call(ctx, func(ctx context.Context) error {
		reply, err := l.client.Detokenize(ctx, openai.DetokenizeRequest{Tokens: tokenPrompt(ids).IDs})
		if err == nil {
			text = reply.Prompt
		}
		return err
	})
	return text, err
}
