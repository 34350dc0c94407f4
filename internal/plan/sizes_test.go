package plan

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/options"
)

func resizable(t *testing.T, model string, opts options.Options, devices ...Device) (fixed, sized Plan) {
	t.Helper()
	fixed, err := Make(models[model], opts, devices)
	if err == nil {
		sized, err = Resizable(fixed, models[model], opts)
	}
	if err != nil {
		t.Fatal(err)
	}
	return fixed, sized
}

func TestSizesRiseFromNothingToThePlan(t *testing.T) {
	card := func(i int) Device {
		return Device{Name: fmt.Sprint("cuda:", i), Kind: CUDA, Card: fmt.Sprint(i), Usable: 79 * bytesize.GiB}
	}
	for _, devices := range [][]Device{{card(0)}, {card(0), card(1), card(2)}, {{Name: "cpu", Kind: CPU, Usable: 200 * bytesize.GiB}}} {
		for _, model := range []string{"8B", "mistral", "mixed", "27B", "all-delta", "gemma"} {
			fixed, p := resizable(t, model, options.Options{MaxModelLen: 5000, TensorParallelSize: len(devices)}, devices...)
			name := fmt.Sprintf("%s on %d of %s", model, len(devices), devices[0].Kind)
			for i := 1; i < len(p.Sizes); i++ {
				if p.Sizes[i].Bytes[0] <= p.Sizes[i-1].Bytes[0] || p.SizeFor(p.Sizes[i].Blocks, p.Sizes[i].States) != i {
					t.Errorf("%s: size %d is %v, after %v", name, i, p.Sizes[i], p.Sizes[i-1])
				}
			}
			for group, c := range p.Caches {
				context := min(layout.BlocksFor(5000), layout.WindowBlocks(c.Window, p.MaxTokens))
				least, most := p.Sizes[LeastSize].Blocks[group], p.Sizes[p.Size].Blocks[group]
				if lost := fixed.Caches[group].Blocks - most; least < context || most != c.Blocks || lost < 0 || lost >= sizeSteps {
					t.Errorf("%s: group %d goes from %d to %d blocks of %d, and a context takes %d", name, group, least, most, fixed.Caches[group].Blocks, context)
				}
			}
			for i, r := range p.Resized(Parked).Ranks {
				if was := fixed.Ranks[i]; r.Booked != was.Booked-was.KV || r.Used() != r.Booked || p.Ranks[i].Booked > was.Booked {
					t.Errorf("%s: rank %d books %d parked and %d at most, and %d with a fixed cache of %d", name, i, r.Booked, p.Ranks[i].Booked, was.Booked, was.KV)
				}
			}
		}
	}
}

func TestSizesOfAStatedCache(t *testing.T) {
	card := Device{Name: "cuda:0", Kind: CUDA, Usable: 79 * bytesize.GiB}
	opts := options.Options{MaxModelLen: 8192, KVCacheMemoryBytes: 8 * bytesize.GiB}
	_, p := resizable(t, "8B", opts, card)
	// A token takes 128 KiB, so a context takes 1 GiB.
	want, got := []int64{0}, []int64(nil)
	for bytes := bytesize.GiB; bytes <= 8*bytesize.GiB; bytes += 256 * bytesize.MiB {
		want = append(want, bytes)
	}
	for size := range p.Sizes {
		got = append(got, p.CacheBytes(size, "cuda:0"))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the sizes take %v, want %v", got, want)
	}

	card.Fixed = true
	if _, p := resizable(t, "8B", opts, card); p.Sizes != nil {
		t.Errorf("a card without virtual memory has the sizes %v", p.Sizes)
	}
}
