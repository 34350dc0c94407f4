package cuda

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

const (
	// maxTestTime bounds the self-test's sums, which hang on some machines whose peer access is broken.
	maxTestTime = 30 * time.Second
	// abortGrace is how long NCCL gets to give up, which lets the other machines see the failure.
	abortGrace = time.Second
)

// NCCL has other protocols for small messages than for large ones. These counts of float32s reach both.
const fewValues, manyValues = 1 << 10, 1 << 20

// The test's memory is the values to sum, then the values to send, and then those received from each card.
const (
	summedValues = fewValues + manyValues
	sentAt       = 4 * summedValues
	receivedAt   = sentAt + 4*fewValues
)

// selfTest is one card's part in proving that NCCL works.
type selfTest struct {
	*card
	cards   int
	reducer ncclReducer
	memory  nvidia.Address
}

// newSelfTests gives each card a test, whose memory is filled with the card's number.
func (g *group) newSelfTests() ([]selfTest, error) {
	tests := make([]selfTest, len(g.cards))
	return tests, g.eachCard(func(c *card) error {
		t := &tests[c.index]
		*t = selfTest{card: c, cards: len(g.members), reducer: ncclReducer{stream: c.stream}}
		values := slices.Repeat([]float32{float32(c.member() + 1)}, summedValues+(1+t.cards)*fewValues)
		return c.context.Do(func() (err error) {
			if t.memory, err = c.context.Alloc(4 * len(values)); err != nil {
				return err
			}
			c.stream.Write(t.memory, bytesOf(values))
			return c.stream.Err()
		})
	})
}

// joinAndTest gives each card a tested NCCL communicator. Each phase ends on all the cards before
// the next begins, so that none allocates or touches pageable memory while another is in a collective.
func (g *group) joinAndTest(ctx context.Context, tests []selfTest, nccl *nvidia.NCCL, invitation *nvidia.Invitation) error {
	loadTime := cmp.Or(g.config.LoadTimeout, time.Minute)
	testTime := min(cmp.Or(g.config.StepTimeout, time.Minute), loadTime, maxTestTime)
	err := g.phase(ctx, tests, "joining the other GPUs", loadTime, func(t *selfTest) (err error) {
		t.reducer.comm, err = nccl.Join(invitation, t.member(), t.cards)
		return err
	})
	if err != nil {
		return err
	}
	for i, c := range g.cards {
		c.allReducer = tests[i].reducer
	}
	if err = g.phase(ctx, tests, "its first sums", testTime, (*selfTest).run); err == nil {
		err = g.phase(ctx, tests, "reading its first sums", testTime, (*selfTest).check)
	}
	if err != nil {
		for _, c := range g.cards {
			c.allReducer = nil
		}
		// NCCL aborts only when every card does. The test's own failure is the one to report.
		_ = g.phase(context.WithoutCancel(ctx), tests, "aborting", abortGrace, func(t *selfTest) error { return t.reducer.close() })
	}
	return err
}

// phase runs a part of the test on all the cards at once. Nothing can interrupt
// a call that hangs, so past the limit its goroutine is left behind.
func (g *group) phase(ctx context.Context, tests []selfTest, what string, limit time.Duration, do func(*selfTest) error) error {
	connecting := progress.Event{Stage: progress.Starting, Text: "connecting the GPUs"}
	g.config.Report.Report(connecting)
	ctx, cancel := stall.WithTimeoutCause(ctx, limit, fmt.Errorf("%s have passed", limit))
	defer cancel()

	var running sync.WaitGroup
	finished, ended := make(chan outcome, len(g.cards)), make(chan struct{})
	for i, c := range g.cards {
		running.Go(func() { finished <- outcome{c, c.context.Do(func() error { return do(&tests[i]) })} })
	}
	go func() {
		running.Wait()
		close(ended)
	}()
	err := g.await(ctx, finished, what)
	if err != nil { // The other cards may be in the middle of a call to NCCL, which an abort must not meet.
		g.config.Report.Report(connecting)
		stall.Wait(ended, abortGrace/2)
	}
	return err
}

// run uses every connection that a step will, so that NCCL sets them all up now, under the deadline.
func (t *selfTest) run() error {
	t.reducer.sum(t.memory, fewValues, dtype.Float32)
	t.reducer.sum(t.memory.Plus(4*fewValues), manyValues, dtype.Float32)
	send, receive := make([]nvidia.Region, t.cards), make([]nvidia.Region, t.cards)
	for peer := range t.cards {
		if peer != t.member() {
			send[peer] = nvidia.Region{At: t.memory.Plus(sentAt), Bytes: 4 * fewValues}
			receive[peer] = nvidia.Region{At: t.memory.Plus(receivedAt + 4*peer*fewValues), Bytes: 4 * fewValues}
		}
	}
	t.reducer.allToAll(send, receive, 4*fewValues)
	return t.stream.Wait()
}

func (t *selfTest) check() error {
	values := make([]float32, summedValues+(1+t.cards)*fewValues)
	if t.stream.Read(bytesOf(values), t.memory); t.stream.Err() != nil {
		return t.stream.Err()
	}
	differs := func(values []float32, want int) int {
		return slices.IndexFunc(values, func(x float32) bool { return x != float32(want) })
	}
	for peer := range t.cards {
		received := values[receivedAt/4+peer*fewValues:][:fewValues]
		if i := differs(received, peer+1); i >= 0 {
			return fmt.Errorf("it received %g from rank %d, which sent %d", received[i], t.group.members[peer].Start, peer+1)
		}
	}
	want := t.cards * (t.cards + 1) / 2
	if i := differs(values[:summedValues], want); i >= 0 {
		return fmt.Errorf("it summed to %g, not %d", values[i], want)
	}
	return nil
}
