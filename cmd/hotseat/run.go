package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/progress"
)

// rawTokens is the default limit without a chat template, since a base model seldom stops by itself.
const rawTokens = 256

// runner is the run command: its flags, and then its model.
type runner struct {
	options   options.Options
	params    openai.Params
	raw, json bool
	chat      openai.Conversation // What every prompt is added to.

	client *client.Client
	out    io.Writer
	report progress.Func
}

func newRunCommand() *cobra.Command {
	var (
		r      runner
		system string
	)
	cmd := &cobra.Command{
		Use:   "run MODEL [PROMPT...]",
		Short: "Generate for each prompt, as one batch, and exit",
		Long: `Generate for each prompt, as one batch, and exit.

MODEL is a folder or a Hugging Face id. Each prompt goes through the model's chat
template, if it has one. Without a prompt, standard input is the prompt or, on a
terminal, a chat begins. MODEL may be a LoRA adapter, or be given one with --lora-modules.

An embedding model prints each prompt's vector, and a classifier its label. A
reranker takes the first prompt as a query, and prints the score of each other.`,
		Example: `  hotseat run Qwen/Qwen3-8B "What is the capital of France?"
  hotseat run ./model -tp 2 --raw --json --temperature 0 "Once upon" "Twice upon"`,
		SuggestFor:        []string{"chat", "complete", "generate", "pull"},
		Args:              takes(1, -1, "a model, which is a folder or a Hugging Face id, and then prompts"),
		ValidArgsFunction: onlyFirst(completeModel),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("seed") { // Then a prompt's reply doesn't depend on its place among the others.
				r.params.Seed = &r.options.Seed
			}
			if cmd.Flags().Changed("system") {
				r.chat.Messages = []openai.Message{{Role: "system", Content: system}}
			}
			r.out, r.report = cmd.OutOrStdout(), newDisplay(cmd.ErrOrStderr())
			return r.run(cmd, args[0], args[1:])
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&r.raw, "raw", false, "continue each prompt as it is, without the chat template")
	flags.BoolVar(&r.json, "json", false, "print a line of JSON for each reply, with its token ids")
	flags.StringVar(&system, "system", "", "`TEXT` of a system message to put before each prompt")
	flags.Var(jsonFlag{&r.chat.ChatTemplateKwargs, "JSON"}, "chat-template-kwargs", `variables for the chat template, such as {"enable_thinking": false}`)
	samplingFlags(flags, &r.params)
	r.options.Flags(flags)
	return cmd
}

func (r *runner) run(cmd *cobra.Command, model string, prompts []string) (err error) {
	ctx, in := cmd.Context(), cmd.InOrStdin()
	if err := r.request(make(openai.Prompts, 1)).Validate(); err != nil {
		return err
	}
	if !r.json && (r.params.OutputLogprobs != nil || r.params.PromptLogprobs != nil) {
		return errors.New("--logprobs and --prompt-logprobs are printed only with --json: add that")
	}
	adapters := r.options.LoRAModules
	if len(adapters) > 1 {
		return fmt.Errorf("--lora-modules has %d adapters, and run answers with one: for several, use serve or run-batch", len(adapters))
	}
	if len(prompts) == 0 && !isTerminal(in) {
		if prompts, err = readPrompt(ctx, in); err != nil {
			return err
		}
	}
	if i := slices.IndexFunc(prompts, func(p string) bool { return !utf8.ValidString(p) }); i >= 0 {
		return fmt.Errorf("prompt %d is not UTF-8: convert it first, with iconv for one", i+1)
	}

	s := newSession(r.options, r.report)
	defer s.Close()
	if r.client, err = s.open(ctx, model); err != nil {
		return err
	}
	if len(adapters) == 1 {
		if ctx, err = s.WithAdapter(ctx, model, adapters[0].Name); err != nil {
			return err
		}
	}
	info, err := r.client.TokenizerInfo(ctx) // This loads the model.
	if err != nil {
		return err
	}
	if len(info.Tasks) > 0 && info.Tasks[0] != "generate" {
		return r.pool(ctx, info.Tasks, prompts)
	}
	if err := r.suitModel(info); err != nil {
		return err
	}
	if len(prompts) == 0 {
		return r.converse(ctx, in, cmd.ErrOrStderr())
	}
	_, err = r.answer(ctx, prompts)
	return err
}

// readPrompt takes all of in as one prompt, less a byte-order mark and the last line's end.
func readPrompt(ctx context.Context, in io.Reader) ([]string, error) {
	data, err := await(ctx, func() ([]byte, error) { return io.ReadAll(in) })
	if err != nil {
		return nil, fmt.Errorf("reading the prompt from standard input: %w", err)
	}
	text := strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(string(data), "\ufeff"), "\n"), "\r")
	if text == "" {
		return nil, errors.New("there is no prompt: give one after the model, or on standard input")
	}
	return []string{text}, nil
}

// suitModel settles the defaults that depend on the model.
func (r *runner) suitModel(info *openai.TokenizerInfo) error {
	r.raw = r.raw || !info.ChatTemplate
	if !r.raw {
		r.params.MaxTokens = r.params.MaxTokens.Or(info.DefaultSampling.MaxTokens).Or(openai.Unlimited())
		return nil
	}
	if len(r.chat.Messages)+len(r.chat.ChatTemplateKwargs) > 0 {
		return errors.New("--system and --chat-template-kwargs need a chat template: leave out --raw, or give one with --chat-template")
	}
	return nil
}

func (r *runner) request(prompts openai.Prompts) *openai.CompletionRequest {
	request := &openai.CompletionRequest{Prompt: prompts, Params: r.params}
	request.MaxTokens = request.MaxTokens.Or(openai.AtMost(max(rawTokens, request.MinTokens)))
	request.ClipMaxTokens = true
	return request
}

// answer prints the replies to the prompts, and gives the first one's text.
func (r *runner) answer(ctx context.Context, texts []string) (string, error) {
	prompts := make(openai.Prompts, len(texts))
	for i, text := range texts {
		if prompts[i].Text = text; r.raw {
			continue
		}
		templated, err := r.client.Tokenize(ctx, openai.TokenizeRequest{Conversation: r.withTurn("user", text)})
		if err != nil {
			return "", err
		}
		prompts[i].IDs = templated.Tokens
	}
	request := *r.request(prompts)
	if len(prompts)*request.Choices() == 1 && !r.json {
		return r.stream(ctx, request)
	}
	reply, err := r.client.Complete(ctx, request)
	if err != nil {
		return "", err
	}
	for _, choice := range reply.Choices {
		if err := r.print(texts[choice.Index/request.Choices()], choice); err != nil {
			return "", err
		}
	}
	return reply.Choices[0].Text, nil
}

func (r *runner) withTurn(role, text string) openai.Conversation {
	chat := r.chat
	chat.Messages = append(slices.Clip(chat.Messages), openai.Message{Role: role, Content: text})
	return chat
}

func (r *runner) stream(ctx context.Context, request openai.CompletionRequest) (string, error) {
	var (
		text   strings.Builder
		finish openai.FinishReason
	)
	for chunk, err := range r.client.CompleteStream(ctx, request) {
		if err != nil {
			if text.Len() > 0 {
				fmt.Fprintln(r.out)
			}
			return "", err
		}
		for _, choice := range chunk.Choices {
			finish = choice.FinishReason
			text.WriteString(choice.Text)
			if _, err := io.WriteString(r.out, choice.Text); err != nil {
				return "", err
			}
		}
	}
	return text.String(), r.endReply(finish)
}

func (r *runner) print(prompt string, choice openai.CompletionChoice) error {
	if r.json {
		return openai.NewEncoder(r.out).Encode(runResult{
			Prompt: prompt, PromptInfo: choice.PromptInfo, Text: choice.Text, TokenIDs: choice.TokenIDs,
			Logprobs: choice.OutputLogprobs, FinishReason: choice.FinishReason, StopReason: choice.StopReason,
		})
	}
	if choice.Index > 0 {
		choice.Text = "\n" + choice.Text
	}
	if _, err := io.WriteString(r.out, choice.Text); err != nil {
		return err
	}
	return r.endReply(choice.FinishReason)
}

func (r *runner) endReply(finish openai.FinishReason) error {
	_, err := fmt.Fprintln(r.out)
	if finish == openai.FinishLength && !r.params.MaxTokens.Set {
		r.report(progress.Event{Stage: progress.Note, Text: fmt.Sprintf("without a chat template, a reply ends after %d tokens unless --max-tokens is given", rawTokens)})
	}
	return err
}

// runResult is a line of --json, under the names of vLLM's outputs.
type runResult struct {
	Prompt string `json:"prompt"`
	openai.PromptInfo
	TokenIDs     []int               `json:"token_ids"`
	Text         string              `json:"text"`
	Logprobs     []openai.Scores     `json:"logprobs,omitzero"`
	FinishReason openai.FinishReason `json:"finish_reason"`
	StopReason   openai.StopReason   `json:"stop_reason"`
}
