package cuda

import (
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// Shapes that the attention kernels fix and their launches must match.
const (
	rotateThreads = 256
	rotateRuns    = 3
	decodeHeads   = 16
	prefillWarps  = 4
	prefillSpan   = 64
	mergeThreads  = 512
)

// residentDecodes is how many blocks of decode a multiprocessor holds.
func residentDecodes(c layout.Cache, gpu nvidia.GPU) int {
	const stages, overhead = 2, 1 << 10
	return sharedBytes(gpu) / (stages*stagedPageBytes(c) + overhead)
}

// stagedPageBytes is the size of decode.cuh's StagedPage.
func stagedPageBytes(c layout.Cache) int {
	if c.FP8 {
		return 2 * layout.BlockSize * (c.HeadDim/16 | 1) * 16
	}
	return 2 * layout.BlockSize * (c.HeadDim + 8) * narrowBytes
}

// prefillRows is how many query rows a block of prefill takes.
func prefillRows(headDim int) int {
	if headDim <= 128 {
		return 128
	}
	return 64
}

// attentionKernels is the kernels that are compiled for one head size.
type attentionKernels struct {
	angles, rotate, prefill, decode, merge *nvidia.Kernel
}

// modules lists the files that a variant uses.
func (k *attentionKernels) modules(v variant) []module {
	prefill := module{"prefill.cu", (prefillRows(v.headDim) + 2*prefillSpan) * (v.headDim + 8) * narrowBytes, named{"prefill": &k.prefill}}
	if v.hopper() && (v.headDim == 64 || v.headDim == 128) {
		prefill.file, prefill.sharedBytes = "hopper_prefill.cu", (prefillRows(v.headDim)+4*prefillSpan)*v.headDim*narrowBytes
	}
	if v.fp8Cache { // The padding of the pages that decodeOrPick stages may need a little more.
		stages := 2 * prefillRows(v.headDim) / prefillSpan
		prefill.sharedBytes = max(prefill.sharedBytes, prefillWarps*stages*stagedPageBytes(layout.Cache{HeadDim: v.headDim, FP8: true}))
	}
	return []module{
		{"rotary.cu", 0, named{"angles": &k.angles, "rotate": &k.rotate}},
		{"decode.cu", 0, named{"decode": &k.decode, "merge": &k.merge}},
		prefill,
	}
}

// kernelsFor gives the attention kernels of a head size.
func (c *card) kernelsFor(headDim int) *attentionKernels {
	v := c.variant
	v.headDim, v.fp8Cache = headDim, c.group.config.Plan.FP8Cache
	return kernelsOf[attentionKernels](c, v)
}
