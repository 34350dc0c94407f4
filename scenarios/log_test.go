//go:build linux

package scenarios

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// filler is a path with no route, which only makes lines of the log.
var filler = "/" + strings.Repeat("x", 199)

// logPipe is a small pipe that a process has for both its outputs. The test reads it except while unread is locked.
type logPipe struct {
	reader *os.File
	unread sync.Mutex
}

// startOnPipe starts the hotseat binary. What is read from the pipe becomes the process's stderr, less the filler.
func (s *sandbox) startOnPipe(args ...string) (*process, *logPipe) {
	reader, writer := smallPipe(s.t)
	defer writer.Close()
	cmd := exec.Command(binary, args...)
	cmd.Stdout, cmd.Stderr = writer, writer
	var reading sync.WaitGroup
	s.t.Cleanup(reading.Wait) // After the process has been killed.
	p, pipe := s.launch(cmd), &logPipe{reader: reader}
	reading.Go(func() {
		for lines := bufio.NewScanner(reader); lines.Scan(); {
			pipe.unread.Lock()
			if !strings.Contains(lines.Text(), filler) {
				fmt.Fprintln(&p.stderr, lines.Text())
			}
			pipe.unread.Unlock()
		}
	})
	return p, pipe
}

// smallPipe holds a single page.
func smallPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	if err == nil {
		_, err = unix.FcntlInt(writer.Fd(), unix.F_SETPIPE_SZ, os.Getpagesize())
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close() })
	return reader, writer
}

func (v *server) droppedLines() int {
	_, metrics := v.call("GET /metrics", "")
	n, _ := strconv.Atoi(regexp.MustCompile(`\nhotseat_log_lines_dropped_total (\d+)`).FindStringSubmatch(metrics)[1])
	return n
}

// overfillLog makes more lines than a pipe and the log's queue hold together.
func (v *server) overfillLog(ctx context.Context) error {
	for range 2500 {
		if status, reply, err := v.try(ctx, "GET "+filler, ""); status != 404 {
			return fmt.Errorf("a request for no route got %d, %q, %w", status, reply, err)
		}
	}
	return nil
}

func TestAServerOutlivesAnUnreadLog(t *testing.T) {
	s, model := newSandbox(t), smallModel(t, 1)
	p, pipe := s.startOnPipe("serve", model, "--port", "0", "--log-format", "json")
	v := listening(p).ready()
	descriptors := func() int {
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", v.pid()))
		return len(open)
	}
	v.answer(model, 1)
	before := descriptors()
	whileUnread := func(work func()) {
		pipe.unread.Lock()
		defer pipe.unread.Unlock()
		defer time.AfterFunc(patience, func() { v.signal(syscall.SIGKILL) }).Stop() // Which ends a request that hangs.
		if err := v.overfillLog(t.Context()); err != nil {
			t.Fatal(err)
		}
		work()
	}

	whileUnread(func() {
		v.expect("POST /admin/apps/"+strings.ReplaceAll(model, "/", "%2F")+"/unload", "", 200) // The fleet logs too.
		for range 100 {
			v.answer(model, 1)
		}
		s.eventually("as few descriptors as at first", func() bool { return descriptors() <= before })
		if v.droppedLines() == 0 {
			t.Error("the metrics count no dropped line")
		}
	})
	v.await(`"msg":"log lines dropped"`)
	v.await(fmt.Sprintf(`"lines":%d}`, v.droppedLines()))

	whileUnread(func() {
		v.signal(syscall.SIGTERM)
		v.wait().succeeded()
	})
	s.awaitEmpty()
}

func TestAServerOutlivesItsLogsReader(t *testing.T) {
	s, model := newSandbox(t), smallModel(t, 1)
	p, pipe := s.startOnPipe("serve", model, "--port", "0")
	v := listening(p).ready()
	pipe.reader.Close()
	v.answer(model, 1)
	s.eventually("a dropped line", func() bool { return v.droppedLines() > 0 })
	v.answer(model, 1)
	v.signal(syscall.SIGTERM)
	v.wait().succeeded()
}

func TestABatchNeedsNoLog(t *testing.T) {
	for name, spoil := range map[string]func(reader, writer *os.File){
		"full":   func(_, writer *os.File) { _, _ = writer.Write(make([]byte, os.Getpagesize())) },
		"broken": func(reader, _ *os.File) { reader.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			in := writeFile(t, filepath.Join(t.TempDir(), "in.jsonl"), `{"custom_id": "a", "method": "POST", "url": "/tokenize", "body": {"prompt": "a"}}`)
			reader, writer := smallPipe(t)
			defer writer.Close()
			spoil(reader, writer)
			// The last flag has no effect, so a note is due before any work.
			cmd := exec.Command(binary, "run-batch", "--model", smallModel(t, 1), "-i", in, "-o", in+".out", "--swap-space", "1")
			cmd.Stderr = writer
			newSandbox(t).launch(cmd).wait().succeeded()
			if out, _ := os.ReadFile(in + ".out"); !strings.Contains(string(out), `"status_code":200`) {
				t.Errorf("the results are %q", out)
			}
		})
	}
}
