//go:build linux

package scenarios

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hotseat/hotseat/internal/pool/lease"
)

// fault is a kind of trouble. Its error means that the server took it badly.
type fault struct {
	name  string
	every time.Duration // On average.
	cause func(*rand.Rand) error
}

func (d *drill) faults() []fault {
	return []fault{
		{"a replica is killed", 10 * time.Second, d.kill},
		{"a replica freezes", 12 * time.Second, d.freeze},
		{"the spare is killed or frozen", 12 * time.Second, d.strikeSpare},
		{"a load is interrupted", 12 * time.Second, d.interruptLoad},
		{"weights vanish", 15 * time.Second, d.onFiles(d.hideWeights)},
		{"new weights are reloaded", 10 * time.Second, d.onFiles(d.retrain)},
		{"broken weights are reloaded", 15 * time.Second, d.onFiles(d.breakWeights)},
		{"the log is unread", 20 * time.Second, d.ignoreLog},
		{"every process freezes", 25 * time.Second, d.freezeAll},
		{"the runtime folder is removed", 10 * time.Second, d.removeBookings},
		{"the config is reloaded", 6 * time.Second, d.reconfigure},
		{"an app is resized", 6 * time.Second, d.resize},
		{"an app is added and deleted", 6 * time.Second, d.visit},
		{"a client stalls", 6 * time.Second, d.stall},
		{"a client hangs up", 2 * time.Second, d.hangUp},
	}
}

// awaitReplica gives the lease of a replica that is wanted, or false if the drill ends first.
func (d *drill) awaitReplica(wanted func(lease.Record) bool) (lease.Record, bool) {
	for ; d.ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		records, _ := lease.Folder(d.sandbox.dir).ListFiles(d.ctx)
		if i := slices.IndexFunc(records, func(l lease.Record) bool { return l.PID != l.OwnerPID && wanted(l) }); i >= 0 {
			return records[i], true
		}
	}
	return lease.Record{}, false
}

// blow is a signal that a replica was sent.
type blow struct {
	pid    int
	signal syscall.Signal
}

// strike sends a replica each signal in turn, with up to a second between them.
func (d *drill) strike(r *rand.Rand, pid int, signals ...syscall.Signal) {
	victim, err := os.FindProcess(pid) // A handle, which a reused process id can't mislead.
	if err != nil {
		return
	}
	defer func() { _ = victim.Release() }()
	for i, signal := range signals {
		if i > 0 {
			d.pause(r, time.Second)
		}
		d.mu.Lock()
		if d.sandbox.owns(pid) && victim.Signal(signal) == nil {
			d.signalled[blow{pid, signal}] = time.Now()
		}
		d.mu.Unlock()
	}
}

// strikeAtWork strikes one of an app's replicas just after a request has set out for the app.
func (d *drill) strikeAtWork(r *rand.Rand, signals ...syscall.Signal) error {
	app, asked := pick(r, residents...), make(chan error, 1)
	victim, ok := d.awaitReplica(func(l lease.Record) bool { return l.App == app })
	if !ok {
		return nil
	}
	own := rand.New(rand.NewPCG(r.Uint64(), 0))
	go func() { asked <- d.ask(own, app) }()
	d.pause(r, 20*time.Millisecond)
	d.strike(r, victim.PID, signals...)
	return <-asked
}

func (d *drill) kill(r *rand.Rand) error { return d.strikeAtWork(r, syscall.SIGKILL) }

// freeze stops a replica for good, for a moment, or until it is killed.
func (d *drill) freeze(r *rand.Rand) error {
	const stop = syscall.SIGSTOP
	return d.strikeAtWork(r, pick(r, [][]syscall.Signal{{stop}, {stop}, {stop, syscall.SIGCONT}, {stop, syscall.SIGKILL}}...)...)
}

// strikeSpare kills or freezes a spare, which may be taking a model just then.
func (d *drill) strikeSpare(r *rand.Rand) error {
	if victim, ok := d.awaitReplica(func(l lease.Record) bool { return l.Spare }); ok {
		d.pause(r, 200*time.Millisecond)
		d.strike(r, victim.PID, pick(r, syscall.SIGKILL, syscall.SIGSTOP))
		d.count("spares struck")
	}
	return nil
}

// interruptLoad kills, freezes or unloads the next replica to start.
func (d *drill) interruptLoad(r *rand.Rand) error {
	since := time.Now()
	victim, ok := d.awaitReplica(func(l lease.Record) bool { return l.Since.After(since) && slices.Contains(residents, l.App) })
	if !ok {
		return nil
	}
	d.pause(r, 10*time.Millisecond)
	if signal := pick(r, syscall.SIGKILL, syscall.SIGSTOP, 0); signal != 0 {
		d.strike(r, victim.PID, signal)
		return nil
	}
	_, err := d.command("POST /admin/apps/"+victim.App+"/unload", "")
	return err
}

// reconfigure applies a config that may add an app, drop it, or alter another. One in four has a mistake.
func (d *drill) reconfigure(r *rand.Rand) error {
	text, want := d.configText(append(slices.Clip(residents), pick(r, nil, []string{"listed"})...), pick(r, drillApps...)), "config applied"
	if r.IntN(4) == 0 {
		text, want = strings.Replace(text, "max_num_seqs", "max_nun_seqs", 1), "config refused"
	}
	if err := os.WriteFile(d.config, []byte(text), 0o600); err != nil {
		return err
	}
	d.watchingLog.Lock()
	defer d.watchingLog.Unlock()
	seen, began := len(d.stderr.String()), time.Now()
	d.signal(syscall.SIGHUP)
	switch line, err := d.awaitLine(seen, `msg="config `); {
	case err != nil || strings.Contains(line, want):
		return err
	case d.blamesFiles(line, began):
		d.count("config: refused for unusable weights")
		return nil
	default:
		return fmt.Errorf("a SIGHUP should have ended in %q: %s", want, line)
	}
}

// resize asks for a size that fits, so only another change or a fault may stand in its way.
func (d *drill) resize(r *rand.Rand) error {
	size, began := pick(r, [2]int{1, 1}, [2]int{2, 1}, [2]int{1, 2}), time.Now()
	_, err := d.command("POST /admin/apps/"+pick(r, "pinned", "narrow")+"/resize",
		fmt.Sprintf(`{"tensor_parallel_size": %d, "num_replicas": %d}`, size[0], size[1]))
	switch {
	case err == nil:
		d.count("resize: done")
	case d.excuse(err, began) != "":
		d.count("resize: failed by another fault")
	case overtaken(err):
		d.count("resize: refused for another change")
	default:
		return err
	}
	return nil
}

func (d *drill) visit(r *rand.Rand) error {
	if _, err := d.command("PUT /admin/apps/visitor", d.appText("visitor", false)); err != nil {
		return err
	}
	d.pause(r, 10*time.Second)
	_, err := d.command("DELETE /admin/apps/visitor", "")
	return err
}

// stall leaves a client stuck in its headers, in its body or in a reply of
// several megabytes. The server must drop the first two by itself. The third
// can't tell without reading, so it leaves before or after that deadline.
func (d *drill) stall(r *rand.Rand) error {
	body := fmt.Sprintf(`{"model": %q, "prompt": "a", "max_tokens": 1000, "ignore_eos": true, "n": 4, "logprobs": 20, "stream": true}`, pick(r, residents...))
	request := fmt.Sprintf("POST /v1/completions HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", d.url.Host, len(body), body)
	sent, own := pick(r, 30, len(request)-30, len(request)), rand.New(rand.NewPCG(r.Uint64(), 0))
	conn, err := net.Dial("tcp", d.url.Host)
	if err != nil {
		return err
	}
	_, err = io.WriteString(conn, request[:sent])
	d.actors.Go(func() {
		defer conn.Close()
		if sent == len(request) {
			d.pause(own, 2*drillDeadline)
			return
		}
		defer context.AfterFunc(d.ctx, func() { conn.Close() })()
		_ = conn.SetDeadline(time.Now().Add(2 * drillDeadline))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			d.check(fmt.Errorf("a client that sent %d of %d bytes was never dropped", sent, len(request)))
		}
	})
	return err
}

// hangUp leaves a request wherever it has got to: in a queue, behind a load or under way.
func (d *drill) hangUp(r *rand.Rand) error {
	ctx, cancel := context.WithTimeout(d.ctx, time.Duration(r.Int64N(int64(100*time.Millisecond))))
	defer cancel()
	_, _ = pick(r, d.complete, d.collect)(ctx, pick(r, drillApps...), 1000)
	return nil
}
