package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/pool/pools"
)

func newServeCommand() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "serve [MODEL... | CONFIG.yaml]",
		Short: "Serve models over the OpenAI API",
		Long: `Serve models over the OpenAI API.

One model is loaded at once and stays loaded, as with vllm serve. Each of several
loads on its first request, and gives up its KV cache to the others while it is
idle. They take turns where their weights don't all fit. A LoRA
adapter is a model that brings its base, and adapters of one base share it. A config
file is Ray Serve's; the flags are its apps' defaults, and SIGHUP applies it again.
SIGHUP also reloads the models whose files have changed. With no model, the server
starts empty, ready for hotseat load.`,
		Example: `  hotseat serve Qwen/Qwen3-8B -tp 2
  hotseat serve Qwen/Qwen3-8B Qwen/Qwen3-14B
  hotseat serve apps.yaml
  hotseat serve mosaicml/mpt-7b --engine vllm`,
		ValidArgsFunction: completeModelOrConfig,
		PreRunE:           flags.check,
		RunE: func(cmd *cobra.Command, args []string) error {
			return serve(cmd, &flags, append(args, flags.models...))
		},
	}
	flags.register(cmd.Flags())
	return cmd
}

func serve(cmd *cobra.Command, flags *serveFlags, args []string) error {
	log, report, err := newServerLog(cmd.ErrOrStderr(), flags.logFormat, flags.logLevel)
	if err != nil {
		return err
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	file, err := flags.wanted(args)
	if err != nil {
		return err
	}
	http := flags.http(file.HTTP)
	listener, url, err := gateway.Listen(http)
	if err != nil {
		return err
	}
	log.Info("listening", "url", url, "page", url+"/ui", "api_keys", len(flags.keys()))

	apps := fleet.New(fleet.Config{Pool: pools.For, Log: log, MinStay: time.Duration(flags.minStay), MaxWait: time.Duration(flags.maxWait)})
	g := gateway.New(gateway.Config{
		Fleet: apps, Base: flags.base, LoadBase: flags.loadBase(args),
		Log: log, Report: report, Version: version, DroppedLines: watchDrops(cmd.ErrOrStderr(), log),
		APIKeys: flags.keys(), AllowedOrigins: flags.origins, NoAccessLog: flags.noAccessLog,
		RootPath: http.RootPath, RequestTimeout: http.RequestTimeout,
	})
	group, ctx := errgroup.WithContext(cmd.Context())
	group.Go(func() error {
		return g.Serve(ctx, listener, gateway.Timeouts{KeepAlive: http.KeepAlive, Shutdown: time.Duration(flags.shutdown)})
	})
	group.Go(func() error {
		if len(args) > 1 {
			file.Apps = shareBases(ctx, file.Apps)
		}
		if err := start(ctx, g, apps, file, log); err != nil {
			return err
		}
		log.Info("serving", "url", url, "apps", len(file.Apps))
		if len(args) == 0 {
			log.Info("note", "text", "there are no models yet: add one with hotseat load MODEL")
		}
		for {
			select {
			case <-hangups:
				hasConfig := len(args) == 1 && config.Named(args[0])
				if hasConfig && !reloadConfig(ctx, g, flags, args, http, log) {
					continue
				}
				// An edit of a config must not upgrade its other Hub models, so only a server without one follows branches.
				for _, app := range apps.Status().Apps {
					group.Go(func() error {
						_ = apps.ReloadIfChanged(ctx, app.Name, !hasConfig) // The fleet logs a failure.
						return nil
					})
				}
			case <-ctx.Done():
				return nil
			}
		}
	})
	if err := group.Wait(); cmd.Context().Err() == nil {
		return err
	}
	return nil // A signal is how a server is meant to end.
}

// start returns when the pinned apps are ready. A first load that fails ends the
// server, since the fault is likely to be in its settings; later ones are retried.
func start(ctx context.Context, g *gateway.Gateway, apps *fleet.Fleet, file *config.File, log *slog.Logger) error {
	if err := apply(ctx, g, file, log); err != nil {
		return err
	}
	loads, ctx := errgroup.WithContext(ctx)
	for _, app := range apps.Status().Apps {
		if app.MinReplicas == 0 {
			continue
		}
		loads.Go(func() error {
			err := apps.Load(ctx, app.Name)
			if errors.Is(err, fleet.ErrConflict) || errors.Is(err, fleet.ErrNoApp) {
				return nil // The admin API has unloaded or removed it meanwhile.
			}
			return err
		})
	}
	return loads.Wait()
}

func apply(ctx context.Context, g *gateway.Gateway, file *config.File, log *slog.Logger) error {
	for _, note := range file.Notes {
		log.Info("note", "text", note)
	}
	return g.Apply(ctx, file.Apps)
}

// reloadConfig applies the config file again, and reports whether it could. A bad one changes nothing.
func reloadConfig(ctx context.Context, g *gateway.Gateway, flags *serveFlags, args []string, serving config.HTTP, log *slog.Logger) bool {
	file, err := flags.wanted(args)
	if err == nil {
		err = apply(ctx, g, file, log)
	}
	if err != nil {
		log.Error("config refused; nothing has changed", "error", err)
		return false
	}
	if flags.http(file.HTTP) != serving {
		log.Warn("the config's HTTP settings have changed, and take effect only after a restart")
	}
	log.Info("config applied", "apps", len(file.Apps))
	return true
}
