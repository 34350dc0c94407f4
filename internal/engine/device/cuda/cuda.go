// Package cuda runs a model on NVIDIA GPUs, with no cgo: cuBLAS multiplies
// large 16-bit matrices, and the kernels in kernels/, compiled for the card on first
// use, do the rest.
//
// Each card has one thread and one stream. Ranks that are slices of one card
// take turns on it, so their all-reduce is a plain kernel that waits for nobody.
// Cards then sum with each other over NCCL, or through host memory.
//
// A step with masked outputs is queued in two parts: all up to the logits, and then, once the host has the
// masks, the sampling. The masks cross on a second stream meanwhile. No kernel waits for the host.
//
// Several cards in one process deadlock if one allocates, frees or loads anything while
// another waits for it in a collective. So all loading ends before NCCL begins, only the
// KV cache is freed while serving, and the contexts are sealed except in card.whileIdle.
package cuda

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/collective"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/stall"
)

// stepsInFlight is how many steps device.Group allows to be uncollected.
const stepsInFlight = 2

var errClosed = errors.New("the model was closed")

// group is a device.Group. Its fields belong to the goroutine that submits.
type group struct {
	config   device.Config
	settings settings
	compiler *compiler
	cards    []*card
	ranks    []device.Rank
	limits   []taskLimits // By cache group.

	nccl        nvidia.Library
	members     []layout.Span     // The ranks on each of the model's cards, on any machine. Nil if nothing connects them.
	firstMember int               // The place of cards[0] among those.
	barrier     *collective.Group // Where this process's cards meet.
	host        *collective.Group // Where cards sum through host memory, if they do.

	size      int // Which of the plan's Sizes the KV cache has, if there are any.
	submitted int
	running   []*step // Oldest first.
	masksDue  bool    // The latest step is waiting for ApplyMasks.
	masks     []byte  // Pinned, and read by every card. It is there once the first card has loaded.
	results   results
	failed    bool

	background sync.WaitGroup // Preparation, and each card's goroutines.
}

// step is one batch, which every card runs.
type step struct {
	batch    *device.Batch
	forward  func(rank int, ops device.Ops)
	turn     int          // Which of each card's mailboxes it uses.
	masked   int          // How many of its outputs are.
	finished chan outcome // With room for every card's, of both parts.
}

// part is what a card queues at once: a whole step, or one side of the wait for its masks.
type part struct {
	*step
	sampling bool // The masks are there, and only the sampling is left.
}

type outcome struct {
	card *card
	err  error
}

// Open starts the config's local ranks, from an empty Stock.
func Open(config device.Config) (device.Group, error) { return NewStock(config.Env).Open(config) }

// Open starts the config's local ranks. Kernels and cuBLAS go on loading in the
// background, beside the weights.
func (s *Stock) Open(config device.Config) (_ device.Group, err error) {
	if err := check(config.Plan); err != nil {
		return nil, err
	}
	h, err := s.host()
	if err != nil {
		return nil, err
	}
	g := &group{config: config, size: config.Plan.Size, settings: h.settings, compiler: h.compiler, limits: make([]taskLimits, len(config.Plan.Caches))}
	defer func() {
		if err != nil {
			_ = g.Close()
		}
	}()
	if err := g.dealCards(s, h.gpus); err != nil {
		return nil, err
	}
	g.background.Go(func() { _, _ = h.cuBLAS() }) // It opens while the contexts are made, and each card reports a failure.
	g.nccl, g.barrier = h.libraries.NCCL, collective.New(layout.Span{Len: len(g.cards)}, len(g.cards), nil)
	if err := g.eachCard(func(c *card) error { return c.open(h.driver.Version) }); err != nil {
		return nil, err
	}
	return g, nil
}

// Start waits for the kernels and cuBLAS, arranges quantized weights, and only then connects the cards.
func (g *group) Start(ctx context.Context) error {
	if err := g.eachCard(func(c *card) error { return c.loading.Wait() }); err != nil {
		return err
	}
	if err := g.eachCard(func(c *card) error { return c.context.Do(c.arrangeWeights) }); err != nil {
		return err
	}
	if err := g.connect(ctx); err != nil {
		return err
	}
	for _, c := range g.cards {
		c.start()
	}
	return nil
}

// openDriver loads the driver, and finds the libraries that go with it.
func openDriver(env environ.Env) (*nvidia.Driver, nvidia.Libraries, error) {
	driver, err := nvidia.OpenDriver()
	if err != nil {
		return nil, nvidia.Libraries{}, err
	}
	gpus, err := driver.GPUs()
	if err != nil {
		return nil, nvidia.Libraries{}, err
	}
	var archs []int
	for _, gpu := range gpus {
		archs = append(archs, gpu.Arch)
	}
	libraries := nvidia.Find(env, driver.Version, archs)
	return driver, libraries, libraries.Check()
}

// check refuses what no plan should have asked for.
func check(p plan.Plan) error {
	if p.DType == dtype.Float32 {
		return errors.New("a GPU computes in bfloat16 or float16, not float32")
	}
	return rules.Check(p.Ranks[0].Widths)
}

// dealCards puts neighbouring ranks that are on one GPU together.
func (g *group) dealCards(stock *Stock, gpus []nvidia.GPU) error {
	for i := range g.config.Local.Len {
		planned := g.config.Plan.Ranks[g.config.Local.Start+i]
		uuid := planned.Device.Card
		found := slices.IndexFunc(gpus, func(gpu nvidia.GPU) bool { return gpu.Is(uuid) })
		if found < 0 {
			return fmt.Errorf("%s (%s) isn't among the %d GPUs that the driver shows", planned.Device.Name, uuid, len(gpus))
		}
		if i == 0 || !g.cards[len(g.cards)-1].gpu.Is(uuid) || g.settings.collective == throughHost {
			taken := slices.ContainsFunc(g.cards, func(c *card) bool { return c.gpu.Is(uuid) })
			g.cards = append(g.cards, &card{group: g, index: len(g.cards), gpu: gpus[found], stock: stock.card(uuid, taken)})
		}
		c := g.cards[len(g.cards)-1]
		r := &rank{card: c, index: i, onCard: len(c.ranks), Budget: g.config.Budget(g.config.Local.Start + i)}
		c.ranks, g.ranks = append(c.ranks, r), append(g.ranks, r)
	}
	return nil
}

// eachCard runs f for all the cards at once.
func (g *group) eachCard(f func(*card) error) error {
	var all errgroup.Group
	for _, c := range g.cards {
		all.Go(func() error { return c.annotate(f(c)) })
	}
	return all.Wait()
}

func (g *group) Ranks() []device.Rank { return g.ranks }

func (g *group) Submit(batch *device.Batch, forward func(rank int, ops device.Ops)) error {
	if len(g.running) == stepsInFlight {
		return fmt.Errorf("%d steps are already uncollected", stepsInFlight)
	}
	if g.masksDue {
		return device.ErrMasksDue
	}
	s := &step{batch: batch, forward: forward, turn: g.submitted % stepsInFlight, masked: batch.Masked(), finished: make(chan outcome, 2*len(g.cards))}
	if s.masked > g.config.Plan.MaxSeqs {
		return fmt.Errorf("a step has %d masks, and the plan has room for %d", s.masked, g.config.Plan.MaxSeqs)
	}
	g.submitted++
	g.running, g.masksDue = append(g.running, s), s.masked > 0
	for _, c := range g.cards {
		c.parts <- part{step: s}
	}
	return nil
}

func (g *group) Masks() []uint32 {
	return unsafe.Slice((*uint32)(unsafe.Pointer(unsafe.SliceData(g.masks))), len(g.masks)/4)
}

func (g *group) ApplyMasks() error {
	if !g.masksDue || len(g.running) > 1 {
		return device.ErrMasksNotDue
	}
	g.masksDue = false
	for _, c := range g.cards {
		c.parts <- part{step: g.running[0], sampling: true}
	}
	return nil
}

func (g *group) Collect(ctx context.Context) ([]device.Result, error) {
	if len(g.running) == 0 {
		return nil, errors.New("no step is running")
	}
	if g.masksDue && len(g.running) == 1 {
		return nil, device.ErrMasksDue
	}
	s := g.running[0]
	if err := g.await(ctx, s.finished, "a step"); err != nil {
		g.failed = true
		return nil, err
	}
	g.running = slices.Delete(g.running, 0, 1)
	c := g.cards[0]
	pinned := c.mailboxes[s.turn].results
	g.results.read(s.batch.Outputs, pinned)
	g.results.readVectors(pinned[c.vectorsOffset():], c.pooledWidth())
	return g.results.all, nil
}

// pollEvery is how often NCCL is asked for failures while its work is awaited.
const pollEvery = 100 * time.Millisecond

// await waits for every card to finish something, and names the cards that fail or don't.
func (g *group) await(ctx context.Context, finished <-chan outcome, what string) error {
	var poll <-chan time.Time
	if g.cards[0].allReducer != nil {
		poll = time.Tick(pollEvery)
	}
	for waiting := slices.Clone(g.cards); len(waiting) > 0; {
		select {
		case done := <-finished:
			if done.err != nil {
				return done.card.annotate(done.err)
			}
			waiting = slices.DeleteFunc(waiting, func(c *card) bool { return c == done.card })
		case <-poll:
			for _, c := range g.cards {
				if err := c.allReducer.err(); err != nil {
					return c.annotate(err)
				}
			}
		case <-ctx.Done():
			var names []string
			for _, c := range waiting {
				names = append(names, c.String())
			}
			return fmt.Errorf("%s didn't finish %s: %w", strings.Join(names, " and "), what, context.Cause(ctx))
		}
	}
	return nil
}

// abort frees the cards that are waiting for another on the host.
func (g *group) abort(cause error) {
	for _, meeting := range []*collective.Group{g.barrier, g.host} {
		if meeting != nil {
			meeting.Abort(cause)
		}
	}
}

// Close frees everything, unless a step failed. Then a card may be waiting for
// a peer that will never come, and only the process's exit is sure to end that.
func (g *group) Close() error {
	for _, c := range g.cards {
		if c.parts != nil {
			close(c.parts)
		}
	}
	if g.failed {
		g.abort(errClosed)
		g.cards = nil
		return nil
	}
	// Steps in flight run to their end, or all to their logits, since a card that stopped short would leave
	// the others in a collective. But another machine may have gone already.
	timer := stall.AfterFunc(abortGrace, func() { g.abort(errClosed) })
	g.background.Wait()
	timer.Stop()
	err := g.eachCard((*card).close)
	g.cards = nil
	return err
}
