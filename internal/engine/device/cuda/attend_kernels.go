package cuda

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// Shapes that the attention kernels fix and their launches must match.
const (
	rotateThreads = 256
	rotateRuns    = 3
	decodeHeads   = 16
	prefillWarps  = 4
	mergeThreads  = 512
	longThreads   = 12 * warp
	longRows      = 128
	longShared    = (longRows+3*2*128)*128*narrowBytes + 96 // Queries, three spans of keys and values, and barriers.

	residentPrefills = 2 // How many blocks of prefill a multiprocessor's registers hold.
)

// attentionShape is the sizes that flash.cuh and prefill.cuh derive from a head's, under the same names.
type attentionShape struct {
	slices, slice     int
	peers, span, rows int // Of a block of prefill.
	pageBytes         int // A StagedPage.
	fp8               bool
}

func attentionShapeOf(headDim int, fp8Cache bool) attentionShape {
	s := attentionShape{slices: layout.HeadSlices(headDim), fp8: fp8Cache}
	s.slice, s.peers = headDim/s.slices, prefillWarps/s.slices
	if s.span, s.rows = s.peers*layout.BlockSize, s.peers*16; s.slice <= 128 {
		s.rows *= 2
	}
	if s.pageBytes = 2 * layout.BlockSize * (s.slice + 8) * narrowBytes; fp8Cache {
		s.pageBytes = 2 * layout.BlockSize * (s.slice/16 | 1) * 16
	}
	return s
}

// decodeBytes is the shared memory of a block of decode.
func (s attentionShape) decodeBytes() int {
	const stages, scoresBytes = 2, 16 * layout.BlockSize * 4
	switch {
	case s.slices == 1:
		return stages * s.pageBytes
	case s.fp8:
		return s.slices * (stages*s.pageBytes + scoresBytes)
	}
	return s.slices * (s.pageBytes + scoresBytes)
}

// residentDecodes is how many blocks of decode a multiprocessor holds.
func residentDecodes(c layout.Cache, gpu nvidia.GPU) int {
	const overhead = 1 << 10
	return sharedBytes(gpu) / (attentionShapeOf(c.HeadDim, c.FP8).decodeBytes() + overhead)
}

// attentionKernels is the kernels that attend to one kind of cache.
type attentionKernels struct {
	prefill, decode, merge *nvidia.Kernel
	prefillLong            *nvidia.Kernel // Only if the variant hasLongPrefill.
}

// modules lists the files that a variant uses.
func (k *attentionKernels) modules(v variant) []module {
	s := attentionShapeOf(v.headDim, v.fp8Cache)
	prefill := module{"prefill.cu", s.slices * (s.rows + 2*s.span) * (s.slice + 8) * narrowBytes, named{"prefill": &k.prefill}}
	switch {
	case v.hopper() && v.headDim == 256:
		prefill.file, prefill.sharedBytes = "hopper_prefill_256.cu", (s.rows+2*s.span)*v.headDim*narrowBytes
	case v.hopper() && (v.headDim == 64 || v.headDim == 128):
		prefill.file, prefill.sharedBytes = "hopper_prefill.cu", (s.rows+4*s.span)*v.headDim*narrowBytes
	}
	if v.fp8Cache { // The padding of the pages that decodeOrPick stages may need a little more.
		stages := 2 * s.rows / s.span
		prefill.sharedBytes = max(prefill.sharedBytes, prefillWarps*stages*s.pageBytes)
	}
	modules := []module{{"decode.cu", 0, named{"decode": &k.decode, "merge": &k.merge}}, prefill}
	if v.hasLongPrefill() {
		modules = append(modules, module{"hopper_prefill_long.cu", longShared, named{"prefillLong": &k.prefillLong}})
	}
	return modules
}

// hasLongPrefill reports whether hopper_prefill_long.cu can serve the variant.
func (v variant) hasLongPrefill() bool {
	return v.hopper() && v.headDim == 128 && !v.fp8Cache && !v.twoWay
}

// rotaryKernels is the kernels that come before those.
type rotaryKernels struct {
	angles, rotate *nvidia.Kernel
}

func (k *rotaryKernels) modules(variant) []module {
	return []module{{"rotary.cu", 0, named{"angles": &k.angles, "rotate": &k.rotate}}}
}

// attending gives the variant that compiles the kernels of attention.
func (v variant) attending(headDim int, fp8Cache bool, kind layout.Variant) variant {
	v.headDim, v.fp8Cache, v.extended = headDim, fp8Cache, kind >= layout.ExtendedAttention
	v.defines = fmt.Sprintf("EXTENDED=%t CAPPED=%t TWO_WAY=%t", v.extended, kind >= layout.CappedAttention, v.twoWay)
	return v
}
