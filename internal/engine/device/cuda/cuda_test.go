package cuda

import (
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/devicetest"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
)

// TestConformance runs under the environment's settings, so the HOTSEAT_CUDA_
// variables take it down the paths that other machines would use.
func TestConformance(t *testing.T) {
	env := environ.Current()
	inventory := nvidia.Survey(env)
	if len(inventory.Cards) == 0 {
		t.Skip("there is no GPU")
	}
	devicetest.Run(t, Open, devicetest.Options{
		Kind:   plan.CUDA,
		DTypes: []dtype.Type{dtype.BFloat16, dtype.Float16},
		Device: plan.Device{Name: "cuda:0", Kind: plan.CUDA, Card: inventory.Cards[0].UUID},
		Env:    env,
	})

	// The suite opens dozens of groups, which together take many times this.
	const libraries = 2 << 30
	if lost := inventory.Cards[0].Free - nvidia.Survey(env).Cards[0].Free; lost > libraries && env.Get("HOTSEAT_CUDA_GUARD") == "" {
		t.Errorf("%d MiB is still in use, here or in another program", lost>>20)
	}
}

func TestRefusalsNeedNoDriver(t *testing.T) {
	for want, c := range map[string]struct {
		dtype   dtype.Type
		hidden  int
		setting string
	}{
		"not float32":             {dtype.Float32, 64, ""},
		"hidden size is 20000":    {dtype.Float16, 20000, ""},
		"HOTSEAT_CUDA_COLLECTIVE": {dtype.Float16, 64, "HOTSEAT_CUDA_COLLECTIVE=mpi"},
		"HOTSEAT_CUDA_ARCH":       {dtype.Float16, 64, "HOTSEAT_CUDA_ARCH=75"},
	} {
		_, err := Open(device.Config{
			Plan: plan.Plan{DType: c.dtype, Ranks: []plan.Rank{{Widths: layout.Widths{Residual: c.hidden}}}},
			Env:  environ.Env{Vars: []string{c.setting}},
		})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// Write and Read make a rank a device.Inspector.

func (r *rank) Write(dst device.Buffer, values []float32) error {
	b := dst.(*buffer)
	data := make([]byte, len(values)/b.cols*b.stride*b.dtype.Size())
	for i, x := range values {
		b.dtype.Put(data, i/b.cols*b.stride+i%b.cols, x)
	}
	return r.card.context.Do(func() error {
		r.card.stream.Write(b.at, data)
		return r.card.stream.Err()
	})
}

func (r *rank) Read(values []float32, src device.Buffer) error {
	b := src.(*buffer)
	data := make([]byte, len(values)/b.cols*b.stride*b.dtype.Size())
	err := r.card.context.Do(func() error {
		r.card.stream.Read(data, b.at)
		return r.card.stream.Err()
	})
	for i := range values {
		values[i] = b.dtype.Get(data, i/b.cols*b.stride+i%b.cols)
	}
	return err
}
