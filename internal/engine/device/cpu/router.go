package cpu

import (
	"cmp"
	"math"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/hf/arch"
)

// router is an arch.Routing that is ready to apply.
type router struct {
	arch.Routing
	kernels      *kernel.Set
	bias, scales []float32 // One for each expert, or nil.
}

func (r *rank) newRouter(m device.Mixture) router {
	r.widest = max(r.widest, 2*m.Count+m.Groups)
	return router{m.Routing, r.kernels, r.vectorData(m.SelectionBias, m.Count), r.vectorData(m.ExpertScales, m.Count)}
}

// choose sets a token's experts and their weights. It overwrites room, which has two values for
// each expert and one for each group. Logits that aren't finite spoil the weights, but the experts still exist.
func (r *router) choose(experts []uint32, weights, logits, room []float32) {
	k, scores, ranking := r.kernels, room[:r.Count], room[r.Count:2*r.Count]
	copy(scores, logits)
	if k.Scale(scores, cmp.Or(r.LogitScale, 1)); r.Sigmoid {
		for i, logit := range scores {
			scores[i] = sigmoid(logit)
		}
	} else {
		k.Scale(scores, 1/k.Exp(scores, k.Max(scores), 1))
	}
	if copy(ranking, scores); r.bias != nil {
		k.Add(ranking, r.bias)
	}
	if r.Groups > 1 {
		r.keepBestGroups(ranking, room[2*r.Count:][:r.Groups])
	}

	total := float32(1e-20) // As in transformers, in case every sigmoid underflows.
	for i := range experts {
		best := takeBest(ranking)
		experts[i], weights[i] = uint32(best), scores[best]
		total += weights[i]
	}
	scale := cmp.Or(r.Scale, 1)
	if r.Renormalize {
		scale /= total
	}
	for i, expert := range experts {
		if weights[i] *= scale; r.scales != nil {
			weights[i] *= r.scales[expert]
		}
	}
}

// keepBestGroups strikes the other groups' experts from a ranking. It overwrites sums.
func (r *router) keepBestGroups(ranking, sums []float32) {
	size := r.Count / r.Groups
	for group := range sums {
		first, second := minusInfinity, minusInfinity
		for _, score := range ranking[group*size:][:size] {
			first, second = max(first, score), max(second, min(first, score))
		}
		if sums[group] = first; size > 1 {
			sums[group] += second
		}
	}
	for range r.BestGroups {
		takeBest(sums)
	}
	for group, sum := range sums {
		if taken := sum == minusInfinity; !taken {
			for i := range size {
				ranking[group*size+i] = minusInfinity
			}
		}
	}
}

// takeBest gives the index of the greatest value, the lowest of equals, and leaves -Inf in its place.
func takeBest(values []float32) (best int) {
	for i, v := range values {
		if v > values[best] {
			best = i
		}
	}
	values[best] = minusInfinity
	return best
}

func sigmoid(x float32) float32 { return float32(1 / (1 + math.Exp(-float64(x)))) }
