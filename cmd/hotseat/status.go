package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/fleet"
)

func newStatusCommand() *cobra.Command {
	var server adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "status",
		Short:             "Show a running server's apps and devices",
		Args:              takes(0, 0, "none"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var reply json.RawMessage // A newer server's fields pass through --json.
			if err := server.call(cmd.Context(), http.MethodGet, "/admin/status", nil, &reply); err != nil {
				return err
			}
			if asJSON {
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\n", reply)
				return err
			}
			var status fleet.Status
			if err := json.Unmarshal(reply, &status); err != nil {
				return err
			}
			if len(status.Apps) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "The server has no apps. Add one with hotseat load MODEL.")
				return nil
			}
			return printStatus(cmd.OutOrStdout(), status)
		},
	}
	server.register(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the server's /admin/status")
	return cmd
}

// cacheOf gives the size of an app's KV caches, or nothing if it has none.
func cacheOf(app fleet.AppStatus) string {
	var bytes int64
	for _, replica := range app.Replicas {
		bytes += replica.KVCacheBytes
	}
	if bytes == 0 {
		return ""
	}
	return bytesize.Format(bytes)
}

func printStatus(out io.Writer, status fleet.Status) error {
	apps := newTable(out, "APP", "MODEL", "STATE", "DEVICES", "ONGOING", "QUEUED", "KV CACHE", "REASON")
	for _, app := range status.Apps {
		reason := app.Reason
		if p := app.Progress; p != nil && p.Total > 0 {
			reason = fmt.Sprintf("%s: %s of %s", p.Stage, bytesize.Format(p.Done), bytesize.Format(p.Total))
		}
		apps.row(app.Name, app.Model, app.State, strings.Join(placesOf(app), " "), app.Ongoing, app.Queued, cacheOf(app), firstLine(reason))
	}
	if err := apps.Flush(); err != nil {
		return err
	}

	for _, app := range status.Apps {
		if len(app.Adapters) > 0 {
			fmt.Fprintf(out, "Adapters of %s: %s\n", app.Name, strings.Join(app.Adapters, ", "))
		}
	}

	fmt.Fprintln(out)
	devices := newTable(out, "DEVICE", "USED", "OF", "HELD BY")
	for _, device := range status.Devices {
		var holders []string
		var used int64 // An older server reports only the holders.
		for _, holder := range device.Holders {
			used = min(used+holder.Bytes, device.Usable)
			name := holder.App
			if holder.Foreign && holder.PID != 0 {
				name = fmt.Sprintf("%s (pid %d)", name, holder.PID)
			}
			if !slices.Contains(holders, name) {
				holders = append(holders, name)
			}
		}
		devices.row(device.Name, bytesize.Format(used), bytesize.Format(device.Usable), strings.Join(holders, ", "))
	}
	return devices.Flush()
}
