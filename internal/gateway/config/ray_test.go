package config

import (
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/fleet"
)

// The keys are the fields of Ray 2.61's schemas that hotseat has no use for.
func TestRaysOtherKeysAreOnlyNoted(t *testing.T) {
	file, err := readText(t, `
controller_options: {runtime_env: {}}
tracing_config: {enabled: true}
config_id: a
applications:
- args: {model: m}
  runtime_env: {preload_modules: [torch]}
  deployments:
  - backpressure_config: {status_code: 429}
    deployment_actors: [{name: a, actor_class: "b:C"}]
    rolling_update_percentage: 0.2
    max_surge_percent: 25
`, fleet.App{})
	if err != nil || len(file.Notes) != 8 {
		t.Errorf("got %+v, %v", file, err)
	}
}

func TestWhatAnLLMConfigRunsOn(t *testing.T) {
	type outcome struct {
		devices      string
		gpus, target float64
	}
	const two = "engine_kwargs: {tensor_parallel_size: 2}, "
	read := func(fields string) (*File, error) {
		return readText(t, "applications: [{args: {llm_configs: [{model_loading_config: {model_id: m}, "+fields+"}]}}]", fleet.App{})
	}
	for fields, want := range map[string]outcome{
		"engine_kwargs: {device: auto}":                                       {},
		"engine_kwargs: {device: cpu}":                                        {devices: "cpu"},
		"accelerator_config: {kind: gpu}":                                     {},
		"accelerator_config: {kind: cpu}":                                     {devices: "cpu"},
		"engine_kwargs: {devices: cpu/2}, accelerator_config: {kind: cpu}":    {devices: "cpu/2"},
		two + "placement_group_config: {bundle_per_worker: {CPU: 1, GPU: 1}}": {gpus: 2},
		two + "placement_group_config: {bundle_per_worker: {GPU: 0.5}}":       {gpus: 0.5},
		two + "placement_group_config: {bundle_per_worker: {CPU: 4}}":         {devices: "cpu"},

		"deployment_config: {autoscaling_config: {max_replicas: 4}}":            {target: 1e9},
		"deployment_config: {autoscaling_config: {target_ongoing_requests: 8}}": {target: 8},
		"deployment_config: {num_replicas: auto}":                               {target: 2},
	} {
		file, err := read(fields)
		if err != nil {
			t.Errorf("%s: %v", fields, err)
		} else if a := file.Apps[0]; (outcome{a.Options.Devices, a.Options.NumGPUs, a.TargetOngoing}) != want {
			t.Errorf("%s: got %+v, want %+v", fields, a, want)
		}
	}
	for fields, want := range map[string]string{
		"accelerator_config: {kind: tpu, topology: 2x2}":                             "only on cpu or gpu",
		"engine_kwargs: {device: tpu}":                                               "use auto, cuda or cpu",
		"placement_group_config: {bundle_per_worker: {GPU: 1}, bundles: [{GPU: 1}]}": "keep one of them",
	} {
		if _, err := read(fields); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}

const rayService = `apiVersion: ray.io/v1
kind: RayService
metadata: {name: llm}
spec:
  serveConfigV2: |
    applications:
    - name: a
      args: {model: m, swap_space: 4}
  rayClusterConfig: {rayVersion: 2.61.0}
`

func TestARayServiceIsItsServeConfig(t *testing.T) {
	const secret = "apiVersion: v1\nkind: Secret\n"
	file, err := readText(t, secret+"---\n"+rayService, fleet.App{})
	if err != nil || file.Apps[0].Model != "m" || !slices.Contains(file.Notes, "apps.yaml:11: swap_space has no effect in hotseat") {
		t.Fatalf("got %+v, %v", file, err)
	}
	list := "apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(rayService, "\n", "\n  ")
	if file, err := readText(t, list, fleet.App{}); err != nil || file.Apps[0].Model != "m" {
		t.Errorf("in a list: got %+v, %v", file, err)
	}
	for text, want := range map[string]string{
		strings.Replace(rayService, "name: a", "nme: a", 1):      `apps.yaml:7: unknown key "nme"`,
		strings.Replace(rayService, "name: a", "name: a: b", 1):  "apps.yaml: line 7: mapping values",
		strings.Replace(rayService, "ConfigV2: |", "Config:", 1): "needs spec.serveConfigV2",
		rayService + "---\n" + rayService:                        "line 11: a second RayService",
		secret:                                                   "no RayService",
	} {
		if _, err := readText(t, text, fleet.App{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got: %v\nwant: %s", text, err, want)
		}
	}
}
