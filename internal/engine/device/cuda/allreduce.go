package cuda

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/collective"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

// allReducer is one card's way to sum with all the others, here or on other machines.
type allReducer interface {
	// sum queues the replacing of count values with their sums. A failure is the stream's.
	sum(at nvidia.Address, count int, t dtype.Type)
	// replayable reports whether a graph can record that.
	replayable() bool
	close() error
}

// ncclDeadline bounds NCCL's start and its self-test, which hang on some
// machines whose peer access is misconfigured.
const ncclDeadline = 30 * time.Second

// connect gives each card an allReducer if it needs one: NCCL where that works for
// every process, and otherwise host memory.
func (g *group) connect(library nvidia.Library) error {
	forced := g.settings.collective
	if len(g.cards) == 1 && g.config.Peers == nil && forced != throughNCCL {
		return nil
	}
	counts, err := g.exchange([]byte{byte(g.config.Local.Start), byte(len(g.cards))})
	if err != nil {
		return err
	}
	local, world := plan.Span{Len: len(g.cards)}, 0
	for _, count := range counts {
		if int(count[0]) == g.config.Local.Start {
			local.Start = world
		}
		world += int(count[1])
	}

	reducers, trouble, err := g.tryNCCL(library, local, world)
	switch {
	case err != nil:
		return err
	case trouble == nil:
		for i, c := range g.cards {
			c.allReducer = reducers[i]
		}
		return nil
	case forced == throughNCCL:
		return trouble
	case forced != throughHost:
		g.config.Report.Report(progress.Event{Stage: progress.Warning, Text: "the GPUs will sum through host memory, which is slow: " + trouble.Error()})
	}
	g.host = collective.New(local, world, g.config.Peers)
	return g.eachCard(func(c *card) error {
		return c.context.Do(func() error {
			pinned, err := c.context.Pin(hostStageBytes)
			c.allReducer = &hostReducer{card: c, pinned: pinned}
			return err
		})
	})
}

// exchange is Peers.Exchange, also where there are no peers.
func (g *group) exchange(mine []byte) ([][]byte, error) {
	if g.config.Peers == nil {
		return [][]byte{mine}, nil
	}
	return g.config.Peers.Exchange(mine)
}

// agree gives every process the first trouble that any of them had.
func (g *group) agree(mine error) (trouble, err error) {
	var words []byte
	if mine != nil {
		words = []byte(mine.Error())
	}
	all, err := g.exchange(words)
	if first := slices.IndexFunc(all, func(words []byte) bool { return len(words) > 0 }); first >= 0 {
		trouble = errors.New(string(all[first]))
	}
	return trouble, err
}

// tryNCCL gives a tested allReducer for each card, or the trouble that rules NCCL out.
func (g *group) tryNCCL(library nvidia.Library, local plan.Span, world int) (reducers []allReducer, trouble, err error) {
	var (
		nccl       *nvidia.NCCL
		invitation = new(nvidia.Invitation)
	)
	if g.settings.collective == throughHost {
		trouble = errors.New("HOTSEAT_CUDA_COLLECTIVE is host")
	} else if nccl, trouble = nvidia.OpenNCCL(library); trouble == nil && local.Start == 0 {
		invitation, trouble = nccl.Invite()
	}
	if trouble, err = g.agree(trouble); trouble != nil || err != nil {
		return nil, trouble, err
	}
	invitations, err := g.exchange(invitation[:])
	if err != nil {
		return nil, nil, err
	}
	first := nvidia.Invitation(invitations[0])

	// Nothing can interrupt a call that hangs, so past the deadline this goroutine
	// is abandoned. It has a stream and memory of its own.
	joined, tested := make([]allReducer, local.Len), make(chan error, 1)
	go func() {
		tested <- g.eachCard(func(c *card) error {
			return c.context.Do(func() error {
				comm, err := nccl.Join(&first, local.Start+c.index, world)
				if err != nil {
					return err
				}
				joined[c.index] = ncclReducer{c.stream, comm}
				return selfTest(c.context, comm, local.Start+c.index, world)
			})
		})
	}()
	deadline, cancel := stall.WithTimeout(context.Background(), ncclDeadline)
	defer cancel()
	select {
	case trouble = <-tested:
	case <-deadline.Done():
		trouble = fmt.Errorf("NCCL didn't finish its self-test in %s; NCCL_DEBUG=INFO may show why", ncclDeadline)
	}
	trouble, err = g.agree(trouble)
	return joined, trouble, err
}

// selfTest checks one sum. It is large enough for NCCL to set up all its
// channels now, under the deadline, and not during a step.
func selfTest(context *nvidia.Context, comm *nvidia.Communicator, member, world int) error {
	values := slices.Repeat([]float32{float32(member + 1)}, 1<<20)
	stream, err := context.Stream()
	if err != nil {
		return err
	}
	at, err := context.Alloc(4 * len(values))
	if err != nil {
		return err
	}
	stream.Write(at, bytesOf(values))
	comm.Sum(stream, at, len(values), dtype.Float32)
	if err := stream.Wait(); err != nil {
		return err
	}
	stream.Read(bytesOf(values), at)
	if want := float32(world * (world + 1) / 2); slices.Min(values) != want || slices.Max(values) != want {
		return fmt.Errorf("NCCL's self-test summed to between %g and %g, not %g", slices.Min(values), slices.Max(values), want)
	}
	return stream.Err()
}

type ncclReducer struct {
	stream *nvidia.Stream
	comm   *nvidia.Communicator
}

func (r ncclReducer) sum(at nvidia.Address, count int, t dtype.Type) {
	r.comm.Sum(r.stream, at, count, t)
}
func (r ncclReducer) replayable() bool { return true }
func (r ncclReducer) close() error     { return r.comm.Abort() }

const hostStageBytes = 16 << 20

// hostReducer sums in pinned memory, a piece at a time, with the card idle meanwhile.
type hostReducer struct {
	card   *card
	pinned []byte
}

func (r *hostReducer) sum(at nvidia.Address, count int, t dtype.Type) {
	c, staged, wide := r.card, nvidia.AddressOf(r.pinned), t == dtype.Float32
	for done := 0; done < count; {
		piece := unsafe.Slice((*float32)(unsafe.Pointer(&r.pinned[0])), min(count-done, hostStageBytes/4))
		c.launchSum(staged, true, at.Plus(done*t.Size()), wide, 1, 0, len(piece))
		if err := c.stream.Wait(); err != nil {
			c.group.host.Abort(c.annotate(err))
			return
		}
		c.stream.Fail(c.group.host.Sum(c.index, piece))
		c.launchSum(at.Plus(done*t.Size()), wide, staged, true, 1, 0, len(piece))
		done += len(piece)
	}
}

func (r *hostReducer) replayable() bool { return false }
func (r *hostReducer) close() error     { return nil }
