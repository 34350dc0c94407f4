package wire

import "encoding/json"

// Resize is a line that an owner may send to a replica that is ready, and whose plan has Sizes.
// It sends no other until the replica has answered with Resized.
type Resize struct {
	Size int // An index into the plan's Sizes, or Vacate.
}

// Vacate is a Size that any built-in replica takes. It gives back its weights too, and then only waits to be killed.
const Vacate = -1

// Resized says that the bytes of a Resize have been given back or taken.
type Resized struct {
	Failure string `json:",omitempty"` // Why the cache has kept its size instead.
}

// ServeResizes calls resize for each of the owner's orders in turn, and answers it. It never returns.
func (o *Owner) ServeResizes(resize func(size int) error) {
	for order := range o.resizes {
		var answer Resized
		if err := resize(order.Size); err != nil {
			answer.Failure = err.Error()
		}
		o.outbox <- Message{Resized: &answer}
	}
}

// ReportDemand tells the owner which of the plan's Sizes the replica's requests need.
func (o *Owner) ReportDemand(size int) { o.outbox <- Message{Demand: &size} }

// hear takes a line that the owner has sent after its Order. An empty one is a heartbeat.
func (o *Owner) hear(line []byte) {
	var order Resize
	if json.Unmarshal(line, &order) == nil {
		o.resizes <- order
	}
}
