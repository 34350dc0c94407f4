// Package child starts this executable again in one of wire's roles, and
// supervises it until it is reaped. It knows nothing of devices or leases.
package child

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// Config says what to start.
type Config struct {
	Role       wire.Role
	Label      string // What errors call it, such as "the replica of opt on cuda:0".
	Executable string // The default is HOTSEAT_EXECUTABLE, or else this program.
	Env        environ.Env
	Model      *wire.Model
	Spare      *wire.Spare // In place of a Model, which Assign then gives.
	Report     progress.Func

	// Demand, if not nil, hears which of its plan's Sizes a ready replica's requests need, whenever
	// that changes materially. It is plan.Parked until the first call, which must not block.
	Demand func(size int)

	// StartTimeout bounds the time between the child's messages until it is ready, and RunTimeout does from then on.
	StartTimeout, RunTimeout time.Duration

	// HasKeeper says that the child leaves a process behind to clean up after it, which keeps
	// its output open until that is done. The child counts as gone only then.
	HasKeeper bool

	Lease  *os.File // A lease file for the child to keep open, or nil.
	Reaped func()   // Called once the child is gone, before Done closes. It may be nil.
}

// Link is how to reach, and how to end, a child that has been started.
type Link struct {
	Lifeline net.Conn // The control connection, as package wire describes it.
	Dial     func(context.Context) (net.Conn, error)

	// End closes the lifeline, fails any Dial and returns once the child is gone.
	// A child is lost if it ended without reporting why. End then finds out how it exited.
	End func(lost bool) Exit
}

// Exit is how a child ended.
type Exit struct {
	Outcome string // Words to follow the child's label, as in "exited with status 2".
	Output  string // The end of what it printed.
}

// Process is a child. One goroutine, supervise, reads its messages, kills it
// and reaps it, in that order, so no signal can reach a reused process id.
// Others end it only by closing the lifeline under that goroutine.
type Process struct {
	config    Config
	link      Link
	pid       int    // It is 0 for a child on another machine.
	program   string // What errors call its executable.
	dialer    dialer
	transport *http.Transport

	abort  context.CancelCauseFunc
	ready  chan wire.Ready
	ending chan struct{} // Closed when the child is certain to end.
	done   chan struct{}
	err    error // Set before done closes.

	assigned chan wire.Order        // Takes a spare's second order to send.
	next     atomic.Pointer[Config] // Replaces config when a spare has taken that order.

	resizing sync.Mutex // Held from an order to resize until its answer.
	resized  chan wire.Resized
}

// Start starts a child and returns at once. If it fails, Reaped isn't called.
func Start(config Config) (*Process, error) {
	if os.Getenv(wire.RoleVariable) != "" {
		return nil, errors.New("this process was started as hotseat's child but never took up its role, so it may not start another")
	}
	p := &Process{config: config}
	if err := p.spawn(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", config.Label, err)
	}
	return p.begin(), nil
}

// Adopt supervises a child that something else has started, on another machine.
func Adopt(config Config, link Link) *Process {
	return (&Process{config: config, link: link, program: "the executable"}).begin()
}

func (p *Process) begin() *Process {
	p.ready, p.ending, p.done = make(chan wire.Ready, 1), make(chan struct{}), make(chan struct{})
	p.assigned, p.resized = make(chan wire.Order, 1), make(chan wire.Resized, 1)
	p.dialer.connect = p.link.Dial
	p.transport = &http.Transport{DialContext: p.dialer.dial, DisableCompression: true, MaxIdleConnsPerHost: 64}
	ctx, abort := context.WithCancelCause(context.Background())
	p.abort = abort
	go p.supervise(ctx)
	return p
}

// Assign gives a spare its model, once. The config replaces its first, and must differ in
// nothing that spawning used. Ready comes next, and gives ErrSpareLost if the spare never took the model.
func (p *Process) Assign(config Config) {
	p.next.Store(&config)
	p.assigned <- p.order(config)
}

// ErrSpareLost marks the end of a spare that hadn't begun on a model, which is therefore not to blame.
var ErrSpareLost = errors.New("the spare process has ended")

// Ready waits until the child has started. After an error it has been reaped.
func (p *Process) Ready(ctx context.Context) (wire.Ready, error) {
	select {
	case ready := <-p.ready:
		return ready, nil
	case <-p.done:
		return wire.Ready{}, p.cause()
	case <-ctx.Done():
		p.Stop()
		return wire.Ready{}, ctx.Err()
	}
}

// PID is the child's process id.
func (p *Process) PID() int { return p.pid }

// Done is closed once the child has been reaped.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err says why the child ended: nil before Done, and after Stop unless it was a spare.
func (p *Process) Err() error {
	select {
	case <-p.done:
		return p.err
	default:
		return nil
	}
}

// Stop kills the child and reaps it. There is no gentler way: the kernel and
// the driver free everything faster than the child could, and can't forget anything.
func (p *Process) Stop() {
	p.abort(nil)
	<-p.done
}

// Abort begins to end the child, with cause as its Err, unless it is ending already.
func (p *Process) Abort(cause error) { p.abort(failure{cause}) }

func (p *Process) supervise(ctx context.Context) {
	defer close(p.done)
	defer p.abort(nil)
	defer context.AfterFunc(ctx, p.stopListening)()

	var sending sync.WaitGroup
	order := p.order(p.config)
	sending.Go(func() { p.send(order) })
	reached, err := p.listen()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	close(p.ending)

	_, explained := errors.AsType[failure](err)
	stopped := errors.Is(err, context.Canceled)
	exit := p.link.End(!explained && !stopped && !errors.Is(err, os.ErrDeadlineExceeded))
	p.dialer.close()
	sending.Wait()
	if !stopped {
		p.err = p.explain(reached, err, exit)
	}
	if p.config.Spare != nil {
		p.err = errors.Join(ErrSpareLost, p.err)
	}
	if p.config.Reaped != nil {
		p.config.Reaped()
	}
}

// stopListening makes listen return. A child on this machine isn't told, since it is about to be killed.
func (p *Process) stopListening() {
	if near, ok := p.link.Lifeline.(*net.UnixConn); ok {
		_ = near.CloseRead()
	} else {
		p.link.Lifeline.Close()
	}
}

// beatsPerTimeout is the fewest heartbeats that are sent within RunTimeout, so that a few late ones end nothing.
const beatsPerTimeout = 8

func (p *Process) order(c Config) wire.Order {
	order := wire.Order{Heartbeat: min(c.RunTimeout/beatsPerTimeout, time.Second), Model: c.Model, Spare: c.Spare}
	if c.Lease != nil {
		order.LeasePath = c.Lease.Name()
	}
	if p.isRemote() {
		order.OwnerTimeout = c.RunTimeout
	}
	return order
}

// send gives the child its order, and a spare its second. A child on another machine may
// never see end of file if this process dies, so send goes on to send it heartbeats.
func (p *Process) send(order wire.Order) {
	// If the child can't read any of this, listen learns why.
	encoder := json.NewEncoder(p.link.Lifeline)
	err := encoder.Encode(order)
	if order.Spare != nil {
		select {
		case <-p.ending:
		case order = <-p.assigned:
			_ = encoder.Encode(order)
		}
	}
	for err == nil && p.isRemote() {
		select {
		case <-p.ending:
			return
		case <-time.After(order.Heartbeat):
			_, err = p.link.Lifeline.Write([]byte{'\n'})
		}
	}
}

func (p *Process) isRemote() bool { return p.pid == 0 }
