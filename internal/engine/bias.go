package engine

import (
	"math"

	"github.com/hotseat/hotseat/internal/engine/device"
)

var never = float32(math.Inf(-1))

// earlyBias is the bias until there are MinTokens: it forbids the stop tokens too.
func (r *Request) earlyBias(vocab int) []device.Bias {
	if r.MinTokens == 0 {
		return r.Sampling.Bias
	}
	var early []device.Bias
	forbidden := map[int]bool{}
	for _, token := range r.Stop {
		if 0 <= token && token < vocab && !forbidden[token] {
			forbidden[token] = true
			early = append(early, device.Bias{Token: token, Value: never})
		}
	}
	for _, bias := range r.Sampling.Bias {
		if !forbidden[bias.Token] {
			early = append(early, bias)
		}
	}
	return early
}
