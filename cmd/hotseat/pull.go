package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/options"
)

func newPullCommand() *cobra.Command {
	var opts options.Options
	cmd := &cobra.Command{
		Use:   "pull MODEL...",
		Short: "Download models from the Hub, whether or not they fit this machine",
		Long: `Download models from the Hub, whether or not they fit this machine, and print the folder of each.
It takes only the files that a load would. An interrupted download resumes.`,
		Example:           "  hotseat pull Qwen/Qwen3-8B Qwen/Qwen3-0.6B",
		SuggestFor:        []string{"download", "fetch", "get"},
		Args:              takes(1, -1, "one or more Hub ids"),
		ValidArgsFunction: completeCached,
		RunE: func(cmd *cobra.Command, models []string) error {
			if err := opts.Validate(); err != nil {
				return err
			}
			var failures []error
			for _, model := range models {
				dir, err := hf.Pull(cmd.Context(), opts.Source(model, environ.Current()), newDisplay(cmd.ErrOrStderr()))
				if err == nil {
					_, err = fmt.Fprintln(cmd.OutOrStdout(), dir)
				}
				if failures = append(failures, err); cmd.Context().Err() != nil {
					break
				}
			}
			return errors.Join(failures...)
		},
	}
	addOptionFlags(cmd, &opts, "revision", "tokenizer", "tokenizer-revision", "download-dir", "hf-token", "load-format", "load-stall-timeout")
	return cmd
}

// addOptionFlags gives a command that runs no model only some of the options' flags.
func addOptionFlags(cmd *cobra.Command, opts *options.Options, names ...string) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	all.SortFlags = false
	opts.Flags(all)
	all.VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(names, flag.Name) {
			cmd.Flags().AddFlag(flag)
		}
	})
}
