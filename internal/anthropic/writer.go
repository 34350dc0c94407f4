package anthropic

import (
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/turn"
)

// message answers a Request.
type message struct {
	ID      string   `json:"id"`
	Type    string   `json:"type"`
	Role    string   `json:"role"`
	Model   string   `json:"model"`
	Content []*block `json:"content"`
	stop
	Usage usage `json:"usage"`
}

type stop struct {
	Reason   *string `json:"stop_reason"`
	Sequence *string `json:"stop_sequence"`
}

// usage counts a prompt in parts, which add up to the whole.
type usage struct {
	InputTokens         int `json:"input_tokens"`
	CacheReadTokens     int `json:"cache_read_input_tokens"`
	CacheCreationTokens int `json:"cache_creation_input_tokens"` // Always 0: it counts what a request pays to store.
	OutputTokens        int `json:"output_tokens"`
}

func newUsage(u openai.Usage) usage {
	cached := u.PromptTokensDetails.CachedTokens
	return usage{InputTokens: u.PromptTokens - cached, CacheReadTokens: cached, OutputTokens: u.CompletionTokens}
}

// block is a block of a message's content, or a delta that adds to one.
type block struct {
	Type      string  `json:"type"`
	Text      *string `json:"text,omitempty"`
	Thinking  *string `json:"thinking,omitempty"`
	Signature *string `json:"signature,omitempty"`

	ID          string          `json:"id,omitempty"`
	Name        string          `json:"name,omitempty"`
	Input       json.RawMessage `json:"input,omitempty"`
	PartialJSON string          `json:"partial_json,omitempty"`
}

// event has the fields of every event of a stream but an error.
type event struct {
	Type    string   `json:"type"`
	Message *message `json:"message,omitempty"`
	Index   *int     `json:"index,omitempty"`
	Block   *block   `json:"content_block,omitempty"`
	Delta   any      `json:"delta,omitempty"` // A block, or at the end a stop.
	Usage   *usage   `json:"usage,omitempty"`
}

// A Writer builds a message from a turn's events, and emits the stream that says the same.
// Each run of events of one kind is a block, which stops before the next starts.
type Writer struct {
	message   message
	maxTokens *int
	emit      openai.Emit

	// The last block of the content, and its text so far. It is nil between blocks.
	open *block
	text strings.Builder
}

// NewWriter starts on the answer to a request.
func (r *Request) NewWriter(head openai.Head, emit openai.Emit) *Writer {
	return &Writer{
		message:   message{ID: "msg_" + head.ID, Type: "message", Role: openai.RoleAssistant, Model: head.Model, Content: []*block{}},
		maxTokens: r.MaxTokens.Tokens,
		emit:      emit,
	}
}

// Begin opens the stream, with what is known of the prompt.
func (w *Writer) Begin(u openai.Usage) {
	w.message.Usage = newUsage(u)
	w.message.Usage.OutputTokens = 0
	w.send(event{Type: "message_start", Message: &w.message})
}

// Add takes the turn's next event. This API has no logprobs.
func (w *Writer) Add(e turn.Event, _ []openai.ChatToken) {
	switch e.Kind {
	case turn.Reasoning:
		if w.open == nil || w.open.Thinking == nil {
			w.startBlock(&block{Type: "thinking", Thinking: new(""), Signature: new("")})
		}
		w.sendDelta(block{Type: "thinking_delta", Thinking: &e.Text})
	case turn.Content:
		if w.open == nil || w.open.Text == nil {
			w.startBlock(&block{Type: "text", Text: new("")})
		}
		w.sendDelta(block{Type: "text_delta", Text: &e.Text})
	case turn.Call:
		w.startBlock(&block{Type: "tool_use", ID: e.ID, Name: e.Text, Input: json.RawMessage("{}")})
		return
	case turn.Arguments:
		w.sendDelta(block{Type: "input_json_delta", PartialJSON: e.Text})
	}
	w.text.WriteString(e.Text)
}

// End closes the stream, and gives the whole message.
func (w *Writer) End(end openai.Ending) any {
	w.stopBlock()
	w.message.stop, w.message.Usage = w.stopOf(end), newUsage(end.Usage)
	w.send(event{Type: "message_delta", Delta: w.message.stop, Usage: &w.message.Usage})
	w.send(event{Type: "message_stop"})
	return &w.message
}

// Fail ends a stream early.
func (w *Writer) Fail(err *openai.Error) { w.emit("error", NewErrorBody(err)) }

func (w *Writer) stopOf(end openai.Ending) stop {
	switch {
	case end.Stop != "":
		return stop{Reason: new("stop_sequence"), Sequence: &end.Stop}
	case end.Finish == openai.FinishToolCalls:
		return stop{Reason: new("tool_use")}
	case end.Finish == openai.FinishStop:
		return stop{Reason: new("end_turn")}
	case w.maxTokens != nil && end.Usage.CompletionTokens < *w.maxTokens:
		return stop{Reason: new("model_context_window_exceeded")}
	}
	return stop{Reason: new("max_tokens")}
}

func (w *Writer) startBlock(next *block) {
	w.stopBlock()
	w.open, w.message.Content = next, append(w.message.Content, next)
	w.send(event{Type: "content_block_start", Index: w.index(), Block: next})
}

func (w *Writer) stopBlock() {
	switch text := w.text.String(); {
	case w.open == nil:
		return
	case w.open.Text != nil:
		w.open.Text = &text
	case w.open.Thinking != nil: // Clients send back only thinking that has a signature. Nothing checks it.
		w.open.Thinking, w.open.Signature = &text, new(rand.Text())
		w.sendDelta(block{Type: "signature_delta", Signature: w.open.Signature})
	default:
		w.open.Input = inputOf(text)
	}
	w.send(event{Type: "content_block_stop", Index: w.index()})
	w.open = nil
	w.text.Reset()
}

// inputOf gives a call's input, which must be an object. Arguments that were cut off or went wrong are wrapped in one.
func inputOf(arguments string) json.RawMessage {
	if input := json.RawMessage(arguments); json.Valid(input) {
		return input
	}
	return openai.WrapArguments(arguments)
}

func (w *Writer) index() *int { return new(len(w.message.Content) - 1) }

func (w *Writer) sendDelta(delta block) {
	w.send(event{Type: "content_block_delta", Index: w.index(), Delta: &delta})
}

func (w *Writer) send(e event) { w.emit(e.Type, &e) }
