package cuda

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/nvidia"
)

//go:embed kernels
var sources embed.FS

// readSources gives the embedded files whose names match.
func readSources(pattern string) []nvidia.Source {
	names, _ := fs.Glob(sources, "kernels/"+pattern)
	files := make([]nvidia.Source, len(names))
	for i, name := range names {
		text, _ := sources.ReadFile(name)
		files[i] = nvidia.Source{Name: path.Base(name), Text: string(text)}
	}
	return files
}

// variant is all that the kernels are specialized for.
type variant struct {
	arch     int
	virtual  bool // PTX, which the driver finishes for a card newer than arch.
	dtype    dtype.Type
	fp8Cores bool // The card's tensor cores take FP8, and this NVRTC knows it.

	// These are for the attention kernels only.
	headDim  int
	fp8Cache bool
	twoWay   bool
	extended bool // As EXTENDED is in defines.

	// These are for the kernels of tiled matrices only.
	format  arch.Format
	experts bool
	tiling  tiling

	// This is for the kernels of Delta layers only.
	delta deltaSizes

	// defines is any more macros that a set of kernels is compiled with, as NAME=VALUE between spaces.
	defines string
}

// hopper reports whether the instructions that only that generation has may be used.
func (v variant) hopper() bool { return v.arch == 90 && !v.virtual }

func (v variant) options() []string {
	target, bfloat16 := fmt.Sprintf("sm_%d", v.arch), 0
	if v.virtual {
		target = fmt.Sprintf("compute_%d", v.arch)
	} else if v.hopper() {
		target += "a"
	}
	if v.dtype == dtype.BFloat16 {
		bfloat16 = 1
	}
	options := []string{
		"-arch=" + target, "-std=c++17", "-default-device",
		fmt.Sprintf("-DBFLOAT16=%d", bfloat16), fmt.Sprintf("-DHEAD_DIM=%d", v.headDim), fmt.Sprintf("-DFP8_CACHE=%t", v.fp8Cache),
	}
	for define := range strings.FieldsSeq(v.defines) {
		options = append(options, "-D"+define)
	}
	return slices.Concat(options, v.quantizedOptions(), v.delta.options())
}

// compiler turns kernel files into images, through a cache on disk. It opens
// NVRTC only on a miss, and is safe for concurrent use.
type compiler struct {
	library  nvidia.Library
	nvrtc    func() (*nvidia.Compiler, error)
	cacheDir string
	flights  singleflight.Group // Cards of one kind share the work.
}

func newCompiler(library nvidia.Library, cacheDir string) *compiler {
	nvrtc := sync.OnceValues(func() (*nvidia.Compiler, error) { return nvidia.OpenCompiler(library.Path) })
	return &compiler{library: library, nvrtc: nvrtc, cacheDir: cacheDir}
}

// variantFor gives the best variant that this NVRTC can make for a card. It is no newer than the limit, unless that is 0.
func (c *compiler) variantFor(capability, limit int, t dtype.Type) variant {
	target := c.library.Target(capability)
	if limit != 0 && limit < target.Arch {
		target = nvidia.Target{Arch: limit, PTX: true}
	}
	v := variant{arch: target.Arch, virtual: target.PTX, dtype: t}
	const ada, adaFP8Since = 89, 12040
	v.fp8Cores = v.hopper() || v.arch >= ada && c.library.Version >= adaFP8Since
	return v
}

// imageName is the name under which a file's image is cached.
func (c *compiler) imageName(source nvidia.Source, v variant) string {
	// NVRTC's version decides which drivers can load the image.
	key := sha256.Sum256(fmt.Append(nil, c.library.Version, v.options(), source, readSources("*.cuh")))
	return fmt.Sprintf("%s-%x", strings.TrimSuffix(source.Name, ".cu"), key[:12])
}

func (c *compiler) image(source nvidia.Source, v variant) ([]byte, error) {
	name := c.imageName(source, v)
	image, err, _ := c.flights.Do(name, func() (any, error) {
		if image := c.recall(name); image != nil {
			return image, nil
		}
		nvrtc, err := c.nvrtc()
		if err != nil {
			return nil, err
		}
		image, _, err := nvrtc.Compile(source, readSources("*.cuh"), v.options())
		if err == nil {
			c.keep(name, image)
		}
		return image, err
	})
	if err != nil {
		return nil, err
	}
	return image.([]byte), nil
}

// A cached file is a digest and then the image. The driver trusts what it is
// given, so a file that is cut short, or being written, must read as a miss.
func (c *compiler) recall(name string) []byte {
	if c.cacheDir == "" {
		return nil
	}
	data, err := os.ReadFile(filepath.Join(c.cacheDir, "kernels", name))
	if err != nil || len(data) <= sha256.Size {
		return nil
	}
	if digest := sha256.Sum256(data[sha256.Size:]); !bytes.HasPrefix(data, digest[:]) {
		return nil
	}
	return data[sha256.Size:]
}

// keep caches an image if it can. If not, the next start only compiles again.
func (c *compiler) keep(name string, image []byte) {
	if dir := filepath.Join(c.cacheDir, "kernels"); c.cacheDir != "" && os.MkdirAll(dir, 0o755) == nil {
		digest := sha256.Sum256(image)
		_ = os.WriteFile(filepath.Join(dir, name), append(digest[:], image...), 0o644)
	}
}
