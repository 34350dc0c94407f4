//go:build linux

package scenarios

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// A random model can write these arguments, and this answer, only because its constraints leave it no other.
const (
	countSchema = `{"type": "object", "properties": {"n": {"type": "integer", "minimum": 10, "maximum": 19}}, "required": ["n"], "additionalProperties": false}`
	anyCount    = `\{"n":1\d\}`
	userSays    = `"messages": [{"role": "user", "content": "Count."}], "max_tokens": 200`
)

// constrainedRequests has a forced call and a structured answer for each API, and what their replies hold once unescaped.
var constrainedRequests = []struct{ route, fields, want string }{
	{
		"/v1/chat/completions", userSays + `, "n": 2, "tool_choice": "required", "parallel_tool_calls": false,
		"tools": [{"type": "function", "function": {"name": "count", "strict": true, "parameters": ` + countSchema + `}}]`,
		`("finish_reason":"tool_calls".*"name":"count","arguments":"` + anyCount + `".*){2}`,
	},
	{
		"/v1/responses", `"input": "Count.", "stream": true, "tool_choice": {"type": "function", "name": "count"},
		"tools": [{"type": "function", "name": "count", "strict": true, "parameters": ` + countSchema + `}]`,
		`response\.completed.*"name":"count","arguments":"` + anyCount + `"`,
	},
	{
		"/v1/messages", userSays + `, "tool_choice": {"type": "tool", "name": "count"}, "tools": [{"name": "count", "strict": true, "input_schema": ` + countSchema + `}]`,
		`"name":"count","input":` + anyCount + `.*"stop_reason":"tool_use"`,
	},
	{"/v1/chat/completions", userSays + `, "response_format": {"type": "json_schema", "json_schema": {"schema": ` + countSchema + `}}`, `"content":"` + anyCount + `"`},
	{"/v1/responses", `"input": "Count.", "text": {"format": {"type": "json_schema", "schema": ` + countSchema + `}}`, `"text":"` + anyCount + `"`},
	{"/v1/messages", userSays + `, "output_config": {"format": {"type": "json_schema", "schema": ` + countSchema + `}}`, `"text":"` + anyCount + `"`},
}

// askConstrained sends all of constrainedRequests at once. wait checks their replies.
func (v *server) askConstrained(model string) (wait func()) {
	var asking sync.WaitGroup
	for _, r := range constrainedRequests {
		asking.Go(func() {
			status, reply, err := v.try(v.t.Context(), "POST "+r.route, fmt.Sprintf(`{"model": %q, %s}`, model, r.fields))
			if err != nil || status != http.StatusOK || !regexp.MustCompile(r.want).MatchString(strings.ReplaceAll(reply, `\`, "")) {
				v.t.Errorf("%s gave status %d and %v, and no match of %s in: %s", r.route, status, err, r.want, reply)
			}
		})
	}
	v.t.Cleanup(asking.Wait)
	return asking.Wait
}

func TestEveryAPIQueuesSwapsAndRetriesAtTwoRanks(t *testing.T) {
	t.Parallel()
	s, a, b := newSandbox(t), smallModel(t, 1), smallModel(t, 2)
	g := s.newGate()
	v := s.serve(a, b, "--devices", sliced(2), "-tp", "2", "--num-gpus", "2", "--min-stay", "0", "--executable", g.executable,
		"--structured-outputs-config", `{"disable_any_whitespace": true}`).ready()
	all := len(constrainedRequests)

	forA := v.askConstrained(a)
	s.eventually("the first queue", func() bool { return v.app(a).Queued == all })
	forB := v.askConstrained(b)
	s.eventually("the second queue", func() bool { return v.app(b).Queued == all })
	g.open()
	forA()
	forB()
	if first, second := len(v.app(a).Replicas), len(v.app(b).Replicas); first != 0 || second != 1 {
		t.Fatalf("after the swap the models have %d and %d replicas", first, second)
	}

	s.eventually("an idle replica", func() bool { return v.app(b).Ongoing == 0 })
	v.signalReplica(b, syscall.SIGSTOP)
	retried := v.askConstrained(b)
	s.eventually("requests at the frozen replica", func() bool { return v.app(b).Ongoing == all })
	v.signalReplica(b, syscall.SIGKILL)
	retried()
}
