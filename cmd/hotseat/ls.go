package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/options"
)

func newLsCommand() *cobra.Command {
	var opts options.Options
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "ls",
		Short:             "List the cached models: size, format, and whether hotseat runs each",
		SuggestFor:        []string{"list", "models"},
		Args:              takes(0, 0, "none"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			models, err := hf.ListCached(cmd.Context(), opts.DownloadDir, environ.Current())
			switch {
			case err != nil:
				return err
			case asJSON:
				return json.NewEncoder(cmd.OutOrStdout()).Encode(models)
			case len(models) == 0:
				fmt.Fprintln(cmd.ErrOrStderr(), "No models are cached. Download one with hotseat pull MODEL.")
				return nil
			}
			return printCached(cmd.OutOrStdout(), models)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an array with an object for each model")
	addOptionFlags(cmd, &opts, "download-dir")
	return cmd
}

func printCached(out io.Writer, models []hf.Cached) error {
	t := newTable(out, "MODEL", "SIZE", "FORMAT", "RUNS")
	for _, m := range models {
		runs := "yes"
		if !m.Runs {
			runs = "no: " + firstLine(m.Reason)
		} else if !m.Complete {
			runs = "once it is downloaded"
		}
		format := strings.TrimSpace(m.Format + " " + cmp.Or(m.Quantization, m.DType))
		if m.Base != "" {
			format += " of " + m.Base
		}
		t.row(m.Model, bytesize.Format(m.Size), format, runs)
	}
	return t.Flush()
}
