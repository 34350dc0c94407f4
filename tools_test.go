package hotseat

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func TestAToolLoop(t *testing.T) {
	isolate(t)
	const template = `{% for m in messages %}{{ m.role }}: {{ m.reasoning }}{{ m.content }};{% endfor %}<think>`
	llm := open(t, hftest.Model{Heads: 4, Layers: 1, MaxPositions: 1024}, Options{ChatTemplate: template})
	messages, params := []Turn{{Role: "user", Content: "Hi"}}, greedy(200)
	params.Tools = []Tool{{Name: "add", Strict: true, Parameters: []byte(`{"const": {"a": 1}}`)}}
	params.ToolChoice, params.SingleToolCall = "required", true
	params.ThinkingTokenBudget, params.LogitBias = new(3), map[int]float64{'z': 100}

	whole := must(llm.Converse(t.Context(), messages, params))[0]
	var streamed Output
	for piece, err := range llm.ConverseStream(t.Context(), messages, params) {
		piece.Reasoning = streamed.Reasoning + must(piece, err).Reasoning
		streamed = piece
	}
	for _, got := range []Output{whole, streamed} {
		if len(got.ToolCalls) != 1 || got.ToolCalls[0].ID == "" {
			t.Fatalf("got %+v", got)
		}
		call := got.ToolCalls[0]
		found := []string{got.Reasoning, got.Text, got.FinishReason, call.Name, strings.Join(strings.Fields(call.Arguments), "")}
		if want := []string{"zzz", "", "tool_calls", "add", `{"a":1}`}; !reflect.DeepEqual(found, want) {
			t.Errorf("got %q, want %q", found, want)
		}
	}

	messages = append(messages, whole.Turn(), Turn{Role: "tool", ToolCallID: whole.ToolCalls[0].ID, Content: "2"})
	prompt := must(llm.Detokenize(t.Context(), must(llm.Converse(t.Context(), messages, greedy(1)))[0].PromptTokenIDs))
	want := "user: Hi;assistant: zzz<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1}}\n</tool_call>;user: <tool_response>\n2\n</tool_response>;<think>"
	if prompt != want {
		t.Errorf("the second prompt is %q", prompt)
	}

	params.Tools[0].Parameters = []byte("{")
	if _, err := llm.Converse(t.Context(), messages, params); !errors.As(err, new(*RequestError)) {
		t.Errorf("parameters that aren't JSON give %v", err)
	}
}

// Programs write a Message without field names, and compare it, so it can never gain a field.
var _ = Message{"user", "Hi"} == Message{}
