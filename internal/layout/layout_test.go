package layout

import (
	"encoding/json"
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
	if b := m.Blocks[2*11]; b.Cache != 1 || b.CacheLayer != 1 || b.Rotary != 1 || b.QKV.Cols(rank) != (8+1+1)*512 {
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
