//go:build linux

package scenarios

import (
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/nvidia/nvidiatest"
)

// Two adapters take turns in one slot, so it is filled again and again while the contexts are sealed.
func TestCardsKeepNCCLsRulesWithAdapters(t *testing.T) {
	t.Parallel()
	r := newRig(t, nvidiatest.Config{Cards: 3, Arch: 90})
	args := r.modelArgs()
	all := hftest.WriteAdapter(t, args[0], hftest.LoRA{Seed: 1})
	some := hftest.WriteAdapter(t, args[0], hftest.LoRA{Seed: 2, Targets: []string{"q_proj"}})
	v := r.serve(append(args, "--served-model-name", "m", "--no-enable-prefix-caching",
		"--max-loras", "1", "--lora-modules", "all="+all, "some="+some)...).ready()
	// On Hopper, a gated product of 512 rows needs cuBLAS only if it is adapted.
	for _, load := range []struct{ prompts, length int }{{1, 512}, {12, 5}} {
		for _, model := range []string{"m", "some", "all"} {
			v.batch(load.prompts, load.length, params{"model": model})
			if !slices.ContainsFunc(r.Steps(), func(s nvidiatest.Step) bool { return s.Replayed }) {
				t.Errorf("%s replayed no step of %d tokens", model, load.prompts)
			}
		}
	}
}
