package fleet

import (
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/progress"
)

func TestAFailedLinkIsTriedInOtherWays(t *testing.T) {
	const noPeers, host, nccl = "NCCL_P2P_DISABLE=1", "HOTSEAT_CUDA_COLLECTIVE=host", "HOTSEAT_CUDA_COLLECTIVE=nccl"
	for name, test := range map[string]struct {
		given, works string   // Variables: the user's, and the one that a start needs.
		starts       []string // The variables of each start, over two loads.
		warnings     int
	}{
		"without peer access":  {"", noPeers, []string{"", noPeers, noPeers}, 1},
		"through the host":     {"", host, []string{"", noPeers, noPeers + " " + host, noPeers + " " + host}, 2},
		"peer access is off":   {noPeers, host, []string{noPeers, noPeers + " " + host, noPeers + " " + host}, 1},
		"NCCL is the only way": {nccl, host, []string{nccl, nccl + " " + noPeers}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, model string) {
				f, p := newFleet(t, Config{}, 1)
				var starts, warnings []string
				p.refuse = func(spec pool.Spec) error {
					if starts = append(starts, strings.Join(spec.Env.Vars, " ")); slices.Contains(spec.Env.Vars, test.works) {
						return nil
					}
					return fault.LinkFailed.Errorf("rank 1 hung")
				}
				app := whole(model, "a")[0]
				app.Env.Vars = strings.Fields(test.given)
				app.Report = func(e progress.Event) {
					if e.Stage == progress.Warning && strings.HasPrefix(e.Text, "rank 1 hung. Starting again") {
						warnings = append(warnings, e.Text)
					}
				}
				must(t, f.Put(t.Context(), app))
				if err := f.Load(t.Context(), "a"); test.given == nccl {
					hftest.Refused(t, err, "rank 1 hung")
				} else {
					must(t, err)
					must(t, f.Unload(t.Context(), "a"))
					answers(t, f, "a", "a/1")
				}
				if !slices.Equal(starts, test.starts) || len(warnings) != test.warnings {
					t.Errorf("it started with %q, and warned %q", starts, warnings)
				}
			})
		})
	}
}
