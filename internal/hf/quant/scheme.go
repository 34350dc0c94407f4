package quant

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// Scheme is how a checkpoint quantized one linear layer. The zero Scheme is a layer that it left alone.
type Scheme struct {
	container container
	values    arch.Encoding
	block     block // The weights that share a scale.
	zeros     bool  // Each block has a zero point.
	fp8Inputs bool
	static    bool // The inputs' scale was calibrated, and is stored.
	invName   bool // The weights' scale is usually named weight_scale_inv.

	transposed bool // Each tensor is stored as [columns, rows].

	run int // Ranks divide a row into runs of this many weights, or 0 if they can follow its groups.
}

// container is a convention for naming a layer's tensors and for packing their numbers.
type container uint8

const (
	unquantized container = iota // A float weight, which the loader quantizes.
	bytewise                     // A weight of one byte for each value.
	packedCT                     // The weight_packed of compressed-tensors.
	packedModelOpt
	packedBlocks // The blocks and scales of gpt-oss.
	packedAWQ
	packedGPTQ // Its zero points are stored less one.
	packedGPTQv2
)

// block is a rectangle of weights. A side of 0 is the whole side of the matrix.
type block struct{ rows, cols int }

var (
	perTensor  = block{}
	perChannel = block{rows: 1}
)

func perGroup(size int) block { return block{rows: 1, cols: size} }

const (
	leastGroup, greatestGroup = 16, 128 // The range of arch.Format.Group.
	nvfp4Group, mxfp4Group    = 16, 32

	// maxSide bounds a quantized matrix's rows and columns, since the loader holds a few whole ones at a time.
	maxSide = 1 << 20
)

// Quantized reports whether a device will hold the layer quantized.
func (s Scheme) Quantized() bool { return s != Scheme{} }

// Stored reports whether the checkpoint holds the layer quantized.
func (s Scheme) Stored() bool { return s.container != unquantized }

func (s Scheme) nvfp4() bool { return s.values == arch.E2M1 && s.block.cols == nvfp4Group }

// DividedInto gives the scheme for a layer whose rows the ranks divide into runs of so many weights.
// Its format splits a group that would span two of them, and repeats the scale. FP4's groups stay as they are.
func (s Scheme) DividedInto(run int) Scheme {
	s.run = run
	return s
}

// Format gives what devices see of a layer of this size.
func (s Scheme) Format(rows, cols int) (arch.Format, error) {
	f := arch.Format{Values: s.values, Zeros: s.zeros, FP8Inputs: s.fp8Inputs && s.values == arch.E4M3}
	// The loader quantizes a transposed matrix by groups, even if a row is only one.
	switch wholeRow := (s.block.cols == 0 || s.block.cols >= cols) && (s.Stored() || !s.transposed); {
	case !s.Quantized():
		return f, nil
	case cols%arch.PackedRun != 0:
		return f, unsupported("a quantized matrix of %d columns", fmt.Sprint("multiples of ", arch.PackedRun, " are"), cols)
	case max(rows, cols) > maxSide:
		return f, fmt.Errorf("a quantized matrix of %d x %d has a side beyond the limit of %d", rows, cols, maxSide)
	case s.nvfp4():
		f.Group, f.Scales, f.RowScales = nvfp4Group, arch.E4M3, true
	case s.values == arch.E2M1:
		f.Group, f.Scales = mxfp4Group, arch.E8M0
	case wholeRow && !s.zeros:
		f.RowScales = true
	case wholeRow:
		f.Group = greatestGroup
	default:
		if f.Group = min(s.block.cols&-s.block.cols, greatestGroup); f.Group < leastGroup {
			return f, unsupported("a group of %d weights", fmt.Sprint("multiples of ", leastGroup, " are"), s.block.cols)
		}
		if s.values == arch.E4M3 {
			f.Scales = arch.Float32
		}
	}
	if widest := s.run & -s.run; widest >= leastGroup && s.values != arch.E2M1 {
		f.Group = min(f.Group, widest)
	}
	return f, nil
}

// unsupported refuses what is sound but not implemented, and says what is.
func unsupported(what, supported string, args ...any) error {
	if supported != "" {
		supported = ": " + supported
	}
	return arch.Unsupported(fmt.Sprintf(what, args...) + " isn't supported" + supported)
}

func ceilDiv(n, size int) int { return (n + size - 1) / size }
