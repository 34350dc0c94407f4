package sched

import "github.com/hotseat/hotseat/internal/layout"

// A pacer staggers starts when the cache is a little too small for all sequences at their final lengths.
// Started at once, most would reach those lengths together, and the last few would run afterwards, alone.
// Staggered, the first end while the last are still short, so all fit in one wave, and their prompts
// ride in steps that read the weights anyway. It only delays: the forecast still says whether a sequence fits.
type pacer struct {
	wait    float64 // The steps until the next start. One is due while this is below 1.
	spacing float64 // The steps between starts.
}

// lateness shapes the stagger: the last start comes at lateness/(lateness-1) times the mean delay. At 2, starts are even.
// More bunches them late, which shortens the wave's tail, until the late ones make a peak of their own.
const lateness = 4

// tick begins a step.
func (p *pacer) tick() { p.wait = max(p.wait-1, 0) }

// due reports whether a sequence may start in this step, after so many others.
func (p *pacer) due(others int) bool { return p.wait+float64(others)*p.spacing < 1 }

// spacing is the steps to leave after each of this step's starts. The first of those has been looked up.
func (s *Scheduler) spacing(first *Seq) float64 {
	waiting := s.waiting.Len()
	if len(s.running)+waiting > s.mostSeqs {
		return 0
	}
	return lateness * s.meanDelay(first) / float64(waiting+lateness-1)
}

// meanDelay is by how many steps the waiting sequences must start late, on average, for all to fit beside the running
// ones. It is 0 if they fit as they are, or if no stagger would do. They are taken to share as many blocks as the first.
func (s *Scheduler) meanDelay(first *Seq) (steps float64) {
	f := &s.future
	for group, d := range f.groups {
		if f.caches[group].window > 0 {
			continue // Past its window, a sequence is no smaller for starting late.
		}
		for i, wanted := range d.wanted {
			added := 0
			for e := s.waiting.Front(); e != nil; e = e.Next() {
				if q := e.Value.(*Seq); i < f.periods(q) {
					added += max(f.size(q, group, i)-first.borrowed[group], 1)
				}
			}
			if added == 0 {
				break
			}
			// Each step that a sequence starts late leaves it a token shorter, but the last must have started by then.
			delay := float64((wanted+added-d.room)*layout.BlockSize) / float64(s.waiting.Len())
			if delay*lateness/(lateness-1) > float64(i*f.period) {
				return 0
			}
			steps = max(steps, delay)
		}
	}
	return steps
}
