package engine

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

// pooledModel writes a model with sentence-transformers' files.
func pooledModel(t testing.TB, model hftest.Model, mode string) string {
	dir := hftest.Write(t, model)
	hftest.WritePipeline(t, dir, mode)
	return dir
}

// passages gives inputs of random lengths, which begin alike. Some are pairs.
func passages(count, longest int) (cases []hftest.PooledCase) {
	random := rand.New(rand.NewPCG(3, 4))
	for i := range count {
		c := hftest.PooledCase{Tokens: make([]int, 1+random.IntN(longest))}
		for j := 40; j < len(c.Tokens); j++ {
			c.Tokens[j] = random.IntN(hftest.BOS)
		}
		if c.Tokens[len(c.Tokens)-1] = i % hftest.BOS; i%3 == 1 {
			c.Types = slices.Concat(make([]int, len(c.Tokens)-1), []int{1})
		}
		cases = append(cases, c)
	}
	return cases
}

func sameVectors(t *testing.T, got, want [][]float32) {
	t.Helper()
	for i := range want {
		if !slices.Equal(got[i], want[i]) {
			t.Fatalf("vector %d begins %v, want %v", i, got[i][0], want[i][0])
		}
	}
}

func TestVectorsDontDependOnHowTheyAreRun(t *testing.T) {
	decoder, recurrent := hftest.Model{Heads: 4, KVHeads: 2, MaxPositions: 128}, hftest.RecurrentMixture()
	recurrent.MaxPositions = 128
	for name, dir := range map[string]string{
		"encoder":       pooledModel(t, hftest.Encoder(), "mean"),
		"cross-encoder": hftest.Write(t, hftest.CrossEncoder()),
		"mean":          pooledModel(t, decoder, "mean"),
		"last":          pooledModel(t, decoder, "lasttoken"),
		"recurrent":     pooledModel(t, recurrent, "lasttoken"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			manifest, cases := open(t, hf.Source{Model: dir}), passages(12, 128)
			run := func(manifest *hf.Manifest, opts options.Options) *Engine {
				opts.TensorParallelSize = 4
				return startEngine(t, configure(t, manifest, host, opts))
			}
			want := vectorsOf(t, run(manifest, options.Options{MaxNumSeqs: 1, MaxNumBatchedTokens: 128, DisablePrefixCaching: true}), cases...)

			tight := options.Options{MaxNumSeqs: 5, MaxNumBatchedTokens: 37}
			if manifest.Config.TwoWay() {
				tight.MaxNumBatchedTokens = 200
			}
			e := run(open(t, hf.Source{Model: dir, Runner: "pooling"}), tight)
			sameVectors(t, vectorsOf(t, e, cases...), want)
			if hit := e.Stats().PrefixHits > 0; hit != (manifest.Config.Pooling.Kind == arch.LastToken) && name != "recurrent" {
				t.Errorf("the prefix cache had %d hits", e.Stats().PrefixHits)
			}

			tight.TensorParallelSize = 4
			e = startEngine(t, resizable(t, configure(t, manifest, host, tight)))
			must(t, errors.Join(e.Resize(plan.Parked), e.Resize(plan.LeastSize)))
			sameVectors(t, vectorsOf(t, e, cases...), want)

			c := startCluster(t, configure(t, manifest, host, tight))
			sameVectors(t, vectorsOf(t, c.engine, cases...), want)
			must(t, c.engine.Close())
			for i, follower := range c.followers {
				must(t, c.orders[i].Close())
				must(t, follower.wait(t.Context()))
			}
		})
	}
}

func TestAModelWithAHeadGeneratesBesidePooling(t *testing.T) {
	model, opts := hftest.Model{Heads: 4, KVHeads: 2, MaxPositions: 512}, options.Options{MaxNumBatchedTokens: 50}
	replies := generate(t, startEngine(t, configure(t, tiny(t), host, opts)), workload()...)
	for _, mode := range []string{"mean", "lasttoken"} {
		dir := pooledModel(t, model, mode)
		// The prompts that generate fill the prefix cache first, where a mean must not start from.
		requests, cases := workload(), []hftest.PooledCase{}
		for _, r := range workload() {
			requests, cases = append(requests, Request{Prompt: r.Prompt, Pool: true}), append(cases, hftest.PooledCase{Tokens: r.Prompt})
		}
		want := vectorsOf(t, startEngine(t, configure(t, open(t, hf.Source{Model: dir, Convert: "embed"}), host, opts)), cases...)
		got := generate(t, startEngine(t, configure(t, open(t, hf.Source{Model: dir}), host, opts)), requests...)
		sameReplies(t, got[:len(replies)], replies, true)
		for i, reply := range got[len(replies):] {
			sameVectors(t, [][]float32{reply.Vector}, want[i:i+1])
		}
	}
}

func TestAnEncoderPacksWholePassagesIntoSteps(t *testing.T) {
	manifest := open(t, hf.Source{Model: pooledModel(t, hftest.Encoder(), "mean")})
	e := startEngine(t, configure(t, manifest, host, options.Options{MaxNumBatchedTokens: 256, MaxNumSeqs: 32}))
	vectorsOf(t, e, slices.Repeat([]hftest.PooledCase{{Tokens: make([]int, 17)}}, 60)...)
	if stats := e.Stats(); stats.Steps != 4 || stats.PromptTokens != 60*17 || stats.GeneratedTokens != 0 || stats.UsedBlocks != 0 {
		t.Errorf("60 passages, of which 15 fit a step, left %+v", stats)
	}
}

func TestBadRequestsToPool(t *testing.T) {
	encoder := startEngine(t, configure(t, open(t, hf.Source{Model: hftest.Write(t, hftest.Encoder())}), host, options.Options{}))
	for want, r := range map[string]Request{
		"can't generate":         {Prompt: []int{1}, MaxTokens: 1},
		"no tokens":              {Pool: true},
		"is 128 tokens, but":     {Pool: true, Prompt: make([]int, 129)},
		"token id 258":           {Pool: true, Prompt: []int{hftest.Tokens}},
		"1 token types for 2":    {Pool: true, Prompt: []int{1, 2}, TokenTypes: []int{0}},
		"model's types are 0 to": {Pool: true, Prompt: []int{1}, TokenTypes: []int{2}},
	} {
		_, err := encoder.Submit(r)
		hftest.Refused(t, err, want)
	}
	_, err := startEngine(t, configure(t, tiny(t), host, options.Options{})).Submit(Request{Pool: true, Prompt: []int{1}})
	hftest.Refused(t, err, "has no pooling")
}

func TestOneInputsEndSparesTheOthers(t *testing.T) {
	const overflowing = 7
	model := hftest.Encoder()
	model.Edit = func(tensors []hftest.Tensor) []hftest.Tensor {
		embedding := &tensors[0]
		cols := int(embedding.Shape[1])
		embedding.Data = make([]byte, 2*hftest.Tokens*cols)
		for col := range cols { // The values are finite, but their sum is not.
			embedding.DType.Put(embedding.Data, overflowing*cols+col, math.MaxFloat32/2)
		}
		return tensors
	}
	e := startEngine(t, configure(t, open(t, hf.Source{Model: pooledModel(t, model, "mean")}), host, options.Options{MaxNumSeqs: 2}))
	sound := Request{Pool: true, Prompt: make([]int, 20)}
	want := generate(t, e, sound)[0].Vector

	streams, err := e.Submit(append([]Request{{Pool: true, Prompt: append(make([]int, 30), overflowing)}}, slices.Repeat([]Request{sound}, 200)...)...)
	must(t, err)
	for _, stream := range streams[5:] {
		stream.Cancel()
	}
	if _, err := readAll(t, streams[0]); !errors.Is(err, errNotFinite) {
		t.Errorf("an input that overflows ended with %v", err)
	}
	for i, stream := range streams[1:] {
		if reply, err := readAll(t, stream); !slices.Equal(reply.Vector, want) && (i < 4 || !errors.Is(err, ErrCanceled)) {
			t.Errorf("input %d has another vector, or the error %v", i+1, err)
		}
	}
	generate(t, e, sound)
	if stats := e.Stats(); stats.Running+stats.Waiting+stats.UsedBlocks != 0 {
		t.Errorf("the engine is left with %+v", stats.Stats)
	}
}

func TestAQuantizedEncoderStaysNearItsWeights(t *testing.T) {
	on, dir, cases := chosenDevice(t), pooledModel(t, hftest.Encoder(), "mean"), passages(3, 100)
	var vectors [2][][]float32
	for i, quantization := range []string{"", "fp8"} {
		manifest := open(t, hf.Source{Model: dir, Quantization: quantization})
		vectors[i] = vectorsOf(t, startEngine(t, configure(t, manifest, on, options.Options{DType: dtypesOn(on)[0], TensorParallelSize: 2})), cases...)
	}
	for i, plain := range vectors[0] {
		quantized, cosine := vectors[1][i], float32(0)
		hf.Normalize.Apply(plain)
		hf.Normalize.Apply(quantized)
		for j := range plain {
			cosine += plain[j] * quantized[j]
		}
		if cosine < 0.98 || slices.Equal(plain, quantized) {
			t.Errorf("passage %d: the cosine of its plain and its FP8 vector is %g", i, cosine)
		}
	}
}

// BenchmarkEmbed runs the shape of all-MiniLM-L6-v2, with random weights, on passages of 1 to 160 tokens.
func BenchmarkEmbed(b *testing.B) {
	on, count := chosenDevice(b), 200
	if on.Kind != host.Kind {
		count = 10000
	}
	dir := pooledModel(b, hftest.Model{Arch: "bert", Layers: 6, Heads: 12, Hidden: 384, FFN: 1536, MaxPositions: 256}, "mean")
	manifest, cases := open(b, hf.Source{Model: dir}), passages(count, 160)
	for _, tokens := range map[bool][]int{true: {256, 512, 1024, 2048}, false: {4096, 16384, 65536}}[on.Kind == host.Kind] {
		b.Run(fmt.Sprint("step=", tokens), func(b *testing.B) {
			e := startEngine(b, configure(b, manifest, on, options.Options{DType: dtypesOn(on)[0], MaxNumBatchedTokens: tokens, MaxNumSeqs: tokens / 8}))
			for b.Loop() {
				vectorsOf(b, e, cases...)
			}
			b.ReportMetric(float64(e.Stats().StepTokens)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
}
