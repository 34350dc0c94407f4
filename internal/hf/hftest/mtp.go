package hftest

import (
	"encoding/binary"
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// MTPReference is a Reference with an MTP head, and what PyTorch drafts with that in float32.
type MTPReference struct {
	Reference
	Drafts [][]int     // Element i follows Greedy[:i+1].
	Logits [][]float64 // Of each draft's last token.
}

// MTPReferences gives the fixtures of scripts/mtp_references.py. Each head is a shard beside one of References.
func MTPReferences(t testing.TB) (references []MTPReference) {
	t.Helper()
	for _, base := range References(t) {
		expected, err := fs.ReadFile(testdata, path.Join("testdata/mtp", base.Name+".json"))
		if err != nil {
			continue
		}
		r := MTPReference{Reference: base}
		must(t, json.Unmarshal(expected, &r))
		head, err := fs.ReadFile(testdata, path.Join("testdata/mtp", base.Name+".safetensors"))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(r.Dir, "mtp.safetensors"), head, 0o644))
		must(t, os.Rename(filepath.Join(r.Dir, "model.safetensors"), filepath.Join(r.Dir, "base.safetensors")))

		// Some bases have placeholders for a few of the head's tensors, and the index says which count.
		var header map[string]json.RawMessage
		must(t, json.Unmarshal(head[8:][:binary.LittleEndian.Uint64(head)], &header))
		owners := map[string]string{"lm_head.weight": "base.safetensors"}
		for name := range header {
			if strings.HasPrefix(name, "mtp.") {
				owners[name] = "mtp.safetensors"
			}
		}
		WriteJSON(t, filepath.Join(r.Dir, "model.safetensors.index.json"), map[string]any{"weight_map": owners})
		references = append(references, r)
	}
	return references
}

// Predictable is a RecurrentMixture with an MTP head that is often right. In both, a token's embedding outweighs what the layers add.
func Predictable() Model {
	m := RecurrentMixture()
	m.MTP, m.Edit = true, func(tensors []Tensor) []Tensor {
		for i := range tensors {
			switch t := &tensors[i]; {
			case t.Place.Role == arch.Embedding:
				t.Spread = 100
			case slices.Contains([]arch.Role{arch.FinalNorm, arch.MTPEmbeddingNorm, arch.MTPNorm}, t.Place.Role):
				t.Spread = 0
			case t.Place.Role == arch.MTPIn:
				t.Type, t.Data = "F32", make([]byte, 4*t.count())
				for row := range int(t.Shape[0]) {
					dtype.Float32.Put(t.Data, row*int(t.Shape[1])+row, 32)
				}
			}
		}
		return tensors
	}
	return m
}
