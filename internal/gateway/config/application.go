package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/hotseat/hotseat/internal/options"
)

// builders are the import paths whose work hotseat does itself, with . for :.
var builders = []string{
	"ray_vllm_inference.vllm_serve.deployment",
	"ray.serve.llm.build_openai_app",
}

// readApplication reads an entry of applications. It is one app, or one for each of its llm_configs.
func readApplication(entry value) []App {
	o := entry.object("name", "route_prefix", "import_path", "runtime_env", "args", "deployments",
		"host", "port", "logging_config", "external_scaler_enabled", "autoscaling_policy")
	o.ignore("every app is served on the one port", "host", "port")
	o.ignore("", "logging_config", "external_scaler_enabled", "autoscaling_policy")
	if path := o.get("import_path"); path.set() && !slices.Contains(builders, strings.ReplaceAll(path.text(), ":", ".")) {
		path.fail("names %q, but hotseat runs no Python code: remove it and name the model in args.model", path.text())
		return nil
	}

	app := App{App: entry.r.base}
	app.MinReplicas, app.MaxReplicas = 1, 1
	app.Name = cmp.Or(o.get("name").text(), "default")
	prefix := o.get("route_prefix")
	if prefix.node != nil && !prefix.set() {
		prefix.fail("is null, which hides the app from HTTP, the only way to reach it: give a prefix or remove the key")
	}
	app.Prefix = readPrefix(prefix)
	readRuntimeEnv(o.get("runtime_env"), &app)

	args := o.require("args")
	deployments := o.get("deployments").list()
	if slices.ContainsFunc(args.entries(), func(v value) bool { return v.key == "llm_configs" }) {
		return readLLMConfigs(args, deployments, app)
	}
	if !args.is(yaml.MappingNode) {
		return nil
	}
	engineArgs := readEngineArgs(args, &app)
	if engineArgs.get("command").set() {
		app.Model = cmp.Or(engineArgs.get("model").text(), app.Name)
	} else {
		app.Model = engineArgs.require("model").text()
	}
	readGuest(engineArgs, &app)
	if len(deployments) > 1 {
		deployments[1].fail("is a second deployment, but an app runs one model: make it an app of its own")
	}
	for _, deployment := range deployments {
		readDeployment(deployment, &app, targetOngoing)
	}
	finish(entry, &app)
	return []App{app}
}

// finish checks an app's settings against each other, unless a fault has left some unread.
func finish(entry value, app *App) {
	if len(app.Names) == 0 {
		app.Names = []string{app.Model}
	}
	if guest := app.Options.Guest; guest != nil {
		guest.Vars = app.Env.Vars[len(entry.r.base.Env.Vars):]
	}
	if err := app.Options.Validate(); err != nil && len(entry.r.faults) == 0 {
		entry.report(fmt.Sprintf("app %s: %v", app.Name, err))
	}
}

// readEngineArgs reads vLLM's arguments into app, all but model and those that are left to readGuest.
func readEngineArgs(args value, app *App) object {
	o := args.object(slices.Concat([]string{"model", "served_model_name"}, guestKeys, options.Keys())...)
	own := options.Keys()
	if namesGuest(o) {
		own = hostOptions
	}
	for _, field := range o.fields {
		switch {
		case field.key == "served_model_name" && field.is(yaml.SequenceNode):
			app.Names = nil
			for _, name := range field.list() {
				app.Names = append(app.Names, name.text())
			}
		case field.key == "served_model_name" && field.set():
			app.Names = []string{field.text()}
		case slices.Contains(own, field.key):
			setOption(field.key, field, app)
		}
	}
	if slices.Contains(app.Names, "") && len(args.r.faults) == 0 {
		o.get("served_model_name").fail("has an empty name: give one, or remove the key")
	}
	return o
}

// localOptions choose a program to run, or a host that gets the server's credentials.
var localOptions = []string{"executable", "ray_address"}

func setOption(key string, v value, app *App) {
	if !v.set() {
		return
	}
	if v.r.remote && slices.Contains(localOptions, key) {
		v.fail("can be set only in the config file")
		return
	}
	var decoded any
	if strings.HasSuffix(key, "revision") {
		decoded = v.text() // 1234e56 is a commit, whatever YAML makes of it.
	} else if v.node.Decode(&decoded) != nil {
		v.fail("can't be read as YAML")
		return
	}
	switch note, err := app.Options.Set(key, decoded); {
	case err != nil:
		v.report(err.Error())
	case note != "":
		v.note(note)
	}
}

var (
	prefixPattern   = regexp.MustCompile(`^(/[\pL\pN_~@:+=-][\pL\pN._~@:+=-]*)+$`)
	variablePattern = regexp.MustCompile(`^[\w.-]+$`)

	// ownRoutes are the first segments of the paths that the gateway answers itself.
	ownRoutes = []string{"admin", "ui"}

	// remoteVariables are those that an app from the network may set. Most
	// others (PATH, LD_PRELOAD, HF_ENDPOINT) can be made to run code or leak a token.
	remoteVariables = []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "CUDA_VISIBLE_DEVICES", "HOTSEAT_DEVICES"}
)

// readPrefix reads a path that routes sit under. The root is "".
func readPrefix(v value) string {
	prefix := strings.TrimSuffix(v.text(), "/")
	if prefix == "" {
		return ""
	}
	if !prefixPattern.MatchString(prefix) {
		v.fail("must be a plain path that starts with /, such as /chat, not %q", v.text())
	} else if first := strings.Split(prefix, "/")[1]; slices.Contains(ownRoutes, first) {
		v.fail("can't start with /%s, which is the server's own", first)
	} else if v.key == "route_prefix" && strings.Contains(prefix+"/", "/v1/models/") {
		v.fail("can't hold /v1/models, since what follows that is read as a model's name")
	}
	return prefix
}

func readRuntimeEnv(v value, app *App) {
	python := []string{"pip", "uv", "conda", "py_modules", "py_executable", "working_dir", "excludes",
		"image_uri", "container", "config", "worker_process_setup_hook", "java_jars", "nsight", "_nsight", "rocprof_sys", "_rocprof_sys",
		"preload_modules", "_ray_release", "_ray_commit", "_inject_current_ray"}
	o := v.object(append(python, "env_vars")...)
	o.ignore("it isn't needed, since hotseat runs no Python", python...)
	for _, variable := range o.get("env_vars").entries() {
		switch {
		case !variablePattern.MatchString(variable.key):
			variable.report("env_vars has a bad name: write NAME: value, with a space after the colon")
		case v.r.remote && !slices.Contains(remoteVariables, variable.key):
			variable.fail("can be set only in the config file; here env_vars may have %s", strings.Join(remoteVariables, ", "))
		case variable.set():
			app.Env = app.Env.With(variable.key + "=" + variable.text())
		}
	}
}
