package broker

import (
	"bufio"
	"context"
	"encoding/json"
	"net"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/progress"
)

const (
	// maxRunning bounds the calls of one connection that run at once, since each
	// takes a socket to the replica. It is twice the largest default batch.
	maxRunning = 2048
	// heartbeat is how often the owner hears from a broker that has nothing to say.
	heartbeat = 2 * time.Second
)

// connection is one socket from the owner. One goroutine reads it and never waits
// for anything else, so the owner may write all of its calls before it reads a
// reply. Each call has a goroutine, and one more does all the writing.
type connection struct {
	outbox  chan reply // Never closed: a model may report to a connection that has ended.
	running chan struct{}
	cancels sync.Map // By the ID of a call under way.
}

// serveConnection serves a socket. When the owner stops writing, it cancels what still
// runs, and closes its own end once that is over.
func (b *broker) serveConnection(ctx context.Context, socket net.Conn) {
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	c := &connection{outbox: make(chan reply, 256), running: make(chan struct{}, maxRunning)}
	var writer, calls sync.WaitGroup
	over := make(chan struct{})
	writer.Go(func() { c.write(socket, over) })

	ctx, hangUp := context.WithCancel(ctx)
	for decoder := json.NewDecoder(socket); ; {
		next := &activeCall{from: c}
		if decoder.Decode(&next.call) != nil {
			break
		}
		if next.Op == "cancel" {
			c.cancel(next.ID)
			continue
		}
		if m := b.find(next.Handle); m != nil { // Calls run in any order, so they are numbered as they are read.
			next.serial = m.TakeSerials(next.Choices)
		}
		ctx, cancel := context.WithCancel(ctx)
		c.cancels.Store(next.ID, cancel)
		calls.Go(func() {
			defer c.cancel(next.ID)
			c.outbox <- reply{ID: next.ID, Done: true, Error: classify(next.Op, b.admit(ctx, next))}
		})
	}
	hangUp()
	calls.Wait()
	close(over)
	writer.Wait()
}

// activeCall is a call that has been read.
type activeCall struct {
	call
	from   *connection
	serial uint64 // Of its first choice.
}

// emit sends the owner a result. offset is that of a reply.
func (c *activeCall) emit(data any, offset int) {
	c.from.outbox <- reply{ID: c.ID, Data: data, Offset: offset}
}

// admit runs a call once it is the call's turn.
func (b *broker) admit(ctx context.Context, c *activeCall) error {
	c.from.running <- struct{}{}
	defer func() { <-c.from.running }()
	// A close goes ahead even if its caller has been interrupted.
	if ctx.Err() != nil && c.Op != "close" {
		return ctx.Err()
	}
	return b.run(ctx, c)
}

func (c *connection) cancel(id int) {
	if cancel, ok := c.cancels.LoadAndDelete(id); ok {
		cancel.(context.CancelFunc)()
	}
}

// report never blocks: an owner that is suspended misses some events.
func (c *connection) report(e progress.Event) {
	select {
	case c.outbox <- reply{Event: &e}:
	default:
	}
}

// write empties the outbox, with one system call for all that came together.
// It ignores errors: if the owner has gone, the reader sees that too.
func (c *connection) write(socket net.Conn, over <-chan struct{}) {
	buffer := bufio.NewWriterSize(socket, 64<<10)
	encoder := openai.NewEncoder(buffer)
	beat := time.Tick(heartbeat)
	for {
		var next reply
		select {
		case next = <-c.outbox:
		case <-beat:
		case <-over:
			return
		}
		_ = encoder.Encode(next)
		if len(c.outbox) == 0 {
			_ = buffer.Flush()
		}
	}
}
