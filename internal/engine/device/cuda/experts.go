package cuda

import (
	"github.com/hotseat/hotseat/internal/engine/device"
)

func (o *ops) Experts(_, _, _ device.Buffer, _ device.Mixture, _ device.Addition) {
	panic("unimplemented")
}
func (o *ops) Add(_, _ device.Buffer, _ device.Addition)            { panic("unimplemented") }
func (o *ops) Rescale(_ device.Buffer, _, _ float32)                { panic("unimplemented") }
func (o *ops) Modulate(_ device.Buffer, _ device.LayerInput)        { panic("unimplemented") }
func (o *ops) NormalizeAcross(_ device.Buffer, _ [2]device.Section) { panic("unimplemented") }
