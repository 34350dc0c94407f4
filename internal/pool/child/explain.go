package child

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

// failure is an error that needs no further explanation, such as one that the child reported.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

const initAdvice = ". A child is this program started again, and some of the program's init functions run before hotseat's. " +
	"If one of them blocks or fails in a second copy, set Options.Executable or HOTSEAT_EXECUTABLE to a hotseat binary"

// explain says why a child that has been reaped ended, from the phase that it reached and the error that ended listen.
func (p *Process) explain(reached phase, err error, exit Exit) error {
	if own, ok := errors.AsType[failure](err); ok {
		return own
	}
	silent, timeout := errors.Is(err, os.ErrDeadlineExceeded), p.timeout(reached)
	var what string
	switch {
	case silent && reached == spawned:
		what = fmt.Sprintf("didn't answer within %s of starting", timeout)
	case silent && reached == starting:
		what = fmt.Sprintf("made no progress for %s while starting, and was ended (see load_stall_timeout)", timeout)
	case silent && reached == spare:
		what = fmt.Sprintf("was silent for %s, and was ended", timeout)
	case silent:
		what = fmt.Sprintf("was silent for %s, and was ended (see step_timeout)", timeout)
	default:
		what = exit.Outcome + [...]string{" before it answered", "", " while starting", ""}[reached]
	}
	if reached == spawned && !p.isRemote() && p.config.Executable == "" && p.config.Env.Get("HOTSEAT_EXECUTABLE") == "" {
		what += initAdvice
	} else if reached == spawned {
		what += fmt.Sprintf(". Is %s a hotseat binary?", p.program)
	}
	if output := excerpt(exit.Output); output != "" {
		what += "\nIts last output:\n" + output
	}
	if p.isRemote() {
		return fmt.Errorf("%s %s", p.config.Label, what)
	}
	return fmt.Errorf("%s (pid %d) %s", p.config.Label, p.PID(), what)
}

// tail keeps the end of a child's output. exec.Cmd writes it from one goroutine, and it is read after Wait.
type tail struct{ data []byte }

const (
	tailBytes = 256 << 10 // Enough to reach back past a dump of the goroutines.
	tailLines = 20
	lineBytes = 500
)

func (t *tail) Write(b []byte) (int, error) {
	if t.data = append(t.data, b...); len(t.data) > 2*tailBytes {
		t.data = append(t.data[:0], t.data[len(t.data)-tailBytes:]...)
	}
	return len(b), nil
}

// excerpt gives the last lines of some output or, since Go puts the cause of a crash above its stacks, the first lines of a crash.
func excerpt(text string) string {
	crash := regexp.MustCompile(`(?m)^(panic|fatal error|SIG[A-Z]+): `).FindStringIndex(text)
	if crash != nil {
		text = text[crash[0]:]
	}
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(text)) {
		lines = append(lines, fmt.Sprintf("  %.*s", lineBytes, strings.TrimRight(line, "\n")))
	}
	if crash != nil {
		lines = lines[:min(len(lines), tailLines)]
	}
	return strings.Join(lines[max(len(lines)-tailLines, 0):], "\n")
}
