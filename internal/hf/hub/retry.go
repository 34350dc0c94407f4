package hub

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

const (
	// maxTries is how many tries in a row may fail without progress. Their pauses come to about what huggingface_hub's do.
	maxTries = 8
	// maxTriesUnheard takes its place while the Hub has never answered, which most often means that there is no network.
	maxTriesUnheard = 5
	// maxHold is the longest that the Hub may ask us to wait. Its rate limits reset every five minutes.
	maxHold = 15 * time.Minute
)

// transient is a failure that another try may not meet.
type transient struct {
	error
	after time.Duration // How long the server asked us to wait.
}

func (t transient) Unwrap() error { return t.error }

func isTransient(err error) bool {
	_, ok := errors.AsType[transient](err)
	return ok
}

// An attempt is one try at a request.
type attempt struct {
	ctx      context.Context
	heard    func() // Call it when the server sends anything.
	advanced func() // Call it too when that was new: a server that ignores ranges may send the same bytes for ever.
}

// Write lets an attempt listen to a body as that is read.
func (a *attempt) Write(data []byte) (int, error) {
	a.heard()
	return len(data), nil
}

// retry calls try until it succeeds or fails for good. A try that hears nothing for timeout
// is dropped with its connection, and the next gets twice as long.
//
// It gives up after maxTries failures, or the stall timeout of silence, in which none of the client's downloads
// advanced. So one that is starved by the others, or refused as one connection too many, waits its turn.
func (c *Client) retry(ctx context.Context, what string, timeout time.Duration, try func(*attempt) error) error {
	var (
		advances = c.advances.Load()
		failures int
		silence  time.Duration // The sum of the timeouts among those failures.
	)
	for {
		wait := min(timeout, c.stall-silence)
		err := c.attempt(ctx, wait, try)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		failure, again := errors.AsType[transient](err)
		if !again {
			return err
		}
		if now := c.advances.Load(); now != advances {
			advances, failures, silence = now, 0, 0
		}
		if failures++; errors.Is(err, errSilence) {
			silence, timeout = silence+wait, min(2*timeout, c.stall/2)
			c.transport.CloseIdleConnections() // What cut off one has often cut off all.
		}
		switch {
		case silence >= c.stall:
			return c.stalled(what)
		case failure.after > maxHold:
			return fmt.Errorf("%s: %w; try again in %s, which resumes", what, err, failure.after)
		case failures == maxTries || failures >= maxTriesUnheard && !c.answered.Load():
			return fmt.Errorf("%s: %w; try again, which resumes", what, err)
		case failure.after > 0:
			err = c.holdOff(ctx, failure)
		case errors.Is(err, errSilence):
			continue
		default:
			err = pause(ctx, c.backoff<<min(failures-1, 5))
		}
		if err != nil {
			return err
		}
	}
}

var errSilence = errors.New("the server stopped sending")

func (c *Client) stalled(what string) error {
	return fault.Errorf("%s made no progress for %s: try again, which resumes, or raise %s", what, c.stall, fault.Option("load_stall_timeout"))
}

func (c *Client) attempt(ctx context.Context, timeout time.Duration, try func(*attempt) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := stall.AfterFunc(timeout, cancel)
	defer timer.Stop()
	err := try(&attempt{ctx: ctx, heard: timer.Reset, advanced: func() { c.advances.Add(1) }})
	if err != nil && ctx.Err() != nil {
		return transient{error: errSilence}
	}
	return err
}

// holdOff waits for as long as the server asked, and says so. It says so again well within
// the stall timeout, since the owner of a replica that is downloading takes silence for a stall.
func (c *Client) holdOff(ctx context.Context, failure transient) error {
	for left, lap := failure.after, max(c.stall/2, time.Second); left > 0; left -= lap {
		c.mu.Lock()
		speaks := time.Since(c.spokeOfHold) > lap/2 // One speaks for all the requests that are held.
		if speaks {
			c.spokeOfHold = time.Now()
		}
		c.mu.Unlock()
		if speaks {
			c.report.Report(progress.Event{Stage: progress.Note, Text: fmt.Sprintf("waiting %s to try again, since %v", left.Round(time.Second), failure)})
		}
		if err := pause(ctx, min(left, lap)); err != nil {
			return err
		}
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
