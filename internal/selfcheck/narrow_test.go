package selfcheck

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool/local"
)

func cards(n int) (all ranks) {
	for i := range n {
		all = append(all, plan.Device{Name: fmt.Sprint("cuda:", i), Kind: plan.CUDA, Card: fmt.Sprint("GPU-", i)})
	}
	return all
}

func TestSearchBlamesOnlyWhatFailed(t *testing.T) {
	broken := errors.New("broken")
	for _, c := range []struct {
		errs map[string]error // By the trial's devices.
		want string
	}{
		{nil, "each device works alone, and so does each pair"},
		{map[string]error{"cuda:1": broken, "cuda:3": broken, "cuda:2": errUntried}, "at fault: cuda:1, cuda:3"},
		{map[string]error{"cuda:2": errUntried}, "not every device could be tried alone"},
		{map[string]error{"cuda:1 cuda:2": broken}, "each device works alone; at fault: the link between cuda:1 and cuda:2 (6 of 6 pairs were tried)"},
		{map[string]error{"cuda:0 cuda:2": errUntried}, "each device works alone, and so do the 3 of 6 pairs that could be tried"},
	} {
		found, failures := search(t.Context(), cards(4), func(_ context.Context, on ranks) error { return c.errs[strings.Join(on.names(), " ")] })
		if found != c.want || len(failures) != len(c.errs) {
			t.Errorf("with %v it found %q after %v, want %q", c.errs, found, failures, c.want)
		}
	}
}

func TestPairingsHaveEveryPairOnceAndNoDeviceTwiceInARound(t *testing.T) {
	for n := 2; n <= 16; n++ {
		pairs, count := map[string]bool{}, 0
		for _, round := range pairings(cards(n)) {
			var names []string
			for _, pair := range round {
				pairs[pair.String()], count, names = true, count+1, append(names, pair.names()...)
			}
			if slices.Sort(names); len(slices.Compact(names)) != 2*len(round) {
				t.Errorf("a device appears twice in %v", round)
			}
		}
		if want := n * (n - 1) / 2; len(pairs) != want || count != want {
			t.Errorf("%d devices give %d pairs, %d of them different, want %d", n, count, len(pairs), want)
		}
	}
}

func TestTheTimingsBaselineIsTheBusiestCardsWork(t *testing.T) {
	a, b := plan.Device{Name: "a", Card: "a"}, plan.Device{Name: "b", Card: "b"}
	for _, c := range []struct {
		on      ranks
		card    string
		kvHeads int
	}{{cards(8), "GPU-0", 2}, {ranks{a, a, a}, "a", 4}, {ranks{a, b, b, b}, "b", 3}} {
		if share, on := busiest(shapeFor(plan.CUDA, len(c.on)), c.on); share.kvHeads != c.kvHeads || on[0].Card != c.card {
			t.Errorf("for %s it is %d KV heads on %s, want %d on %s", c.on, share.kvHeads, on[0].Card, c.kvHeads, c.card)
		}
	}
}

func TestATrialThatStallsIsAFaultUnlessTheCheckRanOutOfTime(t *testing.T) {
	env := environ.Current().With("HOTSEAT_RUNTIME_DIR=" + t.TempDir())
	c := checker{Config: Config{Pool: machine{local.New(), neverStart}, Devices: "cpu/2", Env: env, Limit: 110 * time.Millisecond}}
	model, on := shapeFor(plan.CPU, 2), ranks{{Name: "cpu.1", Kind: plan.CPU}}
	if err := c.try(t.Context(), model, on, nil); fmt.Sprint(err) != "cpu.1 alone: it stalled: there was no answer within 24ms" {
		t.Errorf("the error is %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := c.try(ended, model, on, nil); !errors.Is(err, errUntried) {
		t.Errorf("with no time left the error is %v", err)
	}
}
