package child

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// TestMain also plays the children, each of which behaves as its role says.
func TestMain(m *testing.M) {
	switch role := os.Getenv(wire.RoleVariable); role {
	case "":
		goleak.VerifyTestMain(m)
	case "stuck in init":
		time.Sleep(time.Hour)
	case "fails in init":
		fmt.Fprintln(os.Stderr, "the database is locked")
		os.Exit(3)
	case "newer":
		fmt.Fprintf(os.NewFile(3, ""), `{"Hello": %d}`, wire.Version+1)
		time.Sleep(time.Hour)
	default:
		wire.Serve(func(owner *wire.Owner) error { return play(role, owner) })
	}
}

func play(role string, owner *wire.Owner) error {
	owner.Report(progress.Event{Stage: progress.Loading, Done: 1, Total: 2})
	switch role {
	case "refuses":
		return errors.New("shard 2 is cut short:\nby 9 bytes")
	case "panics":
		fmt.Fprint(os.Stderr, strings.Repeat("chatter\n", 100_000))
		panic("index out of range")
	case "stalls":
		return nil
	case "keeps":
		keeper := exec.Command("/bin/sh", "-c", `cat; sleep 1.5; touch "$0"`, owner.Order.Model.Name)
		keeper.Stdout, keeper.SysProcAttr = os.Stdout, &syscall.SysProcAttr{Setsid: true}
		input, err := keeper.StdinPipe()
		if err := errors.Join(err, keeper.Start()); err != nil {
			return err
		}
		defer input.Close()
	}
	owner.Ready(wire.Ready{})
	go owner.ServeResizes(func(size int) error { return playResize(owner, size) })
	return http.Serve(owner.Door, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/token":
			fmt.Fprint(w, owner.Order.Model.Options.HFToken, os.Args, os.Getenv(wire.RoleVariable))
		case "/stream":
			fmt.Fprint(w, "first")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		default:
			fmt.Fprint(w, r.URL.Path)
		}
	}))
}

func config(role wire.Role) Config {
	return Config{Role: role, Label: "the child", Env: environ.Current(), StartTimeout: time.Minute, RunTimeout: time.Minute}
}

func start(t *testing.T, c Config) *Process {
	t.Helper()
	p, err := Start(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Stop)
	return p
}

func ready(t *testing.T, c Config) *Process {
	t.Helper()
	p := start(t, c)
	if _, err := p.Ready(t.Context()); err != nil {
		t.Fatal(err)
	}
	return p
}

func get(p *Process, path string) (string, error) {
	response, err := (&http.Client{Transport: p}).Get("https://anywhere" + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("the error is %v, want %q in it", err, text)
		}
	}
}

func wantReaped(t *testing.T, p *Process) {
	t.Helper()
	if err := syscall.Kill(p.PID(), 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("process %d is still there: %v", p.PID(), err)
	}
}

func TestServesManyConnectionsAndLeavesNothing(t *testing.T) {
	ready(t, config("serves")).Stop() // The runtime opens its poller once.
	before, _ := os.ReadDir("/dev/fd")

	c, reaped := config("serves"), false
	c.Reaped = func() { reaped = true }
	p := ready(t, c)
	var clients sync.WaitGroup
	for i := range 400 {
		clients.Go(func() {
			if got, err := get(p, fmt.Sprint("/", i)); got != fmt.Sprint("/", i) {
				t.Errorf("request %d got %q, %v", i, got, err)
			}
		})
	}
	clients.Wait()
	p.Stop()

	wantReaped(t, p)
	if after, _ := os.ReadDir("/dev/fd"); len(after) != len(before) || !reaped || p.Err() != nil {
		t.Errorf("after Stop: %d descriptors, want %d; Reaped called: %t; Err: %v", len(after), len(before), reaped, p.Err())
	}
	_, err := get(p, "/")
	wantError(t, err, "the child was stopped")
}

func TestTheOrderArrivesUnseen(t *testing.T) {
	c := config("serves")
	c.Model = &wire.Model{Options: options.Options{HFToken: "secret", ChatTemplate: strings.Repeat("long ", 1<<20)}}
	if got, err := get(ready(t, c), "/token"); got != "secret[hotseat-serves]" {
		t.Errorf("the child's token, arguments and role are %q, %v", got, err)
	}
}

func TestAFailedStartSaysWhy(t *testing.T) {
	for _, test := range []struct {
		role    wire.Role
		timeout time.Duration
		want    []string
	}{
		{"stuck in init", 100 * time.Millisecond, []string{"didn't answer within 100ms", "init functions", "HOTSEAT_EXECUTABLE"}},
		{"fails in init", time.Minute, []string{"exited with status 3 before it answered", "init functions", "the database is locked"}},
		{"newer", time.Minute, []string{"another version of hotseat"}},
		{"panics", time.Minute, []string{"exited with status 2 while starting", "output:\n  panic: index out of range", "child_test.go"}},
		{"stalls", 2 * time.Second, []string{"made no progress for 2s", "load_stall_timeout"}},
	} {
		t.Run(string(test.role), func(t *testing.T) {
			t.Parallel()
			c := config(test.role)
			c.StartTimeout = test.timeout
			p := start(t, c)
			_, err := p.Ready(t.Context())
			wantError(t, err, test.want...)
			wantReaped(t, p)
		})
	}
}

func TestAChildsErrorKeepsItsWords(t *testing.T) {
	if _, err := start(t, config("refuses")).Ready(t.Context()); err == nil || err.Error() != "shard 2 is cut short:\nby 9 bytes" {
		t.Errorf("the error is %q", err)
	}
}

func TestAnotherExecutable(t *testing.T) {
	c := config("serves")
	c.Env = c.Env.With("HOTSEAT_EXECUTABLE=true")
	_, err := start(t, c).Ready(t.Context())
	wantError(t, err, "exited with status 0", "true a hotseat binary?")

	c.Executable = "./missing"
	_, err = Start(c)
	wantError(t, err, "starting the child", "missing: no such file")
}

func TestCancellingAStartReaps(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	c := config("stalls")
	c.Report = func(progress.Event) { cancel() }
	p := start(t, c)
	if _, err := p.Ready(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("the error is %v", err)
	}
	wantReaped(t, p)
}

func TestAStreamFailsWithTheCause(t *testing.T) {
	for signal, want := range map[syscall.Signal]string{syscall.SIGKILL: "was killed (SIGKILL", syscall.SIGSTOP: "was silent for 2s"} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			c := config("serves")
			c.RunTimeout = 2 * time.Second
			p := ready(t, c)
			response, err := (&http.Client{Transport: p}).Get("http://replica/stream")
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if err := syscall.Kill(p.PID(), signal); err != nil {
				t.Fatal(err)
			}
			_, err = io.ReadAll(response.Body)
			wantError(t, err, "the child (pid", want)
			wantError(t, p.Err(), want)
			wantReaped(t, p)
		})
	}
}

func TestAGuestIsReapedOnlyAfterItsKeeper(t *testing.T) {
	t.Parallel()
	c, last := config("keeps"), filepath.Join(t.TempDir(), "last")
	c.Model, c.HasKeeper = &wire.Model{Name: last}, true
	c.Reaped = func() {
		if _, err := os.Stat(last); err != nil {
			t.Errorf("the keeper hadn't finished: %v", err)
		}
	}
	ready(t, c).Stop()
}

func TestAnIdleChildIsNotSilent(t *testing.T) {
	t.Parallel()
	c := config("serves")
	c.RunTimeout = time.Second
	p := ready(t, c)
	select {
	case <-p.Done():
		t.Error(p.Err())
	case <-time.After(2 * c.RunTimeout):
	}
}

func TestAChildThatMissedItsRoleStartsNoOthers(t *testing.T) {
	t.Setenv(wire.RoleVariable, "replica")
	_, err := Start(config("serves"))
	wantError(t, err, "never took up its role")
}
