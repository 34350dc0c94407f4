// Command openai checks a server of an instruct model with OpenAI's own Go
// client. It is a module apart, so that hotseat doesn't depend on that client.
//
//	go run . BASE_URL MODEL
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

func main() {
	client := openai.NewClient(option.WithBaseURL(os.Args[1]), option.WithAPIKey("none"), option.WithMaxRetries(0))
	for _, check := range []func(context.Context, openai.Client, string) error{models, chat, toolLoop, completion, refusal} {
		if err := check(context.Background(), client, os.Args[2]); err != nil {
			log.Fatal(err)
		}
	}
}

func models(ctx context.Context, client openai.Client, model string) error {
	page, err := client.Models.List(ctx)
	if err == nil && (len(page.Data) != 1 || page.Data[0].ID != model) {
		return fmt.Errorf("the models are %s", page.RawJSON())
	}
	return err
}

func chat(ctx context.Context, client openai.Client, model string) error {
	request := openai.ChatCompletionNewParams{
		Model:               model,
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage("What is the capital of France?")},
		Temperature:         openai.Float(0),
		MaxCompletionTokens: openai.Int(24),
	}
	plain, err := client.Chat.Completions.New(ctx, request)
	if err != nil {
		return err
	}
	request.StreamOptions.IncludeUsage = openai.Bool(true)
	var joined openai.ChatCompletionAccumulator
	stream := client.Chat.Completions.NewStreaming(ctx, request)
	for stream.Next() {
		if !joined.AddChunk(stream.Current()) {
			return fmt.Errorf("the accumulator refused %s", stream.Current().RawJSON())
		}
	}
	if err := stream.Err(); err != nil {
		return err
	}
	got, want := joined.Choices[0], plain.Choices[0]
	if !strings.Contains(want.Message.Content, "Paris") || got.Message.Content != want.Message.Content ||
		got.FinishReason != want.FinishReason || joined.Usage.TotalTokens != plain.Usage.TotalTokens {
		return fmt.Errorf("the chat streamed as %+v, and whole as %s", joined.ChatCompletion, plain.RawJSON())
	}
	return nil
}

// toolLoop names the tool, since the model is too weak to choose it. The answer must come from the tool's result.
func toolLoop(ctx context.Context, client openai.Client, model string) error {
	request := openai.ChatCompletionNewParams{
		Model:               model,
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage("What is the weather in Paris?")},
		Temperature:         openai.Float(0),
		MaxCompletionTokens: openai.Int(64),
		ToolChoice:          openai.ToolChoiceOptionFunctionToolChoice(openai.ChatCompletionNamedToolChoiceFunctionParam{Name: "weather"}),
		Tools: []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name: "weather", Strict: openai.Bool(true), Parameters: openai.FunctionParameters{
				"type": "object", "required": []string{"city"}, "additionalProperties": false,
				"properties": map[string]any{"city": map[string]any{"enum": []string{"Paris", "Tokyo"}}},
			},
		})},
	}
	var first openai.ChatCompletionAccumulator
	stream := client.Chat.Completions.NewStreaming(ctx, request)
	for stream.Next() {
		first.AddChunk(stream.Current())
	}
	if err := stream.Err(); err != nil {
		return err
	}
	asked := first.Choices[0].Message
	if len(asked.ToolCalls) != 1 || strings.Join(strings.Fields(asked.ToolCalls[0].Function.Arguments), "") != `{"city":"Paris"}` {
		return fmt.Errorf("the first turn is %+v", asked)
	}
	request.Messages = append(request.Messages, asked.ToParam(), openai.ToolMessage("It is snowing in Paris.", asked.ToolCalls[0].ID))
	request.ToolChoice = openai.ChatCompletionToolChoiceOptionUnionParam{OfAuto: openai.String("none")}
	second, err := client.Chat.Completions.New(ctx, request)
	if err == nil && !strings.Contains(second.Choices[0].Message.Content, "snow") {
		return fmt.Errorf("the second turn is %s", second.RawJSON())
	}
	return err
}

func completion(ctx context.Context, client openai.Client, model string) error {
	request := openai.CompletionNewParams{
		Model:  openai.CompletionNewParamsModel(model),
		Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("Faces: 😀 😁 😂")},
		Seed:   openai.Int(7),
	}
	plain, err := client.Completions.New(ctx, request)
	if err != nil {
		return err
	}
	var joined string
	stream := client.Completions.NewStreaming(ctx, request)
	for stream.Next() {
		joined += stream.Current().Choices[0].Text
	}
	if stream.Err() == nil && (joined == "" || joined != plain.Choices[0].Text) {
		return fmt.Errorf("the completion streamed as %q, and whole as %s", joined, plain.RawJSON())
	}
	return stream.Err()
}

func refusal(ctx context.Context, client openai.Client, model string) error {
	_, err := client.Completions.New(ctx, openai.CompletionNewParams{
		Model:  openai.CompletionNewParamsModel(model),
		Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("a")},
		TopP:   openai.Float(7),
	})
	if failure, ok := errors.AsType[*openai.Error](err); !ok || failure.StatusCode != http.StatusBadRequest || failure.Param != "top_p" {
		return fmt.Errorf("a top_p of 7 gave %w", err)
	}
	return nil
}
