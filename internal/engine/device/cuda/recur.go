package cuda

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
)

func (r *rank) States(layout.State) (device.States, error) { panic("unimplemented") }

func (o *ops) Recur(_, _, _ device.Buffer, _ device.Recurrence) { panic("unimplemented") }
