package hf

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The shell is the judge of the quoting: it must hand the advised command the model's name as one word.
func TestAnUnsupportedModelsErrorEndsWithTheCommandForAGuest(t *testing.T) {
	const llama = `"model_type": "llama", "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 8`
	for _, test := range []struct{ folder, file, text, model, engine string }{
		{"plain", configFile, `{"model_type": "mpt"}`, "plain", "vllm"},
		{`it's $HOME; "a" *`, configFile, `{` + llama + `, "rope_scaling": {"type": "ntk"}}`, `it's $HOME; "a" *`, "vllm"},
		{"-dash", configFile, `{` + llama + `, "quantization_config": {"quant_method": "hqq"}}`, "./-dash", "vllm"},
		{"two words", "q4.gguf", "", "ROOT/two words/q4.gguf", "llama-server"},
		{"broken", configFile, `{"model_type": "llama", "hidden_size": -1}`, "", ""},
	} {
		source := Source{Model: test.folder}
		source.Env.Dir = t.TempDir()
		dir := source.Env.Abs(test.folder)
		if os.Mkdir(dir, 0o700) != nil || os.WriteFile(filepath.Join(dir, test.file), []byte(test.text), 0o600) != nil {
			t.Fatal("can't write", dir)
		}
		_, err := Describe(t.Context(), source, nil)
		if err == nil {
			t.Fatalf("%s is accepted", test.folder)
		}
		_, line, advised := strings.Cut(err.Error(), ": hotseat ")
		if advised != (test.engine != "") {
			t.Fatalf("%s: %v", test.folder, err)
		} else if !advised {
			continue
		}
		printed, err := exec.Command("/bin/sh", "-c", `printf '%s\n' `+line).Output()
		want := []string{"serve", strings.Replace(test.model, "ROOT", source.Env.Dir, 1), "--engine", test.engine, ""}
		if got := strings.Split(string(printed), "\n"); err != nil || !slices.Equal(got, want) {
			t.Errorf("the shell reads %s as %q: %v", line, got, err)
		}
	}
}
