package api

import (
	"context"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/openai"
)

// This file bounds the memory of requests that have been parsed. Each reply has a
// limit, and large requests take turns within one budget for the whole replica.

const (
	// expectedTokens is how many tokens a choice that may stop early is charged for before it
	// starts. Its limit is often the whole context, so any more are charged as they come.
	expectedTokens = 1024

	// budgetBytes is what the large requests that run at once may be charged together.
	budgetBytes = 1 << 30
	// smallBytes is the charge up to which a request never waits, so large ones can't hold it up.
	smallBytes = 2 << 20

	sequenceBytes = 4 << 10 // What a choice takes while it waits: mostly its follower's stack.
	idBytes       = 8
)

// admit refuses a request whose reply would be too large, and otherwise waits until the
// budget has room for it. The caller must call release once the reply is sent.
func (s *server) admit(ctx context.Context, spec *generationSpec, prompts []prompt) (release func(), err error) {
	var ids, ofPrompts, generated int // In one choice of every prompt.
	for _, p := range prompts {
		ids += len(p.ids) + spec.ListedTokens()
		ofPrompts += p.replyBytes
		generated += spec.cost.GeneratedToken * spec.expectedTokens(p)
	}
	n := spec.Choices()
	if ids*n > openai.MaxPromptTokens {
		return nil, openai.Invalid("n", "%d prompt and listed tokens with n = %d make more than %d: split the request", ids, n, openai.MaxPromptTokens)
	}
	reply := n * (ofPrompts + generated)
	if n*ofPrompts > openai.MaxReplyBytes || reply > openai.MaxReplyBytes && spec.holdsReply() {
		return nil, spec.tooLarge(reply)
	}
	return s.charge(ctx, min(reply, openai.MaxReplyBytes)+n*(ids*idBytes+len(prompts)*sequenceBytes))
}

// charge waits until the budget has room for so many bytes.
func (s *server) charge(ctx context.Context, bytes int) (release func(), err error) {
	charge := int64(min(bytes, budgetBytes))
	if charge <= smallBytes {
		return func() {}, nil
	}
	if err := s.budget.Acquire(ctx, charge); err != nil {
		return nil, err
	}
	return func() { s.budget.Release(charge) }, nil
}

// expectedTokens is how many generated tokens a choice of a prompt is charged for before it starts.
func (spec *generationSpec) expectedTokens(p prompt) int {
	if spec.IgnoreEOS && len(spec.Stop)+len(spec.StopTokenIDs) == 0 {
		return p.maxTokens
	}
	return min(max(expectedTokens, spec.MinTokens), p.maxTokens)
}

func (spec *generationSpec) tooLarge(replyBytes int) error {
	param := "prompt"
	if spec.Choices() > 1 {
		param = "n"
	}
	return openai.Invalid(param, "the reply would take about %s, and the limit is %d MiB: "+
		"split the request, or ask for fewer choices, tokens or logprobs", bytesize.Format(int64(replyBytes)), openai.MaxReplyBytes>>20)
}

// promptBytes is the size of a choice of a prompt before it has generated anything.
func (s *server) promptBytes(spec *generationSpec, given openai.Prompt, ids []int) int {
	size := spec.cost.Of(len(ids), 0)
	if spec.Echo { // The cost counts tokens of the usual length.
		text := len(given.Text)
		if given.IDs != nil {
			text = s.text.textBytes(ids)
		}
		size += max(text-len(ids)*openai.TokenBytes, 0)
	}
	return size
}

// textBytes is at least the length of the text of ids.
func (t *Text) textBytes(ids []int) (size int) {
	for _, id := range ids {
		size += len(t.tokenizer.Token(id))
	}
	return size
}

// hold counts bytes of the reply that wait to be sent. If that makes too many, it fails the generation.
func (g *generation) hold(size int) {
	switch unsent := g.unsent.Add(int64(size)); {
	case g.holdsReply() && unsent > openai.MaxReplyBytes:
		advice := "stream it, or split the request"
		if g.keepsSent {
			advice = "ask for fewer tokens or logprobs"
		}
		g.cancel(openai.Invalid("max_tokens", "the reply has grown past the limit of %d MiB: %s", openai.MaxReplyBytes>>20, advice))
	case unsent > openai.MaxUnreadBytes:
		g.cancel(openai.Invalid("stream", "more than %d MiB of the stream is unread: read it faster, or split the request", openai.MaxUnreadBytes>>20))
	}
}
