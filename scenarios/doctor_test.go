//go:build linux

package scenarios

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/nvidia/nvidiatest"
)

// watchTemporaryFiles gives a sandbox a folder for them, and returns a check that nothing at all is left.
func watchTemporaryFiles(s *sandbox) (nothingIsLeft func()) {
	dir := s.t.TempDir()
	s.env = append(s.env, "TMPDIR="+dir)
	return func() {
		s.t.Helper()
		files, _ := os.ReadDir(dir)
		if processes, bookings := s.processes(), s.ps(); len(files)+len(processes)+len(bookings) > 0 {
			s.t.Errorf("left behind: the files %v, the processes %v and the bookings %v", files, processes, bookings)
		}
	}
}

func TestDoctorCheckPassesAndLeavesNothing(t *testing.T) {
	for devices, rows := range map[string][]string{
		sliced(3): {"3 ranks on", "402 logprobs differ", "88 greedy tokens", "at decode: ", "at prefill: "},
		sliced(1): {"against cpu alone", "402 logprobs differ"},
	} {
		s := newSandbox(t)
		s.env = append(s.env, "HOTSEAT_DEVICES="+devices, "NCCL_PROTO=Simple")
		nothingIsLeft := watchTemporaryFiles(s)
		s.run("doctor", "--check").succeeded(append(rows, "runs on", `NCCL_PROTO="Simple"`, "passed in")...)
		nothingIsLeft()
	}
}

func TestDoctorCheckStopsAtCtrlC(t *testing.T) {
	s := newSandbox(t)
	nothingIsLeft := watchTemporaryFiles(s)
	p := s.start("doctor", "--check", "--devices", sliced(8))
	s.eventually("the check's booking", func() bool { return len(s.ps()) > 0 })
	p.signal(syscall.SIGINT)
	p.wait().failed("stopped by signal")
	nothingIsLeft()
}

func TestDoctorCheckRefusesWhatItCantUse(t *testing.T) {
	s := newSandbox(t)
	s.run("doctor", "--check", "--devices", "gpu").failed(`can't read "gpu"`)
	s.run("doctor", "--check", "--devices", sliced(65)).failed("at most 64")
	s.run("doctor", "--check", "--devices", sliced(2)+"@1MiB").failed("the check didn't run", "doesn't fit")

	devices := sliced(2) + "@2GiB"
	s.serve(hftest.Write(t, hftest.Model{}), "--served-model-name", "neighbour", "--devices", devices, "--num-gpus", "1").ready()
	s.run("doctor", "--check", "--devices", devices).failed("the check didn't run", "neighbour")
}

// The stand-in's cards compute nothing, so each also fails alone. Only the first failure says anything.
func TestDoctorCheckNamesACardThatFails(t *testing.T) {
	for fault, words := range map[nvidiatest.Fault]string{nvidiatest.Hangs: "didn't finish a step", nvidiatest.Dies: "unspecified launch failure"} {
		t.Run(string(fault), func(t *testing.T) {
			if os.Getenv("HOTSEAT_TEST_FULL") == "" {
				t.Skip("takes up to a minute: set HOTSEAT_TEST_FULL=1")
			}
			t.Parallel()
			r := newRig(t, nvidiatest.Config{Cards: 3})
			nothingIsLeft := watchTemporaryFiles(r.sandbox)
			r.Inject(fault, 1)
			got := r.run("doctor", "--check").failed(words, "(cuda:1)")
			t.Log(got.stdout)
			if got.contains(got.stdout, []string{"3 ranks on cuda:0, cuda:1, cuda:2", "FAILED"}); strings.Contains(got.stderr, "(cuda:2)") {
				t.Errorf("a card that works is named: %s", got.stderr)
			}
			nothingIsLeft()
		})
	}
}
