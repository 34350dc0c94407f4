package turn

import (
	"cmp"
	"iter"
	"strings"
)

// A Parser reads one reply. It is for one goroutine, which must call Finish or Close.
//
// It is a recursive descent that runs as a coroutine, and pauses wherever it needs text that
// hasn't come. It goes back only to try a format's next spelling, so its time is linear.
type Parser struct {
	scanner
	syntax *Syntax
	resume func() (struct{}, bool)
	stop   func()

	events []Event
	tail   []byte // The text of the last of events, while it grows.
	calls  int    // How many calls have begun.

	space    []byte // White space that is held back, since markup may follow it.
	trimming bool   // Markup came last, so white space is dropped.
	answered bool   // The content has begun.
	thinking bool   // The text so far ends inside the reasoning.

	// These are for a turn that is a series of messages. Each is indexed by Content and Reasoning.
	spoken [2]bool // The kind has had some text.
	parted [2]bool // That text's message has ended, so any more begins a new line.

	// These are for a response template.
	given  int           // How much of the text is the prompt's.
	joined map[Kind]bool // The kinds that have had a region.
}

// NewParser starts on a reply.
func (s *Syntax) NewParser() *Parser {
	p := &Parser{syntax: s}
	p.resume, p.stop = iter.Pull(func(pause func(struct{}) bool) {
		p.wait = func() bool { return pause(struct{}{}) }
		if t := s.responseTemplate(); t != nil {
			t.read(p)
		} else {
			p.turn()
		}
	})
	p.resume()
	return p
}

// Feed takes the next piece of the reply, and gives the events that are now certain.
// It holds back text that may turn out to be markup.
func (p *Parser) Feed(text string) []Event {
	p.text = append(p.text, text...)
	p.resume()
	return p.take()
}

// Finish ends the reply, and gives the events for what was held back.
func (p *Parser) Finish() []Event {
	p.stop()
	return p.take()
}

// Close frees a parser whose reply was abandoned. After Finish it does nothing.
func (p *Parser) Close() { p.stop() }

// InReasoning reports whether the text so far ends inside the reasoning, by which a caller counts its tokens.
func (p *Parser) InReasoning() bool { return p.thinking }

// turn reads the whole reply.
func (p *Parser) turn() {
	reasoning := cmp.Or(p.syntax.Reasoning, &ReasoningFormat{})
	switch p.syntax.opening() {
	case inReasoning:
		p.reasoning()
	case afterReasoning:
		p.trimming = p.syntax.Prefill == "" && !p.syntax.ConstrainedAnswer
	case beforeReasoning:
	}
	for p.has(1) {
		switch {
		case p.answered && p.syntax.ConstrainedAnswer:
			p.say(Content, p.next())
		case (!p.answered || reasoning.frames != nil) && p.accept(reasoning.open...):
			p.reasoning()
		case !p.answered && p.accept(reasoning.close...): // Some models close what they never opened.
			p.markup()
		case p.accept(reasoning.frames...):
			p.parted = p.spoken
		case !p.tryCalls(Content):
			p.say(Content, p.next())
		}
	}
	p.emit(Content, p.space...)
}

// reasoning reads the reasoning, whose opening marker has been read or was in the prompt.
func (p *Parser) reasoning() {
	format, calls := p.syntax.Reasoning, p.calls
	p.thinking = true
	defer func() { p.thinking = false }()
	if p.at > 0 || p.syntax.Prefill == "" {
		p.markup()
	}
	for _, marker := range format.open { // A model may repeat the prompt's marker.
		p.expect(marker)
	}
	for p.has(1) && p.calls == calls && !p.accept(format.close...) {
		if !format.endsAtCall || !p.tryCalls(Reasoning) {
			p.say(Reasoning, p.next())
		}
	}
	if format.frames != nil {
		p.parted = p.spoken
	}
	if p.calls == calls {
		p.endReasoning()
	}
}

// endReasoning drops the white space around the end of the reasoning. A constrained answer keeps all but the grammar's lineBreaks.
func (p *Parser) endReasoning() {
	if p.markup(); p.syntax.ConstrainedAnswer {
		p.accept(p.syntax.Reasoning.resume)
		p.accept("\n\n", "\n")
		p.trimming = false
	}
}

// markup notes that markup has been read. The white space on both sides of it belongs to it.
func (p *Parser) markup() { p.space, p.trimming = p.space[:0], true }

// say adds text to the content or the reasoning.
func (p *Parser) say(kind Kind, text ...byte) {
	for _, b := range text {
		switch {
		case !isSpace(b):
			if p.parted[kind] {
				p.space = append(p.space[:0], '\n')
			}
			p.spoken[kind], p.parted[kind] = true, false
			p.emit(kind, append(p.space, b)...)
			p.space, p.trimming = p.space[:0], false
			p.answered = p.answered || kind == Content
		case !p.trimming:
			p.space = append(p.space, b)
		}
	}
}

// announce begins a call. There is no way back from here.
func (p *Parser) announce(name string) {
	p.markup()
	p.thinking = false
	if p.calls++; p.calls == 1 || !p.syntax.SingleCall {
		p.seal()
		id := p.syntax.Calls.newID(name, p.syntax.PriorCalls+p.calls-1)
		p.events = append(p.events, Event{Kind: Call, Text: name, Index: p.calls - 1, ID: id})
	}
}

// emitArguments adds text to the latest call's arguments.
func (p *Parser) emitArguments(text ...byte) { p.emit(Arguments, text...) }

// emit adds text to the last event if that is of the same kind, and otherwise to another.
func (p *Parser) emit(kind Kind, text ...byte) {
	if len(text) == 0 || kind == Reasoning && p.syntax.HideReasoning || kind == Arguments && p.syntax.SingleCall && p.calls > 1 {
		return
	}
	if len(p.tail) == 0 || p.events[len(p.events)-1].Kind != kind {
		p.seal()
		event := Event{Kind: kind}
		if kind == Arguments {
			event.Index = p.calls - 1
		}
		p.events = append(p.events, event)
	}
	p.tail = append(p.tail, text...)
}

// seal completes the event that is growing.
func (p *Parser) seal() {
	if len(p.tail) > 0 {
		p.events[len(p.events)-1].Text, p.tail = string(p.tail), p.tail[:0]
	}
}

func (p *Parser) take() (events []Event) {
	p.seal()
	events, p.events = p.events, nil
	return events
}

// A phase is where a reply stands in relation to its reasoning.
type phase int

const (
	beforeReasoning phase = iota // The model may open it.
	inReasoning
	afterReasoning
)

// opening gives the phase in which the prompt leaves the reply. It looks only at the assistant's
// own turn, since a marker in an earlier message means nothing.
func (s *Syntax) opening() phase {
	if s.Reasoning == nil {
		return beforeReasoning
	}
	prefill := strings.Trim(s.Prefill, spaces)
	lead := strings.TrimRight(strings.TrimSuffix(strings.TrimRight(s.Prompt, spaces), prefill), spaces)
	// last gives where the last of markers is: 0 at the end of lead, more within prefill, and -1 nowhere.
	last := func(markers []string) int {
		at := -1
		for _, marker := range markers {
			if i := strings.LastIndex(prefill, marker); i >= 0 {
				at = max(at, i+1)
			} else if strings.HasSuffix(lead, strings.TrimRight(marker, spaces)) {
				at = max(at, 0)
			}
		}
		return at
	}
	switch opened, closed := last(s.Reasoning.open), last(s.Reasoning.close); {
	case opened > closed, closed < 0 && prefill == "" && s.Reasoning.implied:
		return inReasoning
	case closed >= 0 || prefill != "":
		return afterReasoning
	}
	return beforeReasoning
}
