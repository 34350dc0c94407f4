package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/options"
)

// serveFlags are the flags of serve.
type serveFlags struct {
	base          fleet.App // What every app starts as.
	models, names []string
	engine        engineFlag

	host, port, rootPath string
	keyFile, certFile    string
	apiKeys              []string
	origins              originList

	requestTimeout, shutdown, minStay, maxWait duration

	logFormat, logLevel string
	noAccessLog         bool
}

func (f *serveFlags) register(flags *pflag.FlagSet) {
	f.base.Env = environ.Current()
	f.shutdown, f.minStay, f.maxWait = duration(30*time.Second), duration(fleet.DefaultMinStay), duration(fleet.DefaultMaxWait)

	flags.String("config", "", "vLLM's YAML `FILE` of flags, such as port: 8000; the command line wins over it")
	flags.StringVar(&f.host, "host", "", "`ADDRESS` to listen on; 0.0.0.0 lets other machines in (default 127.0.0.1)")
	flags.StringVar(&f.port, "port", "", "`PORT` to listen on, or 0 for any free one (default 8000)")
	flags.StringArrayVar(&f.names, "served-model-name", nil, "`NAME`s that clients use for the model (default MODEL)")
	flags.Var(&f.engine, "engine", "vllm, llama-server or the path of one, to run the model as a guest that gets the other flags (default hotseat)")
	flags.StringArrayVar(&f.apiKeys, "api-key", nil, "`KEY`s of which a request needs one (default HOTSEAT_API_KEY or VLLM_API_KEY)")
	flags.StringVar(&f.certFile, "ssl-certfile", "", "PEM `FILE` of the certificate chain, to serve HTTPS")
	flags.StringVar(&f.keyFile, "ssl-keyfile", "", "PEM `FILE` of its private key, if that is kept apart")
	flags.Var(&f.origins, "allowed-origins", "other sites whose pages may use the models, or *")
	flags.StringVar(&f.rootPath, "root-path", "", "`PREFIX` that a proxy in front leaves on paths")
	flags.IntVar(&f.base.MaxOngoing, "max-ongoing-requests", 2048, "`N` requests on a replica at once; more wait in the app's queue")
	flags.IntVar(&f.base.MaxQueued, "max-queued-requests", 8192, "`N` requests in that queue; more get a 503")
	flags.Var(&f.requestTimeout, "request-timeout", "end a request that takes longer, queueing included")
	flags.Var(&f.shutdown, "shutdown-timeout", "how long accepted requests have to finish after SIGTERM")
	flags.Var(&f.minStay, "min-stay", "how long a model that is in use keeps its devices while another waits")
	flags.Var(&f.maxWait, "max-wait", "the longest that a request should wait for its model's turn")
	flags.StringVar(&f.logFormat, "log-format", "text", "`FORMAT` of the log: text or json")
	flags.StringVar(&f.logLevel, "log-level", "info", "least `LEVEL` to log: debug, info, warning or error")
	flags.BoolVar(&f.noAccessLog, "disable-access-log", false, "leave out the log's line for each request")
	f.base.Options.Flags(flags)

	// As vLLM's container image and its older server are given their model.
	flags.StringArrayVar(&f.models, "model", nil, "")
	flags.Lookup("model").Hidden = true
	for old, current := range map[string]string{"uvicorn-log-level": "log-level", "disable-uvicorn-access-log": "disable-access-log"} {
		alias := *flags.Lookup(current)
		alias.Name, alias.Hidden = old, true
		flags.AddFlag(&alias)
	}
}

func (f *serveFlags) validate(args []string) error {
	switch {
	case len(args) == 0 && (len(f.names) > 0 || f.engine.program != ""):
		return errors.New("--served-model-name and --engine need a model, as in: hotseat serve Qwen/Qwen3-8B")
	case slices.Contains(args, ""): // As from an unset variable.
		return errors.New("name a model, several, or a config file, as in: hotseat serve Qwen/Qwen3-8B")
	case len(args) > 1 && slices.ContainsFunc(args, config.Named):
		return errors.New("give one config file and nothing else, or only models")
	case len(slices.Compact(slices.Sorted(slices.Values(args)))) < len(args):
		return errors.New("a model is named twice: for more replicas of it, use hotseat resize or a config file")
	case f.engine.program != "" && config.Named(args[0]):
		return errors.New("--engine is for models: in a config file, set each app's args.engine")
	case len(f.base.Options.LoRAModules) > 0 && len(args) != 1:
		return errors.New("--lora-modules is for one model: with several, name the adapters' folders as models too, or use a config file")
	case len(f.names) > 0 && (len(args) > 1 || config.Named(args[0])):
		return errors.New("--served-model-name is for one model: with several, set args.served_model_name in a config file")
	}
	return nil
}

// check reports every fault in the flags that are a server's own.
func (f *serveFlags) check(*cobra.Command, []string) error {
	_, _, err := newServerLog(io.Discard, f.logFormat, f.logLevel)
	faults := []error{err}
	if _, err := strconv.ParseUint(cmp.Or(f.port, "0"), 10, 16); err != nil {
		faults = append(faults, fmt.Errorf("the port is %q: use a number up to 65535, or 0 for any free one", f.port))
	}
	if slices.Contains(f.apiKeys, "") {
		faults = append(faults, errors.New("--api-key is empty: give a key, or leave the flag out to serve without one"))
	}
	if f.base.MaxOngoing < 1 || f.base.MaxQueued < 1 {
		faults = append(faults, errors.New("--max-ongoing-requests and --max-queued-requests must be at least 1"))
	}
	if f.rootPath != "" && !strings.HasPrefix(f.rootPath, "/") {
		faults = append(faults, fmt.Errorf("--root-path is %q, but must start with /", f.rootPath))
	}
	return errors.Join(faults...)
}

func (f *serveFlags) keys() []string {
	if key := apiKey(f.base.Env); key != "" && len(f.apiKeys) == 0 {
		return []string{key}
	}
	return f.apiKeys
}

// apiKey is the key of servers and of their admin commands, where no flag gives one.
func apiKey(env environ.Env) string {
	return cmp.Or(env.Get("HOTSEAT_API_KEY"), env.Get("VLLM_API_KEY"))
}

// wanted reads what the arguments ask for: a config file, or else the models as apps.
func (f *serveFlags) wanted(args []string) (*config.File, error) {
	if err := f.validate(args); err != nil {
		return nil, err
	}
	if len(args) == 1 && config.Named(args[0]) {
		return config.Read(args[0], f.base)
	}
	file := &config.File{}
	for _, model := range args {
		app := config.App{App: f.base}
		app.Name, app.Model, app.Names = model, model, f.names
		if len(f.names) > 0 {
			app.Name = f.names[0]
		}
		if len(args) == 1 {
			app.MinReplicas = 1
		}
		if err := f.engine.host(&app); err != nil {
			return nil, err
		}
		file.Apps = append(file.Apps, app)
	}
	return file, nil
}

// loadBase is what a model from hotseat load starts as. The flags of a server that was
// started with one model describe that model, so only those on where it runs carry over.
func (f *serveFlags) loadBase(args []string) fleet.App {
	app, o := f.base, f.base.Options
	if len(args) == 1 && !config.Named(args[0]) {
		app.Options = options.Options{
			Devices: o.Devices, Wait: o.Wait, LoadStallTimeout: o.LoadStallTimeout, StepTimeout: o.StepTimeout,
			DownloadDir: o.DownloadDir, HFToken: o.HFToken,
			DistributedExecutorBackend: o.DistributedExecutorBackend, RayAddress: o.RayAddress, Executable: o.Executable,
		}
	}
	return app
}

// http is the file's settings, with the flags over them and the defaults under.
func (f *serveFlags) http(file config.HTTP) config.HTTP {
	return config.HTTP{
		Host:           cmp.Or(f.host, file.Host, "127.0.0.1"),
		Port:           cmp.Or(f.port, file.Port, "8000"),
		RootPath:       cmp.Or(strings.TrimSuffix(f.rootPath, "/"), file.RootPath),
		RequestTimeout: cmp.Or(time.Duration(f.requestTimeout), file.RequestTimeout),
		KeepAlive:      file.KeepAlive,
		KeyFile:        cmp.Or(f.keyFile, file.KeyFile),
		CertFile:       cmp.Or(f.certFile, file.CertFile),
	}
}

// duration is a flag that takes seconds, as vLLM's do, or text such as 2m.
type duration time.Duration

func (d *duration) Type() string { return "DURATION" }

func (d *duration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	value, err := options.ReadDuration(text)
	*d = duration(value)
	return err
}

// originList is a flag that takes a JSON list, as vLLM's does, or one with commas.
type originList []string

func (l *originList) Type() string   { return "LIST" }
func (l *originList) String() string { return "" }

func (l *originList) Set(text string) error {
	var origins []string
	if json.Unmarshal([]byte(text), &origins) != nil {
		origins = strings.Split(text, ",")
	}
	for _, origin := range origins {
		origin = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(origin), "/"))
		if u, err := url.Parse(origin); origin != "*" && (err != nil || origin != u.Scheme+"://"+u.Host) {
			return fmt.Errorf("%q is not * or an origin, such as https://chat.example.com", origin)
		}
		*l = append(*l, origin)
	}
	return nil
}
