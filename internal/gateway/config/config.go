// Package config reads Ray Serve's config files, in the old schema, the current
// one and ray.serve.llm's, into the apps that a gateway serves. It opens no
// model. Ray ignores a key that it doesn't know; here that is an error, since a
// misspelt tensor_parallel_size would otherwise run something else in silence.
package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/openai"
)

// File is a whole config.
type File struct {
	HTTP  HTTP
	Apps  []App
	Notes []string // One line for each setting that has no effect.
}

// HTTP is where and how a file wants to be served. Zero fields are unstated.
type HTTP struct {
	Host           string
	Port           string
	RootPath       string
	RequestTimeout time.Duration
	KeepAlive      time.Duration
	KeyFile        string
	CertFile       string
}

// App is an app and its place on the port.
type App struct {
	fleet.App

	// Prefix is its route_prefix, or "" for the root. The models of one
	// llm_configs list share theirs.
	Prefix string
}

// Named reports whether a command's argument names a config and not a model.
func Named(argument string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(argument)))
}

// Read reads a config file. Each app starts as a copy of base, which has the
// command's flags and environment. The error lists every fault, with its line.
func Read(path string, base fleet.App) (*File, error) {
	r := &reader{base: base}
	file := &File{}
	root, err := r.open(path)
	if err != nil {
		return nil, err
	}
	if keys := root.anyKeys(); keys.get("model").set() && !keys.get("applications").set() {
		return nil, fmt.Errorf("%s has a model and no applications: if it is vLLM's file of flags, give it as --config %[1]s", path)
	}
	idle := []string{"proxy_location", "grpc_options", "controller_options", "logging_config", "tracing_config", "target_capacity", "config_id"}
	top := root.object(append(idle, "applications", "http_options", "host", "port")...)
	top.ignore("", idle...)
	file.HTTP = readHTTP(top)
	file.Apps = readApplications(top.require("applications"))
	file.Notes = r.notes
	if err := r.err(); err != nil {
		return nil, err
	}
	return file, nil
}

// ParseApp reads one entry of applications, as JSON, that came over the network
// and is to be called name. Such an entry can't choose a program to run or a
// host to send the server's credentials to.
func ParseApp(name string, body []byte, base fleet.App) (app App, notes []string, err error) {
	var entry map[string]any
	if err := openai.Unmarshal(body, &entry); err != nil {
		return App{}, nil, err
	}
	if stated, ok := entry["name"]; ok && stated != name {
		return App{}, nil, fmt.Errorf("the body's name is %v, but the path's is %s", stated, name)
	}
	entry["name"] = name
	r := &reader{base: base, remote: true}
	apps := readApplication(r.valueOf("", entry))
	if err := r.err(); err != nil {
		return App{}, nil, err
	}
	return apps[0], r.notes, nil
}

// ParseModel is ParseApp for only the args of an entry. The app loads on demand, and has the first of its served names.
func ParseModel(body []byte, base fleet.App) (app App, notes []string, err error) {
	var fields map[string]any
	if err := openai.Unmarshal(body, &fields); err != nil {
		return App{}, nil, err
	}
	r := &reader{base: base, remote: true}
	app = App{App: base}
	args := readEngineArgs(r.valueOf("the body", fields), &app)
	app.Model = args.require("model").text()
	readGuest(args, &app)
	if app.Name = app.Model; len(app.Names) > 0 {
		app.Name = app.Names[0]
	}
	finish(args.value, &app)
	return app, r.notes, r.err()
}

// valueOf makes a document of what came from no file.
func (r *reader) valueOf(key string, fields map[string]any) value {
	var node yaml.Node
	if err := node.Encode(fields); err != nil {
		r.faults = append(r.faults, err)
	}
	return value{r: r}.child(key, &node)
}

func readHTTP(top object) HTTP {
	current := top.get("http_options").object("host", "port", "root_path", "request_timeout_s",
		"keep_alive_timeout_s", "ssl_keyfile", "ssl_certfile", "ssl_keyfile_password", "ssl_ca_certs")
	current.ignore("clients are not asked for certificates", "ssl_ca_certs")
	if password := current.get("ssl_keyfile_password"); password.set() {
		password.fail("isn't supported: decrypt the key with `openssl pkey`")
	}
	h := HTTP{
		Host:           either(current.get("host"), top.get("host")).text(),
		RootPath:       readPrefix(current.get("root_path")),
		RequestTimeout: current.get("request_timeout_s").seconds(0),
		KeepAlive:      current.get("keep_alive_timeout_s").seconds(0),
		KeyFile:        current.get("ssl_keyfile").text(),
		CertFile:       current.get("ssl_certfile").text(),
	}
	if port := either(current.get("port"), top.get("port")); port.set() {
		number := port.integer(0, 0)
		if number > 65535 {
			port.fail("must be at most 65535, not %d", number)
		}
		h.Port = strconv.Itoa(number)
	}
	return h
}

// readApplications reads the list, in which names and prefixes are unique.
func readApplications(list value) []App {
	var apps []App
	for _, entry := range list.list() {
		earlier := apps
		for _, app := range readApplication(entry) {
			if slices.ContainsFunc(apps, func(other App) bool { return other.Name == app.Name }) {
				entry.fail("is a second app named %q: give each its own name", app.Name)
			}
			if slices.ContainsFunc(earlier, func(other App) bool { return app.Prefix != "" && other.Prefix == app.Prefix }) {
				entry.fail("is a second app at %s: give each its own route_prefix", app.Prefix)
			}
			apps = append(apps, app)
		}
	}
	return apps
}
