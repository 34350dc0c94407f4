package api

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/tokenizer"
	"github.com/hotseat/hotseat/internal/openai"
)

// delta is what one choice has gained since its reply last had news of it.
type delta struct {
	index int
	size  int // What it adds to the reply, as openai.ReplyCost counts.

	// Only a choice's first delta has these.
	first        bool
	cached       int
	promptScores []device.Result

	ids      []int
	text     []byte          // If the request has no syntax.
	spans    []span          // If it has one, the text as its parser reads it.
	reasoned int             // How many of ids are reasoning.
	scores   []device.Result // For each of ids, if the request asks for logprobs.
	offsets  []int           // For each of ids, if the request asks: the code points of the choice's generated text before it.
	pieces   []string        // For each of ids, if the request asks: the text that it released. The last delta has one more, for the rest.

	finish openai.FinishReason
	reason openai.StopReason
	called bool // With finish, whether the choice has called a tool.
}

// merge adds the same choice's next delta.
func (d *delta) merge(next *delta) {
	d.size += next.size
	d.ids, d.text = append(d.ids, next.ids...), append(d.text, next.text...)
	d.scores, d.offsets, d.pieces = append(d.scores, next.scores...), append(d.offsets, next.offsets...), append(d.pieces, next.pieces...)
	d.spans, d.reasoned = appendSpans(d.spans, next.spans...), d.reasoned+next.reasoned
	d.finish, d.reason, d.called = next.finish, next.reason, next.called
}

// decoder turns the updates of one choice into deltas. Its owner must call close.
type decoder struct {
	*generationSpec
	stream   *tokenizer.Stream
	splitter *splitter // Nil if the request has no syntax.
	released int       // Code points of text so far. They are counted only if the request asks for offsets.
}

func (g *generation) newDecoder(p prompt) *decoder {
	c := &decoder{generationSpec: g.generationSpec, stream: g.server.text.tokenizer.NewStream(p.ids, tokenizer.StreamOptions{
		Stop:        g.Stop,
		IncludeStop: g.IncludeStopStrInOutput,
		SkipSpecial: orDefault(cmp.Or(g.SkipSpecialTokens, g.server.defaults.SkipSpecialTokens), true),
		Keep:        g.markers,
		MinTokens:   g.MinTokens,
		Verbatim:    g.language != nil,
	})}
	if g.syntax != nil {
		c.splitter = &splitter{parser: g.syntax.NewParser()}
	}
	return c
}

func (c *decoder) close() {
	if c.splitter != nil {
		c.splitter.parser.Close()
	}
}

// decode adds an update to a delta. It drops the tokens that the engine sampled
// after a stop string, so a reply doesn't depend on how far ahead that ran.
func (c *decoder) decode(d *delta, update engine.Update) {
	for i, token := range update.Tokens {
		stops := update.Finish == engine.Stopped && i == len(update.Tokens)-1
		c.add(d, token, !stops || c.IncludeStopStrInOutput)
		if stops && slices.Contains(c.StopTokenIDs, token.Token) {
			d.reason.Token = new(token.Token)
		}
		if stops || d.reason.Text != "" {
			d.finish = openai.FinishStop
			break
		}
	}
	if d.finish == "" && update.Finish != engine.Unfinished {
		d.finish = openai.FinishLength
	}
	if d.finish != "" {
		if rest := c.stream.Flush(); c.splitter != nil {
			c.splitter.finish(d, rest)
		} else {
			c.release(d, rest)
		}
		for i, offset := range d.offsets { // The tokens of a stop string that was cut off point to the text's end.
			d.offsets[i] = min(offset, c.released)
		}
	}
}

// add adds one token to a delta, with its text if that is shown.
func (c *decoder) add(d *delta, token device.Result, shown bool) {
	d.ids = append(d.ids, token.Token)
	if c.top != nil || c.OutputLogprobs != nil {
		d.scores = append(d.scores, token)
	}
	if c.wantsOffsets {
		d.offsets = append(d.offsets, c.released+c.stream.Held())
	}
	var piece string
	if shown {
		piece, d.reason.Text = c.stream.Add(token.Token)
	}
	switch {
	case c.splitter == nil:
		c.release(d, piece)
	case c.top != nil:
		c.splitter.feed(d, piece, token)
	default:
		c.splitter.feed(d, piece)
	}
	d.size += c.cost.GeneratedToken + max(len(piece)-openai.TokenBytes, 0)
}

func (c *decoder) release(d *delta, piece string) {
	d.text = append(d.text, piece...)
	if c.wantsOffsets {
		c.released += utf8.RuneCountInString(piece)
	}
	if c.wantsPieces {
		d.pieces = append(d.pieces, piece)
	}
}

// due reports whether a delta should go to the client now. A stream waits only
// while an offset points into text that is held back, and may yet be cut off.
func (c *decoder) due(d *delta) bool {
	switch {
	case d.finish != "":
		return true
	case !c.Stream || c.finalOnly():
		return false
	}
	return len(d.offsets) == 0 || d.offsets[len(d.offsets)-1] <= c.released
}
