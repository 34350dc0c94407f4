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
	"github.com/hotseat/hotseat/internal/nvidia"
)

// nvrtcPath gives the NVRTC to test with. One process can't load two versions
// safely, so make test runs these tests once for each.
func nvrtcPath(t *testing.T) string {
	path := os.Getenv("HOTSEAT_TEST_NVRTC")
	if path == "" {
		t.Skip("HOTSEAT_TEST_NVRTC doesn't name a libnvrtc to compile the kernels with")
	}
	return path
}

// Each kernel compiles without a warning for each supported card. Before Hopper,
// all fit the 99 KiB of shared memory that the smallest card gives a block.
func TestKernelsCompile(t *testing.T) {
	nvrtc, err := nvidia.OpenCompiler(nvrtcPath(t))
	if err != nil {
		t.Fatal(err)
	}
	staticShared := regexp.MustCompile(`(\d+) bytes smem`)
	for _, v := range []variant{
		{arch: 90, dtype: dtype.BFloat16, headDim: 128},
		{arch: 90, dtype: dtype.Float16, headDim: 64},
		{arch: 86, dtype: dtype.BFloat16, headDim: 256},
		{arch: 86, dtype: dtype.Float16, headDim: 96},
		{arch: 80, dtype: dtype.BFloat16, headDim: 80},
		{arch: 80, dtype: dtype.Float16, headDim: 16},
	} {
		t.Run(fmt.Sprintf("sm_%d/%s/%d", v.arch, v.dtype, v.headDim), func(t *testing.T) {
			t.Parallel()
			for _, m := range slices.Concat(new(kernels).modules(v), new(attentionKernels).modules(v), []module{{file: "limits.cu"}}) {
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
				if shared += m.sharedBytes; shared > map[bool]int{false: 99 << 10, true: 227 << 10}[v.hopper()] {
					t.Errorf("%s needs %d bytes of shared memory", source.Name, shared)
				}
			}
		})
	}
}

func TestCacheSkipsDamagedFiles(t *testing.T) {
	c := newCompiler("", t.TempDir())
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
