// Package ledger gathers the metrics of a fleet's replicas, for the gateway and for Python's broker.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"golang.org/x/sync/semaphore"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/stall"
)

const (
	// lastScrapeTimeout is how long a frozen replica may delay its own stop, and so a swap. Any less, and a
	// sound one on a busy machine could lose its last counts, since it may wait behind another scrape.
	lastScrapeTimeout = 2 * time.Second
	// maxScrapeBytes bounds a guest's page of metrics. vLLM's has about 60 KiB.
	maxScrapeBytes = 8 << 20
)

// Ledger keeps each app's counts from one replica to the next, so that no series goes backwards.
//
// An app has a slot for each value of the engine label. A replica takes the first slot in which no
// other is serving, so swaps don't multiply the series, and it counts on from those that came before it.
//
// mu guards the map and all that it leads to. It is taken before the fleet's lock, and never held across I/O.
type Ledger struct {
	fleet *fleet.Fleet

	mu   sync.Mutex
	apps map[string]*account
}

// New makes the ledger of a fleet that has no app yet.
func New(f *fleet.Fleet) *Ledger {
	l := &Ledger{fleet: f, apps: map[string]*account{}}
	f.Observe(l.follow)
	return l
}

// account is one app's part of the ledger.
type account struct {
	sources []*source // Oldest first.
	slots   []samples // For each, the final counts of the replicas that it has had.
}

// source is a replica whose counts aren't in its slot yet.
type source struct {
	replica pool.Replica
	turn    *semaphore.Weighted // Scrapes take turns, or an older reading could replace a newer one.

	slot   int // It is -1 until the replica is first counted, by when the one that it replaces has stopped serving.
	latest samples
	stale  bool // The last scrape failed, so only the counts in latest still hold.
	ended  bool // The reading in latest is final.
}

// follow is the fleet's Observer. A replica that dies loses only what it counted since its last scrape.
func (l *Ledger) follow(app string, replica pool.Replica) (retire func(context.Context)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.apps[app] == nil {
		l.apps[app] = &account{}
	}
	a, s := l.apps[app], &source{replica: replica, turn: semaphore.NewWeighted(1), slot: -1}
	a.sources = append(a.sources, s)

	return func(ctx context.Context) {
		ctx, cancel := stall.WithTimeout(ctx, lastScrapeTimeout)
		defer cancel()
		_ = l.refresh(ctx, s) // Failing that, the reading before it stands.

		l.mu.Lock()
		defer l.mu.Unlock()
		a.assign(s, l.fleet.Peek(app))
		s.latest, s.stale, s.ended = s.latest.lasting(), false, true
		a.settle(s.slot)
	}
}

// settle moves the counts of a slot's ended replicas into the slot, oldest first. In any other
// order a sum could round down, and Prometheus takes even that for a counter's reset.
func (a *account) settle(slot int) {
	for {
		oldest := slices.IndexFunc(a.sources, func(s *source) bool { return s.slot == slot })
		if oldest < 0 || !a.sources[oldest].ended {
			return
		}
		a.slots[slot].add(a.sources[oldest].latest)
		a.sources = slices.Delete(a.sources, oldest, oldest+1)
	}
}

// Keep forgets every app but those that remain.
func (l *Ledger) Keep(remains func(app string) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for app := range l.apps {
		if !remains(app) {
			delete(l.apps, app)
		}
	}
}

// assign gives a source a slot, unless it has one.
func (a *account) assign(s *source, serving []pool.Replica) {
	for slot := 0; s.slot < 0; slot++ {
		if slot == len(a.slots) {
			a.slots = append(a.slots, samples{})
		}
		holds := func(other *source) bool { return other.slot == slot && slices.Contains(serving, other.replica) }
		if !slices.ContainsFunc(a.sources, holds) {
			s.slot = slot
		}
	}
}

// Gather scrapes the replicas of the wanted apps, and gives those apps' series. Its error lists the replicas that didn't answer.
func (l *Ledger) Gather(ctx context.Context, wanted func(app string) bool) ([]*dto.MetricFamily, error) {
	var sources []*source
	l.mu.Lock()
	for app, a := range l.apps {
		if wanted(app) {
			sources = append(sources, a.sources...)
		}
	}
	l.mu.Unlock()

	var scrapes sync.WaitGroup
	failures := make([]error, len(sources))
	for i, s := range sources {
		scrapes.Go(func() { failures[i] = l.refresh(ctx, s) })
	}
	scrapes.Wait()

	l.mu.Lock()
	defer l.mu.Unlock()
	families := page{}
	for _, app := range slices.Sorted(maps.Keys(l.apps)) {
		if !wanted(app) {
			continue
		}
		for slot, total := range l.apps[app].totals(l.fleet.Peek(app)) {
			families.add(total, app, strconv.Itoa(slot))
		}
	}
	return slices.Collect(maps.Values(families)), errors.Join(failures...)
}

// totals gives each slot's series: what its former replicas counted, and what its running ones have.
func (a *account) totals(serving []pool.Replica) []samples {
	for _, s := range a.sources {
		a.assign(s, serving)
	}
	totals := make([]samples, len(a.slots))
	for slot, former := range a.slots {
		totals[slot] = samples{}
		totals[slot].add(former)
	}
	for _, s := range a.sources {
		if s.stale {
			totals[s.slot].add(s.latest.counts())
		} else {
			totals[s.slot].add(s.latest)
		}
	}
	return totals
}

func (l *Ledger) refresh(ctx context.Context, s *source) error {
	var now samples
	err := s.turn.Acquire(ctx, 1)
	if err == nil {
		defer s.turn.Release(1)
		now, err = scrape(ctx, s.replica)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case s.ended:
		return nil
	case err == nil:
		s.latest = now
	}
	s.stale = err != nil
	return err
}

// scrape reads a replica's metrics.
func scrape(ctx context.Context, replica pool.Replica) (samples, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://replica/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := replica.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("a replica's /metrics answered %s", response.Status)
	}
	all := samples{}
	decoder := expfmt.NewDecoder(http.MaxBytesReader(nil, response.Body, maxScrapeBytes), expfmt.ResponseFormat(response.Header))
	for {
		family := &dto.MetricFamily{}
		if err := decoder.Decode(family); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		for _, metric := range family.Metric {
			all.put(newSample(family, metric))
		}
	}
}
