package sched

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/plan"
)

// h100 is the limits of Llama-3-8B in bfloat16 on an H100.
func h100() Config {
	return Config{Caches: plan.Caches{{Blocks: 27800}}, MaxSeqs: 1024, MaxTokens: 2048, MaxOutputs: 1024, ShortPrefill: 640, Headroom: 128}
}

// stepTime is that model's milliseconds for a step. All but decoding attention is interpolated between
// measured counts of rows, and that attention reads 128 KiB for each cached token at 3 TB/s.
func stepTime(chunks []Chunk) (ms float64) {
	rows := 0.0
	for _, c := range chunks {
		if rows += float64(c.Len); c.Len == 1 {
			ms += float64(c.Start) * (128 << 10) / 3e9
		}
	}
	measured := []struct{ rows, ms float64 }{{0, 5.2}, {16, 5.8}, {64, 6.3}, {128, 6.6}, {256, 7.6}, {2048, 43}}
	i := 1
	for measured[i].rows < rows {
		i++
	}
	below, above := measured[i-1], measured[i]
	return ms + below.ms + (above.ms-below.ms)*(rows-below.rows)/(above.rows-below.rows)
}

// An arrival is a request, which comes at a time in milliseconds.
type arrival struct {
	at            float64
	prompt, reply int
}

// timing is what the clients of a simulated card see, in milliseconds.
type timing struct {
	total        float64
	firsts, gaps []float64
	preemptions  int64
}

// serve runs requests on a simulated card. As in the engine, a step is planned when the one before it begins.
func serve(config Config, arrivals []arrival) (seen timing) {
	s, latest := New(config), make([]float64, len(arrivals))
	var flying []*Seq
	for now, next := 0.0, 0; ; {
		for ; next < len(arrivals) && arrivals[next].at <= now; next++ {
			a := arrivals[next]
			s.Add(&Seq{ID: next, Tokens: make([]int, a.prompt), Limit: a.prompt + a.reply, Certain: true})
			latest[next] = a.at
		}
		chunks := s.Plan()
		now = max(now, seen.total)
		for _, q := range flying {
			if len(q.Tokens) == q.prompt {
				seen.firsts = append(seen.firsts, now-latest[q.ID])
			} else {
				seen.gaps = append(seen.gaps, now-latest[q.ID])
			}
			latest[q.ID] = now
			s.Record(q, 0)
		}
		switch {
		case len(chunks) > 0:
			seen.total = now + stepTime(chunks)
		case len(flying) > 0:
		case next < len(arrivals):
			now = arrivals[next].at
		default:
			seen.preemptions = s.Stats().Preemptions
			return seen
		}
		flying = flying[:0]
		for _, c := range chunks {
			if c.Sample {
				flying = append(flying, c.Seq)
			}
		}
	}
}

// traffic is Poisson arrivals with log-normal lengths, as the benchmarks send.
func traffic(perSecond, seconds float64) (arrivals []arrival) {
	r := rand.New(rand.NewPCG(1, 2))
	length := func(mean, deviation float64, most int) int {
		return min(8+int(math.Exp(mean+deviation*r.NormFloat64())), most)
	}
	for at := 0.0; at < 1000*seconds; at += 1000 * r.ExpFloat64() / perSecond {
		arrivals = append(arrivals, arrival{at, length(5.8, 1, 6000), length(5, 0.7, 600)})
	}
	return arrivals
}

func percentile(values []float64, share float64) float64 {
	slices.Sort(values)
	return values[int(share*float64(len(values)-1))]
}

// Without a stagger, the loads that overflow the cache would run at 7,199, 7,314, 7,639 and 10,416 tokens a second.
func TestASimulatedCardIsKeptBusy(t *testing.T) {
	for _, load := range []struct {
		requests, prompt, reply int
		least                   float64 // Tokens a second.
	}{
		{240, 1000, 1000, 8200},
		{256, 1000, 1000, 8150},
		{300, 1000, 1000, 7950},
		{300, 128, 2000, 11100},
		{444, 1000, 1000, 8350}, // Two full waves.
		{256, 2048, 128, 2130},
	} {
		seen := serve(h100(), slices.Repeat([]arrival{{0, load.prompt, load.reply}}, load.requests))
		rate := 1000 * float64(load.requests*load.reply) / seen.total
		if t.Logf("%+v: %.0f tokens/s", load, rate); rate < load.least || seen.preemptions > 0 {
			t.Errorf("%+v: %.0f tokens/s, with %d preemptions", load, rate, seen.preemptions)
		}
	}
}

func TestShortStepsDelayNoFirstToken(t *testing.T) {
	for _, load := range []struct{ perSecond, gap float64 }{{10, 16}, {40, 50}} {
		run := func(short int) (first, slowFirst, gap float64) {
			config := h100()
			config.ShortPrefill = short
			seen := serve(config, traffic(load.perSecond, 600/load.perSecond))
			first, slowFirst, gap = percentile(seen.firsts, 0.5), percentile(seen.firsts, 0.99), percentile(seen.gaps, 0.99)
			t.Logf("%g a second, limit %d: first token %.1f and %.1f ms, gap %.1f ms", load.perSecond, short, first, slowFirst, gap)
			return first, slowFirst, gap
		}
		wantFirst, wantSlowFirst, _ := run(0)
		if first, slowFirst, gap := run(640); first > 1.05*wantFirst || slowFirst > 1.05*wantSlowFirst || gap > load.gap {
			t.Errorf("at %g a second, want first tokens within 5%% of those of full steps, and gaps within %g ms", load.perSecond, load.gap)
		}
	}
}
