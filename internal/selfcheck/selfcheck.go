// Package selfcheck proves a machine. It runs a small random model on all its
// devices together and on one, compares the answers, and times the all-reduce.
// If that fails, it looks for the device or the link at fault.
//
// The models are ordinary replicas of a fleet, so the check takes the path that
// users' models take, books what it uses, and never loads the driver itself.
package selfcheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

const (
	// defaultLimit leaves a few seconds of a minute for the survey and for the last replicas' exit.
	defaultLimit = 55 * time.Second
	// maxDevices bounds the model, which grows with the number of ranks.
	maxDevices = 64
)

// host is the plain CPU, whose answers a single device is held to.
var host = plan.Device{Name: "cpu", Kind: plan.CPU}

// Config says what to check.
type Config struct {
	Pool    pool.Pool
	Devices string // As in options.Options.
	Env     environ.Env
	// Limit is the time for the whole check, by default under a minute. Its other deadlines are parts of that.
	Limit time.Duration
}

// stepLimit is how long a step, or NCCL's start on all the cards, may take.
func (c Config) stepLimit() time.Duration { return c.Limit * 3 / 11 }

// Report is what a check found.
type Report struct {
	Ranks string // Where the model ran as a whole.
	Model string

	Notes      []string // What that replica said of itself, such as how its ranks sum.
	Warnings   []string // Those of every replica.
	Agreements []Agreement
	Timings    []Timing // There are none for a single rank.

	// Failures is what went wrong, first with the check and then in the search for the cause.
	// Verdict says where that search ended. Both are empty if the machine passed.
	Failures []string
	Verdict  string
}

// checker is one check. Replicas report from their own goroutines, so mu guards the report's notes and warnings.
type checker struct {
	Config
	all   ranks
	model shape

	mu     sync.Mutex
	report Report
}

// Run checks a machine. A machine that fails gives a report with a Verdict. An error means
// that there was no check, because the devices are busy or too small, or because ctx ended.
func Run(ctx context.Context, config Config) (Report, error) {
	config.Limit = cmp.Or(config.Limit, defaultLimit)
	devices, err := config.Pool.Devices(ctx, options.Options{Devices: config.Devices}, config.Env, nil)
	if err != nil {
		return Report{}, err
	}
	if len(devices) > maxDevices {
		return Report{}, fault.OptionErrorf("devices", "there are %d devices, and the check takes at most %d: name fewer with %s", len(devices), maxDevices, fault.Option("devices"))
	}
	c := &checker{Config: config, all: devices}
	if devices[0].Name == host.Name {
		c.all = ranks{host, host}
	}
	c.model = shapeFor(devices[0].Kind, len(c.all))
	c.report.Ranks = c.all.String()
	c.report.Model = fmt.Sprintf("random bfloat16 weights, %d layers, hidden size %d, %d KV heads", layers, c.model.hidden, c.model.kvHeads)

	timed, cancel := stall.WithTimeoutCause(ctx, c.Limit, fmt.Errorf("it hadn't finished when the check's %s ran out", c.Limit))
	defer cancel()
	err = c.check(timed)
	if failed, ok := errors.AsType[*failure](err); ok && !isRefusal(err) {
		c.report.Failures, err = []string{failed.Error()}, nil
		c.report.Verdict = c.narrow(timed, failed)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.report, cmp.Or(context.Cause(ctx), err)
}

// isRefusal reports whether a model was never started, which says nothing against its devices.
func isRefusal(err error) bool {
	return errors.Is(err, fault.Busy) || errors.Is(err, fault.NeverFits)
}

// check holds all the ranks to the first device, and that device to the CPU.
// The second finds a kernel that is equally wrong on every card.
func (c *checker) check(ctx context.Context) error {
	chain := []ranks{c.all}
	if len(c.all) > 1 {
		chain = append(chain, c.all[:1])
	}
	if len(c.all) == 1 || c.all[0].Kind != plan.CPU {
		chain = append(chain, ranks{host})
	}

	var (
		answers  []answer
		together stepTimes
	)
	for i, on := range chain {
		var agreement Agreement
		err := c.with(ctx, c.model, on, func(ctx context.Context, model *client.Client) (err error) {
			if i > 0 {
				agreement, err = score(ctx, model, answers)
			}
			if err == nil && i < len(chain)-1 {
				answers, err = ask(ctx, model)
			}
			if err == nil && len(on) > 1 {
				together, err = timeSteps(ctx, model, c.model)
			}
			return err
		})
		if err != nil {
			return err
		}
		if i > 0 {
			agreement.Of, agreement.With = chain[i-1].String(), on.String()
			if c.report.Agreements = append(c.report.Agreements, agreement); !agreement.holds() {
				return &failure{chain[i-1], fmt.Errorf("the answers disagree with those of %s", on)}
			}
		}
	}
	if len(c.all) == 1 {
		return nil
	}

	share, on := busiest(c.model, c.all)
	return c.with(ctx, share, on, func(ctx context.Context, model *client.Client) error {
		alone, err := timeSteps(ctx, model, share)
		if err == nil {
			c.report.Timings = timings(c.model, on[0].Kind, together, alone)
		}
		return err
	})
}

// record keeps what a replica says, once.
func (c *checker) record(on ranks, e progress.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	keep := func(list *[]string, text string) {
		if !slices.Contains(*list, text) {
			*list = append(*list, text)
		}
	}
	switch {
	case e.Stage == progress.Warning:
		keep(&c.report.Warnings, fmt.Sprintf("%s: %s", on, e.Text))
	case e.Stage == progress.Note && on.String() == c.report.Ranks:
		keep(&c.report.Notes, e.Text)
	}
}
