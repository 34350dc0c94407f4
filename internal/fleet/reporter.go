package fleet

import (
	"sync"

	"github.com/hotseat/hotseat/internal/progress"
)

// reporter passes on an app's progress. An app may load thousands of times, so
// each note and warning goes through only once.
type reporter struct {
	mu       sync.Mutex
	to       progress.Func
	reported map[string]bool
	latest   *progress.Event
}

func newReporter(to progress.Func) *reporter { return &reporter{to: to, reported: map[string]bool{}} }

func (r *reporter) report(e progress.Event) {
	r.mu.Lock()
	to := r.to
	if e.Stage != progress.Note && e.Stage != progress.Warning {
		r.latest = &e
	} else if r.reported[e.Text] {
		to = nil
	} else {
		r.reported[e.Text] = true
	}
	r.mu.Unlock()
	to.Report(e)
}

func (r *reporter) notes(notes []string) {
	for _, note := range notes {
		r.report(progress.Event{Stage: progress.Note, Text: note})
	}
}

func (r *reporter) last() *progress.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

func (r *reporter) redirect(to progress.Func) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.to = to
}
