//go:build linux

package scenarios

import (
	"os"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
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
