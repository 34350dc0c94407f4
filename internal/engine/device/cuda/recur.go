package cuda

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
)

// deltaKernels is the kernels that are compiled for one size of a Delta layer's heads and convolution.
type deltaKernels struct{ decode, prepare, scan *nvidia.Kernel }

// modules lists the files that a variant uses.
func (k *deltaKernels) modules(v variant) []module {
	return []module{
		{"delta_decode.cu", 0, named{"deltaDecode": &k.decode}},
		{"delta_prepare.cu", 0, named{"deltaPrepare": &k.prepare}},
		{"delta_scan.cu", scanSharedBytes(v.delta), named{"deltaScan": &k.scan}},
	}
}

// deltaDraftKernels is deltaKernels' decode for steps with drafts. Only a model that speculates loads it.
type deltaDraftKernels struct{ verify *nvidia.Kernel }

func (k *deltaDraftKernels) modules(variant) []module {
	return []module{{"delta_verify.cu", 0, named{"deltaVerify": &k.verify}}}
}

// deltaSizes is what deltaKernels are compiled for.
type deltaSizes struct{ keyDim, valueDim, taps int }

func (s deltaSizes) options() []string {
	if s == (deltaSizes{}) {
		return nil
	}
	return []string{fmt.Sprint("-DKEY_DIM=", s.keyDim), fmt.Sprint("-DVALUE_DIM=", s.valueDim), fmt.Sprint("-DTAPS=", s.taps)}
}

// scanSharedBytes is the size of delta_scan.cu's Shared.
func scanSharedBytes(s deltaSizes) int {
	const stages = 4
	inputs, outputs := 2*(s.keyDim+8+s.valueDim+8)*narrowBytes+layout.SolvedBytes, 4*(s.valueDim+4)
	return deltaTileTokens * (stages*inputs + 2*outputs)
}

// states is the states of the Delta layers: [state][layer], with each layer as delta.cuh lays it out.
type states struct {
	layout.State
	*deltaKernels
	*deltaDraftKernels
	at nvidia.Address
}

// States doesn't clear the memory, since a sequence's first chunk reads none.
func (r *rank) States(shape layout.State) (_ device.States, err error) {
	widths := r.Plan.Widths
	widths.State = shape
	if err := rules.Check(widths); err != nil {
		return nil, err
	}
	c, v := r.card, r.card.variant
	c.encoder.chunking.wanted, v.delta = true, deltaSizes{shape.KeyDim, shape.ValueDim, shape.Taps}
	s := &states{State: shape, deltaKernels: kernelsOf[deltaKernels](c, v)}
	if c.drafts != nil {
		s.deltaDraftKernels = kernelsOf[deltaDraftKernels](c, v)
	}
	stateBytes := rules.StateBytes(shape)
	s.at, err = r.allocateKV(c.group.config.Plan.States*stateBytes, func(size plan.CacheSize) int { return size.States * stateBytes })
	return s, err
}

// These are delta.cuh's Delta, and delta_tiles.cuh's Prepared.
type (
	delta struct {
		out, qkvz, rates, taps, norm, decayLog, decayBias, states   nvidia.Address
		stateBytes                                                  int64
		outStride, stride, ratesStride, keyHeads, valueHeads, group int32
		epsilon                                                     float32
	}
	deltaPrepared struct {
		units, solved nvidia.Address
		rows          int32
	}
)

func (o *ops) Recur(out, qkvz, rates device.Buffer, r device.Recurrence) {
	o.flushSum()
	c, to, from, perHead, s := o.card, out.(*buffer), qkvz.(*buffer), rates.(*buffer), r.States.(*states)
	stateBytes, rows, group := rules.StateBytes(s.State), o.rows(from), s.ValueHeads/s.KeyHeads
	layer := byValue(delta{
		out: to.at, qkvz: from.at, rates: perHead.at,
		taps: addressOf(r.Taps), norm: addressOf(r.Norm.Weight), decayLog: addressOf(r.DecayLog), decayBias: addressOf(r.DecayBias),
		states: s.at.Plus(stateBytes / s.Layers * r.Layer), stateBytes: int64(stateBytes),
		outStride: int32(to.stride), stride: int32(from.stride), ratesStride: int32(perHead.stride),
		keyHeads: int32(s.KeyHeads), valueHeads: int32(s.ValueHeads), group: int32(group), epsilon: r.Norm.Epsilon,
	})
	k, header, threads := &c.encoder.chunking, c.headers.Plus(chunkingOffset(len(c.group.limits))), s.ValueDim/16*warp
	decode, besideScan := s.decode, len(k.decodes)
	if c.shape.drafted {
		decode, besideScan = s.verify, 0
	}
	if len(k.prefills) == 0 { // In a graph, the blocks of rows that are only padding do nothing.
		c.launchWith(header, decode, nvidia.Grid{X: rows * s.ValueHeads, Threads: threads}, layer)
		return
	}
	unitsBytes, solvedBytes := rules.PreparedBytes(s.State, rows)
	scratch := c.scratchFor(layout.Recurrence, unitsBytes+solvedBytes)
	prepared := byValue(deltaPrepared{scratch, scratch.Plus(unitsBytes), int32(rows)})
	c.launchWith(header, s.prepare, nvidia.Grid{X: len(k.tiles) * s.KeyHeads, Threads: (2 + group) * warp}, layer, prepared)
	c.launchWith(header, s.scan, nvidia.Grid{X: (len(k.prefills) + besideScan) * s.ValueHeads, Threads: threads}, layer, prepared)
	if c.shape.drafted {
		c.launchWith(header, decode, nvidia.Grid{X: len(k.decodes) * s.ValueHeads, Threads: threads}, layer)
	}
}
