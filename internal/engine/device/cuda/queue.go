package cuda

import (
	"iter"

	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// queue is what a card needs to put steps on its stream.
type queue struct {
	steps     chan *step
	mailboxes [stepsInFlight]mailbox
	limits    []taskLimits // By cache group.
	graphs    map[shape]nvidia.Graph

	// The step being queued.
	encoder encoder
	input   region // The kernels' copy of what the encoder wrote.
	shape   shape
}

// mailbox is the pinned memory of one step in flight.
type mailbox struct {
	input   []byte
	results []byte
	done    *nvidia.Event
}

func (c *card) allocMailboxes() (err error) {
	for i := range c.mailboxes {
		box := &c.mailboxes[i]
		if box.results, err = c.context.Pin(c.group.config.Plan.MaxOutputs * resultBytes); err != nil {
			return err
		}
		if box.done, err = c.context.Event(true); err != nil {
			return err
		}
	}
	return nil
}

// start begins to take steps. One goroutine queues each step's work and another
// waits for it, so that the next can be queued meanwhile.
func (c *card) start() {
	c.steps, c.graphs = make(chan *step, stepsInFlight), map[shape]nvidia.Graph{}
	c.limits = make([]taskLimits, len(c.group.config.Plan.Caches))
	queued := make(chan *step, stepsInFlight)
	c.group.background.Go(func() {
		defer close(queued)
		for s := range c.steps {
			if err := c.enqueue(s); err != nil {
				s.finished <- outcome{c, err}
			} else {
				queued <- s
			}
		}
	})
	c.group.background.Go(func() {
		for s := range queued {
			s.finished <- outcome{c, c.context.Do(c.mailboxes[s.turn].done.Wait)}
		}
	})
}

// enqueue puts one step on the stream, as a graph if it can.
func (c *card) enqueue(s *step) error {
	if err := c.loading.Wait(); err != nil {
		return err
	}
	return c.context.Do(func() error {
		config, box := &c.group.config, &c.mailboxes[s.turn]
		c.encoder.encode(s.batch, c.limits)
		if err := c.sendInput(box); err != nil {
			return err
		}
		c.stream.Overlap = false
		c.launch(c.setHistory, nvidia.Grid{X: len(s.batch.Histories), Threads: sampleThreads}, c.scratch[layout.Histories].at, layout.Padded(c.vocab()))

		mayReplay := !config.Eager && (c.allReducer == nil || c.allReducer.replayable())
		if c.shape = c.encoder.shape(mayReplay, min(config.Plan.MaxTokens, config.Plan.MaxOutputs)); !c.shape.replayed() {
			c.forward(s)
		} else {
			if _, known := c.graphs[c.shape]; !known {
				c.graphs[c.shape] = c.stream.Capture(func() { c.forward(s) })
			}
			c.stream.Replay(c.graphs[c.shape])
		}
		c.stream.Mark(box.done)
		return c.stream.Err()
	})
}

func (c *card) vocab() int { return c.ranks[0].Plan.Widths.Vocab }

// sendInput queues the copy of the encoded step to the card. Both ends grow as needed.
func (c *card) sendInput(box *mailbox) (err error) {
	size := c.encoder.size()
	room := max(2*size, 256<<10)
	if size > c.input.bytes {
		c.discardGraphs() // They hold the old address.
		if c.input.at != 0 {
			c.stream.Fail(c.context.Free(c.input.at))
		}
		if c.input.at, err = c.context.Alloc(4 * room); err != nil {
			return err
		}
		c.input.bytes = 4 * room
	}
	if size > len(box.input) {
		if box.input != nil {
			c.stream.Fail(c.context.Unpin(box.input))
		}
		if box.input, err = c.context.Pin(room); err != nil {
			return err
		}
	}
	c.encoder.write(box.input, c.input.at, nvidia.AddressOf(box.results))
	c.stream.Copy(c.input.at, nvidia.AddressOf(box.input), size)
	return c.stream.Err()
}

// forward queues the model. Each rank runs, as a coroutine, up to its next
// collective operation. When all have reached it, the card carries it out once.
func (c *card) forward(s *step) {
	// Every kernel reads the step early, so the first must wait for all of its copy.
	c.stream.Overlap = false
	resume := make([]func() (func(), bool), len(c.ranks))
	for i, r := range c.ranks {
		next, stop := iter.Pull(func(barrier func(func()) bool) {
			o := &ops{rank: r, barrier: barrier}
			o.launchAngles()
			s.forward(r.index, o)
			o.flushSum()
		})
		defer stop()
		resume[i] = next
	}
	for {
		var collective func()
		for _, next := range resume {
			collective, _ = next()
		}
		if collective == nil {
			return
		}
		collective()
	}
}

// launch queues a kernel whose first argument is the Step.
func (c *card) launch(k *nvidia.Kernel, grid nvidia.Grid, args ...any) {
	c.launchWith(c.input.at, k, grid, args...)
}

// launchWith queues a kernel whose first argument is some part of the step's input.
func (c *card) launchWith(input nvidia.Address, k *nvidia.Kernel, grid nvidia.Grid, args ...any) {
	c.stream.Launch(k, grid, append([]any{input}, args...)...)
	c.stream.Overlap = c.stream.Overlap || c.overlap && grid.X > 0
}

func (c *card) discardGraphs() {
	_ = c.stream.Wait() // The stream remembers its failure.
	for _, graph := range c.graphs {
		c.stream.Discard(graph)
	}
	clear(c.graphs)
}
