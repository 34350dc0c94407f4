// Package checkpoint lists the tensors in a file of weights, safetensors or
// PyTorch's, and where their bytes lie. It reads no values, runs nothing from
// the file, and checks every size and offset that the file claims.
package checkpoint

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
)

// Limits on a file's description of itself. Real files stay far below them.
const (
	maxHeader    = 64 << 20 // Bytes of a safetensors header. One of a mixture's may list over 100,000 tensors.
	maxPickle    = 16 << 20 // Bytes of a file's pickles.
	maxDirectory = 4 << 20  // Bytes of a zip directory.
	maxName      = 1 << 10  // Bytes of a name in a pickle, which can repeat one at no cost to itself.
	maxDims      = 8
)

// Tensor is a tensor whose every element lies within its file.
type Tensor struct {
	Name    string
	Type    string     // In safetensors' spelling, such as BF16 or I8.
	DType   dtype.Type // Zero for a Type that can't be computed with.
	Offset  int64      // Bytes from the start of the file to the first element.
	Shape   []int64
	Strides []int64 // In elements.
}

// Count is the number of elements.
func (t *Tensor) Count() int64 {
	count := int64(1)
	for _, n := range t.Shape {
		count = mulAdd(count, n, 0)
	}
	return count
}

// Extent counts the elements from a tensor's first to its last, gaps included.
func (t *Tensor) Extent() int64 {
	if slices.Contains(t.Shape, 0) {
		return 0
	}
	extent := int64(1)
	for i, n := range t.Shape {
		extent = mulAdd(n-1, t.Strides[i], extent)
	}
	return extent
}

// Contiguous reports whether the elements follow each other in the order of their indices, with no gaps.
func (t *Tensor) Contiguous() bool {
	count := int64(1)
	for i, n := range slices.Backward(t.Shape) {
		if n > 1 && t.Strides[i] != count {
			return false
		}
		count = mulAdd(count, n, 0)
	}
	return true
}

// legacyMagic is the number that starts PyTorch's older format, as pickled.
const legacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

// Read lists a file's tensors. It tells the format by the content, and may call ReadAt concurrently.
func Read(file io.ReaderAt, size int64) ([]Tensor, error) {
	head := make([]byte, min(size, 32))
	if _, err := file.ReadAt(head, 0); err != nil && size > 0 {
		return nil, err
	}
	switch {
	case size <= lengthBytes:
		return nil, truncated(size, lengthBytes+int64(len("{}")))
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return readZip(file, size)
	case head[0] == 0x80 && bytes.Contains(head, []byte(legacyMagic)):
		return readLegacy(file, size)
	case head[lengthBytes] == '{':
		return readSafetensors(file, size, binary.LittleEndian.Uint64(head))
	}
	return nil, fmt.Errorf("neither a safetensors nor a PyTorch file: it starts with %q", head)
}

// element gives a type's size in bytes, or 0 if it is unknown, and its dtype if it has one.
func element(name string) (size int64, t dtype.Type) {
	switch name {
	case "F32":
		return 4, dtype.Float32
	case "F16":
		return 2, dtype.Float16
	case "BF16":
		return 2, dtype.BFloat16
	case "F64", "I64", "U64":
		return 8, 0
	case "I32", "U32":
		return 4, 0
	case "I16", "U16":
		return 2, 0
	case "I8", "U8", "BOOL", "F8_E4M3", "F8_E5M2", "F8_E8M0":
		return 1, 0
	}
	return 0, 0
}

// mulAdd gives a*b+c. It saturates, at a size that no file has, if that
// overflows or any of them is negative.
func mulAdd(a, b, c int64) int64 {
	high, low := bits.Mul64(uint64(a), uint64(b))
	if a < 0 || b < 0 || c < 0 || high != 0 || low > uint64(math.MaxInt64-c) {
		return math.MaxInt64
	}
	return int64(low) + c
}

func truncated(size, needed int64) error {
	return fmt.Errorf("the file is cut short: it has %d bytes of at least %d, so %d are missing; download it again", size, needed, needed-size)
}
