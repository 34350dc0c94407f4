package cpu

import (
	"github.com/hotseat/hotseat/internal/engine/device"
)

func (r *rank) Experts(_, _, _ device.Buffer, _ device.Mixture, _ device.Addition) {
	panic("unimplemented")
}
func (r *rank) Add(_, _ device.Buffer, _ device.Addition)            { panic("unimplemented") }
func (r *rank) Rescale(_ device.Buffer, _, _ float32)                { panic("unimplemented") }
func (r *rank) Modulate(_ device.Buffer, _ device.LayerInput)        { panic("unimplemented") }
func (r *rank) NormalizeAcross(_ device.Buffer, _ [2]device.Section) { panic("unimplemented") }
