package openai

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/fault"
)

type request interface{ Validate() error }

func parse(body string, into request) error {
	if err := Unmarshal([]byte(body), into); err != nil {
		return err
	}
	return into.Validate()
}

func checkRefusal(t *testing.T, body string, err error, param, words string) {
	t.Helper()
	failure, ok := errors.AsType[*Error](err)
	if !ok || failure.Status != http.StatusBadRequest || !strings.Contains(failure.Message, words) ||
		(failure.Param == nil) != (param == "") || param != "" && *failure.Param != param {
		got, _ := json.Marshal(failure)
		t.Errorf("%.100s: got %v (%s), want a 400 about %q with %q", body, err, got, param, words)
	}
}

func TestBadFieldsAreRefusedByName(t *testing.T) {
	for field, words := range map[string]string{
		`"prompt": null`:              "missing",
		`"prompt": []`:                "empty list",
		`"prompt": 7`:                 "a string, a list of token ids",
		`"prompt": [1, null]`:         "a string, a list of token ids",
		`"prompt": [1, "a"]`:          "a string, a list of token ids",
		`"prompt": ["a", null]`:       "a string, a list of token ids",
		`"n": 0`:                      "from 1 to 16384, not 0",
		`"n": 2, "temperature": 0`:    "temperature 0",
		`"max_tokens": -1`:            "not -1",
		`"max_tokens": "1.2.3"`:       "got string",
		`"max_tokens": 1.5`:           "got number 1.5",
		`"temperature": 2.5`:          "from 0 to 2, not 2.5",
		`"temperature": 1e999`:        "expected a number",
		`"top_p": 0`:                  "above 0",
		`"top_k": -2`:                 "not -2",
		`"min_p": 1.1`:                "not 1.1",
		`"repetition_penalty": 0`:     "not 0",
		`"presence_penalty": 3`:       "from -2 to 2",
		`"logprobs": 21`:              "from 0 to 20",
		`"prompt_logprobs": -1`:       "from 0 to 20",
		`"logit_bias": {"the": 1}`:    `"the"`,
		`"stop": ["a", ""]`:           "empty",
		`"stop": 4`:                   "got number",
		`"stop_token_ids": [2, null]`: "got null",
		`"allowed_token_ids": [null]`: "got null",
		`"allowed_token_ids": []`:     "empty",
		`"stream": "yes"`:             "true or false",
		`"stream_options": {}`:        "needs stream",
		`"truncate_prompt_tokens": 0`: "at least 1",
		`"best_of": 3`:                "not supported",
		`"best_of": "all"`:            "got string",
		`"suffix": "end"`:             "not supported",
		`"use_beam_search": true`:     "not supported",
		`"bad_words": ["a", " "]`:     "blank",
		`"guided_regex": 4`:           "got number",

		`"request_id": "` + strings.Repeat("a", MaxLabelBytes+1) + `"`:   "the limit is 4096",
		`"cache_salt": "` + strings.Repeat("a", MaxLabelBytes+1) + `"`:   "the limit is 4096",
		`"response_format": {"type": "structural_tag"}`:                  "not supported",
		`"response_format": {"type": "yaml"}`:                            `not "yaml"`,
		`"response_format": {"type": "json_schema", "json_schema": {}}`:  "json_schema.schema",
		`"bad_words": [` + strings.Repeat(`"a", `, MaxBadWords) + `"a"]`: "the limit is 1024",
		`"bad_words": "` + strings.Repeat("a", MaxBadWordBytes+1) + `"`:  "the limit is 16384",
		`"stop": [` + strings.Repeat(`"a", `, MaxStops) + `"a"]`:         "the limit is 256",
		`"stop": "` + strings.Repeat("a", MaxStopBytes+1) + `"`:          "the limit is 16384",
		`"prompt": [` + strings.Repeat(`"a", `, 8) + `"a"], "n": 16384`:  "split the request",
	} {
		body := `{` + field + `}`
		if !strings.HasPrefix(field, `"prompt"`) {
			body = `{"prompt": "a", ` + field + `}`
		}
		checkRefusal(t, body, parse(body, new(CompletionRequest)), strings.Split(field, `"`)[1], words)
	}
}

func TestBadChatFieldsAreRefusedByName(t *testing.T) {
	for field, words := range map[string]string{
		`"messages": []`:                               "empty list",
		`"messages": "hi"`:                             "expected a list",
		`"messages": ["hi"]`:                           "object with a role",
		`"messages": [null]`:                           "object with a role",
		`"messages": [{"content": "hi"}]`:              "object with a role",
		`"messages": [{"role": "user", "content": 4}]`: "a string or a list of parts",
		`"messages": [{"role": "user", "content": [{"type": "text"}]}]`:  "without text",
		`"messages": [{"role": "user", "content": [{"type": "audio"}]}]`: `"audio"`,
		`"tools": [{"type": "function"}]`:                                "no function with a name",
		`"top_logprobs": 2`:                                              "needs logprobs",
		`"max_completion_tokens": -1`:                                    "not -1",
		`"continue_final_message": true, "add_generation_prompt": true`:  "both",
	} {
		body := `{"messages": [{"role": "user"}], ` + field + `}`
		checkRefusal(t, body, parse(body, new(ChatRequest)), strings.Split(field, `"`)[1], words)
	}
}

func TestBadBodies(t *testing.T) {
	for body, words := range map[string]string{
		``:                                       "must be a JSON object",
		`null`:                                   "must be a JSON object",
		`[{"prompt": "a"}]`:                      "must be a JSON object",
		`{"prompt": "a",}`:                       "at byte 16",
		`{"prompt": "a"} {}`:                     "not valid JSON",
		"{\"prompt\": \"\xe9\"}":                 "not UTF-8",
		`{"x": ` + strings.Repeat("[", MaxDepth): "64 levels",
	} {
		checkRefusal(t, body, parse(body, new(CompletionRequest)), "", words)
	}
}

func TestNullAndEmptyFieldsAreAbsent(t *testing.T) {
	var nulls []string
	for _, field := range reflect.VisibleFields(reflect.TypeFor[ChatRequest]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "messages" {
			nulls = append(nulls, fmt.Sprintf("%q: null", name))
		}
	}
	for _, fields := range []string{
		strings.Join(nulls, ", "),
		`"tools": [ ], "tool_choice": "auto", "bad_words": [], "structured_outputs": {}, "suffix": "", "stop": ""`,
		`"use_beam_search": false, "response_format": {"type": "text"}, "best_of": 1, "user": "` + strings.Repeat(`[\"`, 99) + `"`,
	} {
		if err := parse("\ufeff"+`{"messages": [{"role": "user"}], `+fields+`}`, new(ChatRequest)); err != nil {
			t.Errorf("%s: %v", fields, err)
		}
	}
}

func TestNumbersAsSpreadsheetsWriteThem(t *testing.T) {
	var got CompletionRequest
	err := parse(`{"prompt": "1.0", "max_tokens": 10.0, "n": "2.0", "top_p": "0.50", "stop": ["3"],
		"stop_token_ids": [1.0, "2"], "logit_bias": {"7": "-100"}}`, &got)
	want := CompletionRequest{Prompt: Prompts{{Text: "1.0"}}, Params: Params{
		MaxTokens: AtMost(10), N: new(2), TopP: new(0.5), Stop: Strings{"3"},
		StopTokenIDs: []int{1, 2}, LogitBias: map[string]float64{"7": -100},
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestWhatVLLMConverts(t *testing.T) {
	var completion CompletionRequest
	err := parse(`{"prompt": "a", "logprobs": true, "echo": 1, "stream": "False", "ignore_eos": "true"}`, &completion)
	want := CompletionRequest{Prompt: Prompts{{Text: "a"}}, Logprobs: new(1), Params: Params{Echo: true, IgnoreEOS: true}}
	if err != nil || !reflect.DeepEqual(completion, want) {
		t.Errorf("got %+v, %v", completion, err)
	}
	var chat ChatRequest
	err = parse(`{"messages": [{"role": "user", "content": ["a", {"type": "text", "text": "b"}]}]}`, &chat)
	if err != nil || chat.Messages[0].Content != "a\nb" {
		t.Errorf("got %+v, %v", chat, err)
	}
}

func roundTrip[T any](t *testing.T, want T) {
	t.Helper()
	var got T
	data, err := json.Marshal(want)
	if err := errors.Join(err, json.Unmarshal(data, &got)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s came back as %+v, %v", data, got, err)
	}
}

func TestUnionsSurviveTheWire(t *testing.T) {
	for _, limit := range []Limit{{}, AtMost(0), Unlimited()} {
		roundTrip(t, CompletionRequest{Prompt: Prompts{{IDs: []int{0}}, {Text: ""}, {IDs: []int{}}}, Params: Params{MaxTokens: limit, Seed: new(int64(0))}})
	}
	roundTrip(t, Message{Role: "tool", Content: "4", Extra: map[string]json.RawMessage{"name": []byte(`"add"`)}})
	roundTrip(t, []Choice{
		{StopReason: StopReason{Token: new(0)}, FinishReason: FinishStop},
		{StopReason: StopReason{Text: "0"}, OutputLogprobs: []Scores{nil, {{ID: 9, Rank: 3}, {ID: 10, Logprob: -1.5}, {ID: 2}}}},
	})
}

func TestErrorsSurviveTheWire(t *testing.T) {
	w := httptest.NewRecorder()
	WriteError(w, fmt.Errorf("prompt[1]: %w", Invalid("prompt", "empty")))
	const want = `{"error":{"message":"prompt[1]: empty","type":"BadRequestError","param":"prompt","code":400}}` + "\n"
	if w.Code != http.StatusBadRequest || w.Body.String() != want {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
	if got := ParseError(w.Code, w.Body.Bytes()); !reflect.DeepEqual(got, Invalid("prompt", "prompt[1]: empty")) {
		t.Errorf("parsed as %+v", got)
	}
	if got := ParseError(http.StatusUnauthorized, []byte(`{"error": "Unauthorized"}`)); !strings.HasPrefix(got.Message, "401 Unauthorized") {
		t.Errorf("another shape parsed as %+v", got)
	}
}

func TestFactsGoOnlyToThoseWhoAsk(t *testing.T) {
	err := fault.AtPrompt(1, Invalid("prompt", "raise %s", fault.Option("max_model_len")))
	plain, _ := json.Marshal(NewErrorBody(http.Header{}, err))
	if want := `{"error":{"message":"prompt[1]: raise --max-model-len","type":"BadRequestError","param":"prompt","code":400}}`; string(plain) != want {
		t.Errorf("got %s, want %s", plain, want)
	}
	body, _ := json.Marshal(NewErrorBody(http.Header{FactsHeader: {"true"}}, err))
	moved := fault.Of(fault.AtPrompt(8, ParseError(http.StatusBadRequest, body)))
	if got := moved.Spell(func(m fault.Mention) string { return m.Key }); got != "prompt[8]: raise max_model_len" {
		t.Errorf("%s was respelt as %q", body, got)
	}
}

func TestABodyOverTheLimitIsRefusedUnread(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/", io.MultiReader())
	r.ContentLength = MaxBodyBytes + 1
	if _, err := ReadBody(httptest.NewRecorder(), r); err == nil || AsError(err).Status != http.StatusRequestEntityTooLarge {
		t.Errorf("got %v", err)
	}
}

func FuzzRequests(f *testing.F) {
	f.Add(`{"prompt": [[1], "a"], "stop": "x", "max_tokens": null, "logit_bias": {"1": 2}}`)
	f.Add(`{"messages": [{"role": "a", "content": [{"type": "text", "text": ""}], "tool_calls": [{"function": {"arguments": "{}"}}]}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, into := range []request{new(CompletionRequest), new(ChatRequest)} {
			if err := parse(body, into); err != nil && AsError(err).Status != http.StatusBadRequest {
				t.Errorf("%T: %v is not a 400", into, err)
			}
		}
	})
}
