package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/openai"
)

// pool prints a line for each prompt of a model that can't generate: its embedding, its score or its label.
func (r *runner) pool(ctx context.Context, tasks, prompts []string) error {
	switch reranks := tasks[0] == "classify" && slices.Contains(tasks, "score"); {
	case reranks && len(prompts) < 2:
		return errors.New("this model scores documents for a query: give the query as the first prompt, and then the documents")
	case len(prompts) == 0:
		return fmt.Errorf("this model can't chat: give the texts to %s after the model, or one on standard input", tasks[0])
	case reranks:
		scores, err := r.client.Score(ctx, openai.PoolingParams{}, prompts[0], prompts[1:])
		return errors.Join(err, printEach(r, prompts[1:], "score", scores))
	case tasks[0] == "embed":
		vectors, err := r.client.Embed(ctx, openai.EmbeddingRequest{}, prompts)
		return errors.Join(err, printEach(r, prompts, "embedding", vectors))
	}
	classes, err := r.client.Classify(ctx, prompts)
	labels := make([]string, len(classes))
	for i, class := range classes {
		labels[i] = class.Label
	}
	return errors.Join(err, printEach(r, prompts, "label", labels))
}

// printEach prints each result as JSON. With --json, it goes under its name, beside its prompt.
func printEach[Result any](r *runner, prompts []string, name string, results []Result) error {
	for i, result := range results {
		var line any = result
		if r.json {
			line = map[string]any{"prompt": prompts[i], name: result}
		}
		if err := openai.NewEncoder(r.out).Encode(line); err != nil {
			return err
		}
	}
	return nil
}
