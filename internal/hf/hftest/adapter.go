package hftest

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/folder"
)

// LoRA is the shape of a random adapter. Each zero field takes a default.
type LoRA struct {
	Seed    int64
	Rank    int        // 4
	Targets []string   // The last words of modules' names, such as q_proj. By default, every linear layer in the layers.
	Base    string     // What its config calls the base; the base's folder by default.
	DType   dtype.Type // Float32
	Bin     bool       // PyTorch's zip format, not safetensors.
	Dir     string     // A folder to write it in, over any adapter that is there; a new one by default.

	Config map[string]any          // Keys to add to adapter_config.json, or to replace in it.
	Edit   func([]Tensor) []Tensor // Changes the tensors before they are written.
}

// WriteAdapter makes the folder of an adapter for the model in a folder. It is strong enough to change the greedy tokens.
func WriteAdapter(t testing.TB, base string, l LoRA) string {
	t.Helper()
	var values map[string]json.RawMessage
	must(t, folder.ReadJSON(filepath.Join(base, "config.json"), &values))
	model, err := arch.Parse(values)
	must(t, err)
	if l.Rank, l.DType = cmp.Or(l.Rank, 4), cmp.Or(l.DType, dtype.Float32); l.Dir == "" {
		l.Dir = t.TempDir()
	}
	config := map[string]any{"peft_type": "LORA", "base_model_name_or_path": cmp.Or(l.Base, base), "r": l.Rank, "lora_alpha": 2 * l.Rank, "target_modules": l.Targets}
	maps.Copy(config, l.Config)
	WriteJSON(t, filepath.Join(l.Dir, "adapter_config.json"), config)

	tensors := l.tensors(model)
	if l.Edit != nil {
		tensors = l.Edit(tensors)
	}
	name, write := "adapter_model.safetensors", writeSafetensors
	if l.Bin {
		name, write = "adapter_model.bin", writeTorch
	}
	file, err := os.Create(filepath.Join(l.Dir, name))
	must(t, err)
	buffered := bufio.NewWriterSize(file, 1<<20)
	must(t, errors.Join(write(buffered, tensors), buffered.Flush(), file.Close()))
	return l.Dir
}

func (l LoRA) tensors(model arch.Config) (tensors []Tensor) {
	model.TiedHead = false
	for i, place := range model.Places() {
		module, rank := strings.TrimSuffix(place.Name, ".weight"), int64(l.Rank)
		targeted := slices.Contains(l.Targets, path.Ext("." + module)[1:]) || l.Targets == nil && place.InLayer()
		if !targeted || !place.Adaptable() || place.Part > 0 || module == place.Name {
			continue
		}
		inputs, outputs := int64(place.Cols.Len()), int64(place.Period*place.Turns)
		a := Tensor{Name: ".lora_A.weight", Shape: []int64{rank, inputs}, Spread: float32(1.7 / math.Sqrt(float64(inputs)))}
		b := Tensor{Name: ".lora_B.weight", Shape: []int64{outputs, rank}, Spread: float32(0.6 / math.Sqrt(float64(rank)))}
		if place.IsTable() {
			a.Name, a.Shape[1], b.Name, b.Shape[0] = ".lora_embedding_A", outputs, ".lora_embedding_B", inputs
		}
		if place.Role == arch.Head {
			b.ZeroRows = []int{EOS}
		}
		for side, t := range []Tensor{a, b} {
			t.Name, t.DType, t.Seed, t.Place = "base_model.model."+module+t.Name, l.DType, 1<<60+uint64(l.Seed)<<20+uint64(2*i+side), &place
			tensors = append(tensors, t)
		}
	}
	return tensors
}

// AdapterReference is an adapter that peft wrote, and what peft computes with it in float32.
type AdapterReference struct {
	Reference
	Base  string       // The Name of one of References, or pooled/ and that of one of PooledReferences.
	Cases []PooledCase // For a base that pools, in place of the prompt and its scores. Error16 is then of their Raw vectors.
}

// AdapterReferences gives the fixtures of scripts/lora_references.py, in folders that the
// test may change: those in testdata, or else those in HOTSEAT_TEST_ADAPTERS.
func AdapterReferences(t testing.TB) (references []AdapterReference) {
	t.Helper()
	source, err := fs.Sub(testdata, "testdata/adapters")
	must(t, err)
	if dir := os.Getenv("HOTSEAT_TEST_ADAPTERS"); dir != "" {
		source = os.DirFS(dir)
	}
	root := t.TempDir()
	must(t, os.CopyFS(root, source))
	folders, err := os.ReadDir(root)
	must(t, err)
	for _, entry := range folders {
		r := AdapterReference{Reference: Reference{Name: entry.Name(), Dir: filepath.Join(root, entry.Name())}}
		must(t, folder.ReadJSON(filepath.Join(r.Dir, "expected.json"), &r))
		references = append(references, r)
	}
	return references
}
