package engine

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
)

// A Constraint decides which tokens may come next in one sequence. It belongs to one request.
// The engine makes one call at a time, though not always from the same goroutine, and each
// should take well under a step. An error or a panic ends that request alone.
type Constraint interface {
	// Restrict clears the bit of every token that can't come next. Token i is bit i%32 of
	// mask[i/32], and mask covers the model's vocabulary. Some bits may be clear already.
	Restrict(mask []uint32)

	// Advance takes the token that was sampled, which the latest Restrict allowed. It hears each
	// token of the reply once, in order. A request finishes only once it has accepted the last.
	Advance(token int) error
}

// ConstraintError says that a request's constraints refused a token, left none, or took too long.
type ConstraintError struct {
	Tokens int // How many the reply had by then.
	Err    error
}

func (e *ConstraintError) Error() string {
	return fmt.Sprintf("the reply's constraints failed after %d tokens: %v", e.Tokens, e.Err)
}

func (e *ConstraintError) Unwrap() error { return e.Err }

var errNoToken = errors.New("they allow no token to come next")

// allowedTokens is the Constraint of Request.Allowed.
type allowedTokens struct {
	ids  []int
	mask device.Mask // Made at the first step, so that a waiting request stays small.
}

func (a *allowedTokens) Advance(int) error { return nil }

func (a *allowedTokens) Restrict(mask []uint32) {
	if a.mask == nil {
		a.mask = make(device.Mask, len(mask))
		for _, token := range a.ids {
			a.mask.Allow(token)
		}
		a.ids = nil
	}
	for i, word := range a.mask {
		mask[i] &= word
	}
}

// rowsPerWorker is how many masks make another goroutine worth waking.
const rowsPerWorker = 4

// A masker computes the masks of one step at a time. The loop owns it, and waits for its workers.
type masker struct {
	vocab int
	rows  []maskRow
	steps int64 // How many it has computed.
}

type maskRow struct {
	state *requestState
	err   error
}

// compute fills room with the masks of a step, all of whose earlier tokens have been recorded, and gives the
// part that it used. A request that is over, or whose row has an error, gets every token, since its sample is dropped.
func (m *masker) compute(s *step, room []uint32) []uint32 {
	clear(m.rows)
	m.rows, m.steps = m.rows[:0], m.steps+1
	for i, state := range s.owners {
		if s.batch.Outputs[i].Masked {
			m.rows = append(m.rows, maskRow{state: state})
			state.maskTime.earn(m.steps)
		}
	}
	words := layout.MaskWords(m.vocab)
	var taken atomic.Int64
	work := func() {
		for i := int(taken.Add(1)) - 1; i < len(m.rows); i = int(taken.Add(1)) - 1 {
			row, mask := &m.rows[i], device.Mask(room[i*words:][:words:words])
			if mask.AllowAll(m.vocab); row.state.over {
				continue
			}
			if row.err = row.state.maskTime.spend(row.state, mask); row.err != nil {
				mask.AllowAll(m.vocab)
			}
		}
	}
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(m.rows)/rowsPerWorker) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()
	return room[:len(m.rows)*words]
}

// constrain brings a request's constraints up to its latest token, and leaves
// in mask the tokens that may follow. mask is nil if that token was the last.
func (state *requestState) constrain(mask device.Mask) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the request's constraint panicked: %v", cause)
		}
	}()
	reply := state.seq.Tokens[state.prompt:]
	for ; state.advanced < len(reply); state.advanced++ {
		for _, c := range state.constraints {
			if err := c.Advance(reply[state.advanced]); err != nil {
				return &ConstraintError{Tokens: len(reply), Err: err}
			}
		}
	}
	if mask == nil {
		return nil
	}
	for _, c := range state.constraints {
		c.Restrict(mask)
	}
	if mask.Empty() {
		return &ConstraintError{Tokens: len(reply), Err: errNoToken}
	}
	if len(reply) < state.minTokens {
		holdOff(mask, state.stop)
	}
	return nil
}

// holdOff takes the stop tokens out of a mask, unless they are all that it has.
func holdOff(mask device.Mask, stop []int) {
	held := slices.DeleteFunc(slices.Clone(stop), func(token int) bool { return token < 0 || token >= 32*len(mask) || !mask.Has(token) })
	for _, token := range held {
		mask.Forbid(token)
	}
	if mask.Empty() {
		for _, token := range held {
			mask.Allow(token)
		}
	}
}
