package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/options"
)

// app is an app with the defaults, as change leaves it.
func app(name, model, prefix string, change func(*App)) App {
	a := App{Prefix: prefix, App: fleet.App{Name: name, Model: model, Names: []string{model}, MinReplicas: 1, MaxReplicas: 1}}
	change(&a)
	return a
}

func scales(a *App, least, most int) {
	a.MinReplicas, a.MaxReplicas, a.TargetOngoing = least, most, 2
	a.LookBack, a.UpscaleDelay, a.DownscaleDelay, a.IdleDelay = 30*time.Second, 30*time.Second, 10*time.Minute, 10*time.Minute
}

func TestSchemas(t *testing.T) {
	for name, want := range map[string]File{
		"old.yaml": {
			HTTP: HTTP{Host: "127.0.0.1", Port: "8000"},
			Apps: []App{
				app("first", "facebook/opt-13b", "/a", func(a *App) {
					a.Options = options.Options{TensorParallelSize: 4, NumGPUs: 4}
					a.Env.Vars, a.MaxOngoing = []string{"HUGGING_FACE_HUB_TOKEN=secret"}, 10
				}),
				app("second", "facebook/opt-13b", "/b", func(a *App) {
					scales(a, 1, 2)
					a.Options.TensorParallelSize, a.TargetOngoing = 4, 8
				}),
			},
			Notes: []string{
				"testdata/old.yaml:7: pip has no effect: it isn't needed, since hotseat runs no Python",
				"testdata/old.yaml:16: swap_space has no effect in hotseat",
			},
		},
		"current.yaml": {
			HTTP: HTTP{Host: "0.0.0.0", Port: "9000", RootPath: "/llm", RequestTimeout: 120500 * time.Millisecond, KeepAlive: 5 * time.Second},
			Apps: []App{
				app("short", "./models/a", "", func(*App) {}),
				app("half", "org/b", "/team/half", func(a *App) {
					scales(a, 0, 1)
					a.Names = []string{"b", "b-latest"}
					a.Options = options.Options{Revision: "1234e56", MaxModelLen: 8000, NumGPUs: 0.5}
					a.MaxOngoing, a.MaxQueued, a.IdleDelay = 4, 100, time.Minute
				}),
				app("elastic", "org/c", "", func(a *App) {
					scales(a, 1, 100)
					a.Options = options.Options{TensorParallelSize: 2, NumGPUs: 2}
				}),
			},
			Notes: []string{"testdata/current.yaml:1: proxy_location has no effect"},
		},
		"llm.yaml": {
			Apps: []App{
				app("qwen-0.5b", "Qwen/Qwen2.5-0.5B-Instruct", "/llm", func(a *App) {
					scales(a, 0, 2)
					a.TargetOngoing = 1e9
					a.Names, a.Env.Vars = []string{"qwen-0.5b"}, []string{"SHARED=1", "HF_TOKEN=secret"}
					a.Options = options.Options{TensorParallelSize: 2, Tokenizer: "org/tokenizer"}
				}),
				app("org/small-1.5", "org/small-1.5", "/llm", func(a *App) {
					a.MinReplicas, a.MaxReplicas, a.Options.NumGPUs, a.Env.Vars = 3, 3, 0.25, []string{"SHARED=1"}
				}),
			},
			Notes: []string{
				"testdata/llm.yaml:13: accelerator_type has no effect",
				"testdata/llm.yaml:19: max_replicas has no effect: as in ray.serve.llm, load adds no replica unless target_ongoing_requests is set",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Read("testdata/"+name, fleet.App{})
			if err != nil {
				t.Fatal(err)
			}
			if !reflect.DeepEqual(*got, want) {
				t.Errorf("got  %+v\nwant %+v", *got, want)
			}
		})
	}
}

func readText(t testing.TB, text string, base fleet.App) (*File, error) {
	t.Helper()
	base.Env.Dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(base.Env.Dir, "apps.yaml"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read("apps.yaml", base)
}

func TestAppsStartFromTheFlags(t *testing.T) {
	base := fleet.App{Options: options.Options{Devices: "cpu/8", DType: "float32"}, Env: environ.Env{Vars: []string{"A=flag", "B=flag"}}, MaxQueued: 7}
	file, err := readText(t, `applications: [{args: {model: m, dtype: float16}, runtime_env: {env_vars: {A: 010}}}]`, base)
	if err != nil {
		t.Fatal(err)
	}
	a := file.Apps[0]
	got := []any{a.Name, a.Options.Devices, a.Options.DType, a.Env.Get("A"), a.Env.Get("B"), a.MaxQueued}
	if want := []any{"default", "cpu/8", "float16", "010", "flag", 7}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRaysPlacementHintsAreOnlyNoted(t *testing.T) {
	file, err := readText(t, `applications: [{args: {model: m}, runtime_env: {_nsight: default}, deployments: [{
  placement_group_bundle_label_selector: [{zone: a}], ray_actor_options: {fallback_strategy: [{label_selector: {zone: b}}]}}]}]`, fleet.App{})
	if err != nil || len(file.Notes) != 3 {
		t.Errorf("got %+v, %v", file, err)
	}
}

func TestEditorsLeaveTheMeaning(t *testing.T) {
	const plain = "port: 81\napplications:\n- name: é\n  args: {model: m, enforce_eager: true}\n"
	utf16 := "\xff\xfe"
	for _, r := range plain {
		utf16 += string([]byte{byte(r), 0})
	}
	for name, text := range map[string]string{
		"Windows":   "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":    utf16,
		"markers":   "---\n" + plain + "---\n",
		"quoted":    strings.NewReplacer("81", `"81"`, "true", "yes").Replace(plain),
		"JSON":      `{"port": 81, "applications": [{"name": "\u00e9", "args": {"model": "m", "enforce_eager": true}}]}`,
		"null keys": plain + "  deployments:\n  runtime_env: ~\nhttp_options:\n",
	} {
		file, err := readText(t, text, fleet.App{})
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if a := file.Apps[0]; file.HTTP.Port != "81" || a.Name != "é" || !a.Options.EnforceEager {
			t.Errorf("%s: got %+v", name, file)
		}
	}
}

func TestFaults(t *testing.T) {
	const one = "applications:\n- name: a\n  args: {model: m}\n"
	const deployment = one + "  deployments:\n  - name: d\n"
	const llm = "applications:\n- args:\n    llm_configs:\n"
	for text, want := range map[string]string{
		"":                                       "apps.yaml: the file is empty",
		one + "  # caf\xe9\n":                    "apps.yaml: line 4 is not UTF-8: save it as UTF-8",
		one + "http_options:\n  port:\u00a01":    "apps.yaml:4: http_options must be keys and values, not a single value: it has a no-break space, so use a plain one",
		"- a":                                    "apps.yaml:1: the config must be keys and values, not a list",
		"port: 1":                                "apps.yaml:1: the config needs applications",
		"a:\n\tb: 1":                             "apps.yaml: line 2: found character that cannot start any token (line 2 is indented with a tab: use spaces)",
		"host:\u00a0a\nport: 1":                  "apps.yaml: line 2: mapping values are not allowed in this context (line 1 has a no-break space: use a plain one)",
		one + "---\n" + one:                      "apps.yaml: line 4: a second document begins: list every app under one applications key",
		"model: m\nmax-model-len: 8":             "apps.yaml has a model and no applications: if it is vLLM's file of flags, give it as --config apps.yaml",
		"aplications: []":                        `apps.yaml:1: unknown key "aplications" in the config: did you mean applications?`,
		one + "port: 99999":                      "apps.yaml:4: port must be at most 65535, not 99999",
		one + "port: 1\nhttp_options: {port: 2}": "apps.yaml:4: port is 1, but port on line 5 is 2: keep one of them",
		one + "  name: b":                        "apps.yaml:4: name is already set on line 2",
		one + "- name: a\n  args: {model: m}":    `apps.yaml:4: applications[1] is a second app named "a": give each its own name`,
		one + "  route_prefix: chat":             `apps.yaml:4: route_prefix must be a plain path that starts with /, such as /chat, not "chat"`,
		one + "  route_prefix: /admin/x":         "apps.yaml:4: route_prefix can't start with /admin, which is the server's own",
		one + "  route_prefix: /v1/models/a":     "apps.yaml:4: route_prefix can't hold /v1/models, since what follows that is read as a model's name",
		one + "  route_prefix: /x\n- {route_prefix: /x, args: {model: m}}": "apps.yaml:5: applications[1] is a second app at /x: give each its own route_prefix",
		one + "  import_path: my.code:app":                                 `apps.yaml:4: import_path names "my.code:app", but hotseat runs no Python code: remove it and name the model in args.model`,

		"applications: [{name: a}]":                                        "apps.yaml:1: applications[0] needs args",
		"applications: [{args: {dtype: half}}]":                            "apps.yaml:1: args needs model",
		"applications: [{args: {modell: m}}]":                              `apps.yaml:1: unknown key "modell" in args: did you mean model?`,
		"applications:\n- args:\n    model: m\n    tensor_parallel_sze: 2": `apps.yaml:4: unknown key "tensor_parallel_sze" in args: did you mean tensor_parallel_size?`,
		"applications:\n- args:\n    model: m\n    headless: true":         "apps.yaml:4: headless: true is not supported: run one server, with distributed_executor_backend set to ray for the other machines",
		"applications: [{args: {model: m, served_model_name: ''}}]":        "apps.yaml:1: served_model_name has an empty name: give one, or remove the key",
		"applications: [{args: &a {<<: *a}}]":                              "apps.yaml:1: args needs model",

		deployment + "    num_replicas: two":                                      `apps.yaml:6: num_replicas must be a number, not "two"`,
		deployment + "    num_replicas: 1.5":                                      "apps.yaml:6: num_replicas must be a whole number, not 1.5",
		deployment + "    num_replicas: 2\n    autoscaling_config: {}":            "apps.yaml:6: num_replicas can't be a number beside autoscaling_config: remove one of them",
		deployment + "    autoscaling_config: {min_replicas: 3, max_replicas: 2}": "apps.yaml:6: max_replicas is 2, below min_replicas, 3",
		deployment + "    max_ongoing_requests: 0\n    min_replicas: 0": `apps.yaml:7: unknown key "min_replicas" in deployments[0]: it belongs under autoscaling_config` +
			"\napps.yaml:6: max_ongoing_requests must be at least 1, not 0",
		"applications:\n- args: {model: m, tensor_parallel_size: 4}\n  deployments: [{ray_actor_options: {num_gpus: 2}}]": "apps.yaml:2: app default: " +
			"num_gpus is 2 but tensor_parallel_size is 4: they count the same devices, so make them equal or leave one out",

		llm + "    - engine_kwargs: {}": "apps.yaml:4: llm_configs[0] needs model_loading_config",
		llm + "    - model_loading_config: {model_id: a, model_source: {bucket_uri: x}}": "apps.yaml:4: model_source names a bucket, " +
			"which isn't supported: copy the model to a folder and name that",
		llm + "    - {model_loading_config: {model_id: a}, server_cls: my.Server}": "apps.yaml:4: server_cls names a class, but hotseat runs no Python code: remove it",

		// None of these may show the secret.
		one + "  runtime_env: {env_vars: HF_TOKEN=secret}":    "apps.yaml:4: env_vars must be keys and values, not a single value",
		one + "  runtime_env: {env_vars: {HF_TOKEN:secret}}":  "apps.yaml:4: env_vars has a bad name: write NAME: value, with a space after the colon",
		"applications: [{args: {model: m, hf_token:secret}}]": `apps.yaml:1: "hf_token" needs a space after its colon`,
	} {
		if _, err := readText(t, text, fleet.App{}); err == nil || err.Error() != want {
			t.Errorf("%s\n got: %v\nwant: %s", text, err, want)
		}
	}
}

func TestParseApp(t *testing.T) {
	got, notes, err := ParseApp("a", []byte(`{"route_prefix": "/a", "runtime_env": {"env_vars": {"HF_TOKEN": "t"}},
		"args": {"model": "m", "kv_cache_memory_bytes": 4000000000, "swap_space": 1}}`), fleet.App{})
	want := app("a", "m", "/a", func(a *App) { a.Options.KVCacheMemoryBytes, a.Env.Vars = 4e9, []string{"HF_TOKEN=t"} })
	if err != nil || !reflect.DeepEqual(got, want) || !slices.Equal(notes, []string{"swap_space has no effect in hotseat"}) {
		t.Errorf("got %+v, %q, %v", got, notes, err)
	}

	for body, want := range map[string]string{
		`[]`:                                    "must be a JSON object",
		`{"name": "b", "args": {"model": "m"}}`: "the body's name is b, but the path's is a",
		`{"args": {"model": "m", "executable": "./program"}}`:                                                                          "executable can be set only in the config file",
		`{"args": {"model": "m", "command": "./program"}}`:                                                                             "command can be set only in the config file",
		`{"args": {"model": "m"}, "runtime_env": {"env_vars": {"LD_PRELOAD": "x"}}}`:                                                   "LD_PRELOAD can be set only in the config file",
		`{"args": {"llm_configs": ["other.yaml"]}}`:                                                                                    "llm_configs can be used only in the config file",
		`{"args": {"model": "m"}, "deployments": [{"ray_actor_options": {"runtime_env": {"env_vars": {"HOTSEAT_EXECUTABLE": "x"}}}}]}`: "HOTSEAT_EXECUTABLE can be set only",
	} {
		if _, _, err := ParseApp("a", []byte(body), fleet.App{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}

// FuzzRead checks that whatever is accepted is a set of apps that a fleet can take.
func FuzzRead(f *testing.F) {
	for _, name := range []string{"old", "current", "llm"} {
		text, err := os.ReadFile("testdata/" + name + ".yaml")
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(text))
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := readText(t, text, fleet.App{})
		if err != nil {
			return
		}
		for _, a := range file.Apps {
			if a.Name == "" || a.Model == "" || a.MaxReplicas < max(a.MinReplicas, 1) || a.Options.Validate() != nil {
				t.Errorf("accepted %+v", a)
			}
		}
	})
}
