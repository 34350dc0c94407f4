package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/selfcheck"
)

// reportedVariables change how ranks compute or sum. No others are shown, since a report is meant to be published.
var reportedVariables = []string{
	"HOTSEAT_CUDA_COLLECTIVE", "HOTSEAT_CUDA_ARCH", "HOTSEAT_CUDA_GUARD",
	"NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_CUMEM_ENABLE", "NCCL_NVLS_ENABLE", "NCCL_ALGO", "NCCL_PROTO",
}

// prove runs the check and adds its report. The rows so far are shown first, since it takes a while.
func (c *checkup) prove(ctx context.Context, config selfcheck.Config) error {
	for _, name := range reportedVariables {
		if value, set := config.Env.Lookup(name); set {
			c.row("setting", fmt.Sprintf("%s=%q", name, value))
		}
	}
	fmt.Fprintln(c)
	if err := c.Flush(); err != nil {
		return err
	}

	began := time.Now()
	report, err := selfcheck.Run(ctx, config)
	if err != nil {
		c.problem("the check didn't run: " + err.Error())
		return ctx.Err()
	}
	c.row("check", report.Ranks)
	c.row("model", report.Model)
	c.rows("note", report.Notes...)
	c.rows("warning", report.Warnings...)
	for _, a := range report.Agreements {
		c.rows("answers", fmt.Sprintf("%s, against %s:\n%s", a.Of, a.With, a))
	}
	for _, t := range report.Timings {
		c.row("all-reduce", t)
	}
	c.rows("failure", report.Failures...)
	if took := time.Since(began).Seconds(); report.Verdict == "" {
		c.row("result", fmt.Sprintf("passed in %.1f s", took))
	} else {
		c.rows("result", fmt.Sprintf("FAILED after %.1f s: %s", took, report.Verdict))
		c.problem(strings.ReplaceAll(report.Verdict, "\n", "\n  "))
	}
	return nil
}

// rows adds a row for each text, and keeps a text's further lines in its column.
func (c *checkup) rows(label string, texts ...string) {
	for _, text := range texts {
		c.row(label, strings.NewReplacer("\t", " ", "\n", "\n\t").Replace(text))
	}
}
