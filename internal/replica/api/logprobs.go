package api

import (
	"math"
	"strconv"
	"strings"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/openai"
)

// This file writes the engine's scores in the API's three forms: vLLM's, by
// token id; the completions route's parallel lists; and the chat route's.

// leastLogprob stands for an impossible token, as in OpenAI's API: JSON has no infinity.
const leastLogprob = -9999

// finite gives a number for a reply. Rounding may leave a logprob just above 0, where only a logit can be.
func (g *generation) finite(logprob float32) float64 {
	switch {
	case !(logprob > leastLogprob): // So is NaN.
		return leastLogprob
	case g.server.text.options.GivesLogits():
		return float64(min(logprob, math.MaxFloat32))
	}
	return float64(min(logprob, 0))
}

// alternatives gives the n likeliest. The engine may have been asked for more, for another form.
func alternatives(r device.Result, n int) []device.Candidate { return r.Top[:min(n, len(r.Top))] }

// label is what a reply calls a token. A part of a character shows as U+FFFD.
func (g *generation) label(id int) string {
	if o := &g.server.text.options; o.SkipTokenizerInit || orDefault(g.ReturnTokensAsTokenIDs, o.ReturnTokensAsTokenIDs) {
		return "token_id:" + strconv.Itoa(id)
	}
	return strings.ToValidUTF8(string(g.server.text.tokenizer.Bytes(id)), "\ufffd")
}

func (g *generation) appendScores(all []openai.Scores, results []device.Result, n int) []openai.Scores {
	for _, r := range results {
		scores := openai.Scores{{ID: r.Token, Logprob: g.finite(r.Logprob), Rank: r.Rank, DecodedToken: g.label(r.Token)}}
		for i, c := range alternatives(r, n) {
			if c.Token != r.Token {
				scores = append(scores, openai.Score{ID: c.Token, Logprob: g.finite(c.Logprob), Rank: i + 1, DecodedToken: g.label(c.Token)})
			}
		}
		all = append(all, scores)
	}
	return all
}

// addPromptLogprobs adds the tokens of an echoed prompt. Nothing predicts the first, so it has no score.
func (g *generation) addPromptLogprobs(out *openai.CompletionLogprobs, p prompt, scores []device.Result) {
	offsets := g.server.text.offsets(p)
	out.Tokens, out.TextOffset = append(out.Tokens, g.label(p.ids[0])), append(out.TextOffset, offsets[0])
	out.TokenLogprobs, out.TopLogprobs = append(out.TokenLogprobs, nil), append(out.TopLogprobs, nil)
	g.addLogprobs(out, scores, offsets[1:], 0)
}

// addLogprobs adds scored tokens, whose offsets count from start.
func (g *generation) addLogprobs(out *openai.CompletionLogprobs, scores []device.Result, offsets []int, start int) {
	for i, r := range scores {
		out.Tokens = append(out.Tokens, g.label(r.Token))
		out.TokenLogprobs = append(out.TokenLogprobs, new(g.finite(r.Logprob)))
		out.TopLogprobs = append(out.TopLogprobs, g.topByLabel(r))
		out.TextOffset = append(out.TextOffset, start+offsets[i])
	}
}

// topByLabel holds a token and its alternatives. Of two with one label the
// likelier stays, since harnesses take the greatest value to be the greedy choice's.
func (g *generation) topByLabel(r device.Result) map[string]float64 {
	top := map[string]float64{g.label(r.Token): g.finite(r.Logprob)}
	for _, c := range alternatives(r, *g.top) {
		label := g.label(c.Token)
		if known, ok := top[label]; !ok || g.finite(c.Logprob) > known {
			top[label] = g.finite(c.Logprob)
		}
	}
	return top
}

func (g *generation) chatTokens(scores []device.Result) []openai.ChatToken {
	content := make([]openai.ChatToken, len(scores))
	for i, r := range scores {
		content[i] = g.chatToken(r.Token, r.Logprob)
		content[i].TopLogprobs = []openai.ChatToken{}
		for _, c := range alternatives(r, *g.top) {
			content[i].TopLogprobs = append(content[i].TopLogprobs, g.chatToken(c.Token, c.Logprob))
		}
	}
	return content
}

func (g *generation) chatToken(id int, logprob float32) openai.ChatToken {
	token := openai.ChatToken{Token: g.label(id), Logprob: g.finite(logprob), Bytes: []int{}}
	for _, b := range g.server.text.tokenizer.Bytes(id) {
		token.Bytes = append(token.Bytes, int(b))
	}
	return token
}
