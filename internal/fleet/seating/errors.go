package seating

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/plan"
)

// The errors that tickets are refused with, besides those of plans and loads.
var (
	ErrNoApp     = errors.New("no such app")
	ErrQueueFull = errors.New("the queue is full")
	ErrConflict  = errors.New("another change to the app is in the way")
)

// AppError is the refusal of one app of several.
type AppError struct {
	App string
	Err error
}

func (e *AppError) Error() string { return fmt.Sprintf("app %s: %v", e.App, e.Err) }
func (e *AppError) Unwrap() error { return e.Err }

// crowdedError is a BusyError whose holders are all the fleet's own. Waiting wouldn't help, so it gives other advice.
type crowdedError struct {
	*plan.BusyError
	app string
}

func (e crowdedError) Error() string {
	if !slices.ContainsFunc(e.Holders, func(h plan.Holder) bool { return h.App != e.app }) {
		return fmt.Sprintf("its replicas don't all fit: %s. Held: %s. Use fewer or smaller replicas%s", e.Need, e.Held(), e.Advice)
	}
	return fmt.Sprintf("it doesn't fit beside the pinned replicas: %s. Held: %s. Use fewer or smaller replicas, or min_replicas 0 so that apps take turns%s",
		e.Need, e.Held(), e.Advice)
}

func (e crowdedError) Unwrap() error { return e.BusyError }
