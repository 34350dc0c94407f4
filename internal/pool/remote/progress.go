package remote

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/mesh"
	"github.com/hotseat/hotseat/internal/stall"
)

// stallGrace lets a member's own error about a stalled load, which names the file, arrive before the owner's deadline.
const stallGrace = 2 * time.Second

// gangProgress merges the members' progress events into one stream. mu guards the fields below it.
type gangProgress struct {
	members []mesh.Member
	report  progress.Func

	mu      sync.Mutex
	latest  []progress.Event // By member.
	onEvent func()
}

func newGangProgress(members []mesh.Member, report progress.Func) *gangProgress {
	return &gangProgress{members: members, report: report, latest: make([]progress.Event, len(members)), onEvent: func() {}}
}

// add passes on a member's event with its node's name, and with the bytes of all that are at the same stage.
func (g *gangProgress) add(member int, e progress.Event) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.onEvent()
	if e.Stage != progress.Note && e.Stage != progress.Warning {
		g.latest[member] = e
	}
	for i, other := range g.latest {
		if i != member && other.Stage == e.Stage {
			e.Done, e.Total = e.Done+other.Done, e.Total+other.Total
		}
	}
	e.Text = strings.TrimSuffix(fmt.Sprintf("node %s: %s", g.members[member].Node, e.Text), ": ")
	g.report.Report(e)
}

// watch calls stalled if no member makes progress for timeout, until stop is called.
func (g *gangProgress) watch(timeout time.Duration, stalled func(error)) (stop func()) {
	timer := stall.AfterFunc(timeout+stallGrace, func() {
		stalled(fmt.Errorf("the replica made no progress for %s while starting, and was ended (see load_stall_timeout): %s", timeout, g.summary()))
	})
	setOnEvent := func(onEvent func()) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.onEvent = onEvent
	}
	setOnEvent(timer.Reset)
	return func() {
		setOnEvent(func() {})
		timer.Stop()
	}
}

func (g *gangProgress) summary() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	var states []string
	for i, e := range g.latest {
		state := "had reported nothing"
		if e.Stage != "" {
			state = fmt.Sprintf("was %s (%s)", e.Stage, e.Text)
		}
		states = append(states, fmt.Sprintf("node %s %s", g.members[i].Node, state))
	}
	return strings.Join(states, "; ")
}
