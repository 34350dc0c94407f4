//go:build linux

package scenarios

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait. It is for a hang, not a measure of speed.
const patience = 2 * time.Minute

var (
	binary = os.Getenv("HOTSEAT_TEST_BINARY")
	device = cmp.Or(os.Getenv("HOTSEAT_TEST_DEVICES"), "cpu")
)

// programs are users' programs that this test binary can be started as, by sandbox.program.
// A file registers its own in an init function.
var programs = map[string]func(args []string) error{}

const programVariable = "HOTSEAT_TEST_PROGRAM"

func TestMain(m *testing.M) {
	var err error
	if name := os.Getenv(programVariable); name != "" {
		err = programs[name](os.Args[1:])
	} else {
		err = buildAndRun(m) // Its result is the exit status, when TestMain returns.
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	if binary == "" {
		dir, err := os.MkdirTemp("", "hotseat-scenarios")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		binary = filepath.Join(dir, "hotseat")
		if output, err := exec.Command("go", "build", "-o", binary, "../cmd/hotseat").CombinedOutput(); err != nil {
			return fmt.Errorf("building hotseat: %w\n%s", err, output)
		}
	}
	binary, _ = filepath.Abs(binary)
	m.Run()
	return nil
}

// sliced names the test device cut into n.
func sliced(n int) string { return fmt.Sprintf("%s/%d", device, n) }

// sandbox is a machine as one test sees it: its own leases, and its own processes.
// When the test ends, whatever it started is killed, and nothing may outlive that.
type sandbox struct {
	t   *testing.T
	dir string   // Its HOTSEAT_RUNTIME_DIR.
	env []string // Append to it before starting anything.
}

func newSandbox(t *testing.T) *sandbox {
	s := &sandbox{t: t, dir: t.TempDir()}
	s.env = append(os.Environ(), s.mark(), "HOTSEAT_DEVICES="+device)
	t.Cleanup(func() {
		defer func() {
			for _, pid := range s.processes() {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}()
		s.eventually("the end of every process", func() bool { return len(s.processes()) == 0 })
	})
	return s
}

// mark is the setting that every process in the sandbox inherits.
func (s *sandbox) mark() string { return "HOTSEAT_RUNTIME_DIR=" + s.dir }

// start starts the hotseat binary.
func (s *sandbox) start(args ...string) *process { return s.launch(exec.Command(binary, args...)) }

// run runs the hotseat binary to its end.
func (s *sandbox) run(args ...string) result { return s.start(args...).wait() }

// program starts one of programs.
func (s *sandbox) program(name string, args ...string) *process {
	self, err := os.Executable()
	if err != nil {
		s.t.Fatal(err)
	}
	return s.launch(exec.Command(self, args...), programVariable+"="+name)
}

// launch starts any command, with more variables if need be. It records the output, unless the command has a Stderr.
func (s *sandbox) launch(cmd *exec.Cmd, env ...string) *process {
	s.t.Helper()
	p := &process{sandbox: s, cmd: cmd, done: make(chan struct{})}
	cmd.Env = slices.Concat(s.env, env)
	if cmd.Stderr == nil {
		cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	}
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // wait reads the status.
	}()
	s.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-p.done
		if s.t.Failed() {
			s.t.Logf("%q wrote:\n%s", cmd.Args, p.stderr.String())
		}
	})
	return p
}

// eventually waits until something has happened.
func (s *sandbox) eventually(what string, happened func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %s for %s", patience, what)
		}
	}
}

// processes lists the sandbox's live processes, whoever their parent now is.
func (s *sandbox) processes() []int {
	return slices.DeleteFunc(allProcesses(), func(pid int) bool { return !s.owns(pid) })
}

func allProcesses() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// owns says whether a process is alive and in the sandbox.
func (s *sandbox) owns(pid int) bool {
	env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return bytes.Contains(env, []byte(s.mark()+"\x00"))
}

// booking is an element of what ps --json prints.
type booking struct {
	App      string
	PID      int
	OwnerPID int `json:"owner_pid"`
	Devices  []struct {
		Name  string
		Bytes int64
	}
}

func (s *sandbox) ps() (bookings []booking) {
	s.t.Helper()
	if err := json.Unmarshal([]byte(s.run("ps", "--json").succeeded().stdout), &bookings); err != nil {
		s.t.Fatal(err)
	}
	return bookings
}

// awaitEmpty waits until no process, lease or other file is left, and says how long that took.
func (s *sandbox) awaitEmpty() time.Duration {
	s.t.Helper()
	began := time.Now()
	s.eventually("the end of every process", func() bool { return len(s.processes()) == 0 })
	took := time.Since(began)
	if left, _ := os.ReadDir(s.dir); len(left) > 0 {
		s.t.Errorf("left behind in the runtime folder: %v", left)
	}
	return took
}

// process is a command that has been started.
type process struct {
	sandbox        *sandbox
	cmd            *exec.Cmd
	stdout, stderr transcript
	done           chan struct{}
}

func (p *process) pid() int { return p.cmd.Process.Pid }

func (p *process) signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// await waits until it has written text to either stream.
func (p *process) await(text string) {
	p.sandbox.t.Helper()
	p.sandbox.eventually(fmt.Sprintf("%q", text), func() bool {
		ended := p.ended()
		said := strings.Contains(p.stdout.String(), text) || strings.Contains(p.stderr.String(), text)
		if ended && !said {
			p.sandbox.t.Fatalf("%q ended without writing %q", p.cmd.Args, text)
		}
		return said
	})
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) wait() result {
	p.sandbox.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.sandbox.t.Fatalf("waited %s for %q to end", patience, p.cmd.Args)
	}
	return result{p.sandbox.t, p.stdout.String(), p.stderr.String(), p.cmd.ProcessState.ExitCode()}
}

// result is how a command ended.
type result struct {
	t              *testing.T
	stdout, stderr string
	status         int // -1 if a signal killed it.
}

// succeeded checks that the command did, and that its results hold each of the texts.
func (r result) succeeded(texts ...string) result {
	r.t.Helper()
	if r.status != 0 {
		r.t.Fatalf("exit status %d, want 0:\n%s", r.status, r.stderr)
	}
	r.contains(r.stdout, texts)
	return r
}

// failed checks that the command did, and that its error holds each of the texts.
func (r result) failed(texts ...string) result {
	r.t.Helper()
	if r.status == 0 {
		r.t.Fatalf("exit status 0, want a failure:\n%s", r.stdout)
	}
	r.contains(r.stderr, texts)
	return r
}

func (r result) contains(output string, texts []string) {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			r.t.Errorf("%q is missing from:\n%s", text, output)
		}
	}
}

// transcript is output that can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(b)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
