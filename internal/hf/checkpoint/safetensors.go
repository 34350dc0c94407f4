package checkpoint

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/hotseat/hotseat/internal/hf/jsonscan"
)

// A safetensors file is the length of a JSON header, that header, and the data.
const lengthBytes = 8

// entry is a tensor as the header describes it.
type entry struct {
	name, dtype    string
	shape, offsets []int64
}

func readSafetensors(file io.ReaderAt, size int64, length uint64) ([]Tensor, error) {
	if length > maxHeader {
		return nil, fmt.Errorf("the header claims %d bytes, more than the limit of %d", length, maxHeader)
	}
	start := lengthBytes + int64(length)
	if start > size {
		return nil, truncated(size, start)
	}
	header := make([]byte, length)
	if n, err := file.ReadAt(header, lengthBytes); n < len(header) {
		return nil, err
	}
	entries, err := readEntries(string(header))
	if err != nil {
		return nil, fmt.Errorf("bad safetensors header: %w", err)
	}

	slices.SortFunc(entries, func(a, b entry) int {
		if order := slices.Compare(a.offsets, b.offsets); order != 0 {
			return order
		}
		return cmp.Compare(a.name, b.name)
	})
	tensors := make([]Tensor, len(entries))
	var end int64
	for i, e := range entries {
		if e.offsets[0] < end {
			return nil, fmt.Errorf("the tensors %s and %s overlap", entries[i-1].name, e.name)
		}
		if tensors[i], err = e.tensor(start); err != nil {
			return nil, err
		}
		end = e.offsets[1]
	}
	if end > size-start {
		return nil, truncated(size, mulAdd(1, start, end))
	}
	return tensors, nil
}

// readEntries stops at the first bad entry. A mixture of experts has tens of thousands, which is why it doesn't use encoding/json.
func readEntries(header string) ([]entry, error) {
	const leastBytes = 100 // Of a real entry.
	c := &jsonscan.Cursor{Data: header}
	entries, seen := make([]entry, 0, len(header)/leastBytes), make(map[string]struct{}, len(header)/leastBytes)
	c.Each('{', '}', func() {
		e := entry{name: c.Key()}
		if e.name == "__metadata__" {
			c.Skip()
			return
		}
		e.read(c)
		switch seen[e.name] = struct{}{}; {
		case len(seen) == len(entries):
			c.Fail("tensor %.200s: listed twice", e.name)
		case len(e.offsets) != 2 || e.offsets[0] < 0 || e.offsets[1] < e.offsets[0]:
			c.Fail("tensor %.200s: data_offsets %v is not a range", e.name, e.offsets)
		case slices.ContainsFunc(e.shape, func(n int64) bool { return n < 0 }):
			c.Fail("tensor %.200s: impossible shape %v", e.name, e.shape)
		}
		entries = append(entries, e)
	})
	return entries, c.Err
}

func (e *entry) read(c *jsonscan.Cursor) {
	c.Each('{', '}', func() {
		switch c.Key() {
		case "dtype":
			e.dtype = c.Text()
		case "shape":
			e.shape = e.readNumbers(c)
		case "data_offsets":
			e.offsets = e.readNumbers(c)
		default:
			c.Skip()
		}
	})
}

func (e *entry) readNumbers(c *jsonscan.Cursor) []int64 {
	numbers := make([]int64, 0, 2)
	c.Each('[', ']', func() {
		text := c.Scalar()
		n, err := strconv.ParseInt(text, 10, 64)
		if numbers = append(numbers, n); err != nil {
			c.Fail("tensor %.200s: %.40s is not a whole number", e.name, text)
		} else if len(numbers) > maxDims {
			c.Fail("tensor %.200s: a list has more than %d numbers", e.name, maxDims)
		}
	})
	return numbers
}

func (e entry) tensor(start int64) (Tensor, error) {
	t := Tensor{Name: e.name, Type: e.dtype, Offset: start + e.offsets[0], Shape: e.shape, Strides: make([]int64, len(e.shape))}
	count := int64(1)
	for i, n := range slices.Backward(t.Shape) {
		t.Strides[i], count = count, mulAdd(count, n, 0)
	}
	var size int64
	size, t.DType = element(e.dtype)
	// An unknown type is no fault yet: the model may not need this tensor.
	if need, have := mulAdd(count, size, 0), e.offsets[1]-e.offsets[0]; size != 0 && need != have {
		return t, fmt.Errorf("tensor %s: %s of shape %v takes %d bytes, but the header gives it %d", e.name, e.dtype, e.shape, need, have)
	}
	return t, nil
}
