package hotseat

import (
	"encoding/json"
	"reflect"
	"strconv"

	"github.com/hotseat/hotseat/internal/openai"
)

// Unlimited is the [SamplingParams.MaxTokens] that allows the rest of the context.
const Unlimited = -1

// SamplingParams says how to generate. A field is a pointer where 0 and unset
// differ, so greedy decoding is
//
//	hotseat.SamplingParams{Temperature: new(0.0)}
//
// Temperature, TopP, TopK, MinP and RepetitionPenalty default to the model's
// generation_config.json. Failing that, the temperature is 1 and the others are off.
type SamplingParams struct {
	// MaxTokens is the most tokens to generate, or Unlimited. The default is 16. In a
	// chat it is generation_config.json's max_new_tokens, or else Unlimited. The end of
	// the context stops generation too.
	MaxTokens int
	// MinTokens holds back the end token and StopTokenIDs until there are this many.
	MinTokens int
	// N is the number of outputs for each prompt, 1 by default.
	N int

	// Temperature is from 0, which always takes the likeliest token, to 2.
	Temperature *float64
	// TopP keeps the likeliest tokens whose probabilities add up to this.
	TopP *float64
	// TopK keeps this many of the likeliest tokens. 0 keeps all.
	TopK *int
	// MinP drops the tokens that are less likely than this times the likeliest.
	MinP *float64
	// RepetitionPenalty, above 1, discourages tokens of the prompt or the output.
	RepetitionPenalty *float64
	// PresencePenalty is taken from the logit of each token of the output, once.
	PresencePenalty float64
	// FrequencyPenalty is taken from it once for each time that the token occurs.
	FrequencyPenalty float64
	// LogitBias is added to the logits of these token ids.
	LogitBias map[int]float64
	// Seed makes the draws repeatable, whatever else is in the batch.
	Seed *int64

	// StructuredOutputs restricts each output to a format.
	StructuredOutputs StructuredOutputs
	// BadWords keeps the model from completing these words, as its tokenizer spells them.
	BadWords []string

	// Stop ends an output at any of these strings.
	Stop []string
	// IncludeStopStrInOutput keeps that string in the text.
	IncludeStopStrInOutput bool
	// StopTokenIDs ends an output at any of these tokens.
	StopTokenIDs []int
	// IgnoreEOS generates on past the model's own end tokens.
	IgnoreEOS bool
	// KeepSpecialTokens writes special tokens into the text. It is vLLM's skip_special_tokens, negated.
	KeepSpecialTokens bool

	// Logprobs asks for the log probability of each generated token, and of this many alternatives.
	Logprobs *int
	// PromptLogprobs asks the same for each token of the prompt.
	PromptLogprobs *int

	// Priority puts a call ahead of those with a greater one, if [Options.SchedulingPolicy] is "priority".
	Priority int

	// The rest are read only in a chat.

	// Tools are the functions that the model may call.
	Tools []Tool
	// ToolChoice is "auto", which is the default, "none", "required", or the name of the one tool that must be called.
	ToolChoice string
	// SingleToolCall allows one call in a turn. It is vLLM's parallel_tool_calls, negated.
	SingleToolCall bool
	// ThinkingTokenBudget ends the reasoning after this many tokens, and splits it off as [Options.ReasoningParser] does.
	ThinkingTokenBudget *int
}

// StructuredOutputs is a format for outputs. Set one of its first five fields, or none for free text.
// An output that ends by itself is in the format, but MaxTokens and Stop can cut one short.
type StructuredOutputs struct {
	// JSON is the text of a JSON Schema. A keyword that can't be enforced is a [RequestError].
	JSON string
	// JSONObject asks for any JSON object.
	JSONObject bool
	// Regex is a regular expression that the whole output matches.
	Regex string
	// Choice lists the texts that the output may be.
	Choice []string
	// Grammar is a grammar in GBNF, which starts at the rule named root.
	Grammar string

	// DisableAnyWhitespace makes JSON compact.
	DisableAnyWhitespace bool
	// DisableAdditionalProperties gives a schema's objects only the properties that it names, unless it says otherwise.
	DisableAdditionalProperties bool
}

func (s StructuredOutputs) wire() *openai.StructuredOutputs {
	if reflect.ValueOf(s).IsZero() {
		return nil
	}
	w := &openai.StructuredOutputs{
		JSONObject: s.JSONObject, Choice: s.Choice,
		DisableAnyWhitespace: s.DisableAnyWhitespace, DisableAdditionalProperties: s.DisableAdditionalProperties,
	}
	if s.JSON != "" {
		w.JSON, _ = json.Marshal(s.JSON) // As a string, so that the model says what is wrong with a broken one.
	}
	if s.Regex != "" {
		w.Regex = &s.Regex
	}
	if s.Grammar != "" {
		w.Grammar = &s.Grammar
	}
	return w
}

// stated gives nil for a zero, which leaves the choice to the model's defaults.
func stated[T int | float64](value T) *T {
	if value == 0 {
		return nil
	}
	return &value
}

func (s SamplingParams) wire() openai.Params {
	p := openai.Params{
		N: stated(s.N), MinTokens: s.MinTokens, ClipMaxTokens: true, Priority: s.Priority,
		Temperature: s.Temperature, TopP: s.TopP, TopK: s.TopK, MinP: s.MinP, Seed: s.Seed,
		RepetitionPenalty: s.RepetitionPenalty, PresencePenalty: stated(s.PresencePenalty), FrequencyPenalty: stated(s.FrequencyPenalty),
		Stop: s.Stop, IncludeStopStrInOutput: s.IncludeStopStrInOutput, StopTokenIDs: s.StopTokenIDs, IgnoreEOS: s.IgnoreEOS,
		OutputLogprobs: s.Logprobs, PromptLogprobs: s.PromptLogprobs,
		LogitBias: map[string]float64{}, StructuredOutputs: s.StructuredOutputs.wire(), BadWords: s.BadWords,
	}
	if s.MaxTokens == Unlimited {
		p.MaxTokens = openai.Unlimited()
	} else if s.MaxTokens != 0 {
		p.MaxTokens = openai.AtMost(s.MaxTokens)
	}
	if s.KeepSpecialTokens {
		p.SkipSpecialTokens = new(false)
	}
	for id, bias := range s.LogitBias {
		p.LogitBias[strconv.Itoa(id)] = bias
	}
	return p
}
