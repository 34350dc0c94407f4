package wire

import (
	"encoding/json"
	"time"

	"github.com/hotseat/hotseat/internal/nvidia"
)

// Spare is what a Replica that has no Model yet is to ready meanwhile. Of
// its second Order only Model and Heartbeat count, since it keeps its lease file.
type Spare struct {
	Cards   []string // The UUIDs of its cards, in rank order. The CPU has none.
	Kernels []nvidia.KernelName
}

// AwaitModel returns once the Order has a Model, which is at once unless the child is a spare. A spare
// sends heartbeats until then, and gives up if warmed, which waits for what it is readying, fails first.
func (o *Owner) AwaitModel(warmed func() error) error {
	if o.Order.Spare == nil {
		return nil
	}
	failed := make(chan error, 1)
	go func() {
		if err := warmed(); err != nil {
			failed <- err
		}
	}()
	for beat := time.Tick(o.Order.Heartbeat); ; {
		select {
		case <-beat:
			o.outbox <- Message{}
		case err := <-failed:
			return err
		case order := <-o.assigned:
			o.Order.Model, o.Order.Heartbeat = order.Model, order.Heartbeat
			o.outbox <- Message{Taken: true}
			return nil
		}
	}
}

// hearOrder takes a line that the owner has sent to a spare, and reports whether it was the second Order.
func (o *Owner) hearOrder(line []byte) bool {
	var order Order
	if json.Unmarshal(line, &order) != nil {
		return false
	}
	o.assigned <- order
	return true
}
