package openai

import (
	"runtime"
	"strings"
	"testing"
)

func repeated(item string, n int) string { return strings.Repeat(item+",", n-1) + item }

func TestLongListsAreRefusedBeforeTheyAreParsed(t *testing.T) {
	const many = 1<<20 + 1
	for _, c := range []struct{ fields, param, limit string }{
		{`"prompt": [` + repeated(`"a"`, 10<<20/4) + `]`, "prompt", "131072"},
		{`"PR\u004fMPT": [` + repeated(`[1]`, many) + `]`, "prompt", "131072"},
		{`"prompt": [` + repeated(`1`, MaxIDs+1) + `]`, "prompt", "16777216"},
		{`"messages": [` + repeated(`{"role":"user"}`, MaxMessages+1) + `]`, "messages", "65536"},
		{`"messages": [{"role": "user", "content": [` + repeated(`""`, many) + `]}]`, "messages", "65536"},
		{`"messages": [` + repeated(`{"role":"assistant","tool_calls":[{},{},{}]}`, MaxMessages/2) + `]`, "messages", "65536"},
		{`"stop": [` + repeated(`"a"`, many) + `]`, "stop", "256"},
		{`"logit_bias": {` + repeated(`"1":1`, many) + `}`, "logit_bias", "1024"},
		{`"stop_token_ids": [` + repeated(`1`, many) + `]`, "stop_token_ids", "1024"},
		{`"allowed_token_ids": [` + repeated(`1`, many) + `]`, "allowed_token_ids", "1048576"},
		{`"tools": [` + repeated(`0`, many) + `]`, "", "1048576"},
		{`"chat_template_kwargs": {` + repeated(`"a":0`, many) + `}`, "", "1048576"},
		{repeated(`"prompt":"a"`, many), "prompt", "1048576"},
	} {
		body := []byte(`{` + c.fields + `}`)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := Unmarshal(body, new(struct {
			ChatRequest
			Prompt Prompts
		}))
		runtime.ReadMemStats(&after)
		checkRefusal(t, string(body), err, c.param, "the limit is "+c.limit)
		if took := after.TotalAlloc - before.TotalAlloc; took > 64<<10 {
			t.Errorf("%.30s: the refusal allocated %d bytes", body, took)
		}
	}
}

func TestListsAtTheirLimitsPass(t *testing.T) {
	for _, fields := range []string{
		`"prompt": [` + repeated(`"a,[b"`, MaxChoices) + `]`,
		`"prompt": [` + repeated(`[1,2,3,4,5,6,7,8,9]`, MaxChoices) + `]`,
		`"prompt": [` + repeated(`1`, 2*MaxValues) + `]`,
		`"prompt": "a", "stop": [` + repeated(`"a"`, MaxStops) + `], "stop_token_ids": [` + repeated(`1`, MaxTokenList) + `]`,
		`"prompt": "a", "metadata": {"stop": [` + repeated(`"a"`, 2*MaxStops) + `]}`,
		`"prompt": "a", "body": {"prompt": [` + repeated(`1`, 2*MaxValues) + `]}`,
	} {
		if err := parse(`{`+fields+`}`, new(CompletionRequest)); err != nil {
			t.Errorf("%.50s: %v", fields, err)
		}
	}
}

func TestValuesInsideArgumentsAreCounted(t *testing.T) {
	called := `{"role": "assistant", "tool_calls": [{"function": {"arguments": "[` + repeated(`0`, MaxValues*2/5) + `]"}}]}`
	if err := parse(`{"messages": [`+repeated(called, 2)+`]}`, new(ChatRequest)); err != nil {
		t.Error(err)
	}
	checkRefusal(t, "three calls", parse(`{"messages": [`+repeated(called, 3)+`]}`, new(ChatRequest)), "messages", "the limit is 1048576")
}
