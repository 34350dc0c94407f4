package engine

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cuda"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
)

// Stock is what a process can ready before it knows its model. It serves one Start. The CPU has nothing to ready.
type Stock struct{ gpus *cuda.Stock }

// Warm starts to ready these cards, if there are any, with those kernels.
// Start needn't wait for that. The function that Warm returns does, and gives any failure.
func Warm(env environ.Env, cards []string, kernels []nvidia.KernelName) (*Stock, func() error) {
	s := &Stock{cuda.NewStock(env)}
	return s, s.gpus.Warm(cards, kernels)
}

// Kernels lists those that the model has loaded, for the Warm of a later process.
func (s *Stock) Kernels() []nvidia.KernelName {
	if s == nil {
		return nil
	}
	return s.gpus.Kernels()
}

func (s *Stock) open(config device.Config) (device.Group, error) {
	if s != nil && config.Plan.Ranks[config.Local.Start].Device.Kind == plan.CUDA {
		return s.gpus.Open(config)
	}
	return openDevice(config)
}
