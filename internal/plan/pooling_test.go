package plan

import (
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/options"
)

// encoder has the sizes of a multilingual MiniLM, and more positions than a step on the CPU has tokens.
func encoder(maxLength int) *arch.Config {
	c := llama(12, 384, 1536, 12, 12, 250037, 8192, dtype.Float32, 0)
	for _, layer := range c.Layers {
		layer.Mixer.Attention.TwoWay = true
	}
	c.Headless, c.Pooling = true, &arch.Pooling{Kind: arch.MeanTokens, MaxLength: maxLength}
	return c
}

func TestAModelThatOnlyPoolsBooksLittle(t *testing.T) {
	card := []Device{{Name: "cuda:0", Kind: CUDA, Card: "a", Usable: 80 * bytesize.GiB}}
	p, err := Make(encoder(128), options.Options{KVCacheDType: "fp8"}, card)
	if err != nil {
		t.Fatal(err)
	}
	if r := p.Ranks[0]; r.KV+r.Workspace > 512*bytesize.MiB || p.MaxSeqs < 1024 || p.DType != dtype.Float16 || p.FP8Cache {
		t.Errorf("an encoder has %d bytes of cache and %d of workspace, for %d sequences in %s", r.KV, r.Workspace, p.MaxSeqs, p.DType)
	}

	decoder := llama(32, 4096, 14336, 32, 8, 32000, 4096, dtype.BFloat16, 0)
	decoder.Headless, decoder.Pooling = true, decoder.UsualPooling()
	if p, err = Make(decoder, options.Options{}, card); err != nil || p.Ranks[0].KV > 4*bytesize.GiB {
		t.Errorf("a decoder without a head has a cache of %s, or the error %v", p.Cache(), err)
	}
}

func TestAnEncodersStepHoldsItsContext(t *testing.T) {
	host := []Device{{Name: "cpu", Kind: CPU, Usable: 16 * bytesize.GiB}}
	for _, test := range []struct {
		maxLength       int
		opts            options.Options
		context, tokens int
		says            string
	}{
		{0, options.Options{}, 8192, 8192, ""},
		{128, options.Options{}, 128, 1024, "the length that the model's files give"},
		{128, options.Options{MaxModelLen: 2000}, 2000, 2000, ""},
		{0, options.Options{MaxNumBatchedTokens: 300}, 300, 300, "the most that one step holds"},
		{0, options.Options{MaxNumBatchedTokens: 300, MaxModelLen: 301}, 0, 0, "takes each input in one step: use 301 or more"},
	} {
		p, err := Make(encoder(test.maxLength), test.opts, host)
		said := strings.Join(p.Notes, "; ")
		if err != nil {
			said = err.Error()
		}
		if p.MaxModelLen != test.context || p.MaxTokens != test.tokens || !strings.Contains(said, test.says) {
			t.Errorf("%+v: got a context of %d and steps of %d, saying %q", test, p.MaxModelLen, p.MaxTokens, said)
		}
	}
}
