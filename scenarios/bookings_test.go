//go:build linux

package scenarios

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/fleet"
)

func TestABookingOutlivesItsFolder(t *testing.T) {
	t.Parallel()
	s, model := newSandbox(t), smallModel(t, 1)
	flags := []string{model, "--devices", sliced(1), "--num-gpus=1", "--max-model-len=64"}
	v := s.serve(flags...).ready()
	files := func() []string {
		names, _ := filepath.Glob(s.dir + "/*.lease")
		return names
	}
	before := files()

	s.eventually("the folder's removal", func() bool { return os.RemoveAll(s.dir) == nil }) // The file may come back first.
	s.run(append([]string{"serve", "--port=0"}, flags...)...).failed("busy")
	s.eventually("the file's return", func() bool { return slices.Equal(files(), before) })
	if held := s.ps(); len(held) != 1 || held[0].PID != v.status().Apps[0].Replicas[0].PID {
		t.Errorf("the bookings are %+v", held)
	}
	v.admin("unload", v.status().Apps[0].Name).succeeded()
	if left := files(); len(left) > 0 || len(s.ps()) > 0 {
		t.Errorf("an unload leaves %v", left)
	}
}

// The test itself is another program that uses some of the host.
func TestStatusShowsOtherProgramsBesideAnUnusedBooking(t *testing.T) {
	t.Parallel()
	s, flags := newSandbox(t), []string{"--devices=cpu/2", "--max-model-len=64", "--max-num-seqs=1"}
	s.serve(append(flags, smallModel(t, 1), "--gpu-memory-utilization=0.9")...).ready()
	v := s.serve(append(flags, smallModel(t, 1), smallModel(t, 2))...).ready()
	for i, d := range v.status().Devices {
		var sum int64
		for _, h := range d.Holders {
			sum += h.Bytes
		}
		others := slices.ContainsFunc(d.Holders, func(h fleet.HolderStatus) bool { return h.PID == 0 && h.Foreign && h.Bytes > 0 })
		if !others || d.Used != sum || d.Used+d.Free != d.Usable || i == 0 && d.Used < d.Usable*9/10 {
			t.Errorf("a device is %+v", d)
		}
	}
}
