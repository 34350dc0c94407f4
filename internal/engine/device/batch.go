package device

import "github.com/hotseat/hotseat/internal/layout"

// Pending may be the first token of a Seq. It stands for the token last sampled
// for its slot, so a step can be submitted before the one ahead has finished.
const Pending = -1

// MaxTop is the most alternatives that an Output can ask for.
const MaxTop = 20

// Batch is one step's work. It holds only numbers, so it can cross machines.
type Batch struct {
	Tokens     []int // The new tokens of each of Seqs in turn.
	TokenTypes []int // One for each of Tokens, or none if all are 0.
	Seqs       []Seq
	Outputs    []Output
	Histories  []History // Applied before any of the Outputs is sampled.

	// If DraftVocab isn't 0, the ranks' Predictor makes every guess of the step, from among so many of the vocabulary's first tokens.
	DraftVocab int
}

// TokenType gives the type of one of Tokens.
func (b *Batch) TokenType(row int) int {
	if len(b.TokenTypes) == 0 {
		return 0
	}
	return b.TokenTypes[row]
}

// Masked counts the masked outputs.
func (b *Batch) Masked() (count int) {
	for i := range b.Outputs {
		if b.Outputs[i].Masked {
			count++
		}
	}
	return count
}

// Seq is one sequence's part in a step: a prefill chunk, or a decoded token and any draft.
type Seq struct {
	Slot       int  // Below Plan.MaxSeqs. The sequence's own for as long as it runs.
	Start      int  // The position of its first new token. All before it are cached.
	Len        int  // How many new tokens.
	LongRotary bool // Rotate by arch.Rotary.LongInvFreq.

	// Tables has one for each cache group. Each covers the new tokens, and all that the first of them sees.
	Tables []layout.BlockTable
	State  layout.StateUse // Only for a model with Delta layers.

	Adapter Adapter // It applies to the sequence's outputs too.
	Draft   Draft
	Next    int // For a Predictor: the token after the last, unless the step samples that.
}

// Output asks for a token to be sampled, or a known one scored, after one of the batch's tokens.
// From a model that pools, it gets that token's vector too.
type Output struct {
	Row int // An index into Tokens.

	// With Score set, Target is the token, and Slot and Sampling are not used.
	Score  bool
	Target int

	Slot     int
	Sampling Sampling
	// Masked restricts the sample to a Mask, which the device gets later, from Group.ApplyMasks.
	// Sampling then acts as if the vocabulary had no other tokens. A sequence has at most one such output in a step.
	Masked bool

	// Logprobs asks for the token's logprob and rank, and for the Top likeliest
	// tokens, all as Config.Logprobs says.
	Logprobs bool
	Top      int
}

// LogprobsMode says what a Result's numbers are. The zero value gives logprobs, from the logits as the model gave them.
type LogprobsMode struct {
	// Processed takes the logits that the token was drawn from: after the mask and every step of Sampling,
	// with -Inf for each token that was dropped. It changes nothing in an output that scores.
	Processed bool
	// Logits gives the logits themselves, and not their log-softmax.
	Logits bool
}

// Sampling says how to choose a token. The steps apply in the order of the fields.
type Sampling struct {
	// Bias is added to the logits. Each token occurs once, and -Inf forbids it.
	Bias []Bias

	// The penalties read the slot's history, which each token sampled under
	// them joins. Repetition divides the positive logits of prompt and output
	// tokens and multiplies their negative ones. The other two subtract, for
	// each output token, Frequency times its count plus Presence.
	Repetition, Frequency, Presence float32

	// Temperature 0 takes the greatest logit, and the lowest id of equals.
	Temperature float32
	// MinP drops the tokens less likely than this share of the likeliest.
	MinP float32
	// TopK keeps the k likeliest tokens and those tied with them. 0 keeps all.
	TopK int
	// TopP keeps each token for which the strictly likelier ones hold less than
	// this share of what TopK kept. 1 keeps all.
	TopP float32
	// Draw, in [0, 1), picks the first kept token, in order of id, at which
	// their running share exceeds it. So a device has no random state.
	Draw float32
}

// Penalized reports whether the slot's history matters.
func (s *Sampling) Penalized() bool { return s.Repetition != 1 || s.Frequency != 0 || s.Presence != 0 }

// Bias is an amount added to one token's logit.
type Bias struct {
	Token int
	Value float32
}

// History replaces a slot's history. A penalized sequence needs one each time it is given a slot.
type History struct {
	Slot           int
	Prompt, Output []int
}

// Result answers an Output. Logprob, Rank and Top are set only if it asked for Logprobs.
type Result struct {
	Token   int
	Logprob float32
	Rank    int         // One more than the number of strictly likelier tokens.
	Top     []Candidate // Likeliest first, and the lower id first of equals.
	Vector  []float32   // From Emit.
}

// Candidate is a token that could have come next.
type Candidate struct {
	Token   int
	Logprob float32
}
