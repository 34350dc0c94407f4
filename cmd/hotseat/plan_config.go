package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool/pools"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// planApps shows where serve would put its apps, or gives the same refusal.
func planApps(cmd *cobra.Command, file *config.File, report progress.Func) error {
	for _, note := range file.Notes {
		report(progress.Event{Stage: progress.Note, Text: note})
	}
	var apps []fleet.App
	for _, app := range file.Apps {
		apps = append(apps, app.App)
	}
	placements, err := await(cmd.Context(), func() ([]fleet.Placement, error) { // Nothing interrupts the arranging itself.
		planner := fleet.New(fleet.Config{Pool: pools.For})
		defer planner.Close()
		return planner.Plan(cmd.Context(), apps)
	})
	if err != nil {
		return err
	}

	out, gap := cmd.OutOrStdout(), ""
	for i, placement := range placements {
		for replica, p := range placement.Plans {
			role := fmt.Sprintf("replica %d of %d", replica+1, len(placement.Plans))
			if apps[i].MinReplicas == 0 && !apps[i].Options.Pinned {
				role = "on demand, here or wherever there is room"
			}
			fmt.Fprint(out, gap)
			gap = "\n"
			show := printPlan
			if placement.Engine == wire.Guest {
				show = guestPrinter(apps[i].Options.Guest.Command)
			}
			if err := show(out, fmt.Sprintf("%s (%s)", placement.Name, role), p); err != nil {
				return err
			}
		}
	}
	return nil
}

// guestPrinter gives printPlan's counterpart for a guest engine, of which only the booking is known.
func guestPrinter(command []string) func(io.Writer, string, plan.Plan) error {
	return func(out io.Writer, title string, p plan.Plan) error {
		fmt.Fprintf(out, "%s: a guest engine, %s\n\n", title, strings.Join(command, " "))
		t := newTable(out, "DEVICE", "BOOKED", "OF")
		for _, d := range p.Devices() {
			t.row(d.Name, bytesize.Format(p.Booked(d.Name)), bytesize.Format(d.Usable))
		}
		return t.Flush()
	}
}
