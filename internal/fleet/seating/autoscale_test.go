package seating

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// The reference is the plain mean of the load in each millisecond of the period.
func TestTheAverageLoadMatchesAPlainMean(t *testing.T) {
	const period, mostLoad = 3000, 20 // The period is in milliseconds.
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var history loadHistory
		var loads []int
		var resample time.Time
		load, nextChange := 0, 0
		for ms := range 10 * period {
			now := epoch.Add(time.Duration(ms) * time.Millisecond)
			changed := ms == nextChange
			if changed {
				load, nextChange = random.IntN(mostLoad+1), ms+1+random.IntN([]int{10, 300, 2 * period}[random.IntN(3)])
			}
			if changed || !resample.IsZero() && !now.Before(resample) {
				var got float64
				got, resample = history.average(now, load, period*time.Millisecond)
				want := float64(load)
				if window := loads[max(0, ms-period):]; len(window) > 0 {
					sum := 0
					for _, l := range window {
						sum += l
					}
					want = float64(sum) / float64(len(window))
				}
				// The window's start is interpolated between two samples, until the load has settled.
				tolerance := float64(mostLoad) / samplesPerLookBack / 4
				if resample.IsZero() {
					tolerance = 1e-9
				}
				if math.Abs(got-want) > tolerance || len(history.samples) > samplesPerLookBack+2 {
					t.Fatalf("seed %d, at %d ms: the average is %g from %d samples, want %g", seed, ms, got, len(history.samples), want)
				}
			}
			loads = append(loads, load)
		}
	}
}
