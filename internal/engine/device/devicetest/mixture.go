package devicetest

import (
	"cmp"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// mixture is the weights of a mixture of experts, on the host, and its reference.
type mixture struct {
	arch.Experts
	norm                        norm
	selectionBias, expertScales tensor // May be empty.
	in, inBias, out, outBias    []weight
	sharedIn, sharedOut         weight

	// Each rank's experts, its columns of one, of the shared one, and of the input.
	experts, cols, sharedCols, hiddenCols spread
}

// In skewed logits, every row chooses the favorite expert, and none the outcast.
const favorite, outcast = 1, 2

func (r *rig) newMixture(c mixtureCase) *mixture {
	hidden := r.model.Hidden
	m := &mixture{Experts: c.Experts, norm: r.newNorm(c.norm, hidden, 1), experts: r.whole(c.Count), cols: r.whole(c.Width), hiddenCols: r.whole(hidden)}
	if c.byColumns {
		m.cols = r.deal(r.ffnAxis())
	} else {
		m.experts = r.deal(arch.Axis{Kind: arch.WholeExperts, Units: c.Count, Width: 1})
	}
	if c.SelectionBias {
		m.selectionBias = r.normal(1, c.Count, 0, 0.1, dtype.Float32)
		bias := m.selectionBias.data
		bias[favorite], bias[outcast] = slices.Max(bias), slices.Min(bias)
	}
	if c.ExpertScales {
		m.expertScales = r.normal(1, c.Count, 1, 0.3, dtype.Float32)
	}
	for range c.Count {
		m.in, m.out = append(m.in, r.newWeight(2*c.Width, hidden)), append(m.out, r.newWeight(hidden, c.Width))
		if c.In.Bias {
			m.inBias = append(m.inBias, plain(r.normal(1, 2*c.Width, 0, 0.5, r.dtype)))
			m.outBias = append(m.outBias, plain(r.normal(1, hidden, 0, 0.5, r.dtype)))
		}
	}
	if shared := c.Shared; shared != nil {
		m.sharedCols = r.deal(shared.Axis())
		if shared.Out.Format.Quantized() {
			m.sharedIn, m.sharedOut = r.newWeight(2*shared.Width, hidden), r.newWeight(hidden, shared.Width)
		} else {
			m.sharedIn, m.sharedOut = plain(r.weights(2*shared.Width, hidden)), plain(r.weights(hidden, shared.Width))
		}
	}
	return m
}

// placeMixture gives each rank its part.
func (r *rig) placeMixture(m *mixture) (parts []device.Mixture) {
	one, all := r.whole(1), r.whole(r.model.Hidden)
	exact := func(x tensor) matrices {
		if x.data == nil {
			return nil
		}
		return r.exact(x, r.whole(m.Count))
	}
	bias, scales, gated := exact(m.selectionBias), exact(m.expertScales), twice(m.cols, m.Width)
	in, inBias := r.stack(m.in, layout.Gated, m.experts, gated, all), r.stack(m.inBias, layout.GatedVector, m.experts, one, gated)
	out, outBias := r.stack(m.out, layout.Plain, m.experts, all, m.cols), r.stack(m.outBias, layout.Vector, m.experts, one, all)
	var sharedIn, sharedOut matrices
	if m.Shared != nil {
		sharedIn, sharedOut = r.place(m.sharedIn, layout.Gated, twice(m.sharedCols, m.Shared.Width), all), r.place(m.sharedOut, layout.Plain, all, m.sharedCols)
	}
	for rank := range r.ranks {
		part := device.Mixture{
			Routing: m.Routing, SelectionBias: bias.on(rank), ExpertScales: scales.on(rank), Norm: m.norm.on(rank), First: m.experts[rank][0],
			In: in.on(rank), InBias: inBias.on(rank), Out: out.on(rank), Activation: m.Activation, Clamp: m.Clamp,
			SharedIn: sharedIn.on(rank), SharedOut: sharedOut.on(rank), SharedGate: m.SharedGate,
		}
		if m.cols[rank][0] == 0 {
			part.OutBias = outBias.on(rank)
		}
		parts = append(parts, part)
	}
	return parts
}

// twice gives each rank the same columns of a gate and of its up projection.
func twice(cols spread, width int) (both spread) {
	for rank, gate := range cols {
		both = append(both, slices.Clone(gate))
		for _, col := range gate {
			both[rank] = append(both[rank], width+col)
		}
	}
	return both
}

// route gives the weight of each expert that a row's logits choose.
func (m *mixture) route(logits []float32) map[int]float64 {
	scores, ranking, total := make([]float64, m.Count), make([]float64, m.Count), 0.0
	for i := range scores {
		scores[i] = math.Exp(float64(logits[i]) * float64(cmp.Or(m.LogitScale, 1)))
		total += scores[i]
	}
	for i := range scores {
		if m.Sigmoid {
			total = 1 + scores[i]
		}
		scores[i] /= total
		ranking[i] = scores[i] + m.selectionBias.at(i)
	}
	candidates := bestFirst(ranking)
	if m.Groups > 1 {
		size, sums := m.Count/m.Groups, []float64(nil)
		for group := range slices.Chunk(ranking, size) {
			best := bestFirst(group)
			sums = append(sums, group[best[0]]+group[best[1]])
		}
		kept := bestFirst(sums)[:m.BestGroups]
		candidates = slices.DeleteFunc(candidates, func(expert int) bool { return !slices.Contains(kept, expert/size) })
	}
	weights, sum := map[int]float64{}, 0.0
	for _, expert := range candidates[:m.Chosen] {
		weights[expert] = scores[expert] * float64(cmp.Or(m.Scale, 1))
		sum += scores[expert]
	}
	for expert := range weights {
		if m.Renormalize {
			weights[expert] /= sum
		}
		if m.ExpertScales {
			weights[expert] *= m.expertScales.at(expert)
		}
	}
	return weights
}

// bestFirst gives the indexes of values, from the greatest's down, and the lower first of equals.
func bestFirst(values []float64) []int {
	order := make([]int, len(values))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(values[b], values[a]) })
	return order
}

// outputs is the mixture on normalized rows. If rounded is set, it rounds to FP8 every input that a device may.
func (m *mixture) outputs(x, logits tensor, rounded bool) tensor {
	ffn := func(x tensor, in, out weight, inBias, outBias tensor, cols spread, clamp arch.Clamp) []float32 {
		if rounded && in.format.FP8Inputs {
			x = roundToFP8(x, m.hiddenCols)
		}
		sums, inner := product(x, in.tensor, inBias).data, newTensor(1, out.cols)
		for j := range inner.data {
			gate, up, limit := float64(sums[j]), float64(sums[out.cols+j]), float64(clamp.Limit)
			if inner.data[j] = float32(activate(m.Activation, gate) * up); limit != 0 {
				gate, up = min(gate, limit), max(-limit, min(up, limit))
				inner.data[j] = float32((up + 1) * gate / (1 + math.Exp(-float64(clamp.Alpha)*gate)))
			}
		}
		if rounded && out.format.FP8Inputs {
			inner = roundToFP8(inner, cols)
		}
		return product(inner, out.tensor, outBias).data
	}
	return compute(x.rows, x.cols, func(i int, row []float32) {
		sums := make([]float64, len(row))
		add := func(weight float64, y []float32) {
			for j, v := range y {
				sums[j] += weight * float64(v)
			}
		}
		for expert, weight := range m.route(logits.row(i)) {
			var inBias, outBias tensor
			if m.In.Bias {
				inBias, outBias = m.inBias[expert].tensor, m.outBias[expert].tensor
			}
			add(weight, ffn(x.slice(i, 1), m.in[expert], m.out[expert], inBias, outBias, m.cols, m.Clamp))
		}
		if m.Shared != nil {
			weight := 1.0
			if m.SharedGate {
				weight /= 1 + math.Exp(-float64(logits.row(i)[m.Count]))
			}
			add(weight, ffn(x.slice(i, 1), m.sharedIn, m.sharedOut, tensor{}, tensor{}, m.sharedCols, arch.Clamp{}))
		}
		for j, sum := range sums {
			row[j] = float32(sum)
		}
	})
}
