package cuda

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// Stock is all that a start needs and that doesn't depend on the model: the driver, the libraries, and on each card a
// context, cuBLAS, pinned staging memory and kernels. Each is made once, by whoever first asks for it. A spare process
// asks early, through Warm, so a model that arrives at any moment waits only for what is still missing.
//
// It serves one Open, which may overlap Warm.
type Stock struct {
	host func() (*host, error)

	mu      sync.Mutex
	cards   map[string]*cardStock // Of the primary contexts, by the cards' UUIDs.
	kernels []nvidia.KernelName   // Those that the model has loaded.
}

// host is what all of a process's cards share.
type host struct {
	settings  settings
	driver    *nvidia.Driver
	gpus      []nvidia.GPU
	libraries nvidia.Libraries
	compiler  *compiler
	cuBLAS    func() (*nvidia.CuBLAS, error)
}

// NewStock gives a stock with nothing in it yet.
func NewStock(env environ.Env) *Stock {
	return &Stock{host: sync.OnceValues(func() (*host, error) { return openHost(env) }), cards: map[string]*cardStock{}}
}

func openHost(env environ.Env) (h *host, err error) {
	h = new(host)
	if h.settings, err = readSettings(env); err != nil {
		return nil, err
	}
	if h.driver, h.libraries, err = openDriver(env); err != nil {
		return nil, err
	}
	h.compiler = newCompiler(h.libraries.NVRTC, h.settings.cacheDir)
	h.cuBLAS = sync.OnceValues(func() (*nvidia.CuBLAS, error) { return nvidia.OpenCuBLAS(h.libraries.CuBLAS.Path) })
	h.gpus, err = h.driver.GPUs()
	return h, err
}

// Warm starts to ready these cards, and returns a function that waits until they are. It
// must be called before Open. It loads those of the kernels that the disk's cache has, and compiles none.
func (s *Stock) Warm(cards []string, kernels []nvidia.KernelName) (wait func() error) {
	var all errgroup.Group
	for i, uuid := range cards {
		c := s.card(uuid, false)
		for _, k := range kernels {
			if c.modules[k.Image] == nil {
				c.modules[k.Image] = sync.OnceValue(func() *nvidia.Module { return c.preload(k.Image, kernels) })
			}
		}
		var modules []func() *nvidia.Module // Open takes them out of the map.
		for _, module := range c.modules {
			modules = append(modules, module)
		}
		c.warming.Add(1)
		all.Go(func() error {
			defer c.warming.Done()
			return c.warm(modules, i == 0)
		})
	}
	return all.Wait
}

// Kernels lists those that the model has loaded, which a later process may be told to Warm.
func (s *Stock) Kernels() []nvidia.KernelName {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.kernels)
}

// card gives the stock of a card's primary context, or else that of a new private one.
func (s *Stock) card(uuid string, private bool) *cardStock {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.cards[uuid]; c != nil && !private {
		return c
	}
	c := &cardStock{Stock: s, modules: map[string]func() *nvidia.Module{}}
	c.context = sync.OnceValues(func() (*nvidia.Context, error) { return c.openContext(uuid, private) })
	c.multiplier = sync.OnceValues(c.newMultiplier)
	for i := range c.stages {
		c.stages[i] = sync.OnceValues(c.pinStages)
	}
	if !private {
		s.cards[uuid] = c
	}
	return c
}

// cardStock is one context's part of a Stock. Its functions may be called only outside the context's Do.
type cardStock struct {
	*Stock
	context    func() (*nvidia.Context, error)
	multiplier func() (*nvidia.Multiplier, error)
	modules    map[string]func() *nvidia.Module // Those that Warm loads, by image, until they are taken. Stock.mu guards it.

	stages      [device.MaxUploaders]func() ([]byte, error) // A pair for each uploader.
	stagesTaken atomic.Int32

	warming sync.WaitGroup
}

func (c *cardStock) openContext(uuid string, private bool) (*nvidia.Context, error) {
	h, err := c.host()
	if err != nil {
		return nil, err
	}
	found := slices.IndexFunc(h.gpus, func(gpu nvidia.GPU) bool { return gpu.Is(uuid) })
	if found < 0 {
		return nil, errors.New(uuid + " isn't among the GPUs that the driver shows")
	}
	return h.gpus[found].Context(private)
}

// do runs f with the card's context current.
func (c *cardStock) do(f func(*nvidia.Context) error) error {
	context, err := c.context()
	if err != nil {
		return err
	}
	return context.Do(func() error { return f(context) })
}

// warm makes everything in the order in which a start needs it. One card pins the staging memory for all.
func (c *cardStock) warm(modules []func() *nvidia.Module, pins bool) error {
	var all errgroup.Group
	all.Go(c.warmCuBLAS)
	all.Go(func() error {
		for i := 0; pins && i < len(c.stages); i++ {
			if _, err := c.stages[i](); err != nil {
				return err
			}
		}
		for _, module := range modules {
			module()
		}
		return nil
	})
	return all.Wait()
}

func (c *cardStock) pinStages() (pinned []byte, err error) {
	err = c.do(func(context *nvidia.Context) error {
		pinned, err = context.Pin(2 * device.StageBytes)
		return err
	})
	return pinned, err
}

// takeStages gives an uploader its pinned memory.
func (c *cardStock) takeStages() ([]byte, error) {
	if i := int(c.stagesTaken.Add(1)) - 1; i < len(c.stages) {
		return c.stages[i]()
	}
	return c.pinStages()
}

func (c *cardStock) newMultiplier() (m *nvidia.Multiplier, err error) {
	h, err := c.host()
	if err != nil {
		return nil, err
	}
	library, err := h.cuBLAS()
	if err != nil {
		return nil, err
	}
	err = c.do(func(*nvidia.Context) error {
		m, err = library.Multiplier()
		return err
	})
	return m, err
}

// warmCuBLAS runs a first product of each dtype. A second hold on the context owns their memory, and frees it as it closes.
func (c *cardStock) warmCuBLAS() error {
	m, err := c.multiplier()
	if err != nil {
		return err
	}
	context, err := c.context()
	if err != nil {
		return err
	}
	borrowed, err := context.GPU().Context(false)
	if err != nil {
		return err
	}
	err = context.Do(func() error {
		at, err := borrowed.Alloc(nvidia.WorkspaceBytes + 2*layout.WarmUpSide*layout.WarmUpSide*narrowBytes)
		if err != nil {
			return err
		}
		m.SetWorkspace(at)
		return firstProducts(context, m, at.Plus(nvidia.WorkspaceBytes), dtype.BFloat16, dtype.Float16)
	})
	return errors.Join(err, borrowed.Close())
}

// preload loads a cached image and those of the kernels that are in it. It gives nil
// if it can't, and a model that needs the image then meets the failure itself.
func (c *cardStock) preload(name string, kernels []nvidia.KernelName) (module *nvidia.Module) {
	h, err := c.host()
	if err != nil {
		return nil
	}
	image := h.compiler.recall(name)
	if image == nil {
		return nil
	}
	err = c.do(func(context *nvidia.Context) error {
		module, err = context.Load(image)
		for _, k := range kernels {
			if k.Image == name && err == nil {
				_, err = module.Kernel(k.Name, 0) // The driver loads a kernel only when it is asked for.
			}
		}
		return err
	})
	if err != nil {
		return nil
	}
	return module
}

// takeModule notes that the model needs a module's kernels, and gives the module if Warm has it.
func (c *cardStock) takeModule(image string, m module) *nvidia.Module {
	c.mu.Lock()
	for name := range m.kernels {
		if k := (nvidia.KernelName{Image: image, Name: name}); !slices.Contains(c.kernels, k) {
			c.kernels = append(c.kernels, k)
		}
	}
	preloaded := c.modules[image]
	delete(c.modules, image)
	c.mu.Unlock()
	if preloaded == nil {
		return nil
	}
	return preloaded()
}
