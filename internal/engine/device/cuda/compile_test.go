package cuda

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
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

// sharedKiB is the most shared memory that a card gives a block, from the CUDA programming guide. A multiprocessor has one more.
var sharedKiB = map[int]int{80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}

// Each kernel compiles for each kind of card. For a card that it doesn't know, NVRTC makes PTX.
func TestKernelsCompile(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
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
		v := compiler.variantFor(c.arch, 0, c.dtype).attending(c.headDim, c.fp8Cache, layout.BasicAttention)
		t.Run(fmt.Sprintf("%d%s/%s/%d/fp8-cache=%t", c.arch, v.options()[0], v.dtype, v.headDim, v.fp8Cache), func(t *testing.T) {
			t.Parallel()
			modules := attentionModules(v)
			if !v.fp8Cache {
				modules = slices.Concat(modules, new(kernels).modules(v), []module{{file: "limits.cu"}})
			}
			for _, m := range modules {
				checkCompiles(t, compiler, v, m, c.arch)
			}
		})
	}
}

func TestLogprobsModeKernelsCompile(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
	for arch, mode := range map[int]device.LogprobsMode{80: {Logits: true}, 120: {Processed: true}} {
		t.Run(fmt.Sprint(arch), func(t *testing.T) {
			t.Parallel()
			v, m := new(kernels).modeModule(compiler.variantFor(arch, 0, dtype.BFloat16), mode)
			checkCompiles(t, compiler, v, m, arch)
		})
	}
}

func TestQuantizedKernelsCompile(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
	fp8Blocks := arch.Format{Values: arch.E4M3, Group: 128, Scales: arch.Float32, FP8Inputs: true}
	for _, c := range []struct {
		arch   int
		dtype  dtype.Type
		format arch.Format
	}{
		{120, dtype.BFloat16, arch.Format{Values: arch.E2M1, Group: 16, Scales: arch.E4M3, RowScales: true}},
		{100, dtype.BFloat16, arch.Format{Values: arch.E4M3, RowScales: true, FP8Inputs: true}},
		{90, dtype.BFloat16, arch.Format{Values: arch.E4M3, RowScales: true, FP8Inputs: true}},
		{90, dtype.Float16, fp8Blocks},
		{90, dtype.BFloat16, arch.Format{}},
		{90, dtype.Float16, arch.Format{Values: arch.Uint4, Group: 128, Zeros: true}},
		{89, dtype.BFloat16, fp8Blocks},
		{86, dtype.BFloat16, arch.Format{Values: arch.Uint8, Group: 32, Zeros: true}},
		{80, dtype.Float16, arch.Format{Values: arch.E2M1, Group: 32, Scales: arch.E8M0}},
	} {
		v := compiler.variantFor(c.arch, 0, c.dtype)
		v.format = c.format
		t.Run(fmt.Sprintf("%d/%s/%v", c.arch, v.dtype, c.format), func(t *testing.T) {
			t.Parallel()
			for v, m := range new(formatKernels).modules(v, (sharedKiB[c.arch]+1)<<10) {
				checkCompiles(t, compiler, v, m, c.arch)
			}
		})
	}
}

func TestExpertKernelsCompile(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
	for _, c := range []struct {
		arch   int
		dtype  dtype.Type
		format arch.Format
	}{
		{120, dtype.Float16, arch.Format{}},
		{90, dtype.BFloat16, arch.Format{}},
		{90, dtype.BFloat16, arch.Format{Values: arch.E2M1, Group: 32, Scales: arch.E8M0}},
		{90, dtype.BFloat16, arch.Format{Values: arch.E4M3, Group: 128, Scales: arch.Float32, FP8Inputs: true}},
		{80, dtype.Float16, arch.Format{Values: arch.Uint4, Group: 32, Zeros: true}},
	} {
		v := compiler.variantFor(c.arch, 0, c.dtype)
		v.format, v.experts = c.format, true
		t.Run(fmt.Sprintf("%d/%s/%v", c.arch, v.dtype, c.format), func(t *testing.T) {
			t.Parallel()
			checkCompiles(t, compiler, v, new(expertKernels).modules(v)[0], c.arch)
			for v, m := range new(formatKernels).modules(v, (sharedKiB[c.arch]+1)<<10) {
				checkCompiles(t, compiler, v, m, c.arch)
			}
		})
	}
}

func TestDeltaKernelsCompile(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
	qwen := deltaSizes{keyDim: 128, valueDim: 128, taps: 4}
	for _, c := range []struct {
		arch  int
		dtype dtype.Type
		sizes deltaSizes
	}{
		{120, dtype.BFloat16, qwen},
		{100, dtype.Float16, deltaSizes{keyDim: 48, valueDim: 80, taps: 1}},
		{90, dtype.BFloat16, qwen},
		{86, dtype.BFloat16, deltaSizes{keyDim: 128, valueDim: 16, taps: 8}},
		{80, dtype.Float16, qwen},
	} {
		v := compiler.variantFor(c.arch, 0, c.dtype)
		v.delta = c.sizes
		t.Run(fmt.Sprintf("%d/%s/%v", c.arch, v.dtype, c.sizes), func(t *testing.T) {
			t.Parallel()
			for _, m := range slices.Concat(new(deltaKernels).modules(v), new(deltaDraftKernels).modules(v), new(draftKernels).modules(v), new(predictorKernels).modules(v)) {
				checkCompiles(t, compiler, v, m, c.arch)
			}
		})
	}
}

// Whether the assembler makes the illegal copy that loads.cuh tells of depends on the head's size.
func TestDecodeKernelsCompileToLegalCopies(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
	for _, headDim := range []int{32, 48, 80, 96, 112, 256} {
		v := compiler.variantFor(90, 0, dtype.BFloat16).attending(headDim, false, layout.BasicAttention)
		for _, v.fp8Cache = range []bool{false, true} {
			checkCompiles(t, compiler, v, module{file: "decode.cu"}, 90)
		}
	}
}

// checkCompiles wants no warning, no more shared memory than the card gives a block, no illegal copy and no overwritten operand.
func checkCompiles(t *testing.T, compiler *compiler, v variant, m module, card int) {
	nvrtc, err := compiler.nvrtc()
	if err != nil {
		t.Fatal(err)
	}
	image, log, err := nvrtc.Compile(readSources(m.file)[0], readSources("*.cuh"), append(v.options(), "--ptxas-options=-v"))
	if err != nil {
		t.Error(err)
		return
	}
	if regexp.MustCompile(`(?i)warning|performance loss`).MatchString(log) {
		t.Errorf("%s: %s", m.file, log)
	}
	t.Log(log)
	shared := 0
	for _, match := range regexp.MustCompile(`(\d+) bytes smem`).FindAllStringSubmatch(log, -1) {
		bytes, _ := strconv.Atoi(match[1])
		shared = max(shared, bytes)
	}
	if shared += m.sharedBytes; shared > sharedKiB[card]<<10 {
		t.Errorf("%s needs %d bytes of shared memory", m.file, shared)
	}
	// A crowded kernel's warps trade registers up to totals that assume this many. With fewer they would wait for ever.
	crowded := m.file == "hopper_prefill_long.cu" || m.file == "hopper_quantized.cu" && v.tiling.tokens*v.tiling.panels*sumSets(v) > 128
	if crowded && !strings.Contains(log, "Used 168 registers") {
		t.Errorf("%s %v doesn't start with 168 registers: %s", m.file, v.options(), log)
	}
	if v.hopper() && hasIllegalCopy(t, image) {
		t.Errorf("%s %v has a copy whose address is partly in a uniform register", m.file, v.options())
	}
	if v.hopper() && strings.HasPrefix(m.file, "hopper_") {
		for _, write := range overwrittenOperands(disassemble(t, image)) {
			t.Errorf("%s %v: %s", m.file, v.options(), write)
		}
	}
}

// sumSets is 2 where a tile's sums are scaled before they join the rest.
func sumSets(v variant) int {
	if v.tiling.fp8Inputs && v.format.Group > 0 {
		return 2
	}
	return 1
}

func hasIllegalCopy(t *testing.T, cubin []byte) bool {
	const instructionBytes, opcodeMask, illegalCopy = 16, 0xfff, 0xdae
	const versionAt = 20
	cubin = slices.Clone(cubin)
	cubin[versionAt] = byte(elf.EV_CURRENT) // NVRTC 12 puts its own version there.
	file, err := elf.NewFile(bytes.NewReader(cubin))
	if err != nil {
		t.Fatal(err)
	}
	for _, section := range file.Sections {
		if section.Flags&elf.SHF_EXECINSTR == 0 {
			continue
		}
		for instruction := range slices.Chunk(cubin[section.Offset:][:section.Size], instructionBytes) {
			if binary.LittleEndian.Uint16(instruction)&opcodeMask == illegalCopy {
				return true
			}
		}
	}
	return false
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

func TestLoRAKernelsCompile(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
	for arch, narrow := range map[int]dtype.Type{80: dtype.Float16, 90: dtype.BFloat16, 120: dtype.BFloat16} {
		t.Run(fmt.Sprint(arch), func(t *testing.T) {
			t.Parallel()
			v := compiler.variantFor(arch, 0, narrow)
			checkCompiles(t, compiler, v, new(loraKernels).modules(v)[0], arch)
		})
	}
}
