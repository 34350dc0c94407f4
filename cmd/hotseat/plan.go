package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool/pools"
	"github.com/hotseat/hotseat/internal/progress"
)

func newPlanCommand() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "plan MODEL... | CONFIG.yaml",
		Short: "Show the ranks, devices and bytes that a model would take, or why it can't fit",
		Long: `Show the ranks, devices and bytes that a model would take now, or why it can't fit.
It starts nothing and downloads no weights but an adapter's. It takes all of serve's flags, to rehearse a command line.`,
		Example:           "  hotseat plan Qwen/Qwen3-8B -tp auto\n  hotseat plan ./model --devices cpu/4@2GiB -tp 4\n  hotseat plan apps.yaml",
		ValidArgsFunction: completeModelOrConfig,
		PreRunE:           flags.check,
		RunE: func(cmd *cobra.Command, args []string) error {
			args = append(args, flags.models...)
			if err := takes(1, -1, "one model or config file, or several models")(cmd, args); err != nil {
				return err
			}
			return rehearse(cmd, &flags, args)
		},
	}
	flags.register(cmd.Flags())
	return cmd
}

// rehearse prints what serve would do with its models or a config file.
func rehearse(cmd *cobra.Command, flags *serveFlags, args []string) error {
	report := newDisplay(cmd.ErrOrStderr())
	flags.base.Report = report
	file, err := flags.wanted(args)
	if err != nil {
		return err
	}
	if len(args) > 1 {
		file.Apps = shareBases(cmd.Context(), file.Apps)
		return planApps(cmd, file, report)
	}
	target := args[0]
	if opts := flags.base.Options; config.Named(target) || opts.DataParallelSize > 1 || file.Apps[0].Options.Guest != nil {
		return planApps(cmd, file, report)
	}
	_, p, err := planModel(cmd.Context(), target, flags.base.Options, report)
	if err != nil {
		return err
	}
	return printPlan(cmd.OutOrStdout(), target, p)
}

// planModel plans one replica on the devices as they are now, from the model's config alone.
func planModel(ctx context.Context, model string, opts options.Options, report progress.Func) (*arch.Config, plan.Plan, error) {
	if err := opts.Validate(); err != nil {
		return nil, plan.Plan{}, err
	}
	env := environ.Current()
	var manifest *hf.Manifest
	var devices []plan.Device
	var fitted options.Options
	looking, ctx := errgroup.WithContext(ctx)
	looking.Go(func() (err error) {
		manifest, fitted, err = fleet.DescribeModel(ctx, fleet.App{Model: model, Options: opts, Env: env}, report)
		return err
	})
	looking.Go(func() (err error) {
		devices, err = pools.For(opts).Devices(ctx, opts, env, report)
		return err
	})
	if err := looking.Wait(); err != nil {
		return nil, plan.Plan{}, err
	}
	p, err := plan.Make(&manifest.Config, fitted, devices)
	return &manifest.Config, p, err
}

// printPlan writes one replica's plan under a title.
func printPlan(out io.Writer, title string, p plan.Plan) error {
	cache := "KV cache"
	if p.FP8Cache {
		cache = "FP8 KV cache"
	}
	weights := p.DType.String()
	if p.Quantization != "" {
		weights += " with weights in " + p.Quantization
	}
	fmt.Fprintf(out, "%s: %s, context of %d tokens, %s of %s; a step holds up to %d sequences and %d tokens\n\n",
		title, weights, p.MaxModelLen, cache, p.Cache(), p.MaxSeqs, p.MaxTokens)
	t := newTable(out, "RANK", "DEVICE", "HEADS", "KV HEADS", "WEIGHTS", "KV CACHE", "WORKSPACE", "OVERHEAD", "BOOKED", "OF")
	for i, r := range p.Ranks {
		size := bytesize.Format
		t.row(i, r.Device.Name, spanText(r.Heads), spanText(r.KVHeads),
			size(r.Weights), size(r.KV), size(r.Workspace), size(r.Overhead), size(r.Booked), size(r.Device.Usable))
	}
	err := t.Flush()
	if p.Slots.Count > 0 {
		fmt.Fprintf(out, "The weights include room for LoRA adapters: %d at a time, of a rank up to %d.\n", p.Slots.Count, p.Slots.Rank)
	}
	for _, note := range p.Notes {
		fmt.Fprintln(out, "note:", note)
	}
	return err
}

func spanText(s plan.Span) string {
	if s.Len == 1 {
		return fmt.Sprint(s.Start)
	}
	return fmt.Sprintf("%d-%d", s.Start, s.Start+s.Len-1)
}
