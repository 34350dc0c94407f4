package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os/user"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/pool/lease"
	"github.com/hotseat/hotseat/internal/pool/ray"
)

func newPsCommand() *cobra.Command {
	var asJSON bool
	var opts options.Options
	cmd := &cobra.Command{
		Use:               "ps",
		Short:             "Show who holds which device, and how much",
		Args:              takes(0, 0, "none"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := opts.Validate(); err != nil {
				return err
			}
			if opts.OnRay() || opts.RayAddress != "" {
				holdings, err := ray.Holdings(cmd.Context(), opts.RayAddress, environ.Current())
				return printHeld(cmd, asJSON, holdings, err, printHoldings)
			}
			records, err := lease.In(environ.Current()).List(cmd.Context())
			return printHeld(cmd, asJSON, records, err, printLeases)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an array with an object for each replica")
	cmd.Flags().StringVar(&opts.DistributedExecutorBackend, "distributed-executor-backend", "", "`NAME` of a back end: ray shows a Ray cluster, not this machine")
	cmd.Flags().StringVar(&opts.RayAddress, "ray-address", "", "`URL` of that cluster's dashboard (default from Ray's own variables)")
	return cmd
}

// printHeld prints a listing, unless getting it failed.
func printHeld[T any](cmd *cobra.Command, asJSON bool, held []T, err error, printTable func(io.Writer, []T) error) error {
	switch {
	case err != nil:
		return err
	case asJSON:
		return json.NewEncoder(cmd.OutOrStdout()).Encode(append([]T{}, held...))
	case len(held) == 0:
		fmt.Fprintln(cmd.ErrOrStderr(), "No devices are held.")
		return nil
	}
	return printTable(cmd.OutOrStdout(), held)
}

func printHoldings(out io.Writer, holdings []ray.Holding) error {
	t := newTable(out, "NODE", "GPUS", "CPUS", "MEMORY", "HOLDER", "RAY JOB")
	for _, h := range holdings {
		t.row(h.Node, fmt.Sprintf("%.5g", h.GPUs), fmt.Sprintf("%.5g", h.CPUs), bytesize.Format(h.Memory), h.App, h.Job)
	}
	return t.Flush()
}

func printLeases(out io.Writer, records []lease.Record) error {
	t := newTable(out, "DEVICE", "BOOKED", "OF", "APP", "PID", "OWNER PID", "USER", "AGE", "KV CACHE", "CARD")
	for _, r := range records {
		name := strconv.Itoa(r.UID)
		if u, err := user.LookupId(name); err == nil {
			name = u.Username
		}
		for _, b := range r.Devices {
			cache := ""
			if r.Parked {
				cache = "parked"
			} else if b.KVCache > 0 {
				cache = bytesize.Format(b.KVCache)
			}
			t.row(b.Name, bytesize.Format(b.Bytes), bytesize.Format(b.Size), r.App, r.PID, r.OwnerPID, name,
				time.Since(r.Since).Round(time.Second), cache, b.Card)
		}
	}
	return t.Flush()
}
