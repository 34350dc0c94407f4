package selfcheck

import (
	"context"
	"fmt"
	"time"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// Timing is what an all-reduce adds to a step. It is a difference between two whole steps, so
// it includes the ranks' waiting for each other, and slices' taking turns on one device.
type Timing struct {
	Phase string // Decode or prefill.
	Bytes int64  // What each rank puts into one sum.
	Sums  int    // How many of that size a step has.

	// Together is a step on all the ranks, and Alone the busiest device's work in that step, with nothing to sum.
	Together, Alone time.Duration
}

func (t Timing) String() string {
	cost := "too quick to measure"
	if each := (t.Together - t.Alone).Seconds() / float64(t.Sums); each > 0 {
		cost = fmt.Sprintf("%.1f µs, %.2f GB/s", each*1e6, float64(t.Bytes)/each/1e9)
	}
	return fmt.Sprintf("%s at %s: %s (a step with %d sums takes %.3f ms, and %.3f ms on one rank with none)",
		bytesize.Format(t.Bytes), t.Phase, cost, t.Sums, t.Together.Seconds()*1e3, t.Alone.Seconds()*1e3)
}

// stepTimes is how long a model takes over a step of one token, and over a full one.
type stepTimes struct{ decode, prefill time.Duration }

const (
	timedTokens = 64
	timedRuns   = 10
	// timingLimit ends the runs early on a slow device.
	timingLimit = time.Second
)

func timeSteps(ctx context.Context, model *client.Client, s shape) (times stepTimes, err error) {
	if times.decode, err = quickest(ctx, model, question{prompts: 1, in: 1, out: timedTokens}); err != nil {
		return times, err
	}
	times.decode /= timedTokens
	times.prefill, err = quickest(ctx, model, question{prompts: 1, in: s.prefillRows, out: 1})
	return times, err
}

// quickest gives the least time of several runs. There are at least two, since the first captures graphs and touches memory.
func quickest(ctx context.Context, model *client.Client, q question) (least time.Duration, err error) {
	request, began := q.request(), time.Now()
	for run := 0; run < 2 || run < timedRuns && time.Since(began) < timingLimit; run++ {
		start := time.Now()
		if _, err := model.Complete(ctx, request); err != nil {
			return 0, err
		}
		if took := time.Since(start); run == 0 || took < least {
			least = took
		}
	}
	return least, nil
}

// busiest gives the first rank of the card, or the host, that has the most of the model, and a model of only that much.
func busiest(s shape, on ranks) (shape, ranks) {
	heads, first := map[string]int{}, 0
	for i, d := range on {
		heads[d.Card]++
		if i == 0 {
			heads[d.Card]++ // The first rank takes the spare head.
		}
		if heads[d.Card] > heads[on[first].Card] {
			first = i
		}
	}
	s.kvHeads = heads[on[first].Card]
	return s, on[first : first+1]
}

func timings(s shape, kind plan.Kind, together, alone stepTimes) []Timing {
	row := int64(layout.Padded(s.hidden)) * valueBytes
	if kind == plan.CPU {
		row *= 2 // The CPU sums in float32.
	}
	return []Timing{
		// Ranks sum the embeddings, and twice in each layer.
		{Phase: "decode", Bytes: row, Sums: 2*layers + 1, Together: together.decode, Alone: alone.decode},
		// From the last layer's attention on, only a prompt's last row is left.
		{Phase: "prefill", Bytes: row * int64(s.prefillRows), Sums: 2*layers - 1, Together: together.prefill, Alone: alone.prefill},
	}
}
