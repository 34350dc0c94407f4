package api

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/turn"
)

// A span is a run of the parser's events of one kind: some reasoning, some content, the start of a call,
// or some of its arguments. A choice's spans are the event stream that every chat-like route is written from.
type span struct {
	kind   turn.Kind
	text   []byte
	call   int             // For a call and its arguments, how many calls came before.
	id     string          // For a call.
	scores []device.Result // For content, those of its tokens, if the request asks for logprobs.
}

func (s span) event() turn.Event {
	return turn.Event{Kind: s.kind, Text: string(s.text), Index: s.call, ID: s.id}
}

// appendSpans joins what continues the last span to it, so that a long reply stays a few spans.
func appendSpans(spans []span, more ...span) []span {
	for _, next := range more {
		if len(spans) == 0 || spans[len(spans)-1].kind != next.kind || next.kind == turn.Call {
			spans = append(spans, next)
			continue
		}
		last := &spans[len(spans)-1]
		last.text, last.scores = append(last.text, next.text...), append(last.scores, next.scores...)
	}
	return spans
}

// callBytes is about what a call adds to a reply beside its tokens: its id, and the JSON around it.
const callBytes = 128

// splitter turns one choice's text into spans.
type splitter struct {
	parser    *turn.Parser
	unclaimed []device.Result // The scores of the tokens whose text the parser holds back.
	called    bool
}

// feed parses the text that one token released. It has that token's score if the request asks for logprobs.
func (s *splitter) feed(d *delta, piece string, score ...device.Result) {
	reasoning := s.parser.InReasoning()
	s.unclaimed = append(s.unclaimed, score...)
	s.add(d, s.parser.Feed(piece))
	if reasoning || s.parser.InReasoning() {
		d.reasoned++
		s.unclaimed = nil
	}
}

// finish parses the end of the text.
func (s *splitter) finish(d *delta, rest string) {
	s.add(d, s.parser.Feed(rest))
	s.add(d, s.parser.Finish())
	d.called = s.called
}

func (s *splitter) add(d *delta, events []turn.Event) {
	for _, e := range events {
		next := span{kind: e.Kind, text: []byte(e.Text), call: e.Index, id: e.ID}
		switch e.Kind {
		case turn.Content:
			next.scores = s.unclaimed
		case turn.Call:
			s.called, d.size = true, d.size+callBytes
		}
		d.spans, s.unclaimed = appendSpans(d.spans, next), nil
	}
}
