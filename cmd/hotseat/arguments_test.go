package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/options"
)

// reading is what became of a command line.
type reading struct {
	spelled string // Its settings and arguments, as pflag would take them.
	options options.Options
	notes   string
	err     error
}

func read(t *testing.T, words ...string) (r reading) {
	t.Helper()
	root := newRoot()
	cmd, _ := findCommand(root, words)
	var notes strings.Builder
	root.SetErr(&notes)
	ctx, rest, err := readCommandLine(context.Background(), root, words)
	cmd.SetContext(ctx)
	var spelled []string
	for _, s := range givenSettings(cmd) {
		spelled = append(spelled, s.flag.Name+"="+strings.Join(s.values, "|"))
	}
	return reading{strings.Join(append(spelled, rest[1:]...), " "), *options.OfFlags(cmd.Flags()), notes.String(), err}
}

func TestEverySpellingOfAFlag(t *testing.T) {
	for given, want := range map[string]string{
		"serve m --api-key a b --port 1 n":                "api-key=a|b port=1 -- m n",
		"serve --enforce-eager m --served_model_name a b": "enforce-eager=true served-model-name=a|b -- m",
		"serve --model=m --api-key a b":                   "model=m api-key=a|b --",
		"serve --port 1 --api-key a m":                    "port=1 api-key=a -- m",
		"run-batch --served-model-name a b -i - -oout":    "served-model-name=a|b input-file=- output-file=out --",
		"serve m --cudagraph-capture-sizes 1 2 4 -ep":     "cudagraph-capture-sizes=1|2|4 enable-expert-parallel=true -- m",

		"-tp 2 --port=1 serve m":   "tensor-parallel-size=2 port=1 -- m",
		"--max-model-len 8 load m": "max-model-len=8 -- m",

		"serve m -tp2 -dp=3 -q fp8 -n 1":             "tensor-parallel-size=2 data-parallel-size=3 quantization=fp8 nnodes=1 -- m",
		"serve m -O3 -O 2 -O=1":                      "optimization-level=3 optimization-level=2 optimization-level=1 -- m",
		"serve m --tensor-parallel 4 --seed -1":      "tensor-parallel-size=4 seed=-1 -- m",
		"serve m --disable-prefix-caching":           "enable-prefix-caching=false -- m",
		"serve m --no_enforce_eager --hf-token":      "no-enforce-eager=true -- m",
		"run m --stop --- --stop -x -- --port":       "stop=--- stop=-x -- m --port",
		"serve m --dtype=x --help=all":               "--help",
		"serve m -cc.mode=3 -cc.a.b True -O.c -1":    `compilation-config={"a":{"b":"True"},"c":-1,"mode":3} -- m`,
		"serve m -cc.ops+=a,b -cc.ops+ c -cc.n 8K":   `compilation-config={"n":8192,"ops":["a","b","c"]} -- m`,
		`serve m -sc {"a":{"b":1.0}} -sc.a.c-d=e.f=`: `speculative-config={"a":{"b":1.0,"c_d":"e.f="}} -- m`,

		"serve m --structured_outputs_config.disable-any-whitespace": `structured-outputs-config={"disable_any_whitespace":true} -- m`,
	} {
		if got := read(t, strings.Fields(given)...); got.spelled != want || got.err != nil {
			t.Errorf("%s: got %s, %v", given, got.spelled, got.err)
		}
	}
}

// scripts/vllm_flags.py writes the list.
func TestEveryFlagOfVLLMIsKnown(t *testing.T) {
	list, err := os.ReadFile("testdata/vllm_flags.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"serve", "plan"} {
		cmd, _, _ := newRoot().Find([]string{name})
		for row := range strings.Lines(string(list)) {
			words := strings.Fields(row)
			for _, flag := range words[1:] {
				forms := map[string][][]string{
					"switch": {{flag}, {"--no-" + words[1][2:]}},
					"value":  {{flag, "1"}, {"--" + strings.ReplaceAll(words[1][2:], "-", "_") + "=1"}},
					"list":   {{flag, "1", "2"}},
					"object": {{flag, "{}"}, {flag + ".a.b", "1"}},
				}[words[0]]
				for _, form := range forms {
					line := commandLine{cmd: cmd}
					line.read(slices.Concat([]string{"m"}, form))
					if line.file != nil && errors.Is(line.faults[0], os.ErrNotExist) { // No config file is named 1.
						line.faults = nil
					}
					if len(line.settings) != 1 || len(line.arguments) != 1 || line.faults != nil {
						t.Errorf("%s %q gives the arguments %q, and %v", name, form, line.arguments, line.faults)
					}
				}
			}
		}
	}
}

func TestAllFaultsComeAtOnce(t *testing.T) {
	got := read(t, strings.Fields("serve m --max-modl-len 8 --enable-prompt-embeds --logits-processors a b -ep -ep --dtype int8 --port.x 1 "+
		"-tp two --tool-call-parser xlam --tensor-parallel-siz 2 --log-level loud -cc..a=1 -pp 1 --seed --chat-template")...)
	want := []string{
		"unknown flag: --max-modl-len: did you mean --max-model-len?", "--port takes no JSON object", "did you mean --tensor-parallel-size?",
		"--compilation-config..a needs from 1 to 32 keys", "--seed needs a value", "--chat-template needs a value",
		"enable_prompt_embeds: true is not supported: remove it", "logits_processors: a is not supported", `tensor_parallel_size: "two"`,
		`dtype is "int8"`, `tool_call_parser is "xlam"`, `--log-level is "loud"`,
	}
	if got.err == nil || !slices.EqualFunc(strings.Split(got.err.Error(), "\n"), want, strings.Contains) {
		t.Errorf("the faults are:\n%v", got.err)
	}
	if want := "note: enable_expert_parallel has no effect in hotseat\nnote: pipeline_parallel_size has no effect in hotseat\n"; got.notes != want {
		t.Errorf("the notes are %q", got.notes)
	}
}

func configFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "flags.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTheCommandLineWinsOverAConfigFile(t *testing.T) {
	path := configFile(t, `
model: from-file
revision: 1234e56
api-key: [a, b]
tensor_parallel_size: 4
enforce-eager: true
no-enable-prefix-caching: true
devices: ["cpu/4"]
chat-template:
hf-token: true
hf-overrides.text_config.a: 1
hf-overrides.text_config.b: 2
override-generation-config:
  temperature: 0.5
`)
	alone := read(t, "serve", "--config", path)
	want := options.Options{
		Revision: "1234e56", TensorParallelSize: 4, EnforceEager: true, DisablePrefixCaching: true, Devices: "cpu/4",
		HFOverrides: `{"text_config":{"a":1,"b":2}}`, OverrideGenerationConfig: `{"temperature":0.5}`,
	}
	if !reflect.DeepEqual(alone.options, want) || !strings.HasPrefix(alone.spelled, "model=from-file revision=1234e56 api-key=a|b") || alone.err != nil {
		t.Errorf("the file alone gives %+v", alone)
	}

	both := read(t, "plan", "-tp", "2", "m", "--config="+path, "--no-enforce-eager", "--enable-prefix-caching", "--api-key", "c", "--override-generation-config.top_k=5")
	want.TensorParallelSize, want.EnforceEager, want.DisablePrefixCaching, want.OverrideGenerationConfig = 2, false, false, `{"top_k":5}`
	if !reflect.DeepEqual(both.options, want) || strings.Contains(both.spelled, "from-file") || strings.Contains(both.spelled, "a|b") || both.err != nil {
		t.Errorf("with flags it gives %+v", both)
	}
}

func TestAConfigFileChangesNoWordsRole(t *testing.T) {
	withModel, without := configFile(t, "model: m"), configFile(t, "api-key: a")
	for given, want := range map[string]string{
		"--config " + without + " serve m":                         "api-key=a -- m",
		"serve --config " + without + " --api-key b m":             "api-key=b -- m",
		"serve --config " + withModel + " --api-key b c":           "model=m api-key=b|c --",
		"serve --config " + withModel + " -- n":                    "-- n",
		"serve --config " + withModel + " --engine vllm -- --flag": "model=m engine=vllm --",
	} {
		got := read(t, strings.Fields(given)...)
		if spelled := regexp.MustCompile(`config=\S+ `).ReplaceAllString(got.spelled, ""); spelled != want || got.err != nil {
			t.Errorf("%s: got %s, %v", given, spelled, got.err)
		}
	}
}

func TestABadConfigFileIsRefusedByLine(t *testing.T) {
	for text, want := range map[string][]string{
		"max-modl-len: 8\nenable-prompt-embeds: true\ndtype: [a, b]\nport: 1\nport: 2\nconfig: other.yaml": {
			"flags.yaml:1: unknown flag: --max-modl-len: did you mean", "flags.yaml:2: enable_prompt_embeds: true", "flags.yaml:3: dtype takes a single value",
			"flags.yaml:5: port is already set on line 4", "flags.yaml:6: config can be given only on the command line",
		},
		"applications: []":               {"give it as an argument"},
		"- port":                         {"must be keys and values"},
		"#" + strings.Repeat("x", 1<<20): {"over the limit of 1 MiB"},
	} {
		got := read(t, "serve", "m", "--config", configFile(t, text))
		for _, part := range want {
			if got.err == nil || !strings.Contains(got.err.Error(), part) {
				t.Errorf("%.30q gives %v, without %q", text, got.err, part)
			}
		}
	}
	if got := read(t, "serve", "m", "--config", "absent.yaml"); !errors.Is(got.err, os.ErrNotExist) {
		t.Errorf("an absent file gives %v", got.err)
	}
}

func TestPlanTakesAllOfServesFlags(t *testing.T) {
	root := newRoot()
	serve, _, _ := root.Find([]string{"serve"})
	plan, _, _ := root.Find([]string{"plan"})
	serve.Flags().VisitAll(func(flag *pflag.Flag) {
		if plan.Flags().Lookup(flag.Name) == nil {
			t.Errorf("plan lacks --%s", flag.Name)
		}
	})
}
