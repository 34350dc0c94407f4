// Package devicetest is the conformance suite that every device passes. It
// checks each operation against a plain float64 reference, through the device
// interface and device.Inspector alone.
//
// It needs no files, so a test binary can be carried to the hardware. Every
// case opens its own group and is seeded, so one can fail, or be picked out
// with -run, without disturbing the rest.
package devicetest

import (
	"fmt"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// Options says what to test a device with.
type Options struct {
	Kind   plan.Kind // CUDA gets the sizes of real models, and CPU smaller ones.
	DTypes []dtype.Type
	Device plan.Device // Every rank's.
	Env    environ.Env
}

// Run tests the device that open gives.
func Run(t *testing.T, open func(device.Config) (device.Group, error), options Options) {
	for i, dt := range options.DTypes {
		s := suite{Options: options, open: open, dtype: dt, turn: i}
		t.Run(dt.String(), func(t *testing.T) {
			t.Run("Budget", s.budget)
			t.Run("Rows", s.rows)
			t.Run("Linear", s.linear)
			s.quantized(t)
			t.Run("Blocks", s.blocks)
			t.Run("Addition", s.additions)
			t.Run("Embed-scale", s.embedScale)
			t.Run("Norm-offset", s.normOffset)
			t.Run("Modulate", s.modulate)
			t.Run("NormalizeAcross", s.normalizeAcross)
			t.Run("Experts", s.experts)
			t.Run("Adapters", s.adapters)
			t.Run("Attend", s.attend)
			t.Run("Recur", s.recur)
			t.Run("Pool", s.pool)
			t.Run("Predictor", s.predictor)
			t.Run("Pending", s.pending)
			t.Run("Drafts", s.drafts)
			if i == 0 { // Logits are float32 whatever the dtype.
				t.Run("Rescale", s.rescale)
				t.Run("Sample", s.sample)
				t.Run("Sample-masks", s.masks)
				t.Run("Logprobs-modes", s.modes)
				t.Run("Pending-masks", s.pendingMasks)
			}
			if dt == dtype.Float32 {
				t.Run("Invariance", s.invariance)
			}
		})
	}
}

// suite is the tests of one dtype.
type suite struct {
	Options
	open  func(device.Config) (device.Group, error)
	dtype dtype.Type
	turn  int // The dtype's index in DTypes.
}

func (s suite) large() bool { return s.Kind == plan.CUDA }

// sized chooses between a size for the CPU and one for CUDA.
func sized[T any](s suite, small, large T) T {
	if s.large() {
		return large
	}
	return small
}

// rowCounts lie on both sides of where devices change kernels, tiles or graphs.
func (s suite) rowCounts() []int {
	return sized(s, []int{1, 2, 5, 8, 9, 17, 33, 130}, []int{1, 2, 3, 5, 8, 9, 16, 17, 33, 64, 130, 450})
}

// model is the sizes that a test's operations have.
type model struct {
	Hidden, FFN, Vocab int
	arch.Attention
	Norm       arch.Norm
	Activation arch.Activation
	Gated      bool
	Format     arch.Format // Of the weights that are multiplied by.
}

// A device may compile kernels for each dtype, head size, number of queries a KV
// head and kind of norm. So all but the attention tests keep to these two models.

func llama(hidden, ffn, vocab int) model {
	return model{
		Hidden: hidden, FFN: ffn, Vocab: vocab, Attention: arch.Attention{Heads: 9, KVHeads: 3, HeadDim: 64},
		Norm: arch.Norm{Kind: arch.RMSNorm, Epsilon: 1e-5}, Activation: arch.SiLU, Gated: true,
	}
}

func opt(hidden, ffn, vocab int) model {
	return model{
		Hidden: hidden, FFN: ffn, Vocab: vocab, Attention: arch.Attention{Heads: 5, KVHeads: 5, HeadDim: 80},
		Norm: arch.Norm{Kind: arch.LayerNorm, Epsilon: 1e-5, Bias: true}, Activation: arch.ReLU,
	}
}

// shape is a model on some ranks, and the limits of its plan.
type shape struct {
	model  model
	layers []arch.Attention // Each is a cache group of its own.
	ranks  int

	fp8Cache bool
	logprobs device.LogprobsMode

	tokens, context, blocks int // Each has a default.
	guesses                 int

	// adjust, if not nil, adds to the plan whatever else the test allocates.
	adjust func(*plan.Plan, layout.Rules)
}

func (c shape) String() string {
	return fmt.Sprintf("hidden=%d,ffn=%d,vocab=%d,ranks=%d", c.model.Hidden, c.model.FFN, c.model.Vocab, c.ranks)
}

// each runs a test on a new rig for each shape.
func (s suite) each(t *testing.T, shapes []shape, test func(*rig)) {
	for _, c := range shapes {
		t.Run(c.String(), func(t *testing.T) { test(s.newRig(t, c)) })
	}
}

// budget asks for more than the plan has, of each kind of memory.
func (s suite) budget(t *testing.T) {
	const rowBytes = 4096 * 2
	for category, ask := range map[device.Category]func(r *rig, bytes int) error{
		device.Weights: func(r *rig, bytes int) error {
			_, err := r.ranks[0].Matrix(layout.Shape{Rows: bytes/rowBytes + 1, Cols: 4096})
			return err
		},
		device.Workspace: func(r *rig, bytes int) error {
			_, err := r.ranks[0].Buffer(layout.PerToken, bytes/4/r.plan.MaxTokens+1, layout.Wide)
			return err
		},
		device.KV: func(r *rig, _ int) error {
			cache := r.cacheOn(0, 0)
			cache.Layers++
			_, err := r.ranks[0].Cache(cache)
			return err
		},
	} {
		t.Run(category.String(), func(t *testing.T) {
			m := llama(64, 64, 64)
			r := s.newRig(t, shape{model: m, layers: []arch.Attention{m.Attention}, ranks: 1})
			if bytes := int(category.Planned(r.plan.Ranks[0])); ask(r, bytes) == nil {
				t.Errorf("asking for more than the plan's %d bytes gave no error", bytes)
			}
		})
	}
}
