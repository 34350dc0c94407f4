//go:build linux

package scenarios

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// failureLogged waits for the JSON log's line about the request with this id.
func (v *server) failureLogged(id string) (line struct {
	Error      string
	Status     int
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
},
) {
	v.t.Helper()
	v.await(`"request_id":"` + id + `"`)
	text := regexp.MustCompile(`.*"request failed".*"request_id":"` + id + `".*`).FindString(v.stderr.String())
	if err := json.Unmarshal([]byte(text), &line); err != nil {
		v.t.Fatalf("the log has no failure of %s: %v", id, err)
	}
	return line
}

func TestTheLogHasAFailuresReasonIDAndTokens(t *testing.T) {
	model := smallModel(t, 1)
	v := newSandbox(t).serve(model, "--log-format", "json", "--disable-access-log").ready()
	v.expect("POST /v1/completions", `{"request_id": "long", "prompt": [5, 6, 7], "max_tokens": 1000000}`, 400)
	if line := v.failureLogged("long"); line.Status != 400 || line.Prompt != 3 || !strings.Contains(line.Error, "maximum context length") {
		t.Errorf("the refusal's line is %+v", line)
	}

	response, err := http.Post(v.url.String()+"/v1/completions", "", strings.NewReader(fmt.Sprintf(
		`{"prompt": [5, 6], "max_tokens": %d, "ignore_eos": true, "stream": true, "return_token_ids": true}`, endless)))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	id, received := response.Header.Get("X-Request-Id"), 0
	kill := sync.OnceFunc(func() { _ = syscall.Kill(v.app(model).Replicas[0].PID, syscall.SIGKILL) })
	for lines := bufio.NewScanner(response.Body); lines.Scan(); kill() {
		var chunk struct {
			ID      string
			Choices []struct {
				IDs []int `json:"token_ids"`
			}
		}
		event, isData := strings.CutPrefix(lines.Text(), "data: ")
		if json.Unmarshal([]byte(event), &chunk) == nil && len(chunk.Choices) > 0 && chunk.ID == "cmpl-"+id {
			received += len(chunk.Choices[0].IDs)
		} else if !isData && event != "" {
			t.Errorf("the stream has the line %q", event)
		}
	}
	// The replica may have counted a few tokens that it never sent, or the reverse.
	if line := v.failureLogged(id); received == 0 || line.Prompt != 2 || line.Completion < (received+1)/2 || !strings.Contains(line.Error, "was killed") {
		t.Errorf("the client got %d tokens, and the line is %+v", received, line)
	}
}

func TestQueuedBodiesCostTheirSize(t *testing.T) {
	const requests, size, slack = 12, 17 << 20, 24 << 20
	s := newSandbox(t)
	gate := s.newGate()
	defer gate.open()
	v := s.serve(smallModel(t, 1), "--served-model-name", "m", "--executable", gate.executable, "--load-stall-timeout", patience.String())
	memory := func(field string) int {
		kib, _ := strconv.Atoi(procStatus(v.pid(), field))
		return kib << 10
	}
	s.eventually("the app", func() bool { return v.app("m").Name != "" })
	before, body := memory("VmHWM"), `{"prompt": "a", "user": "`+strings.Repeat("x", size)+`"}`
	var conns []net.Conn
	for i := range requests {
		conn, err := net.Dial("tcp", v.url.Host)
		if err != nil {
			t.Fatal(err)
		}
		conns = append(conns, conn)
		framing := []string{"Content-Length: %d\r\n\r\n%s", "Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"}[i%2]
		fmt.Fprintf(conn, "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"+framing, len(body), body)
	}
	s.eventually("a queue", func() bool { return v.app("m").Queued == requests })
	if grown := memory("VmHWM") - before; grown > requests*size+slack {
		t.Errorf("%d MiB of bodies took %d MiB", requests*size>>20, grown>>20)
	}
	for _, conn := range conns {
		conn.Close()
	}
	s.eventually("the memory's return", func() bool { return memory("VmRSS") < before+slack })
}

// signalAll sends a signal to every process in the sandbox.
func (s *sandbox) signalAll(signal syscall.Signal) {
	for _, pid := range s.processes() {
		_ = syscall.Kill(pid, signal)
	}
}

func TestAFreezeCostsTheServersClientsNoTime(t *testing.T) {
	t.Parallel()
	const limit = 4 * time.Second
	s := newSandbox(t)
	gate := s.newGate()
	v := s.serve(writeFile(t, t.TempDir()+"/apps.yaml", fmt.Sprintf(
		"{http_options: {keep_alive_timeout_s: %[1]v, request_timeout_s: %[1]v}, applications: [{name: m, args: {model: %q}}]}",
		limit.Seconds(), smallModel(t, 1))), "--executable", gate.executable)
	gate.arrivals(1)
	idle, err := net.Dial("tcp", v.url.Host)
	if err != nil {
		t.Fatal(err)
	}
	defer idle.Close()
	replies := bufio.NewReader(idle)
	ask := func() {
		_, _ = io.WriteString(idle, "HEAD /version HTTP/1.1\r\nHost: localhost\r\n\r\n")
		response, err := http.ReadResponse(replies, &http.Request{Method: http.MethodHead})
		if err != nil {
			t.Fatalf("the connection was dropped: %v", err)
		}
		response.Body.Close()
	}
	ask()
	queued := v.later("m", 1)
	s.eventually("a queue", func() bool { return v.app("m").Queued == 1 })

	s.signalAll(syscall.SIGSTOP)
	time.Sleep(limit)
	s.signalAll(syscall.SIGCONT)
	gate.open()
	if err := <-queued; err != nil {
		t.Error(err)
	}
	ask()
}
