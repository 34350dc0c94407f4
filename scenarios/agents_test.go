//go:build linux

package scenarios

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// clientOf gives the package that a recipe of docs/agents.md is for, or "" for any other Python.
func clientOf(code string) string {
	if match := regexp.MustCompile(`^from (openai|anthropic|langchain_core|pydantic_ai|agents)\b`).FindStringSubmatch(code); match != nil {
		return match[1]
	}
	return ""
}

// TestAgentClients runs tool loops against a real model: those of testdata/openai, and each recipe whose package is installed.
func TestAgentClients(t *testing.T) {
	const name, key = "local", "none"
	args := []string{hftest.Real(t, "HuggingFaceTB/SmolLM2-135M-Instruct"), "--served-model-name", name, "--api-key", key}
	python := os.Getenv("HOTSEAT_TEST_PYTHON")
	if python == "" {
		t.Skip("set HOTSEAT_TEST_PYTHON to a Python that has the openai and anthropic packages")
	}
	if device == "cpu" {
		args = append(args, "--dtype", "float32") // Then a reply doesn't depend on what the prefix cache holds.
	}
	url := newSandbox(t).serve(args...).ready().url.String()
	run := func(t *testing.T, args ...string) string {
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), python, args...)
		cmd.Stderr = &stderr
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v\n%s", err, &stderr)
		}
		return string(output)
	}

	t.Run("official", func(t *testing.T) { run(t, "testdata/openai/tools.py", url, name, key) })
	for _, recipe := range readPage(t, inClone(t), "docs/agents.md").code("python") {
		client := clientOf(recipe)
		t.Run(client, func(t *testing.T) {
			if run(t, "-c", fmt.Sprintf("from importlib.util import find_spec; print(find_spec(%q))", client)) == "None\n" {
				t.Skipf("%s has no package %s", python, client)
			}
			answer := run(t, "-c", strings.ReplaceAll(recipe, "http://127.0.0.1:8000", url))
			if t.Log(answer); !strings.Contains(answer, "snow") {
				t.Error("the answer doesn't come from the tool's result")
			}
		})
	}
}

// Granite's template shows no call, so its format is found from its instructions, and the call is written back for it.
func TestARealMixtureCallsAToolWithNoFlag(t *testing.T) {
	const (
		route    = "POST /v1/chat/completions"
		question = `{"model": "granite", "temperature": 0, "max_tokens": 60, "tools": [{"type": "function", "function": {
			"name": "get_weather", "description": "Get the current weather in a city.",
			"parameters": {"type": "object", "properties": {"city": {"type": "string", "description": "The city's name."}}, "required": ["city"]}}}],
			"messages": [{"role": "user", "content": "What is the weather in Paris right now?"}`
	)
	v := newSandbox(t).serve(hftest.Real(t, "ibm-granite/granite-3.1-1b-a400m-instruct"), "--served-model-name", "granite", "--max-model-len", "1024").ready()
	var reply struct {
		Choices []struct{ Message json.RawMessage }
	}
	body := v.expect(route, question+`]}`, http.StatusOK, `"finish_reason":"tool_calls"`, `"name":"get_weather"`, `"arguments":"{\"city\": \"Paris\"}"`)
	if err := json.Unmarshal([]byte(body), &reply); err != nil {
		t.Fatal(err)
	}
	result := `{"role": "tool", "content": "{\"sky\": \"snow\", \"celsius\": -3}"}`
	t.Log(v.expect(route, question+", "+string(reply.Choices[0].Message)+", "+result+`]}`, http.StatusOK, `"finish_reason":"stop"`, "snow"))
}
