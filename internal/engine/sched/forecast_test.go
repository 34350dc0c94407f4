package sched

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/plan"
)

// play runs a load to its end, and counts the steps and the tokens computed. replies
// says where each sequence stops, which the scheduler doesn't know.
func play(s *Scheduler, replies []int) (steps, tokens int) {
	var flying []*Seq
	for {
		chunks := s.Plan()
		if len(chunks)+len(flying) == 0 {
			return steps, tokens
		}
		for _, q := range flying {
			if s.Record(q, q.ID); len(q.Tokens) == q.prompt+replies[q.ID] {
				s.End(q)
			}
		}
		flying, steps = flying[:0], steps+min(len(chunks), 1)
		for _, c := range chunks {
			if tokens += c.Len; c.Sample {
				flying = append(flying, c.Seq)
			}
		}
	}
}

// The limits are those of an 8B model on an H100, and the loads are those that
// engines are compared on, all at an eighth of their size.
func TestFullCacheWastesLittle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, load := range []struct {
		name                    string
		requests, prompt, limit int
		certain                 bool
		mean                    float64 // Of replies of random lengths. At 0, each reaches its limit.
		steps                   int
		recomputed              float64 // The share of the work that may be done twice.
	}{
		{"short", 256, 128, 128, true, 0, 274, 0},
		{"long prompts", 32, 2048, 128, true, 0, 272, 0},
		{"long replies", 256, 128, 1024, true, 0, 5700, 0},
		{"long replies that might have stopped", 256, 128, 1024, false, 0, 4600, 0.2}, // Nothing warns the first of them.,
		{"chat", 512, 128, 32000, false, 256, 1850, 0},
		{"long chat", 512, 128, 32000, false, 1024, 14600, 0.06},
	} {
		t.Run(load.name, func(t *testing.T) {
			s := New(Config{Caches: plan.Caches{{Blocks: 3400}}, MaxSeqs: 128, MaxTokens: 1024, MaxOutputs: 128, Headroom: 128, PrefixCache: true})
			replies, needed := make([]int, load.requests), 0
			for id := range replies {
				if replies[id] = load.limit; load.mean > 0 {
					replies[id] = 1 + int(random.ExpFloat64()*load.mean)
				}
				needed += load.prompt + min(replies[id], load.limit-1)
				s.Add(&Seq{ID: id, Tokens: count(id*load.prompt, load.prompt), Limit: load.prompt + load.limit, Certain: load.certain})
			}
			steps, tokens := play(s, replies)
			recomputed := float64(tokens)/float64(needed) - 1
			t.Logf("%d steps, %d preemptions, %.1f%% recomputed", steps, s.Stats().Preemptions, 100*recomputed)
			if steps > load.steps || recomputed > load.recomputed {
				t.Errorf("want at most %d steps and %.0f%% recomputed", load.steps, 100*load.recomputed)
			}
		})
	}
}

// Choices of one prompt share its blocks at first, but each soon has a whole window of its own.
func TestSharedWindowsAreNotCountedOnForEver(t *testing.T) {
	s := New(Config{Caches: plan.Caches{{Window: 4096, Blocks: 1024}}, MaxSeqs: 32, MaxTokens: 2048, MaxOutputs: 32, Headroom: 128, PrefixCache: true})
	replies := slices.Repeat([]int{1500}, 32)
	for id := range replies {
		s.Add(&Seq{ID: id, Tokens: count(100, 6000), Limit: 7500, Certain: true})
	}
	if _, tokens := play(s, replies); s.Stats().Preemptions > 0 {
		t.Errorf("%d preemptions, and %d tokens computed", s.Stats().Preemptions, tokens)
	}
}

// The limits are about those of Qwen3.5-27B in FP8 on an H100. Snapshots must not cost a load its steps.
func TestStatesDelayNobody(t *testing.T) {
	for _, load := range []struct{ requests, prompt int }{{256, 128}, {64, 2048}} {
		run := func(states int) (steps, tokens int) {
			s := New(Config{Caches: plan.Caches{{Blocks: 20000}}, States: states, MaxSeqs: 138, MaxTokens: 2048, MaxOutputs: 256, Headroom: 128, PrefixCache: true})
			for id := range load.requests {
				s.Add(&Seq{ID: id, Tokens: count(id*load.prompt, load.prompt), Limit: load.prompt + 128, Certain: true})
			}
			return play(s, slices.Repeat([]int{128}, load.requests))
		}
		wantSteps, wantTokens := run(0)
		if steps, tokens := run(156); steps != wantSteps || tokens != wantTokens {
			t.Errorf("%+v took %d steps and %d tokens, but %d and %d without states", load, steps, tokens, wantSteps, wantTokens)
		}
	}
}

// The first prompt leaves the preamble's blocks and the second its snapshot, which the rest keep from being overwritten.
func TestAPreambleIsComputedTwice(t *testing.T) {
	const requests, preamble, own = 300, 3200, 50
	s := New(Config{Caches: plan.Caches{{Blocks: 2000}}, States: 18, MaxSeqs: 16, MaxTokens: 2048, MaxOutputs: 256, Headroom: 128, PrefixCache: true})
	for id := range requests {
		s.Add(&Seq{ID: id, Tokens: append(count(0, preamble), count(preamble+id*own, own)...), Limit: preamble + own + 40, Certain: true})
	}
	if _, tokens := play(s, slices.Repeat([]int{40}, requests)); tokens != 2*preamble+requests*(own+39) {
		t.Errorf("%d tokens were computed, want %d", tokens, 2*preamble+requests*(own+39))
	}
}
