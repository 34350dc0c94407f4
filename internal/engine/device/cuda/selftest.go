package cuda

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/stall"
)

const (
	// ncclDeadline bounds NCCL's start and its self-test, which hang on some machines whose peer access is broken.
	ncclDeadline = 30 * time.Second
	// abortGrace is how long NCCL gets to give up, which lets the other machines see the failure.
	abortGrace = time.Second
)

// NCCL has other protocols for small messages than for large ones. These counts of float32s reach both.
const fewValues, manyValues = 1 << 10, 1 << 20

// selfTest is one card's part in proving that NCCL works.
type selfTest struct {
	*card
	cards   int
	reducer ncclReducer
	memory  nvidia.Address // [few + many] values to sum, then fewValues to send, then as many from each card.
}

// joinAndTest gives each card a tested NCCL communicator. Each phase ends on all the cards before
// the next begins, so that none allocates or touches pageable memory while another is in a collective.
func (g *group) joinAndTest(ctx context.Context, nccl *nvidia.NCCL, invitation *nvidia.Invitation) error {
	limit := min(cmp.Or(g.config.ConnectTimeout, ncclDeadline), ncclDeadline)
	ctx, cancel := stall.WithTimeoutCause(ctx, limit, fmt.Errorf("%s have passed", limit))
	defer cancel()
	tests := make([]selfTest, len(g.cards))
	for i, c := range g.cards {
		tests[i] = selfTest{card: c, cards: len(g.members)}
	}
	// Nothing can interrupt a call that hangs, so past the deadline its goroutine is left behind.
	phase := func(what string, do func(*selfTest) error) error {
		finished := make(chan outcome, len(g.cards))
		for i, c := range g.cards {
			go func() { finished <- outcome{c, c.context.Do(func() error { return do(&tests[i]) })} }()
		}
		return g.await(ctx, finished, what)
	}
	if err := phase("joining the other GPUs", func(t *selfTest) error { return t.join(nccl, invitation) }); err != nil {
		return err
	}
	for i, c := range g.cards {
		c.allReducer = tests[i].reducer
	}
	err := phase("its first sums", (*selfTest).run)
	if err == nil {
		err = phase("reading its first sums", (*selfTest).check)
	}
	if err != nil {
		// NCCL aborts only when every card does. The test's own failure is the one to report.
		ctx, cancel = stall.WithTimeout(context.Background(), abortGrace)
		defer cancel()
		for _, c := range g.cards {
			c.allReducer = nil
		}
		_ = phase("aborting", func(t *selfTest) error { return t.reducer.close() })
	}
	return err
}

const (
	summedValues = fewValues + manyValues
	sentAt       = 4 * summedValues
	receivedAt   = sentAt + 4*fewValues
)

// join makes the communicator, and fills the test's memory with the card's number.
func (t *selfTest) join(nccl *nvidia.NCCL, invitation *nvidia.Invitation) (err error) {
	values := slices.Repeat([]float32{float32(t.member() + 1)}, summedValues+(1+t.cards)*fewValues)
	if t.memory, err = t.context.Alloc(4 * len(values)); err != nil {
		return err
	}
	if t.stream.Write(t.memory, bytesOf(values)); t.stream.Err() != nil {
		return t.stream.Err()
	}
	t.reducer.stream = t.stream
	t.reducer.comm, err = nccl.Join(invitation, t.member(), t.cards)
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
