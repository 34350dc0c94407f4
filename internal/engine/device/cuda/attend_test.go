package cuda

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/layout"
)

func attentionModules(v variant) []module {
	return slices.Concat(new(rotaryKernels).modules(v), new(attentionKernels).modules(v))
}

// These have the widest heads on the cards with the least shared memory, and each of Hopper's own kernels.
func TestAttentionVariantKernelsCompile(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
	for _, c := range []struct {
		arch     int
		dtype    dtype.Type
		headDim  int
		fp8Cache bool
		variant  layout.Variant
	}{
		{120, dtype.BFloat16, 512, true, layout.ExtendedAttention},
		{90, dtype.BFloat16, 512, false, layout.ExtendedAttention},
		{90, dtype.BFloat16, 256, false, layout.CappedAttention},
		{90, dtype.Float16, 128, false, layout.CappedAttention},
		{90, dtype.BFloat16, 64, false, layout.ExtendedAttention},
		{86, dtype.BFloat16, 256, false, layout.ExtendedAttention},
		{80, dtype.Float16, 320, false, layout.CappedAttention},
	} {
		v := compiler.variantFor(c.arch, 0, c.dtype).attending(c.headDim, c.fp8Cache, c.variant)
		t.Run(fmt.Sprintf("%d/%s/%d/fp8-cache=%t", c.arch, v.dtype, v.headDim, v.fp8Cache), func(t *testing.T) {
			t.Parallel()
			for _, m := range attentionModules(v) {
				checkCompiles(t, compiler, v, m, c.arch)
			}
		})
	}
}

// The assembler reports a block's shared memory, by which the host decides how many tasks fill a card.
func TestDecodeKernelsCompileToTheSharedMemoryCounted(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
	nvrtc, err := compiler.nvrtc()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []layout.Cache{{HeadDim: 64}, {HeadDim: 512}, {HeadDim: 384, FP8: true}} {
		v := compiler.variantFor(80, 0, dtype.BFloat16).attending(c.HeadDim, c.FP8, layout.ExtendedAttention)
		_, log, err := nvrtc.Compile(readSources("decode.cu")[0], readSources("*.cuh"), append(v.options(), "--ptxas-options=-v"))
		if want := fmt.Sprintf(" %d bytes smem", attentionShapeOf(c.HeadDim, c.FP8).decodeBytes()); err != nil || !strings.Contains(log, want) {
			t.Errorf("heads of %d: want%s, got %v\n%s", c.HeadDim, want, err, log)
		}
	}
}

func TestPoolingKernelsCompile(t *testing.T) {
	compiler := newCompiler(realNVRTC(t), "")
	for _, c := range []struct{ arch, headDim int }{{120, 64}, {90, 64}, {90, 32}, {80, 32}} {
		v := compiler.variantFor(c.arch, 0, dtype.Float16)
		v.twoWay = true
		v = v.attending(c.headDim, false, layout.BasicAttention)
		t.Run(fmt.Sprintf("%d/%d", c.arch, c.headDim), func(t *testing.T) {
			t.Parallel()
			// Of the attention kernels, only prefill differs in an encoder.
			checkCompiles(t, compiler, v, new(attentionKernels).modules(v)[1], c.arch)
			checkCompiles(t, compiler, v, new(poolKernels).modules(v)[0], c.arch)
		})
	}
}
