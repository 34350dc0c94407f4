package hf_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/progress"
)

type object = map[string]any

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %.300s, want %.300s", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

func write(t *testing.T, dir, name, content string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
}

func open(t *testing.T, source hf.Source) *hf.Manifest {
	t.Helper()
	m, err := hf.Open(t.Context(), source, nil)
	must(t, err)
	return m
}

// listen opens a folder, and gives what was said meanwhile too.
func listen(t *testing.T, dir string) (m *hf.Manifest, said string) {
	t.Helper()
	m, err := hf.Open(t.Context(), hf.Source{Model: dir}, func(e progress.Event) { said += string(e.Stage) + ": " + e.Text })
	must(t, err)
	return m, said
}

// values reads every parameter as the manifest says to, expert after expert.
func values(t *testing.T, m *hf.Manifest) map[arch.Param][]float32 {
	t.Helper()
	files := make([][]byte, len(m.Files))
	for i, file := range m.Files {
		var err error
		files[i], err = os.ReadFile(file.Path)
		must(t, err)
	}
	all := map[arch.Param][]float32{}
	for _, w := range m.Weights {
		for expert := range max(len(w.Files), 1) {
			one := w.Expert(expert)
			for i := range w.Rows * w.Cols {
				row, col := i/w.Cols, i%w.Cols
				if w.Run > 0 && w.Rows == 1 {
					col = col/w.Run*w.Period + col%w.Run
				} else if w.Run > 0 {
					row = row/w.Run*w.Period + row%w.Run
				}
				all[w.Param] = append(all[w.Param], w.DType.Get(files[one.File][one.Offset:], row*int(w.RowStride)+col*int(w.ColStride)))
			}
		}
	}
	return all
}

// The engine's tests check the references' values. This checks what the manifest promises of any model.
func TestReferencesOpenInSilence(t *testing.T) {
	for _, r := range hftest.References(t) {
		m, said := listen(t, r.Dir)
		if !strings.HasSuffix(said, "without its multi-token prediction layers") { // Qwen3-Next's config doesn't mention them.
			same(t, said, "")
		}
		found := values(t, m)
		for _, w := range m.Weights {
			if w.Packing.Bits > 0 { // values leaves out quantized matrices.
				found[w.Param] = nil
			}
		}
		same(t, len(found), len(m.Config.Tensors()))
		if !slices.IsSortedFunc(m.Weights, func(a, b hf.Weight) int { return cmp.Or(a.File-b.File, int(a.Offset-b.Offset)) }) {
			t.Errorf("%s: the weights are not in file order", r.Name)
		}
		data, err := json.Marshal(m)
		must(t, err)
		var sent *hf.Manifest
		must(t, json.Unmarshal(data, &sent))
		same(t, sent, m)
	}
}

func TestEveryLayoutGivesTheSameValues(t *testing.T) {
	unprefixed := func(tensors []hftest.Tensor) []hftest.Tensor {
		for i, tensor := range tensors {
			tensors[i].Name = strings.TrimPrefix(strings.TrimPrefix(tensor.Name, "model."), "transformer.")
		}
		return tensors
	}
	for _, name := range []string{"llama", "mistral", "qwen2", "qwen3", "phi3", "opt", "gpt2"} {
		read := func(m hftest.Model) map[arch.Param][]float32 {
			m.Arch, m.Heads = name, 2
			return values(t, open(t, hf.Source{Model: hftest.Write(t, m)}))
		}
		want := read(hftest.Model{})
		same(t, read(hftest.Model{Shards: 3, Edit: unprefixed}), want)
		same(t, read(hftest.Model{Bin: true}), want)
		same(t, read(hftest.Model{Bin: true, Shards: 4}), want)
	}
}

// renaming replaces the first old in each tensor's name.
func renaming(old, replacement string) func([]hftest.Tensor) []hftest.Tensor {
	return func(tensors []hftest.Tensor) []hftest.Tensor {
		for i, tensor := range tensors {
			tensors[i].Name = strings.Replace(tensor.Name, old, replacement, 1)
		}
		return tensors
	}
}

func TestTrainingWrappersInNamesAreDropped(t *testing.T) {
	for _, name := range []string{"llama", "gpt2"} {
		want := values(t, open(t, hf.Source{Model: hftest.Write(t, hftest.Model{Arch: name, Heads: 2})}))
		for _, change := range [][2]string{
			{"", "_orig_mod."}, {"", "module."}, {"", "base_model.model."}, {"", "module._orig_mod."}, {"", "model."}, {"", "pretrained_model."},
			{".1.", ".1._checkpoint_wrapped_module."}, {".0.", ".0._fsdp_wrapped_module._orig_mod."}, {"_proj.", "_proj.base_layer."},
		} {
			m, said := listen(t, hftest.Write(t, hftest.Model{Arch: name, Heads: 2, Shards: 2, Edit: renaming(change[0], change[1])}))
			same(t, said, "")
			same(t, values(t, m), want)
		}
	}
}

func TestTheConfigMayNameTheWeights(t *testing.T) {
	for name, shards := range map[string]int{"model.safetensors": 1, "model.safetensors.index.json": 2} {
		dir, tuned := hftest.Write(t, hftest.Model{}), hftest.Write(t, hftest.Model{Seed: 1, Shards: shards})
		want := values(t, open(t, hf.Source{Model: tuned}))
		must(t, os.Rename(filepath.Join(tuned, name), filepath.Join(tuned, "tuned-"+name)))
		must(t, os.Rename(filepath.Join(dir, "model.safetensors"), filepath.Join(tuned, "model.safetensors")))
		editConfig(t, tuned, object{"transformers_weights": "tuned-" + name})
		same(t, values(t, open(t, hf.Source{Model: tuned})), want)
	}
}

func TestLoadFormats(t *testing.T) {
	dir, other := hftest.Write(t, hftest.Model{}), hftest.Write(t, hftest.Model{Bin: true})
	must(t, os.Rename(filepath.Join(other, "pytorch_model.bin"), filepath.Join(dir, "epoch3.pt")))
	write(t, dir, "optimizer.pt", "not weights")
	write(t, dir, "training_args.bin", "not weights")
	for format, want := range map[string][]string{"auto": {"model.safetensors"}, "safetensors": {"model.safetensors"}, "pt": {"epoch3.pt"}, "dummy": nil} {
		var got []string
		for _, file := range open(t, hf.Source{Model: dir, LoadFormat: format}).Files {
			got = append(got, filepath.Base(file.Path))
		}
		same(t, got, want)
	}
}

func TestRelativePath(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{})
	same(t, open(t, hf.Source{Model: filepath.Base(dir), Env: environ.Env{Dir: filepath.Dir(dir)}}).Dir, dir)
}

func TestTiedHead(t *testing.T) {
	// Each edits the tensors of a tied model, whose first is the embedding.
	head := func(change func(*hftest.Tensor)) func([]hftest.Tensor) []hftest.Tensor {
		return func(tensors []hftest.Tensor) []hftest.Tensor {
			head := tensors[0]
			head.Name = "lm_head.weight"
			change(&head)
			return append(tensors, head)
		}
	}
	equal := head(func(*hftest.Tensor) {})
	lastRowDiffers := head(func(t *hftest.Tensor) { t.ZeroRows = []int{4999} })
	for name, test := range map[string]struct {
		flag, tied bool
		edit       func([]hftest.Tensor) []hftest.Tensor
		says       string
	}{
		"true, absent":     {flag: true, tied: true},
		"true, equal":      {flag: true, tied: true, edit: equal},
		"true, different":  {flag: true, edit: lastRowDiffers, says: "warning: config.json ties the head"},
		"true, head alone": {flag: true, tied: true, edit: func(all []hftest.Tensor) []hftest.Tensor { return equal(all)[1:] }},
		"false, equal":     {edit: equal},
		"false, different": {edit: lastRowDiffers},
	} {
		t.Run(name, func(t *testing.T) {
			dir := hftest.Write(t, hftest.Model{Tied: true, Layers: 1, Vocab: 5000, Edit: test.edit})
			editConfig(t, dir, object{"tie_word_embeddings": test.flag})
			m, said := listen(t, dir)
			_, stored := values(t, m)[arch.Param{Role: arch.Head}]
			if m.Config.TiedHead != test.tied || stored == test.tied || !strings.HasPrefix(said, test.says) || test.says == "" && said != "" {
				t.Errorf("tied: %t, with a head of its own: %t, saying %q", m.Config.TiedHead, stored, said)
			}
		})
	}
}

func readConfig(t *testing.T, dir string) (config object) {
	t.Helper()
	must(t, folder.ReadJSON(filepath.Join(dir, "config.json"), &config))
	return config
}

func editConfig(t *testing.T, dir string, changes object) {
	t.Helper()
	config := readConfig(t, dir)
	maps.Copy(config, changes)
	hftest.WriteJSON(t, filepath.Join(dir, "config.json"), config)
}

func TestDType(t *testing.T) {
	for _, test := range []struct {
		config object
		want   dtype.Type
		says   string
	}{
		{object{"torch_dtype": nil, "dtype": "bfloat16"}, dtype.BFloat16, ""},
		{object{"torch_dtype": "float32", "dtype": nil}, dtype.Float32, ""},
		{object{"torch_dtype": nil}, dtype.Float16, "note: config.json states no dtype; its weights are float16"},
	} {
		dir := hftest.Write(t, hftest.Model{DType: dtype.Float16, Config: test.config})
		m, said := listen(t, dir)
		described, err := hf.Describe(t.Context(), hf.Source{Model: dir}, nil)
		must(t, err)
		same(t, m.Config.DType, test.want)
		same(t, described.Config, m.Config)
		same(t, said, test.says)
	}
}

func TestGeneration(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{Config: object{"eos_token_id": 9}})
	for content, want := range map[string]hf.Generation{
		`{"eos_token_id": 0}`:                                {EOS: []int{0}},
		`{"eos_token_id": [5, 7, 100000, -1]}`:               {EOS: []int{5, 7}},
		`{"eos_token_id": null, "top_p": null}`:              {EOS: []int{9}},
		`{"temperature": 0, "top_k": 20, "do_sample": true}`: {EOS: []int{9}, SamplingDefaults: hf.SamplingDefaults{Temperature: new(0.0), TopK: new(20)}},
	} {
		write(t, dir, "generation_config.json", content)
		same(t, open(t, hf.Source{Model: dir}).Generation, want)
	}
	must(t, os.Remove(filepath.Join(dir, "generation_config.json")))
	same(t, open(t, hf.Source{Model: dir}).Generation, hf.Generation{EOS: []int{9}})
}

func TestEndIDsMayBeInTheTextConfig(t *testing.T) {
	for top, want := range map[string][]int{"null": {7}, "[1, 2]": {1, 2}} {
		dir := hftest.Write(t, hftest.Model{Config: object{"eos_token_id": json.RawMessage(top), "text_config": object{"eos_token_id": 7}}})
		write(t, dir, "generation_config.json", "{}")
		same(t, open(t, hf.Source{Model: dir}).Generation.EOS, want)
	}
}

func TestUnusedLayersGetAWarning(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{})
	editConfig(t, dir, object{"num_hidden_layers": 1})
	_, said := listen(t, dir)
	same(t, said, "warning: ignoring 9 stored tensors that config.json doesn't call for, such as model.layers.1.input_layernorm.weight")
}

func TestAdapterBesideTheWeightsGetsAWarning(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{})
	write(t, dir, "adapter_config.json", "{}")
	if _, said := listen(t, dir); !strings.HasPrefix(said, "warning: ignoring the PEFT adapter") {
		t.Errorf("said %q", said)
	}
}

func TestFilesSavedOnWindows(t *testing.T) {
	for _, encoding := range []encoding.Encoding{unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		dir := hftest.Write(t, hftest.Model{Shards: 2})
		want := open(t, hf.Source{Model: dir})
		paths, err := filepath.Glob(filepath.Join(dir, "*.json"))
		must(t, err)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			must(t, err)
			text, err := encoding.NewEncoder().String(strings.ReplaceAll(string(data), "\n", "\r\n"))
			must(t, err)
			write(t, dir, filepath.Base(path), text)
		}
		got := open(t, hf.Source{Model: dir})
		got.Stamps, got.Fingerprint = want.Stamps, want.Fingerprint
		same(t, got, want)
	}
}

func TestVerify(t *testing.T) {
	for _, test := range []struct {
		name, want string
		change     func(path string) error
	}{
		{"model.safetensors", "changed", func(path string) error { return os.Chtimes(path, time.Time{}, time.Unix(1, 0)) }},
		{"generation_config.json", "disappeared", os.Remove},
		{"chat_template.jinja", "appeared", func(path string) error { return os.WriteFile(path, nil, 0o644) }},
	} {
		source := hf.Source{Model: hftest.Write(t, hftest.Model{})}
		m := open(t, source)
		write(t, m.Dir, "notes.txt", "no part of the model")
		must(t, m.Verify())
		must(t, test.change(filepath.Join(m.Dir, test.name)))
		hftest.Refused(t, m.Verify(), test.name+" has "+test.want)
		if open(t, source).Fingerprint == m.Fingerprint {
			t.Errorf("the fingerprint misses that %s %s", test.name, test.want)
		}
	}
}
