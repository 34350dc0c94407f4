package openai

// The limits of a reply, as ReplyCost counts it.
const (
	// MaxReplyBytes bounds a plain reply, and what a stream says of its prompts.
	MaxReplyBytes = 256 << 20
	// MaxUnreadBytes is how far a stream's reader may fall behind. It is the larger
	// because a whole batch of choices may end in one step.
	MaxUnreadBytes = 1 << 30
)

// What each part of a reply counts for. These are about the sizes of their JSON.
const (
	choiceBytes = 256
	TokenBytes  = 8  // A token's text or its id.
	scoreBytes  = 64 // One token's logprob at one position.
)

// ReplyCost is how many bytes each token adds to a choice.
type ReplyCost struct{ PromptToken, GeneratedToken int }

// Of gives the size of a choice.
func (c ReplyCost) Of(promptTokens, generatedTokens int) int {
	return choiceBytes + promptTokens*c.PromptToken + generatedTokens*c.GeneratedToken
}

// ReplyCost counts all that the request asks for.
func (r *CompletionRequest) ReplyCost() ReplyCost {
	cost := r.Params.ReplyCost()
	cost.GeneratedToken += scoresBytes(r.Logprobs)
	if r.Echo {
		cost.PromptToken += TokenBytes + scoresBytes(r.Logprobs)
	}
	return cost
}

// ReplyCost counts all that the request asks for.
func (r *ChatRequest) ReplyCost() ReplyCost {
	cost := r.Params.ReplyCost()
	if r.Logprobs {
		cost.GeneratedToken += scoresBytes(&r.TopLogprobs)
	}
	if r.Echo {
		cost.PromptToken += TokenBytes
	}
	return cost
}

// ReplyCost counts what the fields that all routes share ask for.
func (p *Params) ReplyCost() ReplyCost {
	cost := ReplyCost{PromptToken: scoresBytes(p.PromptLogprobs), GeneratedToken: TokenBytes + scoresBytes(p.OutputLogprobs)}
	if p.ReturnTokenIDs {
		cost.PromptToken += TokenBytes
	}
	return cost
}

// ListedTokens is how many token ids each choice holds beside its prompt. An entry of logit_bias counts as two.
func (p *Params) ListedTokens() int {
	return len(p.AllowedTokenIDs) + len(p.StopTokenIDs) + 2*len(p.LogitBias)
}

// scoresBytes is the size of one position's scores: the token's own, and its alternatives'.
func scoresBytes(alternatives *int) int {
	if alternatives == nil {
		return 0
	}
	return scoreBytes * (1 + min(max(*alternatives, 0), MaxTopLogprobs))
}
