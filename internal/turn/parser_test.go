package turn

import (
	"fmt"
	"testing"
)

func TestReasoningThenContentThenACall(t *testing.T) {
	p := (&Syntax{Reasoning: ReasoningFormatNamed("qwen3"), Calls: CallFormatNamed("hermes")}).NewParser()
	events := p.Feed("<think>\nHm.\n</think>\n\nOn it.\n<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1}}\n</tool_call>")
	var got string
	for _, e := range append(events, p.Finish()...) {
		got += fmt.Sprintf("%d:%s|", e.Kind, e.Text)
	}
	if want := `1:Hm.|0:On it.|2:add|3:{"a": 1}|`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
