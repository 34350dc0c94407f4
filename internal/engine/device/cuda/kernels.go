package cuda

import (
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// Shapes that the kernels fix and their launches must match.
const (
	warp          = 32
	skinnyRows    = 8 // The most rows that skinny multiplies.
	skinnyWarps   = 8
	sampleThreads = 1024
	swigluThreads = 9 * warp
	swigluTile    = 128
	swigluShared  = (4*3*swigluTile*64+swigluTile*(swigluTile+8))*narrowBytes + 64
)

// sharedBytes is how much of a multiprocessor's L1 is to be shared memory. Kernels overlap
// only if they agree on it. This much holds enough of decode's blocks to keep memory busy,
// and leaves skinny room for its loads in flight.
func sharedBytes(gpu nvidia.GPU) int { return min(100<<10, gpu.SharedBytes) }

// sharedPercent is sharedBytes as the driver takes it: a share of the most that the
// card allows, which it rounds up to a size that the card has.
func sharedPercent(gpu nvidia.GPU) int { return 100 * sharedBytes(gpu) / max(gpu.SharedBytes, 1) }

// kernels is the kernels that serve every model of one dtype.
type kernels struct {
	embed, addPositions, copyOutputs   *nvidia.Kernel
	rescale, sumTerms                  *nvidia.Kernel
	addNorm, addScaledNorm             *nvidia.Kernel
	normalize, roundToFP8              *nvidia.Kernel
	measureSections, normalizeSections *nvidia.Kernel
	modulate                           *nvidia.Kernel
	skinny, finish                     *nvidia.Kernel
	swiglu                             *nvidia.Kernel // Only on Hopper.
	bestOfShare, packShare, commit     *nvidia.Kernel
	setHistory, sample, sampleMasked   *nvidia.Kernel
	sampleInMode                       *nvidia.Kernel // Only with a LogprobsMode other than the default.
}

// module is a file of kernels, and where each is kept once it is loaded.
type module struct {
	file        string
	sharedBytes int // The dynamic shared memory of each.
	kernels     named
}

type named = map[string]**nvidia.Kernel

// modules lists the files that a variant uses.
func (k *kernels) modules(v variant) []module {
	modules := []module{
		{"rows.cu", 0, named{
			"embed": &k.embed, "addPositions": &k.addPositions, "copyOutputs": &k.copyOutputs,
			"rescale": &k.rescale, "sumTerms": &k.sumTerms,
		}},
		{"norms.cu", 0, named{"addNorm": &k.addNorm, "addScaledNorm": &k.addScaledNorm, "normalize": &k.normalize, "roundToFP8": &k.roundToFP8}},
		{"sections.cu", 0, named{"measureSections": &k.measureSections, "normalizeSections": &k.normalizeSections, "modulate": &k.modulate}},
		{"linear.cu", 0, named{"skinny": &k.skinny, "finish": &k.finish}},
		{"sample.cu", 0, named{
			"setHistory": &k.setHistory, "sample": &k.sample, "bestOfShare": &k.bestOfShare, "packShare": &k.packShare, "commit": &k.commit,
		}},
		{"sample_masked.cu", 0, named{"sampleMasked": &k.sampleMasked}},
	}
	if v.hopper() {
		modules = append(modules, module{"hopper_swiglu.cu", swigluShared, named{"swiglu": &k.swiglu}})
	}
	return modules
}

// modeModule gives the file that samples in a mode of logprobs other than the default, and its variant.
func (k *kernels) modeModule(v variant, mode device.LogprobsMode) (variant, module) {
	v.defines = fmt.Sprintf("PROCESSED=%t LOGITS=%t", mode.Processed, mode.Logits)
	return v, module{"sample_mode.cu", 0, named{"sampleInMode": &k.sampleInMode}}
}

// load compiles or recalls the files, side by side, and loads them unless Warm has.
func (c *cardStock) load(v variant, modules ...module) error {
	var all errgroup.Group
	for _, m := range modules {
		all.Go(func() error {
			loaded, err := c.loadModule(v, m)
			if err != nil {
				return err
			}
			return c.do(func(context *nvidia.Context) (err error) {
				for name, kernel := range m.kernels {
					if err == nil {
						*kernel, err = loaded.Kernel(name, m.sharedBytes)
					}
					if err == nil && m.sharedBytes == 0 {
						err = loaded.PreferShared(*kernel, sharedPercent(context.GPU()))
					}
				}
				return err
			})
		})
	}
	return all.Wait()
}

func (c *cardStock) loadModule(v variant, m module) (*nvidia.Module, error) {
	h, err := c.host()
	if err != nil {
		return nil, err
	}
	source := readSources(m.file)[0]
	loaded := c.takeModule(h.compiler.imageName(source, v), m)
	if loaded != nil {
		return loaded, nil
	}
	image, err := h.compiler.image(source, v)
	if err != nil {
		return nil, err
	}
	err = c.do(func(context *nvidia.Context) error {
		loaded, err = context.Load(image)
		return err
	})
	return loaded, err
}
