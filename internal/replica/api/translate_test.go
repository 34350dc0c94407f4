package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai/responses"
	"github.com/hotseat/hotseat/internal/options"
)

const (
	responsesTurn = `"input": "hi", "tools": [{"type": "function", "name": "add"}, {"type": "custom", "name": "note"}]`
	messagesTurn  = hello + `, "max_tokens": 500, "tools": [{"name": "add"}, {"name": "note"}]`
)

// namedEvents gives the data of each event of a stream, and their names with repeats left out.
func (s site) namedEvents(path, fields string) (events []string, names string) {
	s.t.Helper()
	var all []string
	for _, text := range strings.Split(strings.TrimSuffix(s.send(path, `{"stream": true, `+fields+`}`).Body.String(), "\n\n"), "\n\n") {
		name, data, ok := strings.Cut(strings.TrimPrefix(text, "event: "), "\ndata: ")
		if !ok {
			s.t.Fatalf("this is no event: %s", text)
		}
		hasJSON(s.t, data, `{"type": "`+name+`"}`)
		events, all = append(events, data), append(all, strings.TrimPrefix(name, "response."))
	}
	return events, strings.Join(slices.Compact(all), " ")
}

// joinField adds up a string field over all the events that have it.
func joinField(t *testing.T, events []string, field string) (joined string) {
	for _, match := range regexp.MustCompile(`"`+field+`":("(\\.|[^"\\])*")`).FindAllStringSubmatch(strings.Join(events, ""), -1) {
		var text string
		must(t, json.Unmarshal([]byte(match[1]), &text))
		joined += text
	}
	return joined
}

func TestAResponseHasAnItemForEachPartOfATurn(t *testing.T) {
	s := agent(t, saying(fullTurn, hftest.EOS), options.Options{})
	want := fmt.Sprintf(`{"object": "response", "status": "completed", "model": "first", "store": false, "tool_choice": "auto", "output": [
		{"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm é"}]},
		{"type": "message", "role": "assistant", "status": "completed", "content": [{"type": "output_text", "text": "On it.", "annotations": []}]},
		{"type": "function_call", "name": "add", "arguments": "{\"a\": 1}", "status": "completed"},
		{"type": "custom_tool_call", "name": "note", "input": "x\ny"}],
		"usage": {"output_tokens": %d, "output_tokens_details": {"reasoning_tokens": %d}}}`,
		len(fullTurn)+1, len(thought)-len("<think")) // Reasoning is counted from the token that completes its marker.
	s.expect(responses.Route, `{`+responsesTurn+`, "store": true}`, want)

	events, names := s.namedEvents(responses.Route, responsesTurn)
	equal(t, "events", names, "created in_progress "+
		"output_item.added content_part.added reasoning_text.delta reasoning_text.done content_part.done output_item.done "+
		"output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done "+
		"output_item.added function_call_arguments.delta function_call_arguments.done output_item.done "+
		"output_item.added custom_tool_call_input.delta custom_tool_call_input.done output_item.done completed")
	for i, event := range events {
		hasJSON(t, event, fmt.Sprintf(`{"sequence_number": %d}`, i))
	}
	equal(t, "deltas", joinField(t, events, "delta"), "hm éOn it.{\"a\": 1}x\ny")
	hasJSON(t, events[0], `{"response": {"status": "in_progress", "output": []}}`)
	hasJSON(t, events[len(events)-1], `{"response": `+want+`}`)
}

func TestAResponseThatIsCutOffIsIncomplete(t *testing.T) {
	s := agent(t, saying(addCall, hftest.EOS), options.Options{})
	const want = `{"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "output": [{"status": "incomplete", "arguments": "{\"a\""}]}`
	fields := fmt.Sprintf(`%s, "max_output_tokens": %d`, responsesTurn, strings.Index(addCall, ": 1"))
	s.expect(responses.Route, `{`+fields+`}`, want)
	events, _ := s.namedEvents(responses.Route, fields)
	hasJSON(t, events[len(events)-1], `{"type": "response.incomplete", "response": `+want+`}`)
}

func TestACustomCallThatIsCutShortIsIncomplete(t *testing.T) {
	agent(t, saying(noteCall, hftest.EOS), options.Options{}).expect(responses.Route, `{`+responsesTurn+`, "stop": "x"}`,
		`{"status": "completed", "output": [{"type": "custom_tool_call", "status": "incomplete"}]}`)
}

func TestACustomToolsFormatIsEnforced(t *testing.T) {
	body := func(syntax, definition string) string {
		return fmt.Sprintf(`{"input": "hi", "tools": [{"type": "custom", "name": "note", "format": {"type": "grammar", "syntax": %q, "definition": %q}}]}`, syntax, definition)
	}
	p := saying(noteCall, hftest.EOS)
	s := agent(t, p, options.Options{})
	for _, format := range [][2]string{{"regex", `x\n[y-z]|w`}, {"regex", `(?s)x.y`}, {"lark", "start: \"x\" LF last\nlast: \"y\"..\"z\"\n%import common.LF"}} {
		for reply, want := range map[string]bool{noteCall: true, strings.Replace(noteCall, "x", "xx", 1): false, strings.Replace(noteCall, `y"`, `yw"`, 1): false} {
			s.expect(responses.Route, body(format[0], format[1]), `{"output": [{"input": "x\ny", "status": "completed"}]}`)
			equal(t, format[1]+" allows "+reply, p.allows(append(ids(reply), hftest.EOS)), want)
		}
	}
	s.refuse(responses.Route, body("regex", "a)|(b"), "tools", `"note"`, "bracket")
	s.refuse(responses.Route, body("regex", "(?=a)"), "tools", `"note"`, "lookahead")
	s.refuse(responses.Route, body("lark", `start: "(" start? ")"`), "tools", `"note"`, "recursion", "description")
	s.refuse(responses.Route, body("ebnf", "a"), "tools", "regex or lark")
}

func TestARefusalNamesTheFieldAsItsAPIDoes(t *testing.T) {
	const format = `{"format": {"type": "json_schema", "schema": {"uniqueItems": true}}}`
	s := scripted(t, saying("a"))
	s.refuse(responses.Route, `{"input": "hi", "text": `+format+`}`, "text.format", "text.format: ")
	s.refuse(responses.Route, `{"input": "hi", "tools": [{"type": "function", "function": {"name": "add"}}]}`, "tools", "beside the type")
	for fields, want := range map[string]string{`"output_config": ` + format: "output_config.format: ", `"stop_sequences": [""]`: "stop_sequences can't"} {
		if reply := s.send(anthropic.Route, `{`+hello+`, `+fields+`}`).Body.String(); !strings.Contains(reply, `"message":"`+want) {
			t.Errorf("%s gives %s", fields, reply)
		}
	}
}

func TestTranslatedRequestsAreInTheMetrics(t *testing.T) {
	s := scripted(t, saying("ab", hftest.EOS))
	s.namedEvents(responses.Route, `"input": "hi"`)
	s.expect(anthropic.Route, `{`+hello+`, "max_tokens": 1}`, `{}`)
	s.expect(anthropic.CountRoute, `{`+hello+`}`, `{}`)
	page := s.send("/metrics", "").Body.String()
	for _, want := range []string{
		`vllm:request_success_total{engine="0",finished_reason="stop",model_name="first"} 1`,
		`vllm:request_success_total{engine="0",finished_reason="length",model_name="first"} 1`,
		`vllm:time_to_first_token_seconds_count{engine="0",model_name="first"} 2`,
		`vllm:request_generation_tokens_sum{engine="0",model_name="first"} 4`,
	} {
		equal(t, want, strings.Contains(page, want+"\n"), true)
	}
}

func TestAResponsesLogprobsAreThoseOfItsText(t *testing.T) {
	agent(t, saying(thought+"bc"+addCall, hftest.EOS), options.Options{}).expect(responses.Route,
		`{`+responsesTurn+`, "include": ["message.output_text.logprobs"], "top_logprobs": 1}`, `{"output": [{}, {"content": [{"text": "bc", "logprobs": [
			{"token": "b", "logprob": -2, "top_logprobs": [{"token": "a"}]}, {"token": "c", "logprob": -3}]}]}, {}]}`)
}

func TestAMessageHasABlockForEachPartOfATurn(t *testing.T) {
	p := saying(fullTurn, hftest.EOS)
	s := agent(t, p, options.Options{})
	reply := s.send(anthropic.Route, `{`+messagesTurn+`}`).Body.String()
	prompt := len(p.requests[0].Prompt)
	usage := fmt.Sprintf(`{"input_tokens": %d, "cache_read_input_tokens": %d, "output_tokens": %d}`, prompt-prompt/2, prompt/2, len(fullTurn)+1)
	hasJSON(t, reply, `{"type": "message", "role": "assistant", "stop_reason": "tool_use", "stop_sequence": null, "usage": `+usage+`, "content": [
		{"type": "thinking", "thinking": "hm é"}, {"type": "text", "text": "On it."},
		{"type": "tool_use", "name": "add", "input": {"a": 1}}, {"type": "tool_use", "name": "note", "input": {"input": "x\ny"}}]}`)
	s.expect(anthropic.CountRoute, `{`+messagesTurn+`}`, fmt.Sprintf(`{"input_tokens": %d}`, prompt))

	events, names := s.namedEvents(anthropic.Route, messagesTurn)
	equal(t, "events", names, "message_start "+strings.Repeat("content_block_start content_block_delta content_block_stop ", 4)+"message_delta message_stop")
	equal(t, "deltas", []string{joinField(t, events, "thinking"), joinField(t, events, "text"), joinField(t, events, "partial_json")},
		[]string{"hm é", "On it.", `{"a": 1}{"input": "x\ny"}`})
	equal(t, "signed", joinField(t, events, "signature") != "", true)
	hasJSON(t, events[len(events)-2], `{"delta": {"stop_reason": "tool_use"}, "usage": `+usage+`}`)
}

func TestAMessagesStopReasons(t *testing.T) {
	s := scripted(t, saying(strings.Repeat("ab", testContext)))
	s.expect(anthropic.Route, `{`+hello+`, "max_tokens": 2}`, `{"stop_reason": "max_tokens", "content": [{"text": "ab"}]}`)
	s.expect(anthropic.Route, `{`+hello+`, "max_tokens": 9, "stop_sequences": ["ba"]}`, `{"stop_reason": "stop_sequence", "stop_sequence": "ba", "content": [{"text": "a"}]}`)
	s.expect(anthropic.Route, `{`+hello+`, "max_tokens": 32000}`, `{"stop_reason": "model_context_window_exceeded"}`)

	// Agents ask every model to think, and one that can't just answers.
	scripted(t, saying("a", hftest.EOS)).expect(anthropic.Route, `{`+hello+`, "thinking": {"type": "enabled", "budget_tokens": 1024}}`,
		`{"stop_reason": "end_turn", "content": [{"text": "a"}]}`)
	agent(t, saying(addCall), options.Options{}).expect(anthropic.Route, fmt.Sprintf(`{%s, "max_tokens": %d}`, messagesTurn, strings.Index(addCall, ": 1")),
		`{"stop_reason": "max_tokens", "content": [{"input": {"INVALID_JSON": "{\"a\""}}]}`)
}

func TestAReplySentBackReachesTheTemplate(t *testing.T) {
	p := saying(thought+remark+addCall, hftest.EOS)
	s := agent(t, p, options.Options{})
	var reply struct{ Output, Content json.RawMessage }
	must(t, json.Unmarshal(s.send(responses.Route, `{`+responsesTurn+`}`).Body.Bytes(), &reply))
	s.expect(responses.Route, `{"instructions": "A", "input": [{"role": "user", "content": "hi"}, `+strings.Trim(string(reply.Output), "[]")+`,
		{"type": "function_call_output", "call_id": "1", "output": "2"}, {"role": "system", "content": "B"}]}`, `{}`)

	must(t, json.Unmarshal(s.send(anthropic.Route, `{`+messagesTurn+`}`).Body.Bytes(), &reply))
	s.expect(anthropic.Route, `{"system": "A", "messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": `+string(reply.Content)+`},
		{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "2"}]}, {"role": "system", "content": "B"}]}`, `{}`)

	want := ids("system: A\n\nB;user: hi;assistant: <think>hm é</think>On it." + addCall + ";tool: 2;assistant:")
	equal(t, "the second prompt of Responses", p.requests[1].Prompt, want)
	equal(t, "the second prompt of Messages", p.requests[3].Prompt, want)
}

func TestErrorsHaveEachAPIsShape(t *testing.T) {
	p := saying("a")
	p.fail = errors.New("the device is lost")
	s := scripted(t, p)
	s.refuse(responses.Route, `{"input": "`+strings.Repeat("x", testContext)+`"}`, "input", "maximum context length")
	for body, status := range map[string]int{`{`: http.StatusBadRequest, `{` + hello + `}`: http.StatusInternalServerError} {
		reply := s.send(anthropic.Route, body)
		equal(t, "status", reply.Code, status)
		hasJSON(t, reply.Body.String(), `{"type": "error", "error": {}}`)
	}

	events, _ := s.namedEvents(anthropic.Route, hello)
	hasJSON(t, events[len(events)-1], `{"type": "error", "error": {"type": "api_error", "message": "the device is lost"}}`)
	events, _ = s.namedEvents(responses.Route, `"input": "hi"`)
	hasJSON(t, events[len(events)-2], `{"type": "error", "code": "server_error", "error": {"message": "the device is lost"}}`)
	hasJSON(t, events[len(events)-1], `{"type": "response.failed", "response": {"status": "failed", "output": [], "error": {"message": "the device is lost"}}}`)
}

func TestATranslatedStreamHasAPlainReplysLimit(t *testing.T) {
	s := scripted(t, saying("a"), func(c *Config) { c.Plan.MaxModelLen = 1 << 20 })
	s.refuse(responses.Route, `{"input": "hi", "stream": true, "ignore_eos": true, "include": ["message.output_text.logprobs"], "top_logprobs": 20}`,
		"input", "the limit is 256 MiB")
}
