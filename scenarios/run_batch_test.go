//go:build linux

package scenarios

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func batchLine(id int, model string) string {
	return fmt.Sprintf(`{"custom_id": "%d", "method": "POST", "url": "/v1/completions", `+
		`"body": {"model": %q, "prompt": "x", "max_tokens": 2, "logit_bias": {"97": 100}}}`+"\n", id, model)
}

// batchFiles writes the requests, and names a file for the results.
func batchFiles(t *testing.T, requests string) (in, out string) {
	in = writeFile(t, filepath.Join(t.TempDir(), "in.jsonl"), requests)
	return in, in + ".out"
}

// checkBatch compares the results, each as "custom_id status model text", in any order.
func checkBatch(t *testing.T, path string, want ...string) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, r := range jsonLines[struct {
		CustomID string `json:"custom_id"`
		Response struct {
			Status int `json:"status_code"`
			Body   struct {
				Model   string
				Choices []struct{ Text string }
			}
		}
	}](t, string(data)) {
		got = append(got, fmt.Sprintf("%s %d %s %v", r.CustomID, r.Response.Status, r.Response.Body.Model, r.Response.Body.Choices))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("got %d results: %.1000s\nwant %d: %.1000s", len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

func TestRunBatchLoadsTheModelsThatItsLinesName(t *testing.T) {
	s := newSandbox(t)
	a, b := hftest.Write(t, hftest.Model{}), hftest.Write(t, hftest.Model{Seed: 1})
	in, out := batchFiles(t, batchLine(1, a)+batchLine(2, b)+batchLine(3, filepath.Join(a, "absent"))+"{\n"+batchLine(4, "")+batchLine(5, a))
	s.run("run-batch", "-i", in, "-o", out).succeeded()
	checkBatch(t, out, "1 200 "+a+" [{aa}]", "2 200 "+b+" [{aa}]", "3 404  []", " 400  []", "4 400  []", "5 200 "+a+" [{aa}]")

	s.run("run-batch", "-i", in, "-o", out, "--model", a).succeeded()
	checkBatch(t, out, "1 200 "+a+" [{aa}]", "2 404  []", "3 404  []", " 400  []", "4 200 "+a+" [{aa}]", "5 200 "+a+" [{aa}]")
	checkBatch(t, out+".~1~", "1 200 "+a+" [{aa}]", "2 200 "+b+" [{aa}]", "3 404  []", " 400  []", "4 400  []", "5 200 "+a+" [{aa}]")
	s.awaitEmpty()
}

func TestRunBatchTakesTheResponsesAndMessagesRoutes(t *testing.T) {
	const (
		line     = `{"custom_id": "%d", "url": "/v1/%s", "body": {%s, "stream": true, "logit_bias": {"97": 100}}}` + "\n"
		messages = `"messages": [{"role": "user", "content": "x"}], "max_tokens": 3`
	)
	in, _ := batchFiles(t, fmt.Sprintf(line+line+line+line, 1, "responses", `"input": "x", "max_output_tokens": 2`,
		2, "messages", messages, 3, "messages/count_tokens", messages, 4, "messages", `"messages": []`))
	newSandbox(t).run("run-batch", "-i", in, "-o", "-", "--model", hftest.Write(t, hftest.Model{})).succeeded(
		`"type":"output_text","text":"aa"`, `"type":"text","text":"aaa"`, `"body":{"input_tokens":19}`, `"body":{"type":"error"`)
}

func TestRunBatchResumesAfterAKill(t *testing.T) {
	const requests = 3000 // More than it keeps in flight.
	var lines, want []string
	for id := range requests {
		lines, want = append(lines, batchLine(id, "m")), append(want, fmt.Sprintf("%d 200 m [{aa}]", id))
	}
	s := newSandbox(t)
	in, out := batchFiles(t, strings.Join(lines, ""))
	args := []string{"run-batch", "-o", out, "--resume", "--model", hftest.Write(t, hftest.Model{Layers: 1, Heads: 1}), "--served-model-name", "m", "-i"}

	// Each of these runs is given only part of the input, so it can't finish before its signal.
	for i, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		cmd := exec.Command(binary, append(args, "-")...)
		feed, err := cmd.StdinPipe()
		if err != nil {
			t.Fatal(err)
		}
		run := s.launch(cmd)
		if _, err := io.WriteString(feed, strings.Join(lines[:200*(i+1)], "")); err != nil {
			t.Fatal(err)
		}
		s.eventually("results", func() bool {
			data, _ := os.ReadFile(out)
			return strings.Count(string(data), "\n") > 200*i
		})
		run.signal(signal)
		run.wait().failed()
	}
	s.run(append(args, in)...).succeeded()
	checkBatch(t, out, want...)
}

func TestRunBatchSparesFilesWhenItCannotStart(t *testing.T) {
	s := newSandbox(t)
	in, _ := batchFiles(t, batchLine(1, "m"))
	earlier, _ := batchFiles(t, `{"custom_id": "kept"}`)
	s.run("run-batch", "-i", in, "-o", in).failed("overwritten")
	s.run("run-batch", "-i", in+"2", "-o", earlier).failed("in.jsonl2")
	s.run("run-batch", "-i", in, "-o", earlier, "--model", filepath.Join(t.TempDir(), "absent")).failed("absent")
	checkBatch(t, in, "1 0  []")
	checkBatch(t, earlier, "kept 0  []")
}

func TestRunBatchEnforcesFormats(t *testing.T) {
	line := func(id, fields string) string {
		return `{"custom_id": "` + id + `", "method": "POST", "url": "/v1/completions", "body": {"model": "m", "prompt": "x", ` + fields + "}}\n"
	}
	in, out := batchFiles(t, line("1", `"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": 12}}}`)+
		line("2", `"guided_choice": ["yes"]`)+line("3", `"structured_outputs": {"regex": "("}`))
	newSandbox(t).run("run-batch", "--model", hftest.Write(t, hftest.Model{}), "--served-model-name", "m", "--guided-decoding-backend", "outlines", "-i", in, "-o", out)
	checkBatch(t, out, "1 200 m [{12}]", "2 200 m [{yes}]", "3 400  []")
}
