package cuda

import (
	"iter"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// queue is what a card needs to put steps on its stream.
type queue struct {
	parts     chan part
	mailboxes [stepsInFlight]mailbox

	// input is the kernels' copy of what the encoder wrote. It moves when it grows, but
	// graphs hold the address of its headers, so those are also kept where it first was.
	input   nvidia.Region
	headers nvidia.Address

	maskStream  *nvidia.Stream // Copies a step's masks while its forward pass runs.
	masksCopied *nvidia.Event

	graphs     map[shape]nvidia.Graph
	rehearsed  map[rowCount]bool
	products   map[nvidia.Product]bool // Those that cuBLAS has seen, without their addresses.
	rehearsing bool                    // forward issues only the products that are new.

	// The step being queued.
	encoder   encoder
	grouping  grouping
	shape     shape
	guessPass device.Batch
}

// rowCount is the rows of an extent as cuBLAS gets them.
type rowCount struct {
	extent  layout.Extent
	rows    int
	adapted layout.Kinds // An adapted matrix may need cuBLAS where it otherwise doesn't.
	pass    pass
}

// mailbox is the pinned memory of one step in flight.
type mailbox struct {
	input   []byte
	used    int    // Of input, by the passes that are queued so far.
	results []byte // The Results, and then any vectors.
	runs    []byte // Nil unless the model has slots for adapters.
	done    *nvidia.Event
}

func (c *card) allocMailboxes() (err error) {
	for i := range c.mailboxes {
		box := &c.mailboxes[i]
		if box.results, err = c.context.Pin(c.vectorsOffset() + 4*c.group.config.Plan.MaxOutputs*c.pooledWidth()); err != nil {
			return err
		}
		if box.done, err = c.context.Event(true); err != nil {
			return err
		}
	}
	err = c.allocInput(512 << 10)
	c.headers = c.input.At
	return err
}

// allocMasks readies the way that masks take to the card. Pinning their room takes milliseconds, so it runs beside the loading.
func (c *card) allocMasks() (err error) {
	if c.index == 0 && !c.ranks[0].Plan.Widths.Headless {
		if c.group.masks, err = c.context.Pin(c.group.config.Plan.MaxSeqs * c.maskBytes()); err != nil {
			return err
		}
	}
	if c.maskStream, err = c.context.Stream(); err != nil {
		return err
	}
	c.masksCopied, err = c.context.Event(false)
	return err
}

func (c *card) maskBytes() int { return 4 * layout.MaskWords(c.vocab()) }

// allocInput makes room for a step's input at both ends. The old room stays, since a step in flight may be using it.
func (c *card) allocInput(bytes int) (err error) {
	for i := range c.mailboxes {
		if c.mailboxes[i].input, err = c.context.Pin(bytes); err != nil {
			return err
		}
	}
	c.input.Bytes = bytes
	c.input.At, err = c.context.Alloc(bytes)
	return err
}

// start begins to take steps. One goroutine queues each step's work and another
// waits for it, so that the next can be queued meanwhile.
func (c *card) start() {
	c.context.Seal(true)
	c.parts = make(chan part, 2*stepsInFlight)
	c.graphs, c.rehearsed, c.products = map[shape]nvidia.Graph{}, map[rowCount]bool{}, map[nvidia.Product]bool{}
	queued := make(chan *step, stepsInFlight)
	c.group.background.Go(func() {
		defer close(queued)
		for p := range c.parts {
			enqueue := c.enqueue
			if p.sampling {
				enqueue = c.enqueueSampling
			}
			if err := c.context.Do(func() error { return enqueue(p.step) }); err != nil {
				p.finished <- outcome{c, err}
				c.group.abort(c.annotate(err))
			} else if p.sampling || p.masked == 0 {
				queued <- p.step
			}
		}
	})
	c.group.background.Go(func() {
		for s := range queued {
			s.finished <- outcome{c, c.context.Do(c.mailboxes[s.turn].done.Wait)}
		}
	})
}

// enqueue puts one step on the stream. One with masked outputs ends at its logits.
func (c *card) enqueue(s *step) error {
	c.mailboxes[s.turn].used = 0
	if c.enqueueGuesses(s); !c.copyInput(s, s.batch, pass{}) {
		return c.stream.Err()
	}
	c.stream.Overlap = false
	c.launch(c.setHistory, nvidia.Grid{X: len(s.batch.Histories), Threads: sampleThreads}, c.scratch[layout.Histories].At, layout.Padded(c.vocab()))
	c.openDrafts()
	if c.run(s); s.masked == 0 {
		c.finishStep(s)
	}
	return c.stream.Err()
}

// copyInput sends the card a step's batch, or that of one of its passes, and readies what that needs. It reports whether the stream still works.
func (c *card) copyInput(s *step, batch *device.Batch, what pass) bool {
	g, box := c.group, &c.mailboxes[s.turn]
	if c.encoder.encode(batch, g.limits); c.predicting != nil {
		c.encoder.following.encode(batch)
	}
	mayReplay := !g.config.Eager && (c.allReducer == nil || c.allReducer.replayable())
	c.shape = c.encoder.shape(mayReplay, len(g.members) > 1, min(g.config.Plan.MaxTokens, g.config.Plan.MaxOutputs))
	c.shape.lora, c.shape.pass = c.grouping.encode(batch, c.shape, g.config.Plan.Slots), what
	size := c.encoder.size()
	if box.used+size > c.input.Bytes {
		c.whileIdle(func() { c.stream.Fail(c.allocInput(2 * (box.used + size))) })
	}
	if c.prepare(s); c.stream.Err() != nil {
		return false
	}

	input := box.input[box.used:]
	box.used += size
	c.encoder.write(input, c.input.At, nvidia.AddressOf(box.results))
	c.stream.Copy(c.input.At, nvidia.AddressOf(input), size)
	if c.input.At != c.headers {
		c.stream.Copy(c.headers, nvidia.AddressOf(input), headersBytes(len(g.limits)))
	}
	c.copyRuns(box)
	return true
}

// run queues the operations of the latest shape, as a graph if it can.
func (c *card) run(s *step) {
	if c.shape.replayed {
		c.stream.Replay(c.graphs[c.shape])
	} else {
		c.forward(s)
	}
}

// finishStep queues what comes after a step's sampling.
func (c *card) finishStep(s *step) {
	c.acceptDrafts()
	c.stream.Mark(c.mailboxes[s.turn].done)
	c.enqueueFollowing(s)
}

// enqueueSampling finishes the step that enqueue left at its logits. The step before has been
// collected, so nothing is reading the card's masks. The few kernels are queued well ahead, so they need no graph.
func (c *card) enqueueSampling(s *step) error {
	c.maskStream.Copy(c.scratch[layout.Masks].At, nvidia.AddressOf(c.group.masks), s.masked*c.maskBytes())
	c.maskStream.Mark(c.masksCopied)
	c.stream.Fail(c.maskStream.Err())
	c.stream.After(c.masksCopied)
	if c.stream.Err() == nil {
		c.inTurns(func(o *ops) { o.sample() })
	}
	c.finishStep(s)
	return c.stream.Err()
}

func (c *card) vocab() int { return c.ranks[0].Plan.Widths.Vocab }

// prepare makes whatever a step is the first to need: a graph, or
// cuBLAS's kernels for its sizes. Every card needs the same at the same step.
func (c *card) prepare(s *step) {
	tokens := rowCount{layout.PerToken, c.productRows(c.shape.rows[layout.PerToken]), c.shape.lora[layout.PerToken].kinds, c.shape.pass}
	outputs := rowCount{layout.PerOutput, c.productRows(c.shape.rows[layout.PerOutput]), c.shape.lora[layout.PerOutput].kinds, c.shape.pass}
	switch _, captured := c.graphs[c.shape]; {
	case c.shape.replayed && !captured:
		c.whileIdle(func() { c.graphs[c.shape] = c.stream.Capture(func() { c.forward(s) }) })
	case !c.shape.replayed && c.allReducer != nil && (!c.rehearsed[tokens] || !c.rehearsed[outputs]):
		c.rehearsed[tokens], c.rehearsed[outputs] = true, true
		// The products write only to memory that the step itself overwrites before it reads it.
		c.rehearsing = true
		c.whileIdle(func() { c.forward(s) })
		c.rehearsing = false
	}
}

// whileIdle is the only way to unseal the context. All of the process's cards call it together.
// Each finishes what it has queued before any calls f, and none goes on until all have returned
// from f. So no collective is waiting for a card that the driver holds up.
func (c *card) whileIdle(f func()) {
	c.meetIdle()
	if c.stream.Err() == nil {
		c.context.Seal(false)
		f()
		c.context.Seal(true)
	}
	c.meetIdle()
}

func (c *card) meetIdle() {
	if c.allReducer != nil && c.stream.Wait() == nil {
		c.stream.Fail(c.group.barrier.Barrier())
	}
}

// forward queues the model, or a pass of its predictor.
func (c *card) forward(s *step) {
	c.inTurns(func(o *ops) {
		if c.shape.pass != (pass{}) {
			o.predict(c.shape.pass)
			return
		}
		o.launchAngles()
		s.forward(o.index, o)
		o.flushSum()
	})
}

// inTurns queues the operations of all the card's ranks. Each rank runs, as a coroutine, up to
// its next collective operation. When all have reached it, the card carries it out once.
func (c *card) inTurns(issue func(*ops)) {
	// Every kernel reads the step early, so the first must wait for all of its copy.
	c.stream.Overlap = false
	resume := make([]func() (func(), bool), len(c.ranks))
	for i, r := range c.ranks {
		next, stop := iter.Pull(func(barrier func(func()) bool) { issue(&ops{rank: r, barrier: barrier}) })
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
		if !c.rehearsing {
			collective()
		}
	}
}

// launch queues a kernel whose first argument is the Step.
func (c *card) launch(k *nvidia.Kernel, grid nvidia.Grid, args ...any) {
	c.launchWith(c.headers, k, grid, args...)
}

// launchWith queues a kernel whose first argument is some part of the step's input.
func (c *card) launchWith(input nvidia.Address, k *nvidia.Kernel, grid nvidia.Grid, args ...any) {
	if c.skinnyInput = 0; c.rehearsing {
		return
	}
	c.stream.Launch(k, grid, append([]any{input}, args...)...)
	c.stream.Overlap = c.stream.Overlap || c.overlap && grid.X > 0
}
