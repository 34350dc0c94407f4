//go:build linux

package scenarios

import (
	"fmt"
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
	const name, key = "smol", "none"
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
