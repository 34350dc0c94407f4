package layout

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// The attention of Gemma 4 26B-A4B: every sixth layer is full, with other heads and another rotation.
func TestLayersThatDifferGetTheirOwnCachesAndRotations(t *testing.T) {
	sliding := arch.Attention{Heads: 16, KVHeads: 8, HeadDim: 256, Window: 1024, Rotary: &arch.Rotary{InvFreq: make([]float32, 128)}}
	full := arch.Attention{Heads: 16, KVHeads: 2, HeadDim: 512, Rotary: &arch.Rotary{InvFreq: make([]float32, 64)}}
	config := arch.Config{Hidden: 2816, EmbedDim: 2816, Vocab: 262144}
	config.Layers = arch.Stack{Depth: 30, Attention: sliding, Dense: arch.Dense{Width: 2112, Gated: true}}.Layers()
	for i := 5; i < 30; i += 6 {
		config.Layers[i].Mixer.Attention = &full
	}
	// A replica gets the config as JSON, which shares no pointers.
	text, err := json.Marshal(config)
	var sent arch.Config
	if err != nil || json.Unmarshal(text, &sent) != nil {
		t.Fatalf("the config didn't survive as JSON: %v", err)
	}

	m, rank := New(&sent), Shard{Rank: 2, Ranks: 3}
	want := []Cache{
		{Group: 0, Layers: 25, Heads: 4, KVHeads: 2, HeadDim: 256, Window: 1024},
		{Group: 1, Layers: 5, Heads: 8, KVHeads: 1, HeadDim: 512},
	}
	if got := m.Footprint(CUDA{}, rank).Caches; !reflect.DeepEqual(got, want) || len(m.Rotaries) != 2 {
		t.Errorf("%d rotations, and the caches are %+v; want 2, and %+v", len(m.Rotaries), got, want)
	}
	if b := m.Blocks[11][0]; b.Cache != 1 || b.CacheLayer != 1 || b.Rotary != 1 || b.Projected.Cols(rank) != (8+1+1)*512 {
		t.Errorf("layer 11 is %+v", b)
	}
}

func TestWindowBlocksIsTheMostThatAChunkSpans(t *testing.T) {
	for window := 1; window < 40; window++ {
		for chunk := 1; chunk < 40; chunk++ {
			most := 0
			for start := range 100 {
				most = max(most, (start+chunk-1)/BlockSize-max(0, start-window+1)/BlockSize+1)
			}
			if got := WindowBlocks(window, chunk); got != most {
				t.Fatalf("a window of %d and a chunk of %d: %d blocks, want %d", window, chunk, got, most)
			}
		}
	}
}

func TestARankHasTheCacheScalesOfItsHeads(t *testing.T) {
	layers := arch.Stack{Depth: 3, Attention: arch.Attention{Heads: 6, KVHeads: 3, HeadDim: 64}, Windows: []int{0, 8, 0}}.Layers()
	layers[1].Mixer.Attention.CacheScales = []arch.CacheScale{{Key: 2, Value: 3}, {Key: 4, Value: 5}, {Key: 6, Value: 7}}
	layers[2].Mixer.Attention.CacheScales = []arch.CacheScale{{Key: 12, Value: 13}, {Key: 14, Value: 15}, {Key: 16, Value: 17}}
	m := New(&arch.Config{Layers: layers})
	if c := m.Cache(0, Shard{Ranks: 1}); c.Scales != nil {
		t.Errorf("a cache that isn't FP8 has the scales %v", c.Scales)
	}
	m.FP8Cache = true
	for _, test := range []struct {
		group, rank int
		want        string
	}{
		{0, 0, "[{1 1} {1 1} {12 13} {14 15}]"},
		{0, 1, "[{1 1} {16 17}]"},
		{1, 1, "[{6 7}]"},
	} {
		if got := fmt.Sprint(m.Cache(test.group, Shard{Rank: test.rank, Ranks: 2}).Scales); got != test.want {
			t.Errorf("group %d on rank %d has the scales %s, want %s", test.group, test.rank, got, test.want)
		}
	}
}
