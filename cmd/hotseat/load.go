package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/progress"
)

// pollInterval is how often load asks the server how far it has got.
const pollInterval = 500 * time.Millisecond

// pathOptions are those that may name a file or a folder.
var pathOptions = []string{"model", "tokenizer", "chat_template", "generation_config", "download_dir"}

func newLoadCommand() *cobra.Command {
	var server adminClient
	var names []string
	cmd := &cobra.Command{
		Use:   "load APP | MODEL",
		Short: "Load an app of a running server, or add a model to it, and wait until that is ready",
		Long: `Load an app of a running server, and wait until it is ready.

A model that the server doesn't have is first added as an app, with these flags.
It takes turns with the others unless it is --pinned, and stays until the server
stops. If it fails to load, it is removed again.`,
		Example: "  hotseat load chat\n  hotseat load Qwen/Qwen3-8B -tp 2 --served-model-name qwen",
		Args:    takes(1, 1, "one app or model"),
		ValidArgsFunction: onlyFirst(func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			apps, _ := server.completeApp(cmd, args, typed)
			models, directive := completeModel(cmd, args, typed)
			if len(apps) > 0 {
				directive = cobra.ShellCompDirectiveNoFileComp
			}
			return slices.Compact(slices.Sorted(slices.Values(append(apps, models...)))), directive
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			app, err := load(cmd, &server, args[0], names)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), whereabouts(app))
			}
			return err
		},
	}
	server.register(cmd.Flags())
	cmd.Flags().StringArrayVar(&names, "served-model-name", nil, "`NAME`s that clients use for a new model; the first names its app (default MODEL)")
	new(options.Options).Flags(cmd.Flags()) // They are checked here, and sent as they were given.
	cmd.Flags().String("engine", "", "")    // It is known only so that the server can say why not.
	for _, name := range []string{"engine", "executable", "ray-address"} {
		cmd.Flags().Lookup(name).Hidden = true
	}
	return cmd
}

// load loads the app that target means, or else adds target as a model.
func load(cmd *cobra.Command, server *adminClient, target string, names []string) (app fleet.AppStatus, _ error) {
	ctx := cmd.Context()
	status, models, err := server.startedStatus(ctx)
	if err != nil {
		return app, err
	}
	args := loadArgs(target, givenSettings(cmd))
	if server.isLocal() {
		makeAbsolute(args)
	}
	if modules := options.OfFlags(cmd.Flags()).LoRAModules; modules != nil {
		args["lora_modules"] = moduleArgs(modules, server.isLocal())
	}
	if i := slices.IndexFunc(models.Data, func(m openai.Model) bool { return m.ID == target }); i >= 0 && models.Data[i].Parent != nil && len(args) == 1 {
		target = *models.Data[i].Parent // The server has this adapter, so only its base may need loading.
	}

	known := slices.IndexFunc(status.Apps, func(app fleet.AppStatus) bool { return app.Name == target })
	if known < 0 {
		known = slices.IndexFunc(status.Apps, func(app fleet.AppStatus) bool { return app.Model == target || app.Model == args["model"] })
	}
	report := newDisplay(cmd.ErrOrStderr())
	if known >= 0 && len(args) == 1 {
		name := status.Apps[known].Name
		defer server.showProgress(ctx, name, report)()
		return app, server.call(ctx, http.MethodPost, appRoute(name, "load"), nil, &app)
	}

	if len(names) == 0 {
		names = []string{target}
	}
	args["served_model_name"] = names
	defer server.showProgress(ctx, names[0], report)()
	var added gateway.Change
	err = server.call(ctx, http.MethodPost, "/admin/load", args, &added)
	if err != nil && known < 0 && len(status.Apps) > 0 && ctx.Err() == nil { // It may be a slip for an app's name.
		var apps []string
		for _, app := range status.Apps {
			apps = append(apps, app.Name)
		}
		err = errors.Join(err, fmt.Errorf("there is no app named %q either: the apps are [%s]", target, strings.Join(apps, ", ")))
	}
	return added.AppStatus, err
}

// loadArgs gives the options that the server needs to add a model. As in serve, a repeated object adds its keys to the earlier one's.
func loadArgs(model string, settings []setting) map[string]any {
	args := map[string]any{"model": model}
	for _, s := range settings {
		key, value := s.option()
		if earlier, ok := args[key].(string); ok && options.TakesObject(s.flag) {
			var both map[string]json.RawMessage
			if json.Unmarshal([]byte(earlier), &both) == nil && json.Unmarshal([]byte(s.values[0]), &both) == nil {
				data, _ := json.Marshal(both) // Each value was just decoded.
				value = string(data)
			}
		}
		if key != "url" && key != "api_key" {
			args[key] = value
		}
	}
	return args
}

// moduleArgs gives the adapters of all the flags as one list. For a server on this machine, their folders are spelled out.
func moduleArgs(modules []options.LoRAModule, local bool) (list []map[string]string) {
	for _, m := range modules {
		if _, err := os.Stat(m.Path); err == nil && local {
			m.Path, _ = filepath.Abs(m.Path)
		}
		list = append(list, map[string]string{"name": m.Name, "path": m.Path, "base_model_name": m.Parent})
	}
	return list
}

// startedStatus gives the status once the server has its own apps. Until then the status
// has none, and one of them would pass for a new model, but the list of models waits.
func (c *adminClient) startedStatus(ctx context.Context) (status fleet.Status, models openai.ModelList, err error) {
	if err = c.call(ctx, http.MethodGet, "/v1/models", nil, &models); err == nil {
		err = c.call(ctx, http.MethodGet, "/admin/status", nil, &status)
	}
	return status, models, err
}

// makeAbsolute spells out the values that are paths here, since the server has a directory of its own.
func makeAbsolute(args map[string]any) {
	for _, key := range pathOptions {
		path, _ := args[key].(string)
		if key == "generation_config" && (path == "auto" || path == "vllm") {
			continue
		}
		if _, err := os.Stat(path); err == nil || key == "download_dir" && path != "" {
			args[key], _ = filepath.Abs(path)
		}
	}
}

// showProgress reports an app's download, wait and load, until stop is called.
func (c *adminClient) showProgress(ctx context.Context, name string, report progress.Func) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var poller sync.WaitGroup
	poller.Go(func() {
		for tick := time.Tick(pollInterval); ; {
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
			var status fleet.Status
			_ = c.call(ctx, http.MethodGet, "/admin/status", nil, &status) // The load's own request reports a failure.
			for _, app := range status.Apps {
				if app.Name == name && app.Progress != nil {
					report(*app.Progress)
				} else if app.Name == name && app.State == fleet.Waiting {
					report(progress.Event{Stage: progress.Waiting, Text: app.Reason})
				}
			}
		}
	})
	return func() {
		cancel()
		poller.Wait()
		report(progress.Event{Stage: progress.Loading, Done: 1, Total: 1}) // A stage that is complete erases its bar.
	}
}
