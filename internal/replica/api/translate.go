package api

import (
	"net/http"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/openai/responses"
	"github.com/hotseat/hotseat/internal/turn"
)

// This file is the routes of the Responses and Messages APIs. Each request becomes
// a chat request, and a writer from that API's package makes a reply of the chat's spans.

// A turnWriter builds another API's reply from the events of one choice, and emits that API's stream as it goes.
type turnWriter interface {
	Begin(openai.Usage)
	Add(turn.Event, []openai.ChatToken)
	End(openai.Ending) (reply any)
	Fail(*openai.Error)
}

func (s *server) responses(w http.ResponseWriter, r *http.Request, request *responses.Request) error {
	chat, err := request.Chat()
	if err != nil {
		return err
	}
	err = s.answerTranslated(w, r, chat, func(head openai.Head, emit openai.Emit) turnWriter { return request.NewWriter(head, emit) })
	return responses.Blame(err)
}

func (s *server) messages(w http.ResponseWriter, r *http.Request, request *anthropic.Request) error {
	chat, err := request.Chat()
	if err != nil {
		return err
	}
	return s.answerTranslated(w, r, chat, func(head openai.Head, emit openai.Emit) turnWriter { return request.NewWriter(head, emit) })
}

func (s *server) countMessageTokens(w http.ResponseWriter, _ *http.Request, request *anthropic.Request) error {
	chat, err := request.Chat()
	if err != nil {
		return err
	}
	text, err := s.chatPrompt(chat, true)
	if err != nil {
		return err
	}
	ids, err := s.text.tokenizer.Encode(text, orDefault(chat.AddSpecialTokens, false))
	if err != nil {
		return openai.Invalid("messages", "%v", err)
	}
	openai.WriteJSON(w, http.StatusOK, anthropic.TokenCount{InputTokens: len(ids)})
	return nil
}

func writeAnthropicError(w http.ResponseWriter, _ *http.Request, err error) {
	failure := openai.AsError(anthropic.Blame(err))
	openai.WriteJSON(w, failure.Status, anthropic.NewErrorBody(failure))
}

func (s *server) answerTranslated(w http.ResponseWriter, r *http.Request, chat *openai.ChatRequest, newWriter func(openai.Head, openai.Emit) turnWriter) error {
	spec, err := s.chatSpec(chat, true)
	if err != nil {
		return err
	}
	spec.keepsSent = true
	g, err := s.start(r, spec)
	if err != nil {
		return err
	}
	defer g.close()

	head := g.head(r, "", "")
	if g.Stream {
		out := newEventWriter(w)
		t := translation{generation: g, writer: newWriter(head, out.addNamed)}
		if err := g.stream(out, t.add); err != nil {
			t.writer.Fail(openai.AsError(err))
		}
		_ = out.flush() // It fails only if the client has gone.
		return nil
	}
	deltas, err := g.all()
	if err != nil {
		return err
	}
	t := translation{generation: g, writer: newWriter(head, func(string, any) {})}
	t.add(deltas[0])
	openai.WriteJSON(w, http.StatusOK, t.reply)
	return nil
}

// translation passes a generation's one choice to a writer.
type translation struct {
	*generation
	writer   turnWriter
	reasoned int
	reply    any // Set by the last delta.
}

func (t *translation) add(d *delta) {
	if d.first { // The opening waits for a token, since until its first byte a request can be tried on another replica.
		t.writer.Begin(t.usage)
	}
	for _, s := range d.spans {
		t.writer.Add(s.event(), t.chatTokens(s.scores))
	}
	if t.reasoned += d.reasoned; d.finish == "" {
		return
	}
	end := openai.Ending{Finish: d.finish, Stop: d.reason.Text, Usage: t.usage, ReasoningTokens: t.reasoned}
	if d.endsWithCalls() {
		end.Finish = openai.FinishToolCalls
	}
	t.reply = t.writer.End(end)
}
