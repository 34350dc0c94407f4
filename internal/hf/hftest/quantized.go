package hftest

import (
	"bytes"
	"compress/zlib"
	"embed"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
)

//go:embed quantized
var quantizedFixtures embed.FS

// QuantizedReference is a quantized checkpoint, and what transformers computes from it
// once another project's reader has decoded the weights. Its Dir is empty: call Write.
type QuantizedReference struct {
	Reference

	// These are the options to load it with.
	Quantization string
	KVCacheDType string `json:"kv_cache_dtype"`

	// ErrorFP8Inputs is like Error16, with each token's input rounded to E4M3 wherever the format allows that.
	ErrorFP8Inputs map[dtype.Type]float64 `json:"error_fp8_inputs"`

	// FP8CacheLogprobs is like PromptLogprobs, with keys and values rounded to E4M3.
	// It is set if KVCacheDType asks for such a cache, and then every error includes that rounding.
	FP8CacheLogprobs []float64 `json:"fp8_cache_logprobs"`

	Files   map[string]json.RawMessage
	Tensors []pooledTensor
}

// pooledTensor stands for a tensor that is too large to commit. Its elements are
// drawn from a pool of those that the format's producer wrote, unless the pool has them all.
type pooledTensor struct {
	Name, DType string
	Shape       []int
	Size        int    // Of an element, in bytes.
	Pool        []byte // Compressed with zlib.
}

// QuantizedReferences gives the fixtures of scripts/quantized_references.py.
func QuantizedReferences(t testing.TB) []QuantizedReference {
	t.Helper()
	files, err := quantizedFixtures.ReadDir("quantized")
	must(t, err)
	references := make([]QuantizedReference, len(files))
	for i, file := range files {
		data, err := quantizedFixtures.ReadFile("quantized/" + file.Name())
		must(t, err)
		must(t, json.Unmarshal(data, &references[i]))
		references[i].Name = strings.TrimSuffix(file.Name(), ".json")
	}
	return references
}

// Write makes the checkpoint's folder, which lasts as long as the test.
func (r QuantizedReference) Write(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	writeTokenizer(t, dir)
	for name, content := range r.Files {
		WriteJSON(t, filepath.Join(dir, name), content)
	}
	entries := map[string]any{}
	var data []byte
	for _, tensor := range r.Tensors {
		start := len(data)
		data = append(data, tensor.draw(t)...)
		entries[tensor.Name] = map[string]any{"dtype": tensor.DType, "shape": tensor.Shape, "data_offsets": []int{start, len(data)}}
	}
	header, err := json.Marshal(entries)
	must(t, err)
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	must(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), append(file, data...), 0o644))
	return dir
}

// draw repeats the script's choices: SplitMix64, seeded with the CRC of the tensor's name.
func (p pooledTensor) draw(t testing.TB) []byte {
	reader, err := zlib.NewReader(bytes.NewReader(p.Pool))
	must(t, err)
	pool, err := io.ReadAll(reader)
	must(t, err)
	count, choices := 1, len(pool)/p.Size
	for _, n := range p.Shape {
		count *= n
	}
	if count == choices {
		return pool
	}
	data, state := make([]byte, 0, count*p.Size), uint64(crc32.ChecksumIEEE([]byte(p.Name)))
	for range count {
		state += 0x9e3779b97f4a7c15
		z := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		choice := int((z ^ z>>31) % uint64(choices))
		data = append(data, pool[choice*p.Size:][:p.Size]...)
	}
	return data
}
