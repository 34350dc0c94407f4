package cuda

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// realNVRTC gives the NVRTC to test with. One process can't compile with two versions
// safely, so make test runs these tests once for each.
func realNVRTC(t *testing.T) nvidia.Library {
	path := os.Getenv("HOTSEAT_TEST_NVRTC")
	if path == "" {
		t.Skip("HOTSEAT_TEST_NVRTC doesn't name a libnvrtc to compile the kernels with")
	}
	path, _ = filepath.Abs(path)
	const anyDriver = 99000
	found := nvidia.Find(environ.Env{Vars: []string{nvidia.LibraryPath + "=" + filepath.Dir(path)}}, anyDriver, nil).NVRTC
	if filepath.Dir(found.Path) != filepath.Dir(path) {
		t.Fatalf("%s can't be loaded: %+v", path, found)
	}
	return found
}

// Each kernel compiles without a warning for each kind of card, and fits the shared memory
// that the card gives a block. For a card that it doesn't know, NVRTC makes PTX.
func TestKernelsCompile(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
	nvrtc, err := compiler.nvrtc()
	if err != nil {
		t.Fatal(err)
	}
	staticShared := regexp.MustCompile(`(\d+) bytes smem`)
	sharedKiB := map[int]int{80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99} // From the CUDA programming guide.
	for _, c := range []struct {
		arch     int
		dtype    dtype.Type
		headDim  int
		fp8Cache bool
	}{
		{120, dtype.BFloat16, 256, false},
		{100, dtype.Float16, 128, false},
		{90, dtype.BFloat16, 128, false},
		{90, dtype.Float16, 64, false},
		{89, dtype.Float16, 96, false},
		{86, dtype.BFloat16, 256, false},
		{80, dtype.BFloat16, 80, false},
		{80, dtype.Float16, 16, false},
		{120, dtype.BFloat16, 256, true},
		{90, dtype.BFloat16, 128, true},
		{90, dtype.Float16, 64, true},
		{89, dtype.Float16, 80, true},
		{86, dtype.BFloat16, 128, true},
		{80, dtype.BFloat16, 16, true},
	} {
		v := compiler.variantFor(c.arch, 0, c.dtype)
		v.headDim, v.fp8Cache = c.headDim, c.fp8Cache
		t.Run(fmt.Sprintf("%d%s/%s/%d/fp8-cache=%t", c.arch, v.options()[0], v.dtype, v.headDim, v.fp8Cache), func(t *testing.T) {
			t.Parallel()
			modules := new(attentionKernels).modules(v)
			if !v.fp8Cache {
				modules = slices.Concat(modules, new(kernels).modules(v), []module{{file: "limits.cu"}})
			}
			for _, m := range modules {
				source := readSources(m.file)[0]
				_, log, err := nvrtc.Compile(source, readSources("*.cuh"), append(v.options(), "--ptxas-options=-v"))
				if err != nil {
					t.Error(err)
					continue
				}
				if regexp.MustCompile(`(?i)warning|performance loss`).MatchString(log) {
					t.Errorf("%s: %s", source.Name, log)
				}
				t.Log(log)
				shared := 0
				for _, match := range staticShared.FindAllStringSubmatch(log, -1) {
					bytes, _ := strconv.Atoi(match[1])
					shared = max(shared, bytes)
				}
				if shared += m.sharedBytes; shared > sharedKiB[c.arch]<<10 {
					t.Errorf("%s needs %d bytes of shared memory", source.Name, shared)
				}
			}
		})
	}
}

func TestCacheSkipsDamagedFiles(t *testing.T) {
	c := newCompiler(nvidia.Library{}, t.TempDir())
	c.keep("k", []byte("an image"))
	if got := c.recall("k"); string(got) != "an image" {
		t.Fatalf("recalled %q", got)
	}
	path := filepath.Join(c.cacheDir, "kernels", "k")
	for _, size := range []int64{35, 32, 0} {
		if err := os.Truncate(path, size); err != nil {
			t.Fatal(err)
		}
		if got := c.recall("k"); got != nil {
			t.Errorf("recalled %q from the first %d bytes", got, size)
		}
	}
}
