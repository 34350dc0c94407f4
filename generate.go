package hotseat

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/library"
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

// tokenPrompt makes a prompt of ids. Its list is never nil, which would stand for empty text.
func tokenPrompt(ids []int) openai.Prompt {
	if ids == nil {
		ids = []int{}
	}
	return openai.Prompt{IDs: ids}
}

func (l *LLM) generate(ctx context.Context, prompts openai.Prompts, params SamplingParams) ([]Output, error) {
	n := max(1, params.N)
	batch := library.Batch{Request: &openai.CompletionRequest{Params: params.wire()}, Serial: l.model.TakeSerials(len(prompts) * n)}
	for _, p := range prompts {
		batch.Sizes = append(batch.Sizes, len(p.Text)+len(p.IDs))
	}
	replies := make([][]Output, len(prompts)) // By the first prompt of each request.
	err := l.ask(ctx, func(ctx context.Context) error {
		return l.model.Run(ctx, batch, func(ctx context.Context, start, end int) error {
			reply, err := l.model.Client.Complete(ctx, openai.CompletionRequest{Prompt: prompts[start:end], Params: batch.Request.Params})
			if err == nil {
				replies[start] = completionOutputs(reply)
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	outputs := slices.Concat(replies...)
	for i := range outputs {
		outputs[i].Index %= n
	}
	return outputs, nil
}

// numbered gives the context for a request with one prompt, whose choices take the model's next serial numbers.
func (l *LLM) numbered(ctx context.Context, params SamplingParams) context.Context {
	return client.WithSerial(ctx, l.model.TakeSerials(max(1, params.N)))
}

// Stream is [LLM.Generate] for one prompt, piece by piece. The request is made
// when the loop begins, and leaving the loop cancels it. An error is the last
// thing yielded. A slow loop holds up neither this model nor any other.
func (l *LLM) Stream(ctx context.Context, prompt string, params SamplingParams) iter.Seq2[Output, error] {
	return l.streamPrompt(ctx, openai.Prompt{Text: prompt}, params)
}

// StreamFromTokens is [LLM.Stream] for a prompt that is token ids.
func (l *LLM) StreamFromTokens(ctx context.Context, prompt []int, params SamplingParams) iter.Seq2[Output, error] {
	return l.streamPrompt(ctx, tokenPrompt(prompt), params)
}

func (l *LLM) streamPrompt(ctx context.Context, prompt openai.Prompt, params SamplingParams) iter.Seq2[Output, error] {
	request := openai.CompletionRequest{Prompt: openai.Prompts{prompt}, Params: params.wire()}
	return stream(ctx, l, completionOutputs, func(ctx context.Context) iter.Seq2[*openai.Completion, error] {
		return l.model.Client.CompleteStream(l.numbered(ctx, params), request)
	})
}

// stream makes a request when its loop begins, and yields the outputs of each chunk.
func stream[Chunk any](ctx context.Context, l *LLM, outputs func(Chunk) []Output, send func(context.Context) iter.Seq2[Chunk, error]) iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		err := l.ask(ctx, func(both context.Context) error {
			for chunk, err := range send(both) {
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
		reply, err := l.model.Client.Tokenize(ctx, openai.TokenizeRequest{Prompt: &text})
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
		reply, err := l.model.Client.Detokenize(ctx, openai.DetokenizeRequest{Tokens: tokenPrompt(ids).IDs})
		if err == nil {
			text = reply.Prompt
		}
		return err
	})
	return text, err
}
