package fleet

import (
	"os"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func TestAModelWaitsForItsGPURatherThanMoveToTheCPU(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		p.gpus = true
		must(t, f.Put(t.Context(), App{Name: "a", Model: model}))
		for _, gpus := range []bool{false, true} {
			time.Sleep(time.Minute)
			p.gpus = gpus
			if err := f.Load(t.Context(), "a"); gpus {
				must(t, err)
			} else {
				hftest.Refused(t, err, "opened on a GPU")
			}
		}
	})
}

func TestAModelReplacedBeforeItsFirstLoadIsPlannedAgain(t *testing.T) {
	shorter := hftest.Write(t, hftest.Model{MaxPositions: 512})
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 1)
		must(t, f.Put(t.Context(), App{Name: "a", Model: model}))
		must(t, os.RemoveAll(model))
		must(t, os.Rename(shorter, model))
		must(t, f.Load(t.Context(), "a"))
		if _, plan := f.Describe("a"); plan.MaxModelLen != 512 {
			t.Errorf("its context is %d tokens, want the new model's 512", plan.MaxModelLen)
		}
	})
}
