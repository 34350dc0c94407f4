package client

import (
	"context"

	"github.com/hotseat/hotseat/internal/openai"
)

// Embed gives the embeddings of texts, which take the place of the request's input.
func (c *Client) Embed(ctx context.Context, request openai.EmbeddingRequest, texts []string) ([][]float32, error) {
	request.EncodingFormat, request.Input = "base64", asInputs(texts)
	reply, err := call[openai.Pooled[openai.Embedding[[]byte]]](ctx, c, openai.EmbeddingsRoute, request)
	if err != nil {
		return nil, err
	}
	vectors := make([][]float32, len(reply.Data))
	for i, result := range reply.Data {
		vectors[i] = openai.UnpackVector(result.Embedding)
	}
	return vectors, nil
}

// Classify gives each text's label and probabilities.
func (c *Client) Classify(ctx context.Context, texts []string) ([]openai.Classification, error) {
	reply, err := call[openai.Pooled[openai.Classification]](ctx, c, openai.ClassifyRoute, openai.ClassifyRequest{Input: asInputs(texts)})
	if err != nil {
		return nil, err
	}
	return reply.Data, nil
}

func asInputs(texts []string) openai.Inputs {
	prompts := make(openai.Prompts, len(texts))
	for i, text := range texts {
		prompts[i].Text = text
	}
	return openai.Inputs{Prompts: prompts}
}

// Score gives each document's score for a query.
func (c *Client) Score(ctx context.Context, params openai.PoolingParams, query string, documents []string) ([]float32, error) {
	request := openai.ScoreRequest{Queries: []string{query}, Documents: documents, ScoringParams: openai.ScoringParams{PoolingParams: params}}
	reply, err := call[openai.Pooled[openai.PairScore]](ctx, c, openai.ScoreRoute, request)
	if err != nil {
		return nil, err
	}
	scores := make([]float32, len(reply.Data))
	for i, result := range reply.Data {
		scores[i] = result.Score
	}
	return scores, nil
}
