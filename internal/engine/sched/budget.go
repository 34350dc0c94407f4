package sched

// fewStreams is the most decoding sequences beside which a prompt is cut short. Each further
// step reads all of their caches again, so beside more, the cuts would delay everybody.
const fewStreams = 32

// prefillBudget is the most prompt tokens for a step in which so many sequences decode. Every stream waits
// for the whole step, so prompts are cut into even parts, unless there are enough to fill a step: short steps
// would let such a backlog grow. Staggered prompts are cut too, so that each step until the next start has a part.
func (s *Scheduler) prefillBudget(decoding int) int {
	full, short := s.config.MaxTokens-decoding, s.config.ShortPrefill
	switch {
	case decoding == 0:
		return full
	case s.config.MixedPrefill > 0:
		return min(s.config.MixedPrefill, full)
	case short == 0 || decoding > fewStreams && s.pace.spacing == 0:
		return full
	}
	left, done := s.backlog(full)
	if left <= short || left+done >= full {
		return full
	}
	parts := (left + short - 1) / short
	return (left + parts - 1) / parts
}

// backlog counts the tokens that are left and done of the prompts that have started or are due to. It stops once it has enough.
func (s *Scheduler) backlog(enough int) (left, done int) {
	for _, q := range s.running {
		if !q.decoding() {
			left += q.target() - q.computed
			done += max(q.computed-q.cached, 0)
		}
	}
	for i, e := 0, s.waiting.Front(); e != nil && left < enough && s.pace.due(i); i, e = i+1, e.Next() {
		left += e.Value.(*Seq).target()
	}
	return left, done
}
