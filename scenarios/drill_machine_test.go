//go:build linux

package scenarios

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/pool/lease"
)

// ignoreLog stops reading the server's output, and has it write more than it can keep.
func (d *drill) ignoreLog(r *rand.Rand) error {
	d.watchingLog.Lock()
	defer d.watchingLog.Unlock()
	seen := len(d.stderr.String())
	d.pipe.unread.Lock()
	ctx, cancel := context.WithTimeout(d.t.Context(), drillDeadline)
	defer cancel()
	err := d.overfillLog(ctx)
	d.pause(r, 5*time.Second)
	d.pipe.unread.Unlock()
	if err == nil {
		_, err = d.awaitLine(seen, `msg="log lines dropped"`)
	}
	return err
}

// awaitLine gives the first whole line with this text, past the bytes of the log that have been seen.
func (d *drill) awaitLine(seen int, text string) (string, error) {
	for deadline := time.Now().Add(drillDeadline); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		for line := range strings.Lines(d.stderr.String()[seen:]) {
			if strings.Contains(line, text) {
				return line, nil
			}
		}
	}
	return "", fmt.Errorf("the log never said %s", text)
}

// freezeAll stops every process for longer than any of their limits, as a paused container is. That excuses no failure.
func (d *drill) freezeAll(r *rand.Rand) error {
	d.signal(syscall.SIGSTOP) // First, so that it starts no replica that the next line would miss.
	d.sandbox.signalAll(syscall.SIGSTOP)
	time.Sleep(silence + time.Duration(r.Int64N(int64(longestFreeze-silence))))
	d.thawed.Store(time.Now().UnixNano())
	d.sandbox.signalAll(syscall.SIGCONT)
	return nil
}

// removeBookings removes the runtime folder, and at once has a second program ask for every device.
// It may get them only if all the replicas that held one have ended meanwhile.
func (d *drill) removeBookings(*rand.Rand) error {
	status, err := d.currentStatus()
	if err != nil {
		return err
	}
	var holders []int
	for _, app := range status.Apps {
		for _, replica := range app.Replicas {
			if replica.State == fleet.Ready && (!strings.HasPrefix(app.Name, "parks") || parkingDevices() == drillDevices()) {
				holders = append(holders, replica.PID)
			}
		}
	}
	if len(holders) == 0 {
		return nil
	}
	_ = os.RemoveAll(d.sandbox.dir) // It fails if a booking comes back while the others are being removed.

	ctx, cancel := context.WithTimeout(d.t.Context(), drillDeadline)
	defer cancel()
	second := exec.CommandContext(ctx, binary, "run", d.models["visitor"].dir, "Hello", "--max-tokens", "1", "--devices", drillDevices(), "--num-gpus", "4")
	second.Env = d.sandbox.env
	output, err := second.CombinedOutput()
	switch {
	case err == nil && slices.ContainsFunc(holders, d.sandbox.owns):
		return fmt.Errorf("a second program booked the devices that the replicas %v hold", holders)
	case err == nil:
		d.count("second program: ran, since every replica had ended")
	case strings.Contains(string(output), "the devices are busy"):
		d.count("second program: refused")
	default:
		return fmt.Errorf("a second program failed, but not for want of devices: %w: %s", err, output)
	}
	return nil
}

// checkLeases adds up the bookings as another program would, since they change as caches are resized.
func (d *drill) checkLeases() error {
	records, _ := lease.Folder(d.sandbox.dir).ListFiles(d.ctx) // The folder may have just been removed.
	booked := map[string]int64{}
	for _, record := range records {
		for _, b := range record.Devices {
			slice := fmt.Sprint(b.Name, " of ", b.Size)
			if booked[slice] += b.Bytes; booked[slice] > b.Size {
				return fmt.Errorf("the leases overbook %s: %+v", slice, records)
			}
		}
	}
	return nil
}
