package responses

import (
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/turn"
)

// The types of an output item.
const (
	reasoningItem = "reasoning"
	messageItem   = "message"
	functionItem  = "function_call"
	customItem    = "custom_tool_call"
)

// A Writer builds a response from a turn's events, and emits the stream that says the same.
// Each run of events of one kind is an item, which is done before the next is added.
type Writer struct {
	response response
	tools    toolbox
	emit     openai.Emit
	emitted  int

	// The last item of the output, and what it has so far. It is nil between items.
	open     *item
	text     strings.Builder
	logprobs []openai.ChatToken
}

// NewWriter starts on the answer to a request whose Chat has succeeded.
func (r *Request) NewWriter(head openai.Head, emit openai.Emit) *Writer {
	return &Writer{response: r.newResponse(head), tools: r.tools, emit: emit}
}

// Begin opens the stream.
func (w *Writer) Begin(openai.Usage) {
	w.send("created", event{Response: &w.response})
	w.send("in_progress", event{Response: &w.response})
}

// Add takes the turn's next event, with the logprobs of its tokens if it is content.
func (w *Writer) Add(e turn.Event, logprobs []openai.ChatToken) {
	switch e.Kind {
	case turn.Reasoning:
		if w.open == nil || w.open.Type != reasoningItem {
			w.openItem("rs_", &item{Type: reasoningItem, Content: []part{}, Summary: []part{}})
		}
		w.sendItemEvent("reasoning_text.delta", event{Delta: e.Text})
	case turn.Content:
		if w.open == nil || w.open.Type != messageItem {
			w.openItem("msg_", &item{Type: messageItem, Role: openai.RoleAssistant, Content: []part{}})
		}
		w.logprobs = append(w.logprobs, logprobs...)
		w.sendItemEvent("output_text.delta", event{Delta: e.Text, Logprobs: append([]openai.ChatToken{}, logprobs...)})
	case turn.Call:
		w.openCall(e)
		return
	case turn.Arguments:
		if w.open.Type == functionItem { // A custom tool's input is known only once its JSON is whole.
			w.sendItemEvent("function_call_arguments.delta", event{Delta: e.Text})
		}
	}
	w.text.WriteString(e.Text)
}

// End closes the stream, and gives the whole response.
func (w *Writer) End(end openai.Ending) any {
	w.response.Status = completed
	if end.Finish == openai.FinishLength {
		w.response.Status, w.response.IncompleteDetails = incomplete, &incompleteDetails{"max_output_tokens"}
	}
	w.closeItem(w.response.Status)

	u := &usage{InputTokens: end.Usage.PromptTokens, OutputTokens: end.Usage.CompletionTokens, TotalTokens: end.Usage.TotalTokens}
	u.InputTokensDetails.CachedTokens, u.OutputTokensDetails.ReasoningTokens = end.Usage.PromptTokensDetails.CachedTokens, end.ReasoningTokens
	w.response.Usage = u
	w.send(w.response.Status, event{Response: &w.response})
	return &w.response
}

// Fail ends a stream early. Some clients look for the event "error", and others for a failed response.
// An item that was open is left out of that, and is never done, so that no client runs half of a call.
func (w *Writer) Fail(err *openai.Error) {
	cause := newErrorEvent(err, w.emitted)
	w.emit(cause.Type, cause)
	w.emitted++
	if w.open != nil {
		w.response.Output = w.response.Output[:len(w.response.Output)-1]
	}
	w.response.Status, w.response.Error = failed, &cause.failure
	w.send(failed, event{Response: &w.response})
}

// A Relayed is a stream that another process writes. It keeps enough to end the stream if that process can't.
type Relayed struct {
	identity identity
	events   int
}

// Note takes the data of the stream's next event.
func (r *Relayed) Note(data []byte) {
	if r.events++; r.events == 1 {
		var created struct{ Response identity }
		_ = json.Unmarshal(data, &created) // A guest's stream may begin otherwise.
		r.identity = created.Response
	}
}

// Fail ends the stream as Writer.Fail does, but the failed response has no items and doesn't repeat the request.
func (r *Relayed) Fail(err *openai.Error, emit openai.Emit) {
	w := Writer{response: response{identity: r.identity, Output: []*item{}}, emit: emit, emitted: r.events}
	w.Fail(err)
}

func (w *Writer) openCall(e turn.Event) {
	t, known := w.tools.byName[e.Text]
	if !known {
		t.Name = e.Text
	}
	call := &item{CallID: e.ID, Namespace: t.Namespace, Name: t.Name}
	if t.Type == "custom" {
		call.Type, call.Input = customItem, new("")
		w.openItem("ctc_", call)
	} else {
		call.Type, call.Arguments = functionItem, new("")
		w.openItem("fc_", call)
	}
}

func (w *Writer) openItem(idPrefix string, next *item) {
	w.closeItem(completed)
	next.ID, next.Status = idPrefix+strings.ToLower(rand.Text()), inProgress
	w.open, w.response.Output = next, append(w.response.Output, next)
	w.send("output_item.added", event{OutputIndex: w.index(), Item: next})
	if next.Content != nil {
		w.sendItemEvent("content_part.added", event{Part: w.part()})
	}
}

func (w *Writer) closeItem(status string) {
	if w.open == nil {
		return
	}
	text := w.text.String()
	if isCall := w.open.Content == nil; isCall && !json.Valid([]byte(text)) {
		status = incomplete
	}
	switch w.open.Type {
	case reasoningItem, messageItem:
		whole := w.part()
		w.open.Content = []part{*whole}
		w.sendItemEvent(whole.Type+".done", event{Text: &text, Logprobs: whole.Logprobs})
		w.sendItemEvent("content_part.done", event{Part: whole})
	case functionItem:
		w.open.Arguments = &text
		w.sendItemEvent("function_call_arguments.done", event{Name: w.open.Name, Arguments: &text})
	case customItem:
		if *w.open.Input = customInput(text); *w.open.Input != "" {
			w.sendItemEvent("custom_tool_call_input.delta", event{Delta: *w.open.Input})
		}
		w.sendItemEvent("custom_tool_call_input.done", event{Input: w.open.Input})
	}
	w.open.Status = status
	w.send("output_item.done", event{OutputIndex: w.index(), Item: w.open})
	w.open, w.logprobs = nil, nil
	w.text.Reset()
}

// part gives the one part of the open message or reasoning, as it stands.
func (w *Writer) part() *part {
	if w.open.Type == reasoningItem {
		return &part{Type: "reasoning_text", Text: w.text.String()}
	}
	return &part{Type: "output_text", Text: w.text.String(), Annotations: []struct{}{}, Logprobs: append([]openai.ChatToken{}, w.logprobs...)}
}

func (w *Writer) index() *int { return new(len(w.response.Output) - 1) }

// sendItemEvent emits an event about what the open item holds.
func (w *Writer) sendItemEvent(name string, e event) {
	e.OutputIndex, e.ItemID = w.index(), w.open.ID
	if w.open.Content != nil {
		e.ContentIndex = new(0)
	}
	w.send(name, e)
}

func (w *Writer) send(name string, e event) {
	e.Type, e.SequenceNumber = "response."+name, w.emitted
	w.emit(e.Type, &e)
	w.emitted++
}
