package config

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/hotseat/hotseat/internal/options"
)

// guestStallTimeout is a guest's default load_stall_timeout. Its only sign of
// progress is its output, and vLLM is silent for minutes while it compiles.
const guestStallTimeout = 5 * time.Minute

var (
	// guestKeys are the keys of args that choose a guest engine, and go with one.
	guestKeys = []string{"engine", "command", "extra_args", "log_file"}

	// hostOptions are those that hotseat acts on itself when the engine is a guest.
	hostOptions = []string{"devices", "tensor_parallel_size", "data_parallel_size", "num_gpus", "gpu_memory_utilization",
		"wait", "pinned", "load_stall_timeout", "step_timeout", "hf_token",
		"distributed_executor_backend", "ray_address", "executable", "worker_use_ray", "engine_use_ray"}
)

// hostOnly begin the keys that a command line never passes on. With them, a guest would
// use devices that aren't booked, or seem to guard or to open a port that is hotseat's.
var hostOnly = []string{"pipeline_parallel_size", "prefill_context_parallel_size", "data_parallel_", "nnodes", "node_rank", "headless",
	"device", "ssl_", "enable_ssl_refresh", "uds", "grpc"}

// GoesToGuest reports whether the flag with this key is a guest's to read, where a command line names one.
func GoesToGuest(key string) bool {
	kept := slices.Contains(hostOptions, key) || slices.ContainsFunc(hostOnly, func(start string) bool { return strings.HasPrefix(key, start) })
	return !kept && slices.Contains(options.Keys(), key)
}

// SetGuest gives an app the guest engine that args name, as if a config file had them. The app has its model and its hostOptions.
func (app *App) SetGuest(args map[string]any) error {
	r := &reader{base: app.App}
	v := r.valueOf("args", args)
	readGuest(v.anyKeys(), app)
	finish(v, app)
	return r.err()
}

// namesGuest reports whether args ask for another engine than the built-in one.
func namesGuest(args object) bool {
	return args.get("command").set() || cmp.Or(args.get("engine").text(), "hotseat") != "hotseat"
}

// readGuest gives app the guest engine that args name, if any. The app has its model and its hostOptions.
func readGuest(args object, app *App) {
	guest := namesGuest(args)
	for _, key := range guestKeys {
		switch v := args.get(key); {
		case !v.set(), key == "engine" && !guest:
		case args.r.remote:
			v.fail("can be set only in the config file or, as --engine, where the server is started: a request can't choose a program to run")
		case !guest:
			v.fail("is for a guest engine: set engine or command too")
		}
	}
	if !guest || args.r.remote {
		return
	}

	app.Options.MaxModelLen = 0 // The server's own flags don't reach a guest.
	if context := args.get("max_model_len"); context.set() {
		setOption(context.key, context, app)
	}
	app.Options.LoadStallTimeout = cmp.Or(app.Options.LoadStallTimeout, guestStallTimeout)
	if token := app.Options.HFToken; token != "" {
		app.Env = app.Env.With("HF_TOKEN=" + token) // Not an argument, which any user could read.
	}
	app.Options.Guest = &options.Guest{Command: guestCommand(args, *app)}
	if file := args.get("log_file").text(); file != "" {
		app.Options.Guest.LogFile = app.Env.Abs(file)
	}
}

func guestCommand(args object, app App) []string {
	if len(app.Names) == 0 {
		app.Names = []string{app.Model}
	}
	home := func(path string) string {
		if strings.HasPrefix(path, "~/") {
			return app.Env.Abs(path)
		}
		return path
	}
	app.Model = home(app.Model)
	settings := slices.DeleteFunc(slices.Clone(args.fields), func(v value) bool {
		return !v.set() || !slices.Contains(options.Keys(), v.key) || slices.Contains(hostOptions, v.key)
	})

	var command []string
	switch engine := args.get("engine"); {
	case args.get("command").set():
		command = ownCommand(args, settings)
		if args.key == "args" && !args.get("model").set() && strings.Contains(strings.Join(command, " "), "{model}") {
			args.fail("needs model, since command has {model}")
		}
	case filepath.Base(engine.text()) == "vllm":
		command = slices.Concat([]string{engine.text()}, vllmArguments(app, settings), words(args.get("extra_args")))
	case filepath.Base(engine.text()) == "llama-server":
		command = slices.Concat([]string{engine.text()}, llamaArguments(app, settings), words(args.get("extra_args")))
	default:
		engine.fail("is %q: use hotseat, vllm, llama-server or the path of one of the last two, or give any other server as command", engine.text())
	}
	fill := strings.NewReplacer("{model}", app.Model, "{served_model_name}", app.Names[0])
	for i, word := range command {
		command[i] = home(fill.Replace(word))
	}
	return command
}

// ownCommand reads command: a list of words, or a line for the shell.
func ownCommand(args object, settings []value) (command []string) {
	for _, v := range append(settings, args.get("engine"), args.get("extra_args")) {
		if v.set() && v.key != "max_model_len" {
			v.fail("can't be used beside command, which is run as it is written")
		}
	}
	v := args.get("command")
	if v.is(yaml.ScalarNode) {
		command = []string{"/bin/sh", "-c", v.text()}
	} else {
		command = words(v)
	}
	if !strings.Contains(strings.Join(command, " "), options.PortPlaceholder) {
		v.fail("needs %s, where the server is told which port of 127.0.0.1 to listen on", options.PortPlaceholder)
	}
	return command
}

// words reads a list of arguments.
func words(list value) (words []string) {
	for _, v := range list.list() {
		// To YAML, a bare {port} is a key with no value.
		if v.is(yaml.MappingNode) && len(v.node.Content) == 2 && v.node.Content[1].ShortTag() == "!!null" {
			words = append(words, "{"+v.node.Content[0].Value+"}")
		} else {
			words = append(words, v.text())
		}
	}
	return words
}

// vllmArguments passes settings on as they are written, since they have vLLM's names already.
func vllmArguments(app App, settings []value) []string {
	arguments := slices.Concat([]string{"serve", app.Model, "--served-model-name"}, app.Names, []string{
		"--host", "127.0.0.1", "--port", options.PortPlaceholder,
		"--tensor-parallel-size", options.RanksPlaceholder, "--gpu-memory-utilization", options.SharePlaceholder,
	})
	for _, v := range settings {
		flag := strings.ReplaceAll(v.key, "_", "-")
		switch {
		case v.node.ShortTag() == "!!bool" && v.boolean():
			arguments = append(arguments, "--"+flag)
		case v.node.ShortTag() == "!!bool":
			if strings.HasPrefix(flag, "enable-") { // The others are off by default, and some have no such form.
				arguments = append(arguments, "--no-"+flag)
			}
		case v.is(yaml.MappingNode):
			arguments = append(arguments, "--"+flag, v.asJSON())
		case v.is(yaml.SequenceNode):
			arguments = append(append(arguments, "--"+flag), words(v)...)
		default:
			arguments = append(arguments, "--"+flag, v.text())
		}
	}
	return arguments
}

func llamaArguments(app App, settings []value) []string {
	isFile := func(path string) bool { _, err := os.Stat(app.Env.Abs(path)); return err == nil }
	source := "--hf-repo"
	if isFile(app.Model) || strings.HasSuffix(app.Model, ".gguf") {
		source = "--model"
	}
	arguments := []string{source, app.Model, "--alias", app.Names[0], "--host", "127.0.0.1", "--port", options.PortPlaceholder, "--metrics"}
	for _, v := range settings {
		var read App
		parsed := func() options.Options { setOption(v.key, v, &read); return read.Options }
		switch v.key {
		case "max_model_len":
			arguments = append(arguments, "--ctx-size", strconv.Itoa(max(parsed().MaxModelLen, 0)))
		case "max_num_seqs": // Without one cache for all, each would get only a part of the context.
			arguments = append(arguments, "--parallel", strconv.Itoa(parsed().MaxNumSeqs), "--kv-unified")
		case "max_num_batched_tokens":
			arguments = append(arguments, "--batch-size", strconv.Itoa(parsed().MaxNumBatchedTokens))
		case "seed":
			arguments = append(arguments, "--seed", strconv.FormatInt(parsed().Seed, 10))
		case "enable_prefix_caching":
			if parsed().DisablePrefixCaching {
				arguments = append(arguments, "--no-cache-prompt")
			}
		case "chat_template":
			if isFile(v.text()) {
				arguments = append(arguments, "--jinja", "--chat-template-file", app.Env.Abs(v.text()))
			} else {
				arguments = append(arguments, "--jinja", "--chat-template", v.text())
			}
		default:
			v.fail("has no counterpart in llama-server: remove it, and give that program's own flags in extra_args, or after -- on a command line")
		}
	}
	return arguments
}
