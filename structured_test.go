package hotseat

import (
	"errors"
	"regexp"
	"testing"
)

func TestStructuredOutputs(t *testing.T) {
	isolate(t)
	llm := open(t, tiny, Options{TensorParallelSize: 2, Devices: "cpu/2"})
	const schema = `{"type": "object", "properties": {"z": {"type": "boolean"}, "a": {"const": "<"}}, "required": ["z", "a"]}`
	for want, params := range map[string]SamplingParams{
		`\{"z":(true|false),"a":"<"\}`: {StructuredOutputs: StructuredOutputs{JSON: schema, DisableAnyWhitespace: true, DisableAdditionalProperties: true}},
		`\{\}`:                         {StructuredOutputs: StructuredOutputs{JSONObject: true}, LogitBias: map[int]float64{'}': 100}},
		`[0-9]{4}`:                     {StructuredOutputs: StructuredOutputs{Regex: `\d{4}`}},
		`x[12]`:                        {StructuredOutputs: StructuredOutputs{Grammar: `root ::= "x" ("1" | "2")`}},
		`cat`:                          {StructuredOutputs: StructuredOutputs{Choice: []string{"cat", "cow"}}, BadWords: []string{"co"}},
	} {
		params.MaxTokens, params.N = 60, 4
		for _, output := range must(llm.Generate(t.Context(), []string{"a", "b"}, params)) {
			if !regexp.MustCompile(`^` + want + `$`).MatchString(output.Text) {
				t.Errorf("got %q, want %s", output.Text, want)
			}
		}
	}
	_, err := llm.Generate(t.Context(), []string{"a"}, SamplingParams{StructuredOutputs: StructuredOutputs{JSON: "{"}})
	if refusal, ok := errors.AsType[*RequestError](err); !ok || refusal.Param != "structured_outputs.json" {
		t.Errorf("a broken schema gave %v", err)
	}
}
