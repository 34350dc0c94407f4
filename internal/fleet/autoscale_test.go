package fleet

import (
	"sync"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/options"
)

func TestAutoscalingFollowsTheAverageLoad(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 4)
		must(t, f.Apply(t.Context(), []App{{
			Name: "a", Model: model, Options: options.Options{NumGPUs: 1}, MinReplicas: 1, MaxReplicas: 4, TargetOngoing: 2,
			LookBack: 30 * time.Second, UpscaleDelay: time.Second, DownscaleDelay: time.Second,
		}}))
		must(t, f.Load(t.Context(), "a"))
		// bursts sends 16 requests at once, waits the half second that they take and a moment more, and repeats.
		bursts := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
				var burst sync.WaitGroup
				for range 16 {
					burst.Go(func() {
						if _, err := ask(t.Context(), f, "a", 50); err != nil {
							t.Error(err)
						}
					})
				}
				burst.Wait()
			}
		}
		expect := func(when string, want int) {
			t.Helper()
			if got := len(f.Peek("a")); got != want {
				t.Errorf("%s there are %d replicas, want %d", when, got, want)
			}
		}

		time.Sleep(time.Hour)
		bursts(2 * time.Second)
		time.Sleep(5 * time.Second)
		expect("after a spike that averages 1 request,", 1)
		time.Sleep(time.Minute)
		bursts(20 * time.Second)
		expect("under 8 times the target, with brief dips,", 4)
		time.Sleep(5 * time.Second)
		expect("in a pause shorter than the look-back period", 4)
		time.Sleep(30 * time.Second)
		expect("after a longer pause", 1)
	})
}
