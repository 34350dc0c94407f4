//go:build linux

package scenarios

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestServeTakesVLLMsFlags(t *testing.T) {
	t.Parallel()
	lender := httptest.NewTLSServer(nil) // Of a certificate for 127.0.0.1.
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	writePEM := func(kind string, der []byte) string {
		return writeFile(t, filepath.Join(t.TempDir(), "pem"), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}

	s := newSandbox(t)
	v := s.serve(smallModel(t, 1), "--served-model-name", "main", "alias", "--api-key", "key-one", "key-two",
		"--devices", sliced(2), "-tp", "2", "--max_model_len", "8k", "--allowed-origins", `["https://site.example"]`, "--log-format", "json",
		"--ssl-certfile", writePEM("CERTIFICATE", lender.Certificate().Raw), "--ssl-keyfile", writePEM("PRIVATE KEY", key)).ready()
	v.transport.TLSClientConfig = &tls.Config{RootCAs: lender.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}

	v.expect("GET /health", "", 200)
	v.expect("GET /version", "", 200, `"version"`)
	v.expect("GET /v1/models", "", 401)
	v.key = "key-two"
	v.expect("GET /v1/models", "", 200, `"id":"main"`, `"id":"alias"`, `"max_model_len":8000`)
	v.expect("POST /v1/chat/completions", `{"model": "alias", "messages": [{"role": "user", "content": "private"}], "max_tokens": 3}`, 200, `"model":"main"`)
	for range 2 { // A replica keeps its label from one scrape to the next.
		v.expect("GET /metrics", "", 200, `vllm:generation_tokens_total{app="main",engine="0",model_name="main"} 3`, `hotseat_load_seconds{app="main"}`)
	}
	if ranks := v.app("main").Replicas[0].TensorParallelSize; ranks != 2 {
		t.Errorf("it has %d ranks", ranks)
	}

	v.signal(syscall.SIGTERM)
	for line := range strings.Lines(v.wait().succeeded().stderr) {
		if !json.Valid([]byte(line)) || strings.Contains(line, "private") || strings.Contains(line, "key-") {
			t.Errorf("the log has the line %s", line)
		}
	}
	s.awaitEmpty()
}

func TestServeRefusesMistakes(t *testing.T) {
	t.Parallel()
	s, model := newSandbox(t), smallModel(t, 1)
	for want, args := range map[string][]string{
		"name a model":            {""},
		"need a model":            {"--served-model-name", "c"},
		"named twice":             {model, model},
		"one config file":         {model, "apps.yaml"},
		"absent.yaml":             {"absent.yaml"},
		"is for one model":        {"a", "b", "--served-model-name", "c"},
		"--api-key is empty":      {model, "--api-key", ""},
		"give --ssl-certfile too": {model, "--ssl-keyfile", "key.pem"},
		"is not * or an origin":   {model, "--allowed-origins", "site.example"},
		"absent":                  {filepath.Join(model, "absent")},
		"lower max_model_len":     {model, "--kv-cache-memory-bytes", "64KiB", "--max-model-len", "8k"},
	} {
		s.run(append([]string{"serve", "--port", "0"}, args...)...).failed(want)
	}
}

func TestServeBindsBeforeItLoads(t *testing.T) {
	t.Parallel()
	s, model := newSandbox(t), smallModel(t, 1)
	g := s.newGate()
	v := s.serve(model, "--executable", g.executable)
	g.arrivals(1)
	v.expect("GET /health", "", 503, `"state":"loading"`)
	early := v.later(model, 2)

	s.run("serve", model, "--executable", g.executable, "--port", v.url.Port()).failed("port " + v.url.Port() + " on 127.0.0.1 is already in use")
	if started := g.arrivals(1); len(started) != 1 {
		t.Errorf("the second copy started a replica: %v", started)
	}
	g.open()
	if err := <-early; err != nil {
		t.Error(err)
	}
	v.expect("GET /health", "", 200)

	v.signal(syscall.SIGTERM) // The client's connection is still open.
	v.wait().succeeded()
	s.serve(model, "--port", v.url.Port()).answer(model, 2)
}

func TestServeStopsDuringALoad(t *testing.T) {
	t.Parallel()
	s := newSandbox(t)
	g := s.newGate()
	v := s.serve(smallModel(t, 1), "--executable", g.executable, "--shutdown-timeout", "1h")
	g.arrivals(1)
	v.signal(syscall.SIGINT)
	v.wait().succeeded()
	s.awaitEmpty()
}

// signalReplica signals an app's one replica, and gives its process id.
func (v *server) signalReplica(app string, signal syscall.Signal) int {
	v.t.Helper()
	pid := v.app(app).Replicas[0].PID
	if pid <= 0 || syscall.Kill(pid, signal) != nil {
		v.t.Fatalf("can't signal %s's replica, pid %d", app, pid)
	}
	if signal == syscall.SIGSTOP { // On a busy machine its other threads run on until one has taken the signal.
		v.sandbox.eventually("the replica's stop", func() bool {
			stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
			return err != nil || strings.Contains(string(stat), ") T ")
		})
	}
	return pid
}

func TestSIGTERMFinishesAcceptedWork(t *testing.T) {
	t.Parallel()
	s, model := newSandbox(t), smallModel(t, 1)
	v := s.serve(model, "--shutdown-timeout", "1h").ready()
	pid := v.signalReplica(model, syscall.SIGSTOP) // So that the request outlasts the signal, however fast the machine.
	accepted := v.later(model, 100)
	s.eventually("the request", func() bool { return v.app(model).Ongoing == 1 })

	v.signal(syscall.SIGTERM)
	s.eventually("new work to be refused", func() bool {
		conn, err := net.Dial("tcp", v.url.Host)
		return err != nil || conn.Close() != nil
	})
	if err := errors.Join(syscall.Kill(pid, syscall.SIGCONT), <-accepted); err != nil {
		t.Error(err)
	}
	v.wait().succeeded()
	s.awaitEmpty()
}

func TestServeEndsALongGeneration(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		deadline string
		signals  []syscall.Signal
		status   int
		cause    string
	}{
		"at the deadline":    {"0.05", []syscall.Signal{syscall.SIGTERM}, 0, "the server shut down"},
		"on a second signal": {"1h", []syscall.Signal{syscall.SIGTERM, syscall.SIGINT}, 130, "EOF"},
		"when it is killed":  {"1h", []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}, -1, "EOF"},
	} {
		t.Run(name, func(t *testing.T) {
			s, model := newSandbox(t), smallModel(t, 1)
			v := s.serve(model, "--devices", sliced(2), "-tp", "2", "--shutdown-timeout", c.deadline)
			finish := v.stream(model, endless)
			for _, signal := range c.signals {
				v.signal(signal)
				v.await("shutting down")
			}
			if _, err := finish(); err == nil || !strings.Contains(err.Error(), c.cause) {
				t.Errorf("the stream ended with %v, want %q", err, c.cause)
			}
			if status := v.wait().status; status != c.status {
				t.Errorf("exit status %d, want %d", status, c.status)
			}
			s.eventually("the end of every process", func() bool { return len(s.processes()) == 0 })
			if held := s.ps(); len(held) > 0 {
				t.Errorf("still held: %v", held)
			}
		})
	}
}

func TestServeRestartsAReplica(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		signal syscall.Signal
		cause  string
	}{
		"killed": {syscall.SIGKILL, "was killed"},
		"frozen": {syscall.SIGSTOP, "was silent for 2s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, model := newSandbox(t), smallModel(t, 1)
			g := s.newGate()
			g.open()
			v := s.serve(model, "--devices", sliced(2), "-tp", "2", "--step-timeout", "2", "--executable", g.executable)
			before := v.answer(model, 8)
			finish := v.stream(model, endless)
			if err := os.Remove(g.executable + ".open"); err != nil {
				t.Fatal(err)
			}
			pid := v.signalReplica(model, c.signal)
			if _, err := finish(); err == nil || !strings.Contains(err.Error(), c.cause) || !strings.Contains(err.Error(), "rank") {
				t.Errorf("the stream ended with %v, want the ranks and %q", err, c.cause)
			}

			g.arrivals(2) // It is pinned, so it comes back unasked.
			v.expect("GET /health", "", 503, c.cause)
			if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
				t.Errorf("the old replica hasn't been reaped: %v", err)
			}
			g.open()
			if after := v.answer(model, 8); !slices.Equal(after, before) {
				t.Errorf("it gave %v, and after its restart %v", before, after)
			}
			v.expect("GET /health", "", 200)
		})
	}
}

func TestServeSurvivesAKilledLoad(t *testing.T) {
	t.Parallel()
	s, model := newSandbox(t), smallModel(t, 1)
	g := s.newGate()
	v := s.serve(model, smallModel(t, 2), "--executable", g.executable)
	waiter := v.later(model, 2)
	if err := syscall.Kill(g.arrivals(1)[0], syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	if err := <-waiter; err == nil || !strings.Contains(err.Error(), "was killed") {
		t.Errorf("the waiter got %v", err)
	}
	g.open()
	v.answer(model, 2)
}

func TestRetriesJoinALoad(t *testing.T) {
	t.Parallel()
	s, model := newSandbox(t), smallModel(t, 1)
	g := s.newGate()
	v := s.serve(model, smallModel(t, 2), "--executable", g.executable).ready()
	for tries := 0; tries < 3 || v.app(model).State != "loading"; tries++ {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
		if _, err := v.complete(ctx, model, 2); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a try ended with %v", err)
		}
		cancel()
	}
	s.eventually("an empty queue", func() bool { return v.app(model).Queued == 0 })
	g.open()
	v.answer(model, 2)
	if started := g.arrivals(1); len(started) != 1 {
		t.Errorf("%d replicas were started", len(started))
	}
}
