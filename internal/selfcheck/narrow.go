package selfcheck

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/stall"
)

// narrow looks for the cause of a failure, and gives the verdict.
func (c *checker) narrow(ctx context.Context, failed *failure) string {
	verdict, _, _ := strings.Cut(failed.Error(), "\n")
	if len(c.all.names()) == 1 || failed.on[0].Name == host.Name {
		return verdict
	}
	// The CPU judges, since any of the devices may be the wrong one. The model is the least that two ranks share unevenly.
	model := shapeFor(c.all[0].Kind, 2)
	err := c.with(ctx, model, ranks{host}, func(ctx context.Context, judge *client.Client) error {
		found, failures := search(ctx, c.all, func(ctx context.Context, on ranks) error { return c.try(ctx, model, on, judge) })
		for _, f := range failures {
			c.report.Failures = append(c.report.Failures, f.Error())
		}
		verdict += "\n" + found
		return nil
	})
	if err != nil {
		verdict += fmt.Sprintf("\nthe search for the cause couldn't start: %v", err)
	}
	return verdict
}

// errUntried marks a trial that says nothing about its devices.
var errUntried = errors.New("couldn't be tried")

// try runs a model on some ranks, and holds its answers to the judge's.
func (c *checker) try(ctx context.Context, model shape, on ranks, judge *client.Client) error {
	// The limit is shorter than NCCL's self-test, so that no fallback hides a link that hangs.
	limit := c.stepLimit() * 4 / 5
	trial, cancel := stall.WithTimeoutCause(ctx, limit, fmt.Errorf("it stalled: there was no answer within %s", limit))
	defer cancel()
	var answers []answer
	err := c.with(trial, model, on, func(ctx context.Context, model *client.Client) (err error) {
		answers, err = ask(ctx, model)
		return err
	})
	if isRefusal(err) || err != nil && ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return &failure{on, fmt.Errorf("%w: %w", errUntried, errors.Unwrap(err))}
	} else if err != nil {
		return err
	}
	agreement, err := score(ctx, judge, answers)
	if err != nil {
		return &failure{on, fmt.Errorf("%w: the CPU didn't score its answers: %w", errUntried, err)}
	} else if !agreement.holds() {
		return &failure{on, fmt.Errorf("the answers disagree with the CPU's: %s", agreement)}
	}
	return nil
}

// search tries each device alone and then pairs of them, until some fail or ctx ends.
// It gives its conclusion, and the errors of the trials that it rests on.
func search(ctx context.Context, devices ranks, try func(context.Context, ranks) error) (found string, failures []error) {
	var alone []ranks
	for i := range devices {
		alone = append(alone, devices[i:i+1])
	}
	switch faulty, failures := tryAll(ctx, alone, try); {
	case len(faulty) > 0:
		return "at fault: " + strings.Join(faulty, ", "), failures
	case len(failures) > 0:
		return "not every device could be tried alone", failures
	}

	passed, all := 0, len(devices)*(len(devices)-1)/2
	for _, round := range pairings(devices) {
		faulty, failures := tryAll(ctx, round, try)
		passed += len(round) - len(failures)
		if len(faulty) > 0 {
			return fmt.Sprintf("each device works alone; at fault: %s (%d of %d pairs were tried)", strings.Join(faulty, ", "), passed+len(faulty), all), failures
		} else if len(failures) > 0 {
			return fmt.Sprintf("each device works alone, and so do the %d of %d pairs that could be tried", passed, all), failures
		}
	}
	return "each device works alone, and so does each pair", nil
}

// tryAll runs trials at once. It names the devices and links that failed, and gives every error.
func tryAll(ctx context.Context, trials []ranks, try func(context.Context, ranks) error) (faulty []string, failures []error) {
	errs := make([]error, len(trials))
	var all sync.WaitGroup
	for i, on := range trials {
		all.Go(func() { errs[i] = try(ctx, on) })
	}
	all.Wait()
	for i, err := range errs {
		if err == nil {
			continue
		}
		failures = append(failures, err)
		switch on := trials[i]; {
		case errors.Is(err, errUntried):
		case len(on) == 1:
			faulty = append(faulty, on[0].Name)
		default:
			faulty = append(faulty, fmt.Sprintf("the link between %s and %s", on[0].Name, on[1].Name))
		}
	}
	return faulty, failures
}

// pairings lists every pair of devices once, in rounds within which no device appears twice.
func pairings(devices ranks) [][]ranks {
	rounds := make([][]ranks, len(devices))
	for i, a := range devices {
		for j := i + 1; j < len(devices); j++ {
			round := (i + j) % len(devices)
			rounds[round] = append(rounds[round], ranks{a, devices[j]})
		}
	}
	return rounds
}
