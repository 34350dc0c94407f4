package gateway

import (
	"net/http"
	"sync/atomic"

	"github.com/hotseat/hotseat/internal/openai"
)

const (
	// maxHeld bounds the memory of all the requests that are held, queued or running.
	maxHeld = 1 << 30
	// smallReserve is more room for requests that cost at most smallCost, so that large ones can't shut them out.
	smallReserve, smallCost = 128 << 20, 256 << 10

	// heapFactor is what a byte on Go's heap costs, since the collector lets the heap double.
	heapFactor = 2
	// connectionCost and headerCost are about what net/http keeps for a connection, and for a header beside its text.
	connectionCost, headerCost = 32 << 10, 160
)

// charge is one request's share of the gateway's total. Its owner must call refund.
type charge struct {
	total *atomic.Int64
	bytes int64
}

// add takes more, or else refunds it all at once, so that of several requests that overflow together some get in.
func (c *charge) add(bytes int) error {
	c.bytes += int64(bytes)
	limit := int64(maxHeld)
	if c.bytes <= smallCost {
		limit += smallReserve
	}
	if c.total.Add(int64(bytes)) <= limit {
		return nil
	}
	c.refund()
	return openai.Errorf(http.StatusServiceUnavailable, "the server already holds %d MiB of requests: try again when some have finished", maxHeld>>20)
}

func (c *charge) refund() {
	c.total.Add(-c.bytes)
	c.bytes = 0
}

// headCost is the memory that a request takes before its body.
func headCost(r *http.Request) int {
	size := len(r.RequestURI) + len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + headerCost
		}
	}
	return connectionCost + heapFactor*size
}
