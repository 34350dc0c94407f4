package cpu

import (
	"math"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
)

// rotary is a rotation, and its angles in the current step.
type rotary struct {
	layout.Rotary
	angles *buffer // Each token's cosines, then its sines.
}

func (r *rank) Rotary(rotation layout.Rotary) (device.Rotary, error) {
	angles, err := r.newBuffer(layout.PerToken, 2*len(rotation.InvFreq), r.rules.RotaryBytes(rotation, r.plan.MaxTokens))
	if err != nil {
		return nil, err
	}
	r.rotaries = append(r.rotaries, &rotary{rotation, angles})
	return r.rotaries[len(r.rotaries)-1], nil
}

// gain is what the queries at a position are multiplied by. r may be nil.
func (r *rotary) gain(position int) float32 {
	if r == nil || r.QueryGain == 0 {
		return 1
	}
	return 1 + r.QueryGain*float32(math.Log1p(float64(position/r.GainPeriod)))
}

// recordAngles starts the program by working out each token's rotations, once for all layers.
func (r *rank) recordAngles() {
	for _, rotary := range r.rotaries {
		r.record(r.eachRow(layout.PerToken, func(_ *worker, i int) {
			token, frequencies, angles := r.step.rows[i], rotary.InvFreq, rotary.angles.row(i)
			if token.seq.LongRotary && rotary.LongInvFreq != nil {
				frequencies = rotary.LongInvFreq
			}
			for j, frequency := range frequencies {
				sin, cos := math.Sincos(float64(float32(token.position) * frequency))
				angles[j], angles[len(frequencies)+j] = float32(cos)*rotary.Scale, float32(sin)*rotary.Scale
			}
		}))
	}
}
