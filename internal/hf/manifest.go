// Package hf turns what a user names, a folder or a Hub id, into one validated
// manifest, or into a refusal that names the file at fault. It reads headers
// only, and starts nothing.
package hf

import (
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/quant"
)

// Manifest is all that is known of a model before its weights are read.
type Manifest struct {
	Dir          string // The absolute folder of the config and the weights.
	TokenizerDir string
	Revision     string // The Hub commit, or "" for a plain folder.

	Config     arch.Config // DType is never zero here.
	Generation Generation
	Pooler     *Pooler `json:",omitempty"` // Nil unless Config has a Pooling.

	Files   []File
	Weights []Weight // One for each stored plane of Config.Tensors, in the file order of their first experts. None with dummy weights.

	// Stamps lists every file that affects the output, and Fingerprint changes when any of them does, or the overrides of the config.
	Stamps      []Stamp
	Fingerprint string
}

// Generation is what the model's authors, or its user, chose for sampling.
type Generation struct {
	EOS []int
	SamplingDefaults
	TokenCap *int // As in vLLM, a max_new_tokens that the user has set also bounds the requests that ask for more.
}

// File is a file of weights.
type File struct {
	Path string
	Size int64
}

// Weight says where a parameter's values lie. Element (r, c) is at byte
// Offset + (r*RowStride+c*ColStride)*DType.Size() of its file. That covers
// plain tensors, parts of fused ones, GPT-2's transposed matrices and PyTorch's
// strided storages. Weights may interleave or overlap.
//
// A quantized matrix has a Weight for each stored plane instead. Its Offset is that of the
// whole stored tensor, its Packing takes the place of the sizes and strides, and only floats have a DType.
//
// One Weight stands for all of a layer's experts, which keeps the manifest small. They differ only in where they lie.
type Weight struct {
	Param                arch.Param
	File                 int // An index into Manifest.Files.
	Offset               int64
	DType                dtype.Type
	Rows, Cols           int
	RowStride, ColStride int64
	Packing              quant.Packing `json:",omitzero"`

	// If Run isn't 0, the rows take turns with those of other parameters: row r is the one that
	// the formula above calls r/Run*Period + r%Run. In a vector, that applies to the columns.
	Run, Period int `json:",omitempty"`

	// These are each expert's File and Offset. They are nil for other parameters.
	Files   []int   `json:",omitempty"`
	Offsets []int64 `json:",omitempty"`
}

// Expert gives the weight of one expert. A parameter that isn't the experts' is its own expert 0.
func (w Weight) Expert(expert int) Weight {
	if w.Files != nil {
		w.Param.Expert, w.File, w.Offset = expert, w.Files[expert], w.Offsets[expert]
		w.Files, w.Offsets = nil, nil
	}
	return w
}

// Packed reports whether the weight is a plane of a quantized matrix.
func (w *Weight) Packed() bool { return w.Packing.Bits > 0 }
