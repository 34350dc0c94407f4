package engine

import (
	"errors"
	"sync/atomic"
	"time"
)

// Every sequence in a step waits for the slowest mask. One mask's work is bounded, but a request may have
// many choices and many tokens. So the requests of one Submit earn time for their masks, and fail once it is spent.
// The amounts are far above real use, since a busy host stretches whatever is timed on it.
const (
	maskTimePerStep = 100 * time.Millisecond
	maskTimePerRow  = 500 * time.Microsecond
	maskTimeSaved   = 5 * time.Second // The most that they can have, and what they start with.
	maskTimeCharged = time.Second     // The most that one mask counts for, in case the process was frozen.
)

var errSlowMasks = errors.New("their masks take so long that they hold up other requests: simplify the grammar, or ask for fewer choices")

// maskTime is what the requests of one Submit have left. The loop calls earn, and then the masker's workers call spend.
type maskTime struct {
	step  int64        // The latest that it earned for.
	spent atomic.Int64 // Of maskTimeSaved.
}

// earn adds the time for one row of a step.
func (t *maskTime) earn(step int64) {
	earned := maskTimePerRow
	if t.step != step {
		t.step, earned = step, earned+maskTimePerStep
	}
	t.spent.Store(max(t.spent.Load()-int64(earned), 0))
}

// spend computes a request's mask, if there is time left.
func (t *maskTime) spend(state *requestState, mask []uint32) error {
	if t.spent.Load() > int64(maskTimeSaved) {
		return &ConstraintError{Tokens: len(state.seq.Tokens) - state.prompt, Err: errSlowMasks}
	}
	start := time.Now()
	err := state.constrain(mask)
	t.spent.Add(int64(min(time.Since(start), maskTimeCharged)))
	return err
}
