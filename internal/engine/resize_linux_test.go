package engine

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/nvidia/nvidiatest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

func TestParkingGivesTheHostItsMemoryBack(t *testing.T) {
	manifest := open(t, hf.Source{Model: hftest.Write(t, hftest.Model{Layers: 2, Heads: 2, KVHeads: 2, Hidden: 16, FFN: 16, Config: map[string]any{"head_dim": 256}})})
	const cache = 32 << 20 // A token takes 8 KiB.
	e := startEngine(t, resizable(t, configure(t, manifest, host, options.Options{MaxModelLen: 64, KVCacheMemoryBytes: cache})))
	generate(t, e, distinct(128, 33, 1)...) // Each leaves two blocks in the prefix cache.
	before := counter(t, "status", "VmRSS") << 10
	must(t, e.Resize(plan.Parked))
	if freed := before - counter(t, "status", "VmRSS")<<10; freed < cache*3/4 {
		t.Errorf("parking a cache of %d bytes gave back %d", cache, freed)
	}
}

// A process reads LD_LIBRARY_PATH only as it starts, so the engine runs in a new copy of this test.
func TestSeveralCardsResizeTogether(t *testing.T) {
	const cache, crowded = 64 << 20, 40 << 20
	if os.Getenv("STANDIN_CARDS") != "" {
		resizeOnCards(t, cache)
		return
	}
	m := nvidiatest.New(t, nvidiatest.Config{Cards: 2, Crowded: crowded})
	self := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	self.Env = m.Env
	if output, err := self.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	// Each card rises in granules of 2 MiB, and falls likewise. These are where it turns.
	mapped := m.Mapped()
	for card, most := range []int64{cache, crowded} {
		if got, want := turns(mapped[card]), []int64{32 << 20, 0, most, 2 << 20, 16 << 20, 0}; !slices.Equal(got, want) {
			t.Errorf("card %d held %v bytes in turn, want %v", card, got, want)
		}
	}
}

// turns gives the values at which a series stops rising or falling.
func turns(series []int64) (at []int64) {
	for i := 1; i < len(series); i++ {
		if i == len(series)-1 || series[i] > series[i-1] != (series[i+1] > series[i]) {
			at = append(at, series[i])
		}
	}
	return at
}

func resizeOnCards(t *testing.T, cache int64) {
	manifest, opts := tiny(t), options.Options{TensorParallelSize: 2, KVCacheMemoryBytes: cache}
	var cards []plan.Device
	for _, card := range inventory().Cards {
		cards = append(cards, plan.Device{Name: card.UUID, Kind: plan.CUDA, Card: card.UUID, Usable: card.Usable})
	}
	p, err := plan.Make(&manifest.Config, opts, cards)
	must(t, err)
	config := resizable(t, Config{Manifest: manifest, Plan: p, Options: opts, Env: environ.Current()})
	config.Plan = config.Plan.Resized(16)
	e := startEngine(t, config)

	streams, err := e.Submit(distinct(4, 20, 100)...)
	must(t, err)
	_, err = streams[0].Next(t.Context())
	must(t, errors.Join(err, e.Resize(plan.Parked), e.Resize(plan.LeastSize)))
	if err := e.Resize(32); !errors.Is(err, device.ErrNoMemory) || !strings.Contains(err.Error(), "rank 1") {
		t.Errorf("growing past the second card's room gives %v", err)
	}
	must(t, e.Resize(8))
	for _, stream := range streams[1:] {
		if reply, err := readAll(t, stream); err != nil || len(reply.Tokens) != 100 {
			t.Errorf("a request got %d tokens, and %v", len(reply.Tokens), err)
		}
	}
}
