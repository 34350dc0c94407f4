//go:build linux

package scenarios

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/fleet"
)

// serveGuest serves two apps on demand, with room for one: "own" on the built-in engine, and "guest" with these args.
func serveGuest(t *testing.T, args string) *server {
	config := writeFile(t, filepath.Join(t.TempDir(), "apps.yaml"), fmt.Sprintf(`
applications:
  - name: own
    args: {model: %q, num_gpus: 1}
    deployments: &demand [{autoscaling_config: {min_replicas: 0}}]
  - name: guest
    args: {%s}
    runtime_env: {env_vars: {%s: stand-in}}
    deployments: *demand
`, smallModel(t, 1), args, programVariable))
	return newSandbox(t).serve(config, "--devices", sliced(1), "--min-stay", "0").ready()
}

func standInArgs(t *testing.T, mood string) string {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("model: org/other, command: [%q, {port}, %s]", self, mood)
}

func toGuest(prompt string) string { return fmt.Sprintf(`{"model": "guest", "prompt": %q}`, prompt) }

func (v *server) askStandIn(prompt string) (reply standInReply) {
	v.t.Helper()
	if err := json.Unmarshal([]byte(v.expect("POST /v1/completions", toGuest(prompt), 200)), &reply); err != nil {
		v.t.Fatal(err)
	}
	return reply
}

// guestProcesses lists all that isn't hotseat's own.
func (s *sandbox) guestProcesses() []int {
	return slices.DeleteFunc(s.processes(), func(pid int) bool {
		program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		real, _ := filepath.EvalSymlinks(binary)
		return err != nil || program == real
	})
}

func (s *sandbox) wantNoGuest() {
	s.t.Helper()
	if left := s.guestProcesses(); len(left) > 0 {
		s.t.Errorf("the guest has left processes %v", left)
	}
}

func TestAGuestTakesTurns(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "guest.log")
	v := serveGuest(t, standInArgs(t, "serves")+", log_file: "+log)
	want := v.answer("own", 4)
	for range 3 {
		reply := v.askStandIn("hello")
		if reply.Model != "org/other" || !reply.VisibleSet || (reply.Visible == "") != (device == "cpu") {
			t.Errorf("the guest saw %+v", reply)
		}
		if held, n := v.sandbox.ps(), len(v.sandbox.guestProcesses()); len(held) != 1 || held[0].App != "guest" || n != standInProcesses {
			t.Errorf("the guest has %d processes, and the bookings are %+v", n, held)
		}
		if got := v.answer("own", 4); !slices.Equal(got, want) {
			t.Errorf("the built-in model said %v, and then %v", want, got)
		}
		v.sandbox.wantNoGuest()
	}
	t.Logf("the guest's last stop took %.3f s", v.app("guest").CloseSeconds)
	if text, _ := os.ReadFile(log); string(text) != strings.Repeat("the stand-in has forked\n", 3) {
		t.Errorf("its log is %q", text)
	}

	before := v.askStandIn("hello")
	v.expect("POST /v1/completions", toGuest("drop"), 502, "dropped the request")
	v.expect("POST /v1/responses", toGuest("hello"), 200, `"Model":"org/other"`)
	v.expect("POST /v1/messages", toGuest("drop"), 502, `{"type":"error"`, "dropped the request")
	v.expect("PUT /admin/apps/guest", `{"args": {"command": "true {port}"}}`, 400, "only in the config file")
	v.signal(syscall.SIGHUP)
	v.await("config applied")
	if after := v.askStandIn("hello"); after != before {
		t.Errorf("the guest was %+v, and is now %+v", before, after)
	}
	v.signal(syscall.SIGTERM)
	v.wait().succeeded()
	v.sandbox.wantNoGuest()
	v.sandbox.awaitEmpty()
}

// Whichever process is hit, a stream ends with the cause, and by then all the rest have gone.
func TestAGuestsTreeEndsAsOne(t *testing.T) {
	for _, test := range []struct {
		whom   string
		signal syscall.Signal
		want   string
	}{
		{"guest", syscall.SIGKILL, "was killed (SIGKILL"},
		{"guest", syscall.SIGSTOP, "failed its health check for 3s"},
		{"keeper", syscall.SIGKILL, "its keeper died"},
		{"keeper", syscall.SIGTERM, "its keeper got a signal"},
		{"replica", syscall.SIGKILL, "was killed (SIGKILL"},
		{"replica", syscall.SIGSTOP, "was silent for 3s"},
	} {
		t.Run(test.whom+" "+test.signal.String(), func(t *testing.T) {
			t.Parallel()
			args := standInArgs(t, "serves")
			if test.signal == syscall.SIGSTOP {
				args += ", step_timeout: 3"
			}
			v := serveGuest(t, args)
			reply := v.askStandIn("hello")
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/completions", strings.NewReader(toGuest("stream")))
			response, err := v.RoundTrip(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			stream := bufio.NewReader(response.Body)
			if first, _ := stream.ReadString('\n'); first != "data: first\n" {
				t.Fatalf("the stream begins with %q", first)
			}

			pids := map[string]int{"guest": reply.PID, "keeper": reply.Keeper, "replica": v.app("guest").Replicas[0].PID}
			_ = syscall.Kill(pids[test.whom], test.signal)
			rest, _ := io.ReadAll(stream)
			result{t: t}.contains(string(rest), []string{test.want, "the stand-in has forked"})
			v.sandbox.wantNoGuest()
			if held := v.sandbox.ps(); len(held) > 0 {
				t.Errorf("still booked: %+v", held)
			}
		})
	}
}

func TestAGuestEndsWithItsOwner(t *testing.T) {
	t.Parallel()
	v := serveGuest(t, standInArgs(t, "serves"))
	_ = syscall.Kill(v.askStandIn("hello").Keeper, syscall.SIGSTOP) // Even so.
	v.signal(syscall.SIGKILL)
	v.sandbox.eventually("the lease's end", func() bool {
		leases, _ := os.ReadDir(v.sandbox.dir)
		return len(leases) == 0
	})
	v.sandbox.wantNoGuest()
	v.sandbox.awaitEmpty()
}

func TestAGuestsFailureShowsItsOutput(t *testing.T) {
	const forked = `Its last output:\n  the stand-in has forked`
	for name, test := range map[string]struct {
		args string
		want []string
	}{
		"fails":      {standInArgs(t, "fails"), []string{"exited with status 1", forked + `\n  the stand-in is out of memory`}},
		"daemonizes": {standInArgs(t, "daemonizes"), []string{"must stay in the foreground", forked}},
		"stalls":     {standInArgs(t, "stalls") + ", load_stall_timeout: 2", []string{"made no progress for 2s"}},
		"crashes":    {standInArgs(t, "serves"), []string{"exited with status 7", "the stand-in hit an assertion"}},
		"is missing": {"model: m, engine: ./vllm", []string{"couldn't be started", "./vllm: no such file"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := serveGuest(t, test.args)
			v.expect("POST /v1/completions", toGuest("crash"), 503, test.want...)
			v.sandbox.wantNoGuest()
			v.answer("own", 1)
		})
	}
}

func TestAGuestsDeadlinesBoundOnlySilenceAndSickness(t *testing.T) {
	t.Parallel()
	v := serveGuest(t, standInArgs(t, "slow")+", load_stall_timeout: 2, step_timeout: 3")
	v.askStandIn("sicken")
	v.sandbox.eventually("the guest's end", func() bool { return v.app("guest").State == fleet.Failed })
	result{t: t}.contains(v.app("guest").Reason, []string{"GET /health answered 503", "loading 39"})
	v.sandbox.wantNoGuest()
}

func TestARealLlamaServerTakesTurns(t *testing.T) {
	program, model := os.Getenv("HOTSEAT_TEST_LLAMA_SERVER"), os.Getenv("HOTSEAT_TEST_GGUF")
	if program == "" || model == "" {
		t.Skip("needs HOTSEAT_TEST_LLAMA_SERVER, and in HOTSEAT_TEST_GGUF a chat model that knows France's capital")
	}
	v := serveGuest(t, fmt.Sprintf(`engine: %q, model: %q, served_model_name: real, max_model_len: 512, max_num_seqs: 2,
      max_num_batched_tokens: 256, seed: 1, enable_prefix_caching: false, extra_args: [--threads, 1]`, program, model))
	const question = `{"model": "guest", "messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0, "max_tokens": 12, "stream": %t}`
	for turn := range 4 {
		v.expect("POST /v1/chat/completions", fmt.Sprintf(question, turn%2 == 1), 200, "Paris", `"model":"real"`)
		v.expect("GET /metrics", "", 200, `llamacpp:prompt_tokens_total{app="guest"`)
		v.answer("own", 4)
		v.sandbox.wantNoGuest()
		app := v.app("guest")
		t.Logf("llama-server started in %.2f s, and stopped in %.3f s", app.LoadSeconds, app.CloseSeconds)
	}
	v.signal(syscall.SIGTERM)
	v.wait().succeeded()
	v.sandbox.awaitEmpty()
}
