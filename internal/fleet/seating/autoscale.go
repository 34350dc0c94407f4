package seating

import (
	"math"
	"time"
)

const (
	// samplesPerLookBack is how finely an autoscaler divides its look-back period.
	samplesPerLookBack = 30
	// minSampleEvery keeps a very short look-back period from waking the fleet without a pause.
	minSampleEvery = 10 * time.Millisecond
)

// autoscaler is an app's recent load, and how long that has called for another number of replicas.
type autoscaler struct {
	load loadHistory

	shortSince time.Time   // Since when the load has called for more replicas without a break. It is zero if it doesn't.
	spareSince []time.Time // For each replica that the load doesn't call for, since when, oldest first.
}

// autoscale moves an app's target to follow its load, which is its ongoing and queued requests.
// As in Ray Serve, it averages the load over the look-back period, and acts once the
// average has called for a change throughout the upscale or downscale delay.
func (s *State) autoscale(a *app) {
	if a.target == 0 || a.count((*replica).ready) < a.required() || a.rollout != nil {
		a.autoscaler = autoscaler{}
		return
	}
	load := len(a.queue)
	for _, r := range a.replicas {
		load += r.ongoing
	}
	if load == 0 && a.spec.Min == 0 && a.spec.IdleDelay > 0 && len(a.loads) == 0 && s.due(a.lastUsed.Add(a.spec.IdleDelay)) {
		a.target = 0
		return
	}
	fewest := max(1, a.spec.Min)
	if a.spec.Max == fewest && a.target == fewest {
		return
	}

	scaler := &a.autoscaler
	average, resample := scaler.load.average(s.now, load, a.spec.LookBack)
	if !resample.IsZero() {
		s.due(resample)
	}
	const roundingError = 1e-9 // A steady load must not call for one more replica because its average is a hair too high.
	desired := max(fewest, int(min(float64(a.spec.Max), math.Ceil(average/a.spec.TargetOngoing-roundingError))))
	if desired > a.target {
		if scaler.spareSince = nil; scaler.shortSince.IsZero() {
			scaler.shortSince = s.now
		}
		if s.due(scaler.shortSince.Add(a.spec.UpscaleDelay)) {
			a.target, scaler.shortSince = desired, time.Time{}
		}
		return
	}
	for len(scaler.spareSince) < a.target-desired {
		scaler.spareSince = append(scaler.spareSince, s.now)
	}
	scaler.shortSince, scaler.spareSince = time.Time{}, scaler.spareSince[:a.target-desired]
	for len(scaler.spareSince) > 0 && s.due(scaler.spareSince[0].Add(a.spec.DownscaleDelay)) {
		a.target, scaler.spareSince = a.target-1, scaler.spareSince[1:]
	}
}

// loadHistory gives the time-weighted average of a load, in a fixed amount of memory however many requests there are.
type loadHistory struct {
	load      int       // The present load.
	changedAt time.Time // When the load took that value.
	latest    loadSample
	samples   []loadSample // Oldest first. The first is where the averaging window begins.
}

// loadSample is a point on the integral of the load over time.
type loadSample struct {
	at             time.Time
	requestSeconds float64
}

// average records the present load, and gives the average over the last period, or over all of a
// shorter history. Until that average has settled, it also says when to be called again.
func (h *loadHistory) average(now time.Time, load int, period time.Duration) (average float64, resample time.Time) {
	every := max(period/samplesPerLookBack, minSampleEvery)
	// A load that has been steady for a whole period has had no samples taken, so its history begins one period ago.
	if start := now.Add(-period); len(h.samples) == 0 {
		h.load, h.changedAt, h.latest = load, now, loadSample{at: now}
		h.samples = []loadSample{h.latest}
	} else if !h.changedAt.After(start) {
		h.latest = loadSample{at: start}
		h.samples = append(h.samples[:0], h.latest)
	}
	h.latest = loadSample{now, h.latest.requestSeconds + float64(h.load)*now.Sub(h.latest.at).Seconds()}
	if load != h.load {
		h.load, h.changedAt = load, now
	}
	if now.Sub(h.samples[len(h.samples)-1].at) >= every {
		h.samples = append(h.samples, h.latest)
	}
	first := h.window(now.Add(-period))

	if now.Sub(h.changedAt) < period {
		resample = h.samples[len(h.samples)-1].at.Add(every)
	}
	if !now.After(first.at) {
		return float64(load), resample
	}
	return (h.latest.requestSeconds - first.requestSeconds) / now.Sub(first.at).Seconds(), resample
}

// window forgets the samples that are no longer needed, and gives the integral at start, or the first sample if that is later.
func (h *loadHistory) window(start time.Time) loadSample {
	for len(h.samples) > 1 && !h.samples[1].at.After(start) {
		h.samples = h.samples[1:]
	}
	first, next := h.samples[0], h.latest
	if len(h.samples) > 1 {
		next = h.samples[1]
	}
	if !first.at.Before(start) {
		return first
	}
	part := start.Sub(first.at).Seconds() / next.at.Sub(first.at).Seconds()
	return loadSample{start, first.requestSeconds + part*(next.requestSeconds-first.requestSeconds)}
}
