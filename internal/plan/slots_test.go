package plan

import (
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/options"
)

func TestSlotsCountAsWeights(t *testing.T) {
	model := llama(32, 4096, 14336, 32, 8, 128256, 8192, dtype.BFloat16, 0)
	devices := []Device{{Name: "cpu", Kind: CPU, Usable: 20 * bytesize.GiB}}
	weights := func(opts options.Options) int64 {
		p, err := Make(model, opts, devices)
		if err != nil {
			t.Fatal(err)
		}
		return p.Ranks[0].Weights
	}
	// Rank 16 on every linear layer of Llama-3-8B is 41,943,040 parameters. The embedding and the head come on top.
	const slot = 2 * (2*41_943_040 + 2*32*(128256+4096)) // At rank 32, in two bytes each.
	if got := weights(options.Options{EnableLoRA: true, MaxLoRAs: 3, MaxLoRARank: 25}) - weights(options.Options{}); got != 3*slot {
		t.Errorf("three slots take %d bytes, want %d", got, 3*slot)
	}
	_, err := Make(model, options.Options{EnableLoRA: true, MaxLoRAs: 20, MaxLoRARank: 256}, devices)
	if err == nil || !strings.Contains(err.Error(), "max_loras 2") {
		t.Errorf("too many slots gave %v", err)
	}
}
