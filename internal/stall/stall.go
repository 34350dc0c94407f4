// Package stall times deadlines by the time that the process really had.
//
// A process can be frozen by SIGSTOP, a paused container or a suspended laptop.
// An ordinary timer then fires the moment that it thaws, and fails work that had
// no chance to run. The timers here wait in short laps, and a lap counts only its
// planned length however late it ends. So a freeze of any length costs one lap.
package stall

import (
	"context"
	"sync"
	"time"
)

// laps is how many parts a limit is waited in.
const laps = 10

// Timer calls a function when its limit has passed. It is safe for concurrent use.
type Timer struct {
	limit  time.Duration
	expire func()

	mu   sync.Mutex // Guards the two below.
	lap  *time.Timer
	left int // The laps still to end, or 0 if the timer isn't running.
}

// AfterFunc is time.AfterFunc, but for time that the process had.
func AfterFunc(limit time.Duration, expire func()) *Timer {
	t := &Timer{limit: limit, expire: expire, left: laps}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lap = time.AfterFunc(limit/laps, t.endLap)
	return t
}

func (t *Timer) endLap() {
	t.mu.Lock()
	expired := t.left == 1
	if t.left = max(t.left-1, 0); t.left > 0 {
		t.lap.Reset(t.limit / laps)
	}
	t.mu.Unlock()
	if expired {
		t.expire()
	}
}

// Reset gives the timer its whole limit again, even if it has stopped or expired.
func (t *Timer) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.left = laps
	t.lap.Reset(t.limit / laps)
}

// Stop keeps the timer from expiring, and reports whether it was running.
func (t *Timer) Stop() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	running := t.left > 0
	t.left = 0
	t.lap.Stop()
	return running
}

// WithTimeoutCause is context.WithTimeoutCause, but for time that the process had.
// The context has no Deadline, and its Err is context.Canceled: read context.Cause.
func WithTimeoutCause(ctx context.Context, limit time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := AfterFunc(limit, func() { cancel(cause) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// WithTimeout is WithTimeoutCause with context.DeadlineExceeded as the cause.
func WithTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return WithTimeoutCause(ctx, limit, context.DeadlineExceeded)
}

// Wait reports whether done is closed within the limit.
func Wait(done <-chan struct{}, limit time.Duration) bool {
	ctx, cancel := WithTimeout(context.Background(), limit)
	defer cancel()
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}
