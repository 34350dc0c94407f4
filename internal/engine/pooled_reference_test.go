package engine

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

// pooledTolerance is for float32, and holds for every value of a vector.
const pooledTolerance = 1e-4

// vectorsOf pools cases together.
func vectorsOf(t testing.TB, e *Engine, cases ...hftest.PooledCase) (vectors [][]float32) {
	t.Helper()
	var requests []Request
	for _, c := range cases {
		requests = append(requests, Request{Prompt: c.Tokens, TokenTypes: c.Types, Pool: true})
	}
	for _, reply := range generate(t, e, requests...) {
		if vectors = append(vectors, reply.Vector); reply.Finish != Pooled || len(reply.Tokens) > 0 {
			t.Fatalf("a request for a vector ended as %d, with %d tokens", reply.Finish, len(reply.Tokens))
		}
	}
	return vectors
}

// activated gives what a request that says nothing makes of a vector.
func activated(p *hf.Pooler, raw []float32) []float32 {
	vector := slices.Clone(raw)
	if !p.SkipActivation {
		p.Activation.Apply(vector)
	}
	return vector
}

func vectorError(t testing.TB, got []float32, want []float64) (worst, mean float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got a vector of %d values, want %d", len(got), len(want))
	}
	for i, v := range got {
		distance := math.Abs(float64(v) - want[i])
		worst, mean = max(worst, distance), mean+distance/float64(len(got))
	}
	return worst, mean
}

func TestPoolingMatchesTransformers(t *testing.T) {
	on := chosenDevice(t)
	for _, r := range hftest.PooledReferences(t) {
		manifest := open(t, hf.Source{Model: r.Dir})
		for _, trial := range []struct {
			dtype dtype.Type
			ranks int
		}{{dtype.Float32, 1}, {dtype.Float32, 2}, {dtype.Float32, 3}, {dtype.BFloat16, 1}, {dtype.Float16, 2}} {
			if trial.dtype == dtype.Float32 && on.Kind == plan.CUDA {
				continue
			}
			t.Run(fmt.Sprintf("%s/%s,ranks=%d", r.Name, trial.dtype, trial.ranks), func(t *testing.T) {
				parallelOnCPU(t)
				opts := options.Options{DType: trial.dtype.String(), TensorParallelSize: trial.ranks, MaxNumBatchedTokens: 24}
				if manifest.Config.TwoWay() {
					opts.MaxNumBatchedTokens = 80
				}
				var worst, mean float64
				for i, got := range vectorsOf(t, startEngine(t, configure(t, manifest, on, opts)), r.Cases...) {
					rawWorst, rawMean := vectorError(t, got, r.Cases[i].Raw)
					finalWorst, _ := vectorError(t, activated(manifest.Pooler, got), r.Cases[i].Vector)
					worst, mean = max(worst, rawWorst, finalWorst), mean+rawMean/float64(len(r.Cases))
				}
				if trial.dtype == dtype.Float32 {
					if t.Logf("greatest error %.2g", worst); worst > pooledTolerance {
						t.Errorf("a value is off by %g", worst)
					}
				} else if ratio := mean / r.Error16[trial.dtype]; ratio > 2 {
					t.Errorf("the mean error is %.2f times the reference's own in %s", ratio, trial.dtype)
				} else {
					t.Logf("%.2f times the reference's own error", ratio)
				}
			})
		}
	}
}

// scripts/pooling_references.py --real wrote this.
//
//go:embed testdata/pooled.json
var realPooled []byte

func TestRealModelsMatchSentenceTransformers(t *testing.T) {
	hftest.Full(t)
	var models map[string][]hftest.PooledCase
	must(t, json.Unmarshal(realPooled, &models))
	for id, cases := range models {
		manifest := open(t, hf.Source{Model: id, SkipTokenizer: true})
		for ranks := 1; ranks <= 2; ranks++ {
			t.Run(fmt.Sprintf("%s,ranks=%d", id, ranks), func(t *testing.T) {
				config := configure(t, manifest, host, options.Options{TensorParallelSize: ranks})
				if cut := len(cases[len(cases)-1].Tokens); config.Plan.MaxModelLen != cut {
					t.Errorf("the context is %d, but sentence-transformers cuts a text to %d tokens", config.Plan.MaxModelLen, cut)
				}
				e, worst := startEngine(t, config), 0.0
				for i, got := range vectorsOf(t, e, cases...) {
					if !slices.Equal(got, vectorsOf(t, e, cases[i])[0]) {
						t.Errorf("text %d has another vector by itself than in a batch", i)
					}
					distance, _ := vectorError(t, activated(manifest.Pooler, got), cases[i].Vector)
					worst = max(worst, distance)
				}
				if t.Logf("greatest error %.2g", worst); worst > pooledTolerance {
					t.Errorf("a value is off by %g", worst)
				}
			})
		}
	}
}
