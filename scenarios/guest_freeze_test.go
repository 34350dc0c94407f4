//go:build linux

package scenarios

import (
	"syscall"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/fleet"
)

func TestAFreezeCostsAGuestNoTime(t *testing.T) {
	t.Parallel()
	const limit = 3 * time.Second
	v := serveGuest(t, standInArgs(t, "slow")+", load_stall_timeout: 3s, step_timeout: 3s")
	freeze := func() {
		v.sandbox.signalAll(syscall.SIGSTOP)
		time.Sleep(limit + time.Second)
		v.sandbox.signalAll(syscall.SIGCONT)
	}
	loading := v.sandbox.start("load", "guest", "--url", v.url.String())
	v.sandbox.eventually("the guest's start", func() bool { return len(v.sandbox.guestProcesses()) == standInProcesses })
	freeze()
	loading.wait().succeeded("ready")

	before := v.askStandIn("hello")
	freeze()
	if after, app := v.askStandIn("hello"), v.app("guest"); after.PID != before.PID || app.State != fleet.Ready || app.Failures > 0 {
		t.Errorf("the guest was process %d and is %d: %+v", before.PID, after.PID, app)
	}
}
