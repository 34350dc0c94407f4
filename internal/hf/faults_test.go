package hf_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

const (
	shard   = "model-00002-of-00002.safetensors"
	index   = "model.safetensors.index.json"
	pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n"
)

func TestDamagedFiles(t *testing.T) {
	holds := func(content string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(content), 0o644) }
	}
	becomes := func(create func(string) error) func(string) error {
		return func(path string) error { return errors.Join(os.Remove(path), create(path)) }
	}
	dangles := becomes(func(path string) error { return os.Symlink("../../blobs/gone", path) })
	renamed := func(name string) func(string) error {
		return func(path string) error { return os.Rename(path, filepath.Join(filepath.Dir(path), name)) }
	}
	cut := func(path string) error {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		return os.Truncate(path, info.Size()-1000)
	}
	for _, test := range []struct {
		file   string
		damage func(path string) error
		want   string
	}{
		{shard, os.Remove, "is missing, one of the 2 shards"},
		{shard, cut, "so 1000 are missing"},
		{shard, holds(""), "cut short"},
		{shard, holds(pointer), "Git LFS pointer, not the file itself: run `git lfs"},
		{shard, holds("<!DOCTYPE html><html>"), `starts with "<!DOCTYPE`},
		{shard, dangles, "dangling link to ../../blobs/gone"},
		{shard, becomes(func(path string) error { return syscall.Mkfifo(path, 0o644) }), "not a regular file"},
		{"pytorch_model-00001-of-00002.bin", cut, "cut short"},
		{"pytorch_model-00001-of-00002.bin", func(path string) error { return os.Truncate(path, 10000) }, "it has 10000 bytes of at least"},
		{index, holds(`{"weight_map": {"a": "../other.safetensors"}}`), "outside the model's folder"},
		{index, holds(`{}`), "no weight_map"},
		{"tokenizer.json", holds(pointer), "Git LFS pointer"},
		{"tokenizer.json", os.Remove, "--tokenizer"},
		{"generation_config.json", dangles, "dangling link"},
		{"generation_config.json", holds(`{"eos_token_id": "</s>"}`), "expected an id or a list"},
		{"generation_config.json", holds("{\n\"top_p\": \"high\"}"), ":2: top_p can't be a JSON string"},
		{"config.json", holds("{\n\"a\": 1,\n}"), ":3: not valid JSON"},
		{"config.json", func(path string) error { return os.Truncate(path, 1<<30) }, "more than the limit"},
		{"config.json", renamed("adapter_config.json"), "PEFT adapter"},
		{"config.json", renamed("model.gguf"), "GGUF"},
	} {
		dir := hftest.Write(t, hftest.Model{Heads: 2, Shards: 2, Bin: strings.HasSuffix(test.file, ".bin")})
		must(t, test.damage(filepath.Join(dir, test.file)))
		_, err := hf.Open(t.Context(), hf.Source{Model: dir}, nil)
		hftest.Refused(t, err, test.file, test.want)
	}
}

func TestTensorsThatContradictTheConfig(t *testing.T) {
	stray := func(name string) func([]hftest.Tensor) []hftest.Tensor {
		return func(tensors []hftest.Tensor) []hftest.Tensor {
			return append(tensors, hftest.Tensor{Name: name, Shape: []int64{128}, DType: dtype.Float32})
		}
	}
	for _, test := range []struct {
		model  hftest.Model
		config object
		want   string
	}{
		{hftest.Model{Tied: true}, object{"tie_word_embeddings": false}, `set "tie_word_embeddings": true`},
		{hftest.Model{}, object{"num_hidden_layers": 3}, "no tensor model.layers.2.input_layernorm.weight"},
		{hftest.Model{}, object{"vocab_size": 300}, "shape [258 128], but config.json calls for [300 128]"},
		{hftest.Model{Arch: "qwen2"}, object{"model_type": "llama"}, "k_proj.bias has no place"},
		{hftest.Model{Arch: "qwen3"}, object{"model_type": "llama"}, "k_norm.weight has no place"},
		{hftest.Model{Edit: stray("model.layers.0.mlp.up_proj.lora_A.weight")}, nil, "lora_A.weight belongs to a LoRA adapter that isn't merged"},
		{hftest.Model{Edit: renaming("", "policy.")}, nil, "it has policy.model.embed_tokens.weight, so it was saved inside a larger model"},
		{hftest.Model{}, object{"transformers_weights": "../model.safetensors"}, "expected the name of a file in the model's folder"},
		{hftest.Model{}, object{"transformers_weights": "tuned.safetensors"}, "tuned.safetensors"},
		{hftest.Model{Edit: stray("norm.weight")}, nil, "stored twice"},
	} {
		dir := hftest.Write(t, test.model)
		editConfig(t, dir, test.config)
		_, err := hf.Open(t.Context(), hf.Source{Model: dir}, nil)
		hftest.Refused(t, err, dir, test.want)
	}
}

func TestUndeclaredQuantization(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{DType: dtype.Float16})
	data, err := os.ReadFile(filepath.Join(dir, "model.safetensors"))
	must(t, err)
	write(t, dir, "model.safetensors", strings.Replace(string(data), `"F16"`, `"I16"`, 1))
	_, err = hf.Open(t.Context(), hf.Source{Model: dir}, nil)
	hftest.Refused(t, err, "lm_head.weight is stored as I16", "quantized")
}

func TestFloat64IsNotCalledQuantized(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{Edit: func(tensors []hftest.Tensor) []hftest.Tensor {
		tensors[0].DType, tensors[0].Shape = dtype.Float32, []int64{258, 256} // As many bytes as the right shape has in float64.
		return tensors
	}})
	data, err := os.ReadFile(filepath.Join(dir, "model.safetensors"))
	must(t, err)
	write(t, dir, "model.safetensors", strings.NewReplacer(`"F32"`, `"F64"`, "[258,256]", "[258,128]").Replace(string(data)))
	_, err = hf.Open(t.Context(), hf.Source{Model: dir}, nil)
	hftest.Refused(t, err, "embed_tokens.weight is stored as float64")
}

func TestBadSources(t *testing.T) {
	dir := hftest.Write(t, hftest.Model{Bin: true})
	for want, source := range map[string]hf.Source{
		"no model given":             {},
		"there is no folder":         {Model: filepath.Join(dir, "typo")},
		"name the folder that holds": {Model: filepath.Join(dir, "pytorch_model.bin")},
		`unknown load format "gguf"`: {Model: dir, LoadFormat: "gguf"},
		"has no weights":             {Model: dir, LoadFormat: "safetensors"},
	} {
		_, err := hf.Open(t.Context(), source, nil)
		hftest.Refused(t, err, want)
	}
}
