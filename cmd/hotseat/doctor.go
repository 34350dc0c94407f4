package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/engine/device/cpu"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/pool/lease"
	"github.com/hotseat/hotseat/internal/pool/local"
	"github.com/hotseat/hotseat/internal/selfcheck"
)

func newDoctorCommand() *cobra.Command {
	var d doctor
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show the devices, libraries and limits found, and how to get what is missing",
		Long: `Show the devices, libraries and limits found, and how to get what is missing.

With --check it also runs a small random model on all the devices together and on
one, compares the answers, and times the all-reduce. That takes under a minute and
downloads nothing. If the devices disagree or stall, it names the card or the link.`,
		Example: `  hotseat doctor --check
  hotseat doctor --check --devices cuda:0,cuda:2`,
		Args:              takes(0, 0, "none"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return d.run(cmd.Context(), cmd.OutOrStdout(), local.New(), environ.Current())
		},
	}
	cmd.Flags().BoolVar(&d.check, "check", false, "prove the devices with a small random model, and print a report to paste into a bug")
	cmd.Flags().StringVar(&d.devices, "devices", "", "`LIST` of devices, as for the run command (default HOTSEAT_DEVICES, or auto)")
	return cmd
}

// doctor is the doctor command's flags.
type doctor struct {
	check   bool
	devices string
}

// run prints what it finds, and fails if any of that needs fixing. Having no GPU doesn't.
func (d doctor) run(ctx context.Context, out io.Writer, machine *local.Pool, env environ.Env) error {
	inventory, err := machine.Survey(ctx, options.Options{}, env)
	if err != nil {
		return err
	}
	machine.Survey = func(context.Context, options.Options, environ.Env) (nvidia.Inventory, error) { return inventory, nil }
	c := checkup{table: newTable(out)}
	c.row("hotseat", fmt.Sprintf("%s, %s, %s/%s", version, runtime.Version(), runtime.GOOS, runtime.GOARCH))
	c.row("cpu", cpu.Describe(env))
	if memory, err := machine.Memory(); c.passed(err) {
		c.row("memory", fmt.Sprintf("%s usable, %s available", bytesize.Format(memory.Usable), bytesize.Format(memory.Available)))
	}
	c.gpus(inventory, env)

	var names []string
	folder := lease.In(env)
	if records, err := folder.List(ctx); c.passed(cmp.Or(err, folder.Check())) {
		c.row("leases", fmt.Sprintf("%d in %s", len(records), folder))
		if devices, err := machine.Devices(ctx, options.Options{Devices: d.devices}, env, nil); c.passed(err) {
			for _, device := range devices {
				names = append(names, device.Name)
			}
			c.row("runs on", strings.Join(names, ", "))
		}
	}
	if d.check && len(names) > 0 {
		if err := c.prove(ctx, selfcheck.Config{Pool: machine, Devices: d.devices, Env: env}); err != nil {
			return err
		}
	}
	if err := c.Flush(); err != nil || len(c.problems) == 0 {
		return err
	}
	return fmt.Errorf("to fix:\n- %s", strings.Join(c.problems, "\n- "))
}

type checkup struct {
	table
	problems []string
}

func (c *checkup) passed(err error) bool {
	if err != nil {
		c.problem(err.Error())
	}
	return err == nil
}

func (c *checkup) problem(text string) {
	if text != "" {
		c.problems = append(c.problems, text)
	}
}

func (c *checkup) gpus(found nvidia.Inventory, env environ.Env) {
	if visible, set := env.Lookup("CUDA_VISIBLE_DEVICES"); set {
		c.row("visible", fmt.Sprintf("CUDA_VISIBLE_DEVICES=%q", visible))
	}
	if found.Driver != "" {
		c.row("driver", found.Driver)
	}
	if len(found.Cards) == 0 {
		c.row("gpus", "none found")
	}
	for i, card := range found.Cards {
		c.row(fmt.Sprintf("cuda:%d", i), fmt.Sprintf("%s, %s usable, %s free, %s",
			card.Name, bytesize.Format(card.Usable), bytesize.Format(card.Free), card.UUID))
		c.problem(card.Problem)
	}
	for _, library := range found.Libraries {
		missing := "missing: "
		if library.Optional {
			missing = "missing, but optional: "
		}
		c.row(library.Name, cmp.Or(library.Path, missing+library.Install))
		if library.Path != "" && library.Note != "" {
			c.row("", library.Note)
		}
	}
	c.problem(found.Problem)
}
