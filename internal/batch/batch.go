// Package batch answers an OpenAI batch file: a request on each line in, a
// result on each line out, in the order that they finish. It holds only the
// requests in flight, so the file may be of any length.
package batch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/openai"
)

// Config says how to answer requests.
type Config struct {
	// Post sends a request's body to a route of a model, which is "" if the
	// body names none. An *openai.Error that would come again is that request's
	// result. Any other error leaves it unanswered, for a later run.
	Post func(ctx context.Context, model, route string, body json.RawMessage) (json.RawMessage, error)
	// Window is the most requests in flight. Very large ones count as several.
	Window int
	// Answered holds the requests to skip. Run takes each out as it meets it.
	Answered *Answered
	// Report hears of every line that is dealt with, one call at a time.
	Report func(Tally)
	// Warn hears of what is odd in the input, though no request fails for it.
	Warn func(string)
}

// Tally is how far a run has come.
type Tally struct {
	Succeeded, Failed, Skipped int
	Bytes                      int64  // Of those lines of the input.
	FirstFailure               string // The message of the first to fail.
}

// Run answers each request of in, and writes its result to out in one Write.
func Run(ctx context.Context, in io.Reader, out io.Writer, cfg Config) (Tally, error) {
	r := &run{Config: cfg, out: out}
	group, ctx := errgroup.WithContext(ctx)
	window := semaphore.NewWeighted(openai.MaxBodyBytes)

	repeats := newRepeats(cfg.Warn)
	defer repeats.close()

	resumed := cfg.Answered.Left()
	var readErr error
	for l, err := range lines(in) {
		if readErr = err; err != nil {
			break
		}
		serial := serialOf(l, repeats.check(l), resumed)
		var done bool
		if done, readErr = r.Answered.add(l.hash, -1); readErr != nil {
			break
		}
		if done {
			_ = r.record(l, nil) // With nothing to write, it can't fail.
			continue
		}
		weight := int64(max(len(l.text), openai.MaxBodyBytes/cfg.Window))
		if readErr = window.Acquire(ctx, weight); readErr != nil {
			break
		}
		group.Go(func() error {
			defer window.Release(weight)
			answer, err := r.answer(client.WithSerial(ctx, serial), l)
			if err != nil {
				return fmt.Errorf("line %d: %w", l.number, err)
			}
			return r.record(l, answer)
		})
	}
	if err := group.Wait(); err != nil {
		return r.tally, err
	}
	return r.tally, readErr
}

// serialOf numbers a line's choices by the line's text, so their draws don't depend
// on the other lines, or on whether the run was resumed. Only a line that repeats an
// id can have another's text. Its number also takes in its place and how many results
// the run resumed from, since those don't say which of the copies they answer.
func serialOf(l line, firstWithID bool, resumed int) uint64 {
	if firstWithID {
		return l.hash
	}
	return digest(fmt.Appendf(nil, "%d %d %d", l.hash, l.number, resumed))
}

// run is shared by the goroutines of a Run, except that only the reader touches Answered.
type run struct {
	Config

	mu    sync.Mutex
	out   io.Writer
	torn  error // A write failed, perhaps half way, so no other may follow it.
	tally Tally
}

func (r *run) answer(ctx context.Context, l line) (*result, error) {
	request, err := parse(l)
	var reply json.RawMessage
	if err == nil {
		reply, err = r.Post(ctx, request.model, request.URL, request.Body)
	}
	if err != nil && !isRefusal(err) {
		return nil, err
	}
	return newResult(l, request, reply, err), nil
}

// isRefusal reports whether err is the request's own fault. A result is final, so what may pass must not become one.
func isRefusal(err error) bool {
	failure, ok := errors.AsType[*openai.Error](err)
	passing := []int{http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests}
	return ok && failure.Status < http.StatusInternalServerError && !slices.Contains(passing, failure.Status)
}

// record writes a line's result, which is nil if an earlier run wrote it.
func (r *run) record(l line, answer *result) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if answer != nil {
		if r.torn == nil {
			r.torn = openai.NewEncoder(r.out).Encode(answer)
		}
		if r.torn != nil {
			return r.torn
		}
	}
	r.tally.add(l, answer)
	if r.Report != nil {
		r.Report(r.tally)
	}
	return nil
}

func (t *Tally) add(l line, answer *result) {
	t.Bytes += l.size
	switch {
	case answer == nil:
		t.Skipped++
	case answer.Error == nil:
		t.Succeeded++
	default:
		if t.Failed++; t.Failed == 1 {
			t.FirstFailure = answer.Error.Message
		}
	}
}
