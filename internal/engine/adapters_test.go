package engine

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
)

// someAdapters differ in rank, targets and type, so a slot that kept anything of the one before would show. The first is none.
func someAdapters(t testing.TB, base *hf.Manifest) []*hf.Adapter {
	adapters := []*hf.Adapter{nil}
	for seed, l := range []hftest.LoRA{
		{Rank: 20},
		{Rank: 3, Targets: []string{"q_proj", "lm_head"}, DType: dtype.BFloat16},
		{Rank: 8, Targets: []string{"v_proj", "up_proj", "embed_tokens", "in_proj_qkv"}, DType: dtype.Float16, Bin: true},
	} {
		l.Seed = int64(seed)
		adapters = append(adapters, openAdapter(t, hftest.WriteAdapter(t, base.Dir, l)))
	}
	return adapters
}

// withEach gives each adapter the same prompt, twice over, so that the prefix cache could confuse them.
func withEach(adapters []*hf.Adapter) (requests []Request) {
	for _, adapter := range slices.Concat(adapters, adapters) {
		requests = append(requests, Request{Prompt: prompt(41), MaxTokens: 4 + len(requests)%len(adapters), Logprobs: new(0), Adapter: adapter})
	}
	return requests
}

func TestAdaptersGiveTheSameBitsHoweverTheyShareSlots(t *testing.T) {
	for name, manifest := range map[string]*hf.Manifest{"llama": tiny(t), "recurrent": open(t, hf.Source{Model: hftest.Write(t, hftest.RecurrentMixture())})} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			adapters := someAdapters(t, manifest)
			requests, opts := withEach(adapters), options.Options{TensorParallelSize: 4, MaxModelLen: 64, MaxNumSeqs: 8, MaxNumBatchedTokens: 50, MaxLoRARank: 20}
			want := generate(t, startEngine(t, configure(t, manifest, host, opts)), requests[0])

			opts.EnableLoRA, opts.MaxLoRAs, opts.DisablePrefixCaching = true, 3, true
			apart := startEngine(t, configure(t, manifest, host, opts))
			for i, r := range requests[1:len(adapters)] {
				if want = append(want, generate(t, apart, r)...); want[i+1].Tokens[0].Logprob == want[0].Tokens[0].Logprob {
					t.Errorf("adapter %d changes nothing", i+1)
				}
			}
			want = append(want, want...)

			opts.MaxLoRAs, opts.DisablePrefixCaching = 1, false
			e := startEngine(t, configure(t, manifest, host, opts))
			sameReplies(t, generate(t, e, requests...), want, true)
			for i, r := range slices.Backward(requests[:len(adapters)]) { // Its prefix has outlived its slot.
				got := generate(t, e, r)
				if sameReplies(t, got, want[i:], true); got[0].CachedTokens != 32 {
					t.Errorf("adapter %d found %d tokens cached, want 32", i, got[0].CachedTokens)
				}
			}

			opts.MaxLoRAs = 2
			c := startCluster(t, configure(t, manifest, host, opts))
			sameReplies(t, generate(t, c.engine, requests...), want, true)
			generate(t, c.engine, Request{Prompt: prompt(1), MaxTokens: 1}) // No step is in flight after this one.
			must(t, c.engine.Close())
			for i, follower := range c.followers {
				must(t, errors.Join(c.orders[i].Close(), follower.wait(t.Context())))
			}
		})
	}
}

// The ranks divide a quantized base unevenly, by its groups. An adapter must follow them.
func TestAdaptersOfQuantizedBasesAreTheSameAtAnyRankCount(t *testing.T) {
	for _, base := range hftest.QuantizedReferences(t) {
		if !slices.Contains([]string{"awq-phi3", "ct-nvfp4"}, base.Name) {
			continue
		}
		manifest := open(t, hf.Source{Model: base.Write(t)})
		adapter := openAdapter(t, hftest.WriteAdapter(t, manifest.Dir, hftest.LoRA{}))
		var replies [][]Update
		for _, ranks := range []int{1, 3} {
			e := startCounted(t, configure(t, manifest, host, options.Options{TensorParallelSize: ranks, MaxModelLen: 32, MaxNumSeqs: 2, EnableLoRA: true}))
			r := Request{Prompt: base.Prompt[:12], PromptLogprobs: new(0)}
			adapted := r
			adapted.Adapter = adapter
			replies = append(replies, generate(t, e, r, adapted))
		}
		sameReplies(t, replies[1], replies[0], false)
		own, _ := deviation(t, replies[0][0].PromptLogprobs, base.PromptLogprobs[:11])
		if _, changed := deviation(t, replies[0][1].PromptLogprobs, base.PromptLogprobs[:11]); own > 2e-3 || changed < 0.1 {
			t.Errorf("%s: the base is off by %.2g, and the adapter changes it by %.2g", base.Name, own, changed)
		}
	}
}

func TestARewrittenAdapterIsAnotherAdapter(t *testing.T) {
	manifest := tiny(t)
	e := startEngine(t, configure(t, manifest, host, options.Options{EnableLoRA: true, MaxModelLen: 64}))
	ask := func(adapter *hf.Adapter) Request {
		return Request{Prompt: prompt(40), MaxTokens: 3, Logprobs: new(0), Adapter: adapter}
	}
	old := openAdapter(t, hftest.WriteAdapter(t, manifest.Dir, hftest.LoRA{Seed: 1}))
	other := openAdapter(t, hftest.WriteAdapter(t, manifest.Dir, hftest.LoRA{Seed: 2}))
	want := generate(t, e, ask(other), ask(old))

	// The file keeps its size and its time, as under cp -p.
	info, err := os.Stat(old.File.Path)
	must(t, err)
	data, err := os.ReadFile(other.File.Path)
	must(t, err)
	for old.Verify() == nil { // The kernel's clock for files ticks only every few milliseconds.
		must(t, errors.Join(os.WriteFile(old.File.Path, data, 0o644), os.Chtimes(old.File.Path, time.Time{}, info.ModTime())))
	}
	got := generate(t, e, ask(openAdapter(t, old.Dir)))
	if sameReplies(t, got, want, true); got[0].CachedTokens != 0 {
		t.Errorf("the new version found %d tokens cached", got[0].CachedTokens)
	}
	streams, err := e.Submit(ask(old))
	must(t, err)
	if _, err := readAll(t, streams[0]); !errors.Is(err, hf.ErrAdapterChanged) {
		t.Errorf("the old version, which has lost its slot, gave %v", err)
	}
}

func TestABadAdapterHarmsNoOtherRequest(t *testing.T) {
	manifest := tiny(t)
	write := func(l hftest.LoRA) *hf.Adapter { return openAdapter(t, hftest.WriteAdapter(t, manifest.Dir, l)) }
	last := func(mean float32) *hf.Adapter {
		return write(hftest.LoRA{Edit: func(tensors []hftest.Tensor) []hftest.Tensor {
			tensors[len(tensors)-1].Mean = mean
			return tensors
		}})
	}
	otherHead := write(hftest.LoRA{Edit: func(tensors []hftest.Tensor) []hftest.Tensor {
		return append(tensors, hftest.Tensor{Name: "base_model.model.lm_head.weight", Shape: []int64{hftest.Tokens, 64}, DType: dtype.BFloat16, Spread: 1})
	}})
	opts := options.Options{EnableLoRA: true, DType: "float16", MaxModelLen: 64, MaxNumSeqs: 4, DisablePrefixCaching: true, KVCacheMemoryBytes: 64 << 10}
	e := startEngine(t, configure(t, manifest, host, opts))
	good := withEach([]*hf.Adapter{nil, write(hftest.LoRA{Targets: []string{"o_proj"}})})[:2]
	want := generate(t, e, good...)
	for message, bad := range map[string]*hf.Adapter{
		"layers.1.mlp.down_proj.weight has a value that is NaN or infinite": last(dtype.FromFloat16(0x7e00)),
		"beyond float16's greatest":                                         last(4e4),
		"its copy of lm_head.weight differs from the base's":                otherHead,
	} {
		request := Request{Prompt: prompt(9), MaxTokens: 2, Adapter: bad}
		streams, err := e.Submit(request, good[0], good[1])
		must(t, err)
		_, err = readAll(t, streams[0])
		if hftest.Refused(t, err, bad.Name, message); !errors.As(err, new(*RequestError)) {
			t.Errorf("%v is not a *RequestError", err)
		}
		for i, stream := range streams[1:] {
			got, err := readAll(t, stream)
			must(t, err)
			sameReplies(t, []Update{got}, want[i:], true)
		}
		_, err = e.Submit(request)
		hftest.Refused(t, err, message) // The second time, it takes no slot.
	}

	// Finite weights may still overflow, and leave NaN in cache blocks that others then get.
	overflowing := write(hftest.LoRA{Edit: func(tensors []hftest.Tensor) []hftest.Tensor {
		for i := range tensors {
			tensors[i].Spread = 3e4
		}
		return tensors
	}})
	generate(t, e, slices.Repeat([]Request{{Prompt: prompt(60), MaxTokens: 4, Adapter: overflowing}}, 3)...)
	sameReplies(t, generate(t, e, good...), want, true)

	_, err := e.Submit(Request{Prompt: prompt(9), Adapter: write(hftest.LoRA{Rank: 17})})
	hftest.Refused(t, err, "has the rank 17, and the model takes up to 16")
	_, err = new(fake).start(t).Submit(good[1])
	hftest.Refused(t, err, "without --enable-lora")
}

// BenchmarkAdapterLoad times a request to its first token, for an adapter of rank 16 that isn't loaded. Each layer has Llama-3-8B's shape.
func BenchmarkAdapterLoad(b *testing.B) {
	const layers = 2
	model := hftest.Model{Layers: layers, Heads: 32, KVHeads: 8, Hidden: 4096, FFN: 14336}
	model.Edit = func([]hftest.Tensor) []hftest.Tensor { return nil }
	dir := hftest.Write(b, model)
	opts := options.Options{EnableLoRA: true, DType: "bfloat16", MaxModelLen: 64}
	e := startEngine(b, configure(b, open(b, hf.Source{Model: dir, LoadFormat: "dummy"}), chosenDevice(b), opts))
	for _, stored := range []dtype.Type{dtype.BFloat16, dtype.Float32} {
		var adapters [2]*hf.Adapter
		for i := range adapters {
			adapters[i] = openAdapter(b, hftest.WriteAdapter(b, dir, hftest.LoRA{Rank: 16, DType: stored}))
		}
		for _, turns := range []int{2, 1} {
			b.Run(stored.String()+map[int]string{1: "/loaded", 2: "/evicted"}[turns], func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					generate(b, e, Request{Prompt: prompt(1), MaxTokens: 1, Adapter: adapters[i%turns]})
				}
			})
		}
	}
}
