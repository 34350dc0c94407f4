package wire

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/mesh"
	"github.com/hotseat/hotseat/internal/stall"
)

// Owner is a child's view of the process that started it. Its goroutines last
// as long as the process does, and one of them does all the writing.
type Owner struct {
	Order Order
	Door  net.Listener
	Port  *mesh.Port // Only a Member has a port.

	outbox     chan Message
	assigned   chan Order
	resizes    chan Resize
	leaseTaken atomic.Bool
}

// Serve is the whole life of a child: it reads its order, runs work, and sends
// work's error as its last message. If the owner goes first, it exits at once.
func Serve(work func(*Owner) error) {
	owner := &Owner{outbox: make(chan Message, 256), assigned: make(chan Order, 1), resizes: make(chan Resize, 1)}
	attach := owner.inherit
	if Role(os.Getenv(RoleVariable)) == Member {
		attach = owner.await
	}
	os.Unsetenv(RoleVariable)
	lifeline, err := attach()
	if err == nil {
		err = owner.handshake(lifeline)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "hotseat:", err)
		os.Exit(1)
	}
	if err := work(owner); err != nil {
		owner.outbox <- Message{Failure: err.Error(), Fault: fault.Of(err)}
	}
	select {} // The owner ends this process once it has read all that it needs.
}

// inherit takes up the sockets of a child on its owner's machine.
func (o *Owner) inherit() (net.Conn, error) {
	lifeline, err := adopt(lifelineFD)
	var door *net.UnixConn
	if err == nil {
		door, err = adopt(doorFD)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is set, but this process is not hotseat's child: %w", RoleVariable, err)
	}
	o.Door = Door{door}
	return lifeline, nil
}

func (o *Owner) handshake(lifeline net.Conn) error {
	go func() {
		encoder := json.NewEncoder(lifeline)
		for message := range o.outbox {
			_ = encoder.Encode(message) // If the owner has gone, exitWithOwner sees that too.
		}
	}()
	o.outbox <- Message{Hello: Version}
	decoder := json.NewDecoder(lifeline)
	if err := decoder.Decode(&o.Order); err != nil {
		return fmt.Errorf("reading the owner's order: %w", err)
	}
	if o.Order.LeasePath != "" {
		syscall.CloseOnExec(LeaseFD)
	}
	go o.exitWithOwner(io.MultiReader(decoder.Buffered(), timedReader{lifeline, cmp.Or(o.Order.OwnerTimeout, math.MaxInt64)}))
	return nil
}

// exitWithOwner ends this process, and any that it started, once the owner has gone.
func (o *Owner) exitWithOwner(lifeline io.Reader) {
	lines := bufio.NewScanner(lifeline)
	lines.Buffer(nil, math.MaxInt) // An Order lists every tensor.
	for spare := o.Order.Spare != nil; lines.Scan(); {
		if spare {
			spare = !o.hearOrder(lines.Bytes())
		} else {
			o.hear(lines.Bytes())
		}
	}
	if errors.Is(lines.Err(), os.ErrDeadlineExceeded) {
		fmt.Fprintf(os.Stderr, "hotseat: the program that owns this replica was silent for %s\n", o.Order.OwnerTimeout)
		os.Exit(1)
	}
	if o.Order.LeasePath != "" && !o.leaseTaken.Load() {
		os.Remove(o.Order.LeasePath)
	}
	_ = syscall.Kill(-os.Getpid(), syscall.SIGKILL) // A Member leads no group, and goes on to exit.
	os.Exit(0)
}

// timedReader reads a lifeline with ReadWithin.
type timedReader struct {
	lifeline net.Conn
	timeout  time.Duration
}

func (r timedReader) Read(b []byte) (int, error) { return ReadWithin(r.lifeline, b, r.timeout) }

// ReadWithin reads from a lifeline, or fails with os.ErrDeadlineExceeded if the other end
// is silent for timeout. Time during which this process is frozen doesn't count.
func ReadWithin(lifeline net.Conn, b []byte, timeout time.Duration) (int, error) {
	defer stall.AfterFunc(timeout, func() { _ = lifeline.SetReadDeadline(time.Now()) }).Stop()
	n, err := lifeline.Read(b)
	return max(n, 0), err
}

// TakeLease gives the inherited lease file, or nil. The caller must keep the file from
// being collected, and takes over the duty to remove it if the owner dies.
func (o *Owner) TakeLease() *os.File {
	o.leaseTaken.Store(true)
	if o.Order.LeasePath == "" {
		return nil
	}
	return os.NewFile(LeaseFD, o.Order.LeasePath)
}

// Report passes on progress. Until Ready, that is the only sign of life, so a
// start that hangs anywhere runs into the owner's deadline. It never blocks:
// an owner that is suspended misses some events.
func (o *Owner) Report(e progress.Event) {
	select {
	case o.outbox <- Message{Event: &e}:
	default:
	}
}

// Ready tells the owner that the child has started, and begins the heartbeat.
func (o *Owner) Ready(ready Ready) {
	ready.PID = os.Getpid()
	o.outbox <- Message{Ready: &ready}
	go func() {
		for range time.Tick(o.Order.Heartbeat) {
			o.outbox <- Message{}
		}
	}()
}
