package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

// linkAttempt is a way for a replica's GPUs to sum.
type linkAttempt struct {
	env environ.Env
	how string
}

// linkAttempts lists the ways to try, in order. A variable that the user has set stays as it is.
func linkAttempts(env environ.Env) []linkAttempt {
	attempts := []linkAttempt{{env: env}}
	for _, fallback := range []struct{ variable, value, how string }{
		{"NCCL_P2P_DISABLE", "1", "without peer access between the GPUs"},
		{"HOTSEAT_CUDA_COLLECTIVE", "host", "to sum through host memory, which is slow"},
	} {
		if setting := fallback.variable + "=" + fallback.value; env.Get(fallback.variable) == "" {
			env = env.With(setting)
			attempts = append(attempts, linkAttempt{env, fmt.Sprintf("%s: set %s to start that way at once", fallback.how, setting)})
		}
	}
	return attempts
}

// linkAttemptsFor names a replica's devices, and gives the ways to try on them and the index of the one to begin with.
func (f *Fleet) linkAttemptsFor(spec pool.Spec) (devices string, attempts []linkAttempt, first int) {
	var names []string
	for _, d := range spec.Plan.Devices() {
		names = append(names, d.Name)
	}
	devices, attempts = strings.Join(names, ","), linkAttempts(spec.Env)
	known, _ := f.fallbacksNeeded.Load(devices)
	first, _ = known.(int)
	return devices, attempts, min(first, len(attempts)-1)
}

// startLinked starts a replica, and starts it again in the next way for as long as its GPUs
// can't sum. The fleet remembers what those devices needed, so later starts don't wait to fail.
func (f *Fleet) startLinked(ctx context.Context, on pool.Pool, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	devices, attempts, first := f.linkAttemptsFor(spec)
	warn := func(format string, args ...any) {
		report.Report(progress.Event{Stage: progress.Warning, Text: fmt.Sprintf(format, args...)})
	}
	if first > 0 {
		warn("NCCL has failed its self-test on %s. Starting %s", devices, attempts[first].how)
	}
	for i := first; ; i++ {
		spec.Env = attempts[i].env
		replica, err := on.Start(ctx, spec, report)
		if err == nil && i > first {
			f.fallbacksNeeded.Store(devices, i)
		}
		if !errors.Is(err, fault.LinkFailed) || i == len(attempts)-1 {
			return replica, err
		}
		warn("%v. Starting again %s", err, attempts[i+1].how)
	}
}
