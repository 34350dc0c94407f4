package cuda

import (
	"errors"
	"fmt"
	"reflect"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// card is one context on a GPU, and the ranks that take turns on its stream.
// Once steps begin, all that changes here belongs to the goroutine that queues them.
type card struct {
	group *group
	index int
	gpu   nvidia.GPU
	stock *cardStock
	ranks []*rank

	context    *nvidia.Context
	stream     *nvidia.Stream
	allReducer allReducer // Nil if there is no other card.

	memory     arena
	resizables []resizable // The KV cache, if it isn't in the arena.
	tiled      []*matrix   // To be arranged once they are uploaded.
	scratch    [layout.Regions]nvidia.Region
	zeroed     *nvidia.Event // Follows the clearing of the latest allocation.

	// Kernels and cuBLAS load in the background, and may be used once loading.Wait has returned.
	loading errgroup.Group
	variant variant
	overlap bool // Whether kernels may start early. See awaitInputs in common.cuh.
	kernels
	pool       *poolKernels      // Nil unless the model pools.
	drafts     *draftKernels     // Nil without speculation.
	predicting *predictorKernels // Nil unless the ranks have a predictor.
	sets       map[setKey]any
	byFormat   map[variant]*formatKernels
	inRows     *formatKernels // For ordinary 16-bit matrices, on Hopper.
	multiplier *nvidia.Multiplier

	skinnyInput    nvidia.Address // What the latest kernel reads, if it is a skinny product.
	lastMultiplied *matrix        // For noteProduct.

	queue
}

func (c *card) String() string {
	first, last := c.ranks[0], c.ranks[len(c.ranks)-1]
	if start := c.group.config.Local.Start; first != last {
		return fmt.Sprintf("ranks %d to %d (%s to %s)", start+first.index, start+last.index, first.Plan.Device.Name, last.Plan.Device.Name)
	}
	return fmt.Sprintf("rank %d (%s)", c.group.config.Local.Start+first.index, first.Plan.Device.Name)
}

// annotate names the card in an error.
func (c *card) annotate(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", c, err)
	}
	return nil
}

// open makes the context and takes the card's memory, while its kernels and cuBLAS start to load.
func (c *card) open(driverVersion int) (err error) {
	if c.context, err = c.stock.context(); err != nil {
		return err
	}
	c.variant = c.group.compiler.variantFor(c.gpu.Arch, c.group.settings.arch, c.group.config.Plan.DType)
	const graphsOverlapSince = 12030
	c.overlap = c.variant.arch >= 90 && driverVersion >= graphsOverlapSince
	c.sets = map[setKey]any{}
	c.byFormat = map[variant]*formatKernels{}
	c.startLoading(c.variant, c.modules(c.variant))
	if mode := c.group.config.Logprobs; mode.Processed || mode.Logits {
		v, m := c.modeModule(c.variant, mode)
		c.startLoading(v, []module{m})
	}
	if c.group.config.Plan.MaxGuesses > 0 {
		c.drafts = kernelsOf[draftKernels](c, c.variant)
	}
	if c.pooledWidth() > 0 {
		c.pool = kernelsOf[poolKernels](c, c.variant)
	}

	if err := c.context.Do(c.allocate); err != nil {
		return err
	}
	c.loading.Go(c.startCuBLAS)
	c.loading.Go(func() error { return c.context.Do(c.allocMasks) })
	return nil
}

func (c *card) allocate() (err error) {
	if c.stream, err = c.context.Stream(); err != nil {
		return err
	}
	if c.zeroed, err = c.context.Event(false); err != nil {
		return err
	}
	for _, alloc := range []func() error{c.allocArena, c.allocMailboxes, c.allocScratch} {
		if err := alloc(); err != nil {
			return err
		}
	}
	return c.stream.Wait()
}

func (c *card) startLoading(v variant, modules []module) {
	c.loading.Go(func() error { return c.stock.load(v, modules...) })
}

// kernelSet is a pointer to a struct of kernels that are compiled for some sizes.
type kernelSet[K any] interface {
	*K
	modules(variant) []module
}

// setKey tells a card's kernel sets apart.
type setKey struct {
	kind reflect.Type
	variant
}

// kernelsOf gives a card's kernels of one kind and variant, and starts to load them if they are new.
func kernelsOf[K any, P kernelSet[K]](c *card, v variant) P {
	key := setKey{reflect.TypeFor[K](), v}
	if c.sets[key] == nil {
		k := P(new(K))
		c.sets[key] = k
		c.startLoading(v, k.modules(v))
	}
	return c.sets[key].(P)
}

func (c *card) close() error {
	if c.context == nil {
		return nil
	}
	_ = c.loading.Wait() // Start has reported its failure, if it was called.
	err := c.context.Do(func() (err error) {
		if c.stream != nil {
			_ = c.stream.Wait() // The stream remembers its failure.
		}
		if c.maskStream != nil {
			_ = c.maskStream.Wait()
		}
		for _, graph := range c.graphs {
			c.stream.Discard(graph)
		}
		if c.allReducer != nil {
			err = c.allReducer.close()
		}
		if c.multiplier != nil {
			err = errors.Join(err, c.multiplier.Close())
		}
		return err
	})
	return errors.Join(err, c.context.Close())
}
