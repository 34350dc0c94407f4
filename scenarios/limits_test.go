//go:build linux

package scenarios

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

const manyRequests = 3000

// capOnMemory is ulimit's option for 1 GiB of writable memory in each process, mapped or in use. A Go program that asks for more dies.
const capOnMemory = "-d 1048576"

// withLimit is the hotseat binary under one of ulimit's limits, which its replicas inherit.
func withLimit(limit string, args ...string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-c", "ulimit " + limit + ` && exec "$0" "$@"`, binary}, args...)...)
}

func init() {
	programs["many chats"] = func(args []string) error {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1024, Max: 1024}); err != nil {
			return err
		}
		llm, err := hotseat.Open(context.Background(), args[0], hotseat.Options{MaxNumSeqs: 16})
		if err != nil {
			return err
		}
		defer llm.Close()
		var chats errgroup.Group
		for range manyRequests {
			chats.Go(func() error {
				_, err := llm.Chat(context.Background(), []hotseat.Message{{Role: "user", Content: "Hi"}}, hotseat.SamplingParams{MaxTokens: 2})
				return err
			})
		}
		return chats.Wait()
	}
}

func TestThousandsOfRequestsFitIn1024Descriptors(t *testing.T) {
	t.Parallel()
	s, model := newSandbox(t), smallModel(t, 0)
	s.program("many chats", model).wait().succeeded()

	var requests strings.Builder
	for id := range manyRequests {
		requests.WriteString(batchLine(id, model))
	}
	in, out := batchFiles(t, requests.String())
	r := s.launch(withLimit("-n 1024", "run-batch", "-i", in, "-o", out, "--max-num-seqs=16")).wait()
	r.succeeded().contains(r.stderr, []string{fmt.Sprint(manyRequests, " answered, 0 failed")})
}

// peakBytes is the most memory that a process has had.
func peakBytes(t *testing.T, pid int) (peak int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, field, _ := strings.Cut(string(status), "VmHWM:")
	if _, errScan := fmt.Sscan(field, &peak); err != nil || errScan != nil {
		t.Fatal(err, errScan)
	}
	return peak << 10
}

func TestRequestsPastALimitAreRefusedInLittleMemory(t *testing.T) {
	t.Parallel()
	model := hftest.Write(t, hftest.Model{Layers: 1, Heads: 1})
	v := listening(newSandbox(t).launch(withLimit(capOnMemory, "serve", model, "--port=0", "--max-num-seqs=16"))).ready()
	replica := v.status().Apps[0].Replicas[0].PID
	list := func(item string) string { return strings.Repeat(item+",", 10<<20/(len(item)+1)) + item } // 10 MiB of them.
	scored := `"prompt": "` + strings.Repeat("x", 250) + `", "echo": true, "logprobs": 20, "prompt_logprobs": 20`
	before := peakBytes(t, replica)
	for _, c := range [][2]string{
		{"/v1/completions", scored + `, "n": 400`},
		{"/v1/completions", scored + `, "n": 16384, "stream": true`},
		{"/v1/completions", `"prompt": [` + list(`"a"`) + `]`},
		{"/v1/completions", `"prompt": "a", "stop": [` + list(`"a"`) + `]`},
		{"/v1/completions", `"prompt": "a", "logit_bias": {` + list(`"1":1`) + `}`},
		{"/v1/completions", `"prompt": "a", "allowed_token_ids": [` + list(`1`) + `]`},
		{"/v1/completions", `"prompt": "a", "stop_token_ids": [` + list(`1`) + `]`},
		{"/v1/completions", `"prompt": "a", "request_id": "` + list(`a`) + `"`},
		{"/v1/completions", `"prompt": "a", "cache_salt": "` + list(`a`) + `"`},
		{"/v1/chat/completions", `"messages": [` + list(`{"role":"user"}`) + `]`},
		{"/v1/chat/completions", `"messages": [{"role": "assistant", "tool_calls": [` + list(`{}`) + `]}]`},
		{"/v1/chat/completions", `"messages": [{"role": "user", "content": "a"}], "chat_template_kwargs": {"a": [` + list(`0`) + `]}`},
		{"/tokenize", `"messages": [{"role": "user", "content": [` + list(`""`) + `]}]`},
	} {
		v.expect("POST "+c[0], "{"+c[1]+"}", 400, "the limit is")
	}
	if now := v.status().Apps[0].Replicas[0].PID; now != replica {
		t.Fatalf("replica %d has died, and %d serves", replica, now)
	}
	if grew := peakBytes(t, replica) - before; grew > 128<<20 {
		t.Errorf("the replica grew by %d MiB", grew>>20)
	}

	// A reply of several megabytes passes the gateway in parts, and arrives whole.
	reply := v.expect("POST /v1/completions", "{"+scored+`, "n": 8, "max_tokens": 1}`, 200)
	if choices := jsonLines[sampled](t, reply)[0].Choices; len(reply) < 2<<20 || len(choices) != 8 {
		t.Errorf("%d bytes have %d choices", len(reply), len(choices))
	}
}

func TestAServerAnswersMoreClientsThanItHasDescriptors(t *testing.T) {
	t.Parallel()
	const descriptors, clients = 256, 400
	model := smallModel(t, 0)
	limited := withLimit(fmt.Sprint("-n ", descriptors), "serve", model, "--port=0", "--max-num-seqs=16")
	v := listening(newSandbox(t).launch(limited)).ready()
	var requests errgroup.Group
	for range clients {
		requests.Go(func() error {
			_, err := v.complete(t.Context(), model, 16)
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		t.Error(err)
	}
}
