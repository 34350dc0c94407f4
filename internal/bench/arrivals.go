package bench

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// An Arrival is a request that is sent some time after the first.
type Arrival struct {
	At      time.Duration
	In, Out int
}

// Traffic draws Poisson arrivals with the lengths of a chat: log-normal, with medians of about 340 tokens in and
// 160 out, and cut to fit the context. They are the same in every run. bench/peer.py draws from the same distributions.
func Traffic(perSecond float64, requests, maxModelLen int) []Arrival {
	r := rand.New(rand.NewPCG(0, 0))
	length := func(mean, deviation float64, most int) int {
		return min(8+int(math.Exp(mean+deviation*r.NormFloat64())), most)
	}
	arrivals, seconds := make([]Arrival, requests), 0.0
	for i := range arrivals {
		out := length(5, 0.7, min(600, maxModelLen/2))
		arrivals[i] = Arrival{At: time.Duration(seconds * float64(time.Second)), In: length(5.8, 1, min(6000, maxModelLen-out)), Out: out}
		seconds += r.ExpFloat64() / perSecond
	}
	return arrivals
}

// Latency is what streaming clients wait, in milliseconds.
type Latency struct {
	FirstMedian, FirstP99 float64 // From sending a request to its first token.
	PerTokenMedian        float64 // Of each reply's mean time for a token after its first.
	GapP99                float64 // Between two events of a stream, over all streams.
}

// Latency sends each request at its time, whether or not the earlier ones have ended.
func (s *Server) Latency(ctx context.Context, vocab int, arrivals []Arrival) (Latency, error) {
	events := make([][]time.Duration, len(arrivals))
	all, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for i, a := range arrivals {
		l := Load{Requests: 1, In: a.In, Out: a.Out}
		prompt := l.prompts(vocab)[0]
		select {
		case <-time.After(time.Until(start.Add(a.At))):
		case <-ctx.Done():
			return Latency{}, cmp.Or(all.Wait(), context.Cause(ctx))
		}
		all.Go(func() error {
			sent := time.Now()
			return s.stream(ctx, prompt, a.Out, func() { events[i] = append(events[i], time.Since(sent)) })
		})
	}
	if err := all.Wait(); err != nil {
		return Latency{}, err
	}
	return summarize(arrivals, events), nil
}

// summarize takes the times of each request's events, since it was sent.
func summarize(arrivals []Arrival, events [][]time.Duration) Latency {
	var firsts, perToken, gaps []time.Duration
	for i, times := range events {
		firsts = append(firsts, times[0])
		perToken = append(perToken, (times[len(times)-1]-times[0])/time.Duration(max(arrivals[i].Out-1, 1)))
		for j := 1; j < len(times); j++ {
			gaps = append(gaps, times[j]-times[j-1])
		}
	}
	return Latency{percentile(firsts, 50), percentile(firsts, 99), percentile(perToken, 50), percentile(gaps, 99)}
}

// percentile is in milliseconds. Between two values, it takes the lower.
func percentile(values []time.Duration, percent int) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return float64(values[(len(values)-1)*percent/100]) / float64(time.Millisecond)
}
