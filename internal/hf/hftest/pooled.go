package hftest

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
)

// PooledReference is a checkpoint that embeds or classifies, and what transformers or sentence-transformers computes from it in float32.
type PooledReference struct {
	Name  string
	Dir   string // Its tokenizer is Write's, whatever its vocabulary: send ids, not text.
	Cases []PooledCase

	// Error16 is that library's own mean absolute error in the raw vectors when it computes in a 16-bit type.
	Error16 map[dtype.Type]float64
}

// PooledCase is one input, and its vector before and after the model's activation.
type PooledCase struct {
	Tokens, Types []int
	Raw, Vector   []float64
}

// PooledReferences gives the fixtures of scripts/pooling_references.py, in folders that the test may change.
func PooledReferences(t testing.TB) (references []PooledReference) {
	t.Helper()
	source, err := fs.Sub(testdata, "testdata/pooled")
	must(t, err)
	root := t.TempDir()
	must(t, os.CopyFS(root, source))
	folders, err := os.ReadDir(root)
	must(t, err)
	for _, folder := range folders {
		r := PooledReference{Name: folder.Name(), Dir: filepath.Join(root, folder.Name())}
		data, err := os.ReadFile(filepath.Join(r.Dir, "expected.json"))
		must(t, err)
		must(t, json.Unmarshal(data, &r))
		writeTokenizer(t, r.Dir)
		references = append(references, r)
	}
	return references
}
