package cuda

import (
	"unsafe"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// allReducer is one card's way to reach all the others, here or on other machines.
// Every card makes the same calls in the same order. A failure is the stream's.
type allReducer interface {
	// sum queues the replacing of count values with their sums.
	sum(at nvidia.Address, count int, t dtype.Type)
	// allToAll queues the sending of send[i] to card i, and the receiving of receive[i] from it.
	// longest is the same on every card, and at least the bytes of any region. All are whole words.
	allToAll(send, receive []nvidia.Region, longest int)

	// replayable reports whether a graph can record those.
	replayable() bool
	// err reports a failure that leaves queued work waiting for ever. Any goroutine may call it.
	err() error
	close() error
}

type ncclReducer struct {
	stream *nvidia.Stream
	comm   *nvidia.Communicator
}

func (r ncclReducer) sum(at nvidia.Address, count int, t dtype.Type) {
	r.comm.Sum(r.stream, at, count, t)
}

func (r ncclReducer) allToAll(send, receive []nvidia.Region, _ int) {
	r.comm.AllToAll(r.stream, send, receive)
}

func (r ncclReducer) replayable() bool { return true }
func (r ncclReducer) err() error       { return r.comm.Err() }
func (r ncclReducer) close() error     { return r.comm.Abort() }

const hostStageBytes = 16 << 20

// hostReducer goes through pinned memory, a piece at a time, with the card idle meanwhile.
type hostReducer struct {
	card   *card
	pinned []float32
}

func newHostReducer(c *card) (*hostReducer, error) {
	pinned, err := c.context.Pin(hostStageBytes)
	if err != nil {
		return nil, err
	}
	return &hostReducer{c, unsafe.Slice((*float32)(unsafe.Pointer(&pinned[0])), hostStageBytes/4)}, nil
}

func (r *hostReducer) sum(at nvidia.Address, count int, t dtype.Type) {
	c, staged, wide := r.card, nvidia.AddressOf(bytesOf(r.pinned)), t == dtype.Float32
	for done := 0; done < count; {
		piece := r.pinned[:min(count-done, len(r.pinned))]
		c.launchSum(staged, true, at.Plus(done*t.Size()), wide, 1, 0, len(piece))
		if c.stream.Wait() != nil {
			return
		}
		c.stream.Fail(c.group.host.Sum(c.index, piece))
		c.launchSum(at.Plus(done*t.Size()), wide, staged, true, 1, 0, len(piece))
		done += len(piece)
	}
}

// allToAll stages a slot for each card in one half of the pinned memory, and takes its own slot of each card's into the other.
func (r *hostReducer) allToAll(send, receive []nvidia.Region, longest int) {
	c, cards := r.card, len(send)
	words := min(len(r.pinned)/2/cards, longest/4) // In a slot.
	slot := func(half, card int) []float32 { return r.pinned[(half*cards+card)*words:][:words] }
	for done := 0; done < longest; done += 4 * words {
		for peer, region := range send {
			if bytes := min(region.Bytes-done, 4*words); bytes > 0 {
				c.stream.Copy(nvidia.AddressOf(bytesOf(slot(0, peer))), region.At.Plus(done), bytes)
			}
		}
		if c.stream.Wait() != nil {
			return
		}
		c.stream.Fail(c.group.host.Gather(c.index, r.pinned[:cards*words], func(staged [][]float32) {
			for peer := range cards {
				copy(slot(1, peer), staged[peer][c.member()*words:])
			}
		}))
		for peer, region := range receive {
			if bytes := min(region.Bytes-done, 4*words); bytes > 0 {
				c.stream.Copy(region.At.Plus(done), nvidia.AddressOf(bytesOf(slot(1, peer))), bytes)
			}
		}
	}
}

func (r *hostReducer) replayable() bool { return false }
func (r *hostReducer) err() error       { return nil }
func (r *hostReducer) close() error     { return nil }
