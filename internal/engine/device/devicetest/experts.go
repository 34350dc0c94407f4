package devicetest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
)

// mixtureCase is a mixture of experts, and how an operation uses it. In.Bias and Out.Format stand for both of an expert's matrices.
type mixtureCase struct {
	name string
	arch.Experts
	norm          arch.Norm
	hidden, ranks int
	byColumns     bool // Each rank has some columns of every expert, and not some whole experts.

	addition additionKind
	extent   layout.Extent
	apart    bool // x is not the residual itself.
	spoiled  bool // Some rows' logits aren't finite.
}

// mixtureCases gives every case for a dtype. The turn moves a case through the ways of dividing it.
func (s suite) mixtureCases() (cases []mixtureCase) {
	add := func(name string, routing arch.Routing, change func(*mixtureCase)) {
		turn := len(cases) + s.turn
		c := mixtureCase{
			name: name, Experts: arch.Experts{Routing: routing, Width: 72, Activation: arch.SiLU}, norm: rmsNorm,
			hidden: sized(s, 40, 136), ranks: 1 + turn%3, byColumns: turn%2 == 0,
		}
		if change != nil {
			change(&c)
		}
		cases = append(cases, c)
	}
	usual := arch.Routing{Count: 5, Chosen: 2, Renormalize: true}
	shared := func(c *mixtureCase) { c.Shared = &arch.Dense{Width: 100} }
	gptOSS := func(c *mixtureCase) { c.In.Bias, c.Clamp = true, arch.Clamp{Limit: 1.25, Alpha: 1.702} } // Low enough to matter.
	narrow := func(c *mixtureCase) { c.hidden, c.Width = 40, 24 }

	add("softmax", arch.Routing{Count: 7, Chosen: 3}, nil)
	add("renormalize", usual, nil)
	add("one-chosen", arch.Routing{Count: 4, Chosen: 1}, nil)
	add("all-chosen", arch.Routing{Count: 3, Chosen: 3}, nil)
	add("logit-scale", arch.Routing{Count: 6, Chosen: 2, LogitScale: 0.4, Scale: 2.5}, nil)
	add("sigmoid", arch.Routing{Count: 6, Chosen: 2, Sigmoid: true}, nil)
	add("selection-bias", arch.Routing{Count: 9, Chosen: 3, Sigmoid: true, Renormalize: true, Scale: 2.5}, func(c *mixtureCase) { c.SelectionBias = true })
	add("groups", arch.Routing{Count: 20, Chosen: 4, Sigmoid: true, Groups: 4, BestGroups: 2, Renormalize: true}, func(c *mixtureCase) {
		c.SelectionBias, c.Width = true, 24
	})
	add("expert-scales", usual, func(c *mixtureCase) { c.ExpertScales, c.Activation, c.norm = true, arch.GELUTanh, offsetNorm })
	add("many-experts", arch.Routing{Count: 160, Chosen: 8, Renormalize: true}, narrow)
	add("most-experts", arch.Routing{Count: 512, Chosen: 10, Renormalize: true}, narrow)
	add("shared", usual, shared)
	add("shared-gate", usual, func(c *mixtureCase) { shared(c); c.SharedGate = true })
	add("no-norm", usual, func(c *mixtureCase) { shared(c); c.norm, c.apart = arch.Norm{}, true })
	add("spoiled", arch.Routing{Count: 8, Chosen: 3}, func(c *mixtureCase) { c.spoiled = true })
	add("spoiled-groups", arch.Routing{Count: 8, Chosen: 3, Sigmoid: true, Groups: 4, BestGroups: 2}, func(c *mixtureCase) { c.spoiled = true })
	for range 6 { // Both divisions among each number of ranks.
		add("clamp-biases", usual, func(c *mixtureCase) { gptOSS(c); c.hidden, c.Width = sized(s, 37, 131), 141 })
	}
	for range 2 {
		add("per-output", usual, func(c *mixtureCase) { shared(c); c.SharedGate, c.extent = true, layout.PerOutput })
	}
	for _, kind := range additionKinds[1:] {
		add("addition_"+kind.name, usual, func(c *mixtureCase) { c.addition, c.apart = kind, kind.replace })
	}
	for i, f := range quantizedFormats {
		if !s.large() && (i+s.turn)%len(s.DTypes) != 0 { // The CPU's experts use the products that are tested in every dtype.
			continue
		}
		add("quantized_"+f.name, arch.Routing{Count: 4, Chosen: 2, Renormalize: true}, func(c *mixtureCase) {
			c.hidden, c.Width, c.Out.Format = 136, 296, f.Format // Each ends with a short group.
			switch {
			case f.Values == arch.E2M1:
				gptOSS(c)
			case i%4 == 0: // Some checkpoints leave the shared expert unquantized.
				shared(c)
			case i%2 == 1:
				c.Shared, c.SharedGate = &arch.Dense{Width: 264, Out: c.Out}, true
			}
		})
	}
	if s.large() && s.turn == 0 {
		add("full-size_gpt-oss", arch.Routing{Count: 4, Chosen: 2, Renormalize: true}, func(c *mixtureCase) {
			gptOSS(c)
			c.hidden, c.Width, c.ranks, c.Out.Format = 2880, 2880, 1, arch.Format{Values: arch.E2M1, Group: 32, Scales: arch.E8M0}
		})
		add("full-size_Qwen3.5", arch.Routing{Count: 16, Chosen: 8, Renormalize: true}, func(c *mixtureCase) {
			c.hidden, c.Width, c.ranks, c.Out.Format = 2048, 512, 1, arch.Format{Values: arch.E4M3, Group: 128, Scales: arch.Float32, FP8Inputs: true}
			c.Shared, c.SharedGate = &arch.Dense{Width: 512, Out: c.Out}, true
		})
	}
	return cases
}

func (c mixtureCase) shape() shape {
	m := llama(c.hidden, c.Width, 64)
	m.Format = c.Out.Format
	return shape{model: m, ranks: c.ranks, tokens: fewBatchesTokens, adjust: func(p *plan.Plan, rules layout.Rules) {
		roomFor((c.Count+2)*16*(c.hidden+64)*(c.Width+128))(p, rules)
		for rank := range p.Ranks {
			widths := layout.ExpertWidths{Count: c.Count, Chosen: c.Chosen, Inner: c.Width}
			if c.byColumns {
				widths.Inner = p.Shard(rank).Values((&arch.Dense{Width: c.Width, Out: c.Out}).Axis()).Len
			}
			if c.Shared != nil {
				widths.Shared = p.Shard(rank).Values(c.Shared.Axis()).Len
			}
			p.Ranks[rank].Widths.Experts = widths
		}
	}}
}

func (s suite) experts(t *testing.T) {
	for i, c := range s.mixtureCases() {
		t.Run(fmt.Sprintf("%s,ranks=%d,%s", c.name, c.ranks, map[bool]string{false: "whole", true: "columns"}[c.byColumns]), func(t *testing.T) {
			r := s.newRig(t, c.shape())
			residual, mix := r.mix(c)
			trials := []trial{mix}
			if !c.spoiled {
				trials = append(trials, readers[(i+s.turn)%len(readers)](r, residual))
			}
			// The added steps give tens and hundreds of rows the kind of logits that they haven't had.
			r.try(trials, append(r.fewBatches(), r.batch(fewBatchesTokens-40), r.batch(20, 1, 1)))
		})
	}
}

// routed is examples for one kind of logits.
type routed struct {
	examples
	logits tensor
	seen   [exampleRows][]float32 // What the device first made of each.
}

// mix makes a trial of Experts. Steps take turns with two kinds of logits, so a replay that kept its routes fails.
func (r *rig) mix(c mixtureCase) (*buffer, trial) {
	m, a, all := r.newMixture(c), r.newAddition(c.addition), r.whole(c.hidden)
	parts, residual, logits := r.placeMixture(m), r.buffer(c.extent, layout.Wide, all), r.buffer(c.extent, layout.Wide, r.whole(c.Logits()))
	before := r.residualFor(a, 0.05) // A greater one would hide the errors of what is added to it.
	x, input := residual, before
	if c.apart {
		x, input = r.buffer(c.extent, layout.Wide, all), r.normal(exampleRows, c.hidden, 0, 1, dtype.Float32)
	}
	r.issue(func(rank int, ops device.Ops) {
		ops.Experts(residual.on[rank], x.on[rank], logits.on[rank], parts[rank], a.on(rank))
	})

	kinds := []*routed{{logits: r.evenLogits(c)}, {logits: r.skewedLogits(c)}}
	for _, e := range kinds {
		solve := func(rounded bool) tensor {
			return r.joined(before, m.outputs(r.normalized(input, m.norm), e.logits, rounded), a)
		}
		if e.want = solve(false); r.roundsInputs() {
			e.simulated = solve(true)
		}
	}
	if c.spoiled {
		kinds[1].spoil()
	}
	var e *routed
	return residual, trial{
		set: func(batch *device.Batch) {
			e, kinds = kinds[0], append(kinds[1:], kinds[0])
			e.first = r.random.IntN(exampleRows)
			rows := rowsOf(batch, c.extent)
			r.write(residual, e.rows(before, rows))
			r.write(x, e.rows(input, rows))
			r.write(logits, e.rows(e.logits, rows))
		},
		check: func(batch *device.Batch) {
			rows := rowsOf(batch, c.extent)
			// The input and the inner values are both rounded, and the gate's errors are multiplied by the up projection.
			if r.checkProduct("Experts", batch, residual, &e.examples, rows, 2*r.narrow()); c.spoiled {
				return
			}
			if r.checkAgreed("Experts", batch, residual); r.dtype == dtype.Float32 {
				r.checkInvariant(batch, e, r.read(residual, 0, rows))
			}
		},
	}
}

// checkInvariant requires an example to have the same bits in every batch.
func (r *rig) checkInvariant(batch *device.Batch, e *routed, got tensor) {
	for i := range got.rows {
		if seen := &e.seen[(e.first+i)%exampleRows]; *seen == nil {
			*seen = got.row(i)
		} else if !sameBits(*seen, got.row(i)) {
			r.fail("Experts", batch, "row %d has other bits than the same input had before", i)
		}
	}
}

// evenLogits spreads the rows over all the experts. In the first row, they are all tied.
func (r *rig) evenLogits(c mixtureCase) tensor {
	logits := r.normal(exampleRows, c.Logits(), 0, 1/float64(cmp.Or(c.LogitScale, 1)), dtype.Float32)
	clear(logits.row(0))
	return logits
}

// skewedLogits gives one expert every row, and another none. A softmax's are too great for a plain exponential.
func (r *rig) skewedLogits(c mixtureCase) tensor {
	logits := r.evenLogits(c)
	for i := range logits.rows {
		row := logits.row(i)[:c.Count]
		if row[favorite], row[outcast] = slices.Max(row)+0.5, slices.Min(row)-10; !c.Sigmoid && c.LogitScale == 0 {
			for j := range row {
				row[j] += 100
			}
		}
	}
	return logits
}

// spoil puts values that aren't finite in the logits of every other row. The rest must still be right.
func (e *routed) spoil() {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	patterns := [][]float32{{nan}, {inf}, {-inf}, {nan, 1}, {1, nan}, {1, inf}, {inf, -inf, nan}}
	for i := 0; i < exampleRows; i += 2 {
		copy(e.logits.row(i), slices.Repeat(patterns[i/2%len(patterns)], e.logits.cols))
		copy(e.want.row(i), notNumbers(1, e.want.cols).data)
	}
}
