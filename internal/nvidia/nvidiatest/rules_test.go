package nvidiatest

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// card is one of two that NCCL has connected.
type card struct {
	*nvidia.Context
	stream *nvidia.Stream
	comm   *nvidia.Communicator
	memory nvidia.Address
}

func (c card) do(f func()) { _ = c.Do(func() error { f(); return nil }) }

func (c card) sum(count int) { c.do(func() { c.comm.Sum(c.stream, c.memory, count, dtype.Float32) }) }

func (c card) wait() { c.do(func() { _ = c.stream.Wait() }) }

func (c card) allocate() { c.do(func() { _, _ = c.Alloc(64) }) }

func (c card) captureSum() (g nvidia.Graph) {
	c.do(func() { g = c.stream.Capture(func() { c.comm.Sum(c.stream, c.memory, 4, dtype.Float32) }) })
	return g
}

func (c card) replay(g nvidia.Graph) { c.do(func() { c.stream.Replay(g) }) }

// Each of these programs breaks one rule, except the first.
var programs = map[string]struct {
	run       func(a, b card)
	violation string
}{
	"lawful": {func(a, b card) {
		ga, gb := a.captureSum(), b.captureSum()
		a.replay(ga)
		b.replay(gb)
		a.wait()
		a.allocate()
	}, ""},
	"allocation behind a peer": {func(a, b card) { a.sum(4); b.allocate() }, "card 1 calls cuMemAlloc while card 0 has NCCL work pending"},
	"allocation behind itself": {func(a, b card) { a.sum(4); b.sum(4); a.allocate() }, "card 0 calls cuMemAlloc before it has seen"},
	"late module": {func(a, _ card) {
		a.do(func() { _, _ = a.Load([]byte("NVRTC 13000 sm_80\x00")) })
	}, "cuModuleLoadData after NCCL has begun"},
	"different counts":  {func(a, b card) { a.sum(4); b.sum(8) }, "card 1 queues 8 values of type 7 where card 0 queued 4"},
	"graph beside none": {func(a, b card) { a.replay(a.captureSum()); b.sum(4) }, "card 0 replays a graph where card 1 launches directly"},
	"different captures": {func(a, b card) {
		_, ga, gb := a.captureSum(), a.captureSum(), b.captureSum()
		a.replay(ga)
		b.replay(gb)
	}, "card 1 replays its capture 1 where card 0 replays its capture 2"},
	"unmatched send": {func(a, b card) {
		a.do(func() {
			a.comm.AllToAll(a.stream, []nvidia.Region{1: {At: a.memory, Bytes: 4}}, make([]nvidia.Region, 2))
		})
		a.sum(4)
		b.sum(4)
	}, "a message from card 0 to card 1 has only one end"},
	"overrun": {func(a, _ card) { a.sum(17) }, "ncclAllReduce 68 bytes that lie in no one allocation"},
}

// A process reads LD_LIBRARY_PATH only as it starts, so each program runs in a new copy of this test.
func TestEachRuleIsEnforced(t *testing.T) {
	const variable = "STANDIN_PROGRAM"
	if name := os.Getenv(variable); name != "" {
		programs[name].run(connect())
		return
	}
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			m := New(t, Config{Cards: 2})
			self := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestEachRuleIsEnforced$")
			self.Env = append([]string{variable + "=" + name}, m.Env...)
			if output, err := self.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, output)
			}
			got := m.Violations()
			if len(got) != min(len(program.violation), 1) || !strings.Contains(strings.Join(got, ""), program.violation) {
				t.Errorf("the violations are %q, want only %q", got, program.violation)
			}
		})
	}
}

func connect() (a, b card) {
	nccl := must(nvidia.OpenNCCL(nvidia.Library{Path: "libnccl.so.2"}))
	invitation := must(nccl.Invite())
	var (
		cards   [2]card
		joining sync.WaitGroup
	)
	for i, gpu := range must(must(nvidia.OpenDriver()).GPUs()) {
		c := &cards[i]
		c.Context = must(gpu.Context(false))
		joining.Go(func() {
			c.do(func() {
				c.stream, c.memory = must(c.Stream()), must(c.Alloc(64))
				c.comm = must(nccl.Join(invitation, i, len(cards)))
			})
		})
	}
	joining.Wait()
	return cards[0], cards[1]
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
