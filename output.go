package hotseat

import (
	"cmp"
	"slices"

	"github.com/hotseat/hotseat/internal/openai"
)

// Output is one continuation of one prompt. In a stream it is a piece of one:
// Text, Reasoning, TokenIDs and Logprobs hold only what is new, the first piece of each Index
// has what concerns the prompt, and the last has the FinishReason.
type Output struct {
	// Index tells apart the N outputs of one prompt. It counts from 0.
	Index int

	Text     string
	TokenIDs []int
	// Logprobs has an entry for each of TokenIDs, if SamplingParams asked for
	// them: that token, and then its alternatives from the likeliest down.
	Logprobs [][]Logprob

	// Reasoning is what the model thought before it wrote Text, if that is split off: see [Options.ReasoningParser].
	Reasoning string
	// ToolCalls are the model's calls of [SamplingParams.Tools]. In a stream, all of them come whole, in the last piece.
	ToolCalls []ToolCall

	// FinishReason is "stop", "length", or "tool_calls" if the model chose to call tools.
	FinishReason string
	// StopString is the one of SamplingParams.Stop that ended it, if any did.
	StopString string

	PromptTokenIDs []int
	// PromptLogprobs is Logprobs for PromptTokenIDs. The first entry is nil, since nothing predicts it.
	PromptLogprobs [][]Logprob
	// NumCachedTokens is how much of the prompt was found in the prefix cache.
	NumCachedTokens int
}

// Logprob is the likelihood of one token at one position. Unless [Options.LogprobsMode] says otherwise, it is before any penalty or temperature.
type Logprob struct {
	TokenID      int
	DecodedToken string // A part of a character shows as U+FFFD.
	Logprob      float64
	Rank         int // 1 for the likeliest.
}

func newOutput(choice openai.Choice, text string, prompt openai.PromptInfo) Output {
	out := Output{
		Index: choice.Index, Text: text, TokenIDs: choice.TokenIDs, Logprobs: logprobs(choice.OutputLogprobs),
		FinishReason: string(choice.FinishReason), StopString: choice.StopReason.Text,
		PromptTokenIDs: prompt.PromptTokenIDs, PromptLogprobs: logprobs(prompt.PromptLogprobs),
	}
	if choice.NumCachedTokens != nil {
		out.NumCachedTokens = *choice.NumCachedTokens
	}
	return out
}

func completionOutputs(reply *openai.Completion) []Output {
	outputs := make([]Output, len(reply.Choices))
	for i, c := range reply.Choices {
		outputs[i] = newOutput(c.Choice, c.Text, c.PromptInfo)
	}
	return outputs
}

// chatReader reads one reply, whole or chunk by chunk. The reply describes its
// prompt only once, and each choice gets a copy.
type chatReader struct {
	prompt openai.PromptInfo
	calls  map[int][]ToolCall // Those of each choice so far.
}

func (r *chatReader) outputs(reply *openai.ChatCompletion) []Output {
	if reply.PromptTokenIDs != nil {
		r.prompt = reply.PromptInfo
	}
	var outputs []Output
	for _, c := range reply.Choices {
		var prompt openai.PromptInfo
		if c.NumCachedTokens != nil { // Only a choice's first tokens come with this.
			prompt = r.prompt
			prompt.PromptTokenIDs = slices.Clone(prompt.PromptTokenIDs)
		} else if c.Delta != nil && c.Delta.Role != "" {
			continue // The chunk that opens a choice has nothing else.
		}
		answer := cmp.Or(c.Message, c.Delta, &openai.Answer{})
		out := newOutput(c.Choice, answer.Text(), prompt)
		out.Reasoning = answer.Reasoning
		if r.gather(c.Index, answer.ToolCalls); out.FinishReason != "" {
			out.ToolCalls = r.calls[c.Index]
		}
		outputs = append(outputs, out)
	}
	return outputs
}

func logprobs(positions []openai.Scores) [][]Logprob {
	if positions == nil {
		return nil
	}
	all := make([][]Logprob, len(positions))
	for i, scores := range positions {
		for _, s := range scores {
			all[i] = append(all[i], Logprob{TokenID: s.ID, DecodedToken: s.DecodedToken, Logprob: s.Logprob, Rank: s.Rank})
		}
	}
	return all
}
