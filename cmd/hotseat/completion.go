package main

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/hf/hub"
)

// completeFlags tells the shell each flag's values: from a list, or by what its help calls the value.
func completeFlags(cmd *cobra.Command) {
	values := map[string][]string{
		"devices":                      {"auto", "cpu", "cuda"},
		"distributed-executor-backend": {"ray"},
		"kv-cache-dtype":               {"auto", "fp8"},
		"dtype":                        {"auto", "bfloat16", "float16", "float32"},
		"load-format":                  {"auto", "safetensors", "pt", "dummy"},
		"scheduling-policy":            {"fcfs", "priority"},
		"logprobs-mode":                {"raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"},
		"quantization":                 {"fp8"},
		"engine":                       {"hotseat", "vllm", "llama-server"},
		"log-format":                   {"text", "json"},
		"log-level":                    {"debug", "info", "warning", "error"},
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		complete := cobra.FixedCompletions(values[flag.Name], cobra.ShellCompDirectiveNoFileComp)
		switch kind, _ := pflag.UnquoteUsage(flag); kind {
		case "FILE":
			complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
		case "DIR":
			complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
		case "MODEL":
			complete = completeModel
		}
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // The flag exists, and this is its only one.
	})
}

// onlyFirst completes a command's first argument, and no other.
func onlyFirst(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

// completeModel offers the models that are at hand. If none starts as typed, the shell offers folders.
func completeModel(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	if names := atHand(typed, isModelFolder); len(names) > 0 {
		return names, cobra.ShellCompDirectiveNoFileComp
	}
	return nil, cobra.ShellCompDirectiveFilterDirs
}

// completeCached offers the ids in the Hub's cache, and no folders.
func completeCached(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return atHand(typed, func(string) bool { return false }), cobra.ShellCompDirectiveNoFileComp
}

func completeModelOrConfig(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return atHand(typed, func(name string) bool { return isModelFolder(name) || config.Named(name) }), cobra.ShellCompDirectiveDefault
}

// atHand lists the ids in the Hub's cache and the wanted names in this folder, of those that start as typed.
func atHand(typed string, wanted func(name string) bool) (names []string) {
	if client, err := hub.New(hub.Config{Env: environ.Current()}); err == nil {
		names = client.Cached()
	}
	entries, _ := os.ReadDir(".")
	for _, entry := range entries {
		if wanted(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) })
}

func isModelFolder(path string) bool {
	_, err := os.Stat(filepath.Join(path, "config.json"))
	return err == nil
}

// completeApp offers the server's apps, or nothing if it doesn't answer at once.
func (c *adminClient) completeApp(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	var status fleet.Status
	_ = c.call(ctx, http.MethodGet, "/admin/status", nil, &status)
	for _, app := range status.Apps {
		names = append(names, app.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
