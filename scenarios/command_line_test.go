//go:build linux

package scenarios

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// inClone skips a test that needs the source, where the test binary has been carried without it.
func inClone(t *testing.T) (root string) {
	root, _ = filepath.Abs("..")
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs Go and the source")
	}
	return root
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// in is a command that starts in a folder.
func in(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	return cmd
}

func TestVersionIsThePythonPackages(t *testing.T) {
	source := readFile(t, inClone(t), "python/hotseat/__init__.py")
	version := regexp.MustCompile(`__version__ = "(.+)"`).FindStringSubmatch(source)[1]
	newSandbox(t).run("--version").succeeded("hotseat version " + version + "\n")
}

func TestLikelyMistakes(t *testing.T) {
	s, model := newSandbox(t), smallModel(t, 1)
	for line, advice := range map[string]string{
		"chat M":                            "Did you mean this?\n\trun",
		"plan":                              "plan takes one model or config file",
		"plan M apps.yaml":                  "give one config file and nothing else",
		"ps M":                              "is an argument too many",
		"run  hi":                           "run takes a model",
		"run-batch in.jsonl":                "its files as -i IN and -o OUT",
		"run --model M hi":                  "as in hotseat run MODEL",
		"serve --config apps.yaml":          "apps.yaml: no such file",
		"load M --port 8001":                "give the server's address as --url",
		"run M hi --tp 2":                   "did you mean --tensor-parallel-size?",
		"run M hi -tp99":                    "tensor_parallel_size is 99",
		"run M hi --temp 0":                 "did you mean --temperature?",
		"run M hi -n 2":                     "did you mean --n?",
		"run M hi -z":                       "see hotseat run --help",
		"run M hi -q hqq":                   "quantization: hqq is not supported",
		"run M hi --logprobs 2":             "only with --json",
		"resize chat -tp auto":              `--tensor-parallel-size: "auto" is not a value`,
		"run-batch --served-model-name a b": "name the requests with -i",
		"serve --port x --model M --served-model-name a b": `the port is "x"`,
	} {
		s.run(strings.Split(strings.Replace(line, "M", model, 1), " ")...).failed(advice)
	}
}

func TestShellCompletion(t *testing.T) {
	s, dir, model := newSandbox(t), t.TempDir(), smallModel(t, 1)
	s.env = append(s.env, "HF_HUB_CACHE="+dir+"/cache")
	if err := errors.Join(os.MkdirAll(dir+"/cache/models--acme--small", 0o700), os.Symlink(model, dir+"/mine")); err != nil {
		t.Fatal(err)
	}
	writeFile(t, dir+"/apps.yaml", "")
	url := s.serve(model, "--served-model-name", "chat").ready().url.String()

	// The last line is cobra's directive: 0 falls back on files, 4 on nothing and 16 on folders.
	for line, want := range map[string]string{
		"run ":                      "acme/small mine :4",
		"run ac":                    "acme/small :4",
		"run ../":                   ":16",
		"run mine ":                 ":4",
		"serve a":                   "acme/small apps.yaml :0",
		"serve mine --log-format ":  "text json :4",
		"plan mine -tp 2 --dtype ":  "auto bfloat16 float16 float32 :4",
		"serve mine --engine ":      "hotseat vllm llama-server :4",
		"pull ":                     "acme/small :4",
		"sta":                       "status Show a running server's apps and devices :4",
		"load --url " + url + " ":   "acme/small chat mine :4",
		"run-batch -i ":             ":0",
		"run-batch --model m":       "mine :4",
		"unload --url " + url + " ": "chat :4",
	} {
		offered := s.launch(in(dir, binary, strings.Split("__complete "+line, " ")...)).wait().succeeded().stdout
		if got := strings.Join(strings.Fields(offered), " "); got != want {
			t.Errorf("%q is completed with %q, want %q", line, got, want)
		}
	}
	s.run("completion", "bash").succeeded("__start_hotseat")
}
