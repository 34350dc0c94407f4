package hotseat

import (
	"context"

	"github.com/hotseat/hotseat/internal/openai"
)

// PoolingParams says how texts are embedded or scored. The zero value follows the model's own files.
type PoolingParams struct {
	// Dimensions shortens each embedding, if the model has Matryoshka embeddings. Zero keeps the model's length.
	// [LLM.Score] refuses it.
	Dimensions int
	// TruncatePromptTokens cuts the end off a longer input, and -1 stands for [LLM.MaxModelLen].
	// With zero, an input that is too long fails the call.
	TruncatePromptTokens int
	// UseActivation turns the last step on or off: the normalizing of an embedding, or the sigmoid of a score.
	UseActivation *bool
}

func (p PoolingParams) wire() openai.PoolingParams {
	wire := openai.PoolingParams{UseActivation: p.UseActivation}
	if p.TruncatePromptTokens != 0 {
		wire.TruncatePromptTokens = &p.TruncatePromptTokens
	}
	return wire
}

// Embed gives each text's embedding, in the texts' order. They run as one batch, so pass many at once.
//
// Ending the context cancels the call, and leaves the model usable.
func (l *LLM) Embed(ctx context.Context, texts []string, params PoolingParams) ([][]float32, error) {
	return poolTexts(ctx, l, texts, func(ctx context.Context, texts []string) ([][]float32, error) {
		request := openai.EmbeddingRequest{ClassifyRequest: openai.ClassifyRequest{PoolingParams: params.wire()}}
		if params.Dimensions != 0 {
			request.Dimensions = &params.Dimensions
		}
		return l.model.Client.Embed(ctx, request, texts)
	})
}

// Score says how well each document suits the query, in the documents' order. A cross-encoder
// reads each pair together, and an embedding model gives the cosine similarity of the two embeddings.
func (l *LLM) Score(ctx context.Context, query string, documents []string, params PoolingParams) ([]float32, error) {
	if params.Dimensions != 0 {
		return nil, &RequestError{Param: "dimensions", Message: "Dimensions is only for Embed: leave it at zero to score"}
	}
	return poolTexts(ctx, l, documents, func(ctx context.Context, documents []string) ([]float32, error) {
		return l.model.Client.Score(ctx, params.wire(), query, documents)
	})
}

// poolTexts has send give the results of each part of texts that makes a request.
func poolTexts[Result any](ctx context.Context, l *LLM, texts []string, send func(context.Context, []string) ([]Result, error)) ([]Result, error) {
	results, sizes := make([]Result, len(texts)), make([]int, len(texts))
	for i, text := range texts {
		sizes[i] = len(text)
	}
	err := l.ask(ctx, func(ctx context.Context) error {
		return l.model.RunInputs(ctx, sizes, func(ctx context.Context, start, end int) error {
			part, err := send(ctx, texts[start:end])
			copy(results[start:end], part)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}
