package config

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// readLLMConfigs reads the args of ray.serve.llm's builder. Each model becomes
// an app that is named by its model_id and starts as a copy of shared.
func readLLMConfigs(args value, deployments []value, shared App) []App {
	o := args.object("llm_configs", "ingress_deployment_config", "ingress_cls_config")
	o.ignore("the gateway is the ingress", "ingress_deployment_config", "ingress_cls_config")
	configs := o.get("llm_configs")
	if configs.r.remote {
		configs.fail("can be used only in the config file: put each model as an app, with args.model")
		return nil
	}
	if len(configs.list()) == 0 {
		configs.fail("must list at least one model")
	}

	var apps []App
	for _, entry := range configs.list() {
		if entry.is(yaml.ScalarNode) {
			if entry = include(entry); !entry.set() {
				continue
			}
		}
		app := shared
		readLLMConfig(entry, &app)
		if i := slices.IndexFunc(deployments, func(d value) bool { return overrides(d, app.Name) }); i >= 0 {
			readDeployment(deployments[i], &app, targetOngoing)
			deployments = slices.Delete(deployments, i, i+1)
		}
		finish(entry, &app)
		apps = append(apps, app)
	}
	for _, unmatched := range deployments {
		unmatched.note(unmatched.key + " has no effect: its name is not that of a model's deployment, such as LLMServer:MODEL_ID")
	}
	return apps
}

// include opens the file that an entry names: beside the config if it is there,
// and otherwise, as Ray does, from the working directory.
func include(entry value) value {
	path := entry.text()
	if beside := filepath.Join(filepath.Dir(entry.file), path); !filepath.IsAbs(path) {
		if _, err := os.Stat(entry.r.base.Env.Abs(beside)); err == nil {
			path = beside
		}
	}
	root, err := entry.r.open(path)
	if err != nil {
		entry.report(err.Error())
	}
	return root
}

// overrides reports whether a deployment has the name that Ray gives to a model's.
func overrides(deployment value, id string) bool {
	suffix := ":" + strings.NewReplacer("/", "--", ".", "_").Replace(id)
	return slices.ContainsFunc(deployment.entries(), func(v value) bool {
		return v.key == "name" && (strings.HasSuffix(v.text(), suffix) || strings.HasSuffix(v.text(), ":"+id))
	})
}

func readLLMConfig(entry value, app *App) {
	idle := []string{"accelerator_type", "log_engine_metrics", "experimental_configs", "callback_config", "resources_per_bundle"}
	o := entry.object(append(idle, "model_loading_config", "engine_kwargs", "deployment_config", "runtime_env",
		"use_cpu", "accelerator_config", "placement_group_config", "lora_config", "llm_engine", "server_cls")...)
	o.ignore("", idle...)
	o.ignore("hotseat is the engine", "llm_engine")
	if server := o.get("server_cls"); server.set() {
		server.fail("names a class, but hotseat runs no Python code: remove it")
	}

	if loading := o.require("model_loading_config"); loading.set() {
		readModelLoading(loading, app)
	}
	engineArgs := readEngineArgs(o.get("engine_kwargs"), app)
	if model := engineArgs.get("model"); model.set() {
		model.fail("belongs in model_loading_config, as model_source")
	}
	readGuest(engineArgs, app)
	readRuntimeEnv(o.get("runtime_env"), app)
	readDeployment(o.get("deployment_config"), app, llmTargetOngoing)
	readHardware(o, app)
	readLoRAConfig(o.get("lora_config"), app)
}

// readLoRAConfig reads the folder whose adapters requests name as MODEL_ID:ADAPTER.
func readLoRAConfig(v value, app *App) {
	o := v.object("dynamic_lora_loading_path", "max_num_adapters_per_replica", "download_timeout_s", "max_download_tries")
	o.ignore("a replica holds max_loras adapters, and reads any other when it is asked for", "max_num_adapters_per_replica")
	o.ignore("the adapters are in a folder", "download_timeout_s", "max_download_tries")
	path := o.get("dynamic_lora_loading_path")
	folder := app.Env.Abs(strings.TrimPrefix(path.text(), "file://"))
	switch info, err := os.Stat(folder); {
	case !v.set():
	case app.Options.Guest != nil:
		v.fail("is for the built-in engine: give a guest its adapters in engine_kwargs, as lora_modules")
	case path.text() == "":
		app.Options.EnableLoRA = true
	case strings.Contains(strings.TrimPrefix(path.text(), "file://"), "://"):
		path.fail("names a bucket, which isn't supported: copy the adapters to a folder and name that")
	case err != nil || !info.IsDir():
		path.fail("names %s, which is not a folder", folder)
	default:
		app.Options.LoRAFolder = folder
	}
}

// readHardware reads what a model runs on, and how much of it each replica books.
func readHardware(llm object, app *App) {
	group := llm.get("placement_group_config").object("bundles", "bundle_per_worker", "strategy")
	group.ignore("", "strategy")
	bundles, each := group.get("bundles").list(), group.get("bundle_per_worker")
	readBundles(group.get("bundles"), app)
	if each.set() {
		if len(bundles) > 0 {
			each.fail("can't stand beside bundles: keep one of them")
		}
		bundles = []value{each}
	}
	if gpus := amount(each, "GPU"); gpus >= 1 {
		app.Options.NumGPUs = float64(max(app.Options.Ranks(), 0)) // For a size of auto, the planner books.
	} else if gpus > 0 {
		app.Options.NumGPUs = gpus
	}

	// As in Ray, bundles that hold no GPU mean the CPU.
	onCPU := len(bundles) > 0 && !slices.ContainsFunc(bundles, func(bundle value) bool { return amount(bundle, "GPU") > 0 })
	switch kind := llm.get("accelerator_config").object("kind", "topology").get("kind"); kind.text() {
	case "":
	case "cpu", "gpu":
		onCPU = kind.text() == "cpu"
	default:
		kind.fail("is %q, but hotseat runs only on cpu or gpu", kind.text())
	}
	if onCPU || llm.get("use_cpu").boolean() {
		app.Options.UseDevice("cpu")
	}
}

func readModelLoading(v value, app *App) {
	o := v.object("model_id", "model_source", "tokenizer_source")
	app.Name = o.require("model_id").text()
	app.Names = []string{app.Name}
	source := o.get("model_source")
	if source.is(yaml.MappingNode) || strings.Contains(source.text(), "://") {
		source.fail("names a bucket, which isn't supported: copy the model to a folder and name that")
		return
	}
	app.Model = cmp.Or(source.text(), app.Name)
	setOption("tokenizer", o.get("tokenizer_source"), app)
}
