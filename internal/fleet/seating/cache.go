package seating

import (
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
)

// maxFailedResizes is how many times in a row a replica may fail to wake or to shrink before it is replaced.
const maxFailedResizes = 3

// kvCache is what is known of a replica's KV cache. Its sizes index the plan's Sizes, and mean nothing if that has none.
type kvCache struct {
	size, target int // They differ while a Resize is under way, and the larger is booked.
	planned      int // The size that its plan had, before it made room for its neighbours' caches.
	demand       int // The size that the replica's requests need, by its own report.

	othersHeld room // What other programs held of its devices when it started.

	users   int  // The ongoing requests that need the cache.
	paused  bool // It takes no more such requests, so that it can park.
	unasked bool // It is waking only because it is stranded.

	// These are values of State.cacheEvents, which orders them even within one instant.
	lastUse, lastWake      int
	usedAt, wokeAt, grewAt time.Time

	failures   int // The resizes that have failed in a row.
	failedAt   time.Time
	failedSize int

	reason string // Why it waits to wake.
}

// resizable reports whether a replica's cache can be given another size, now or once it has loaded.
func (r *replica) resizable() bool { return len(r.plan.Sizes) > 0 && r.phase < Stopping }

// parks reports whether an app's replicas may give up all of their caches. A pinned app keeps one full context.
func (a *app) parks() bool { return a.spec.Min == 0 }

func (r *replica) parked() bool { return r.resizable() && r.cache.size == plan.Parked }
func (r *replica) awake() bool {
	return !r.resizable() || min(r.cache.size, r.cache.target) > plan.Parked
}
func (r *replica) running() bool  { return r.cache.users > 0 }
func (r *replica) resizing() bool { return r.cache.size != r.cache.target }

// open reports whether a replica takes requests that need its cache.
func (r *replica) open() bool { return r.serving() && r.awake() && !r.cache.paused }

// oldestForCache gives the first of an app's queued requests that needs a cache.
func (a *app) oldestForCache() (_ request, ok bool) {
	if i := slices.IndexFunc(a.queue, func(r request) bool { return !r.cacheless }); i >= 0 {
		return a.queue[i], true
	}
	return request{}, false
}

// EnqueueCacheless is Enqueue for a request that a parked replica can answer. Its Grant is answered with CachelessDone.
func (s *State) EnqueueCacheless(name string, retry bool) ID { return s.enqueue(name, retry, true) }

// CachelessDone is RequestDone for a request of EnqueueCacheless's.
func (s *State) CachelessDone(id ID) {
	if r := s.replica(id); r != nil {
		s.endRequest(r)
	}
}

// Demanded reports the least of its plan's Sizes that holds a replica's requests.
func (s *State) Demanded(id ID, size int) {
	if r := s.replica(id); r != nil {
		r.cache.demand = size
	}
}

// Resized reports the end of a Resize. After an error the cache has the size that it had.
func (s *State) Resized(id ID, err error) {
	r := s.replica(id)
	if r == nil || !r.resizable() {
		return // Its memory counts as booked until it has exited.
	}
	c := &r.cache
	switch {
	case err != nil:
		s.resizeFailed(r)
	case c.size == plan.Parked && c.unasked:
		s.cacheReady(r)
	case c.size == plan.Parked:
		s.wakeUp(r)
	case c.target > c.size:
		c.grewAt = s.now
	case c.target == plan.Parked:
		r.app.counts.Parkings++
	}
	if c.unasked = false; err == nil {
		c.size, c.failures = c.target, 0
	}
	r.plan = r.plan.Resized(c.size)
}

// resizeFailed has the devices surveyed, since another program has probably taken the memory. A replica
// that can't wake or shrink is replaced in the end, which evicts others for it or refuses its requests with the cause.
func (s *State) resizeFailed(r *replica) {
	c := &r.cache
	if c.size == plan.Parked || c.target < c.size {
		c.failures++
	}
	c.failedAt, c.failedSize, c.target = s.now, c.target, c.size
	if r.leaving() {
		return
	}
	s.survey(r.app)
	if c.failures >= maxFailedResizes {
		s.drain(r, "its KV cache can't be resized")
	}
}

// largestSize is the most that a replica's cache should grow to. For a while
// after it has failed to grow, that is halfway to the size that failed.
func (s *State) largestSize(r *replica) int {
	if c := &r.cache; c.failedSize > c.target && !s.due(c.failedAt.Add(recheckEvery)) {
		return max(plan.LeastSize, (c.target+c.failedSize)/2)
	}
	return r.plan.LargestSize()
}

func (s *State) resize(r *replica, size int) {
	r.cache.target = size
	r.plan = r.plan.Resized(max(size, r.cache.size))
	s.emit(Action{Verb: Resize, App: r.app.name, Worker: r.id, Plan: r.plan.Resized(size)})
}

func (s *State) useCache(r *replica) {
	s.cacheEvents++
	r.cache.lastUse, r.cache.usedAt = s.cacheEvents, s.now
}

// wakeUp begins a replica's turn, in which it may have the caches of the neighbours that are idle now.
func (s *State) wakeUp(r *replica) {
	s.useCache(r)
	r.cache.lastWake, r.cache.wokeAt = s.cacheEvents, s.now
}

// cacheReady notes that a replica has a cache, perhaps unasked. That counts as waking only if it is about to be used.
func (s *State) cacheReady(r *replica) {
	_, asked := r.app.oldestForCache()
	switch {
	case asked || r.app.parks() && len(r.app.loads) > 0:
		s.wakeUp(r)
	case !r.app.parks():
		s.useCache(r)
	}
}
