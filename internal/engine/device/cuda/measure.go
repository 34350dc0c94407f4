package cuda

import (
	"errors"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// Measure times a card, for long enough that cuBLAS meets the power limit. It
// makes a context in this process.
func Measure(env environ.Env, uuid string) (speeds device.Speeds, err error) {
	card := NewStock(env).card(uuid, false)
	h, err := card.host()
	if err != nil {
		return speeds, err
	}
	cuBLAS, err := h.cuBLAS()
	if err != nil {
		return speeds, err
	}
	context, err := card.context()
	if err != nil {
		return speeds, err
	}
	defer func() { err = errors.Join(err, context.Close()) }()

	m := meter{context: context, speeds: device.Speeds{Name: context.GPU().Name}}
	file := module{file: "limits.cu", kernels: named{"scatterValues": &m.scatter, "readAll": &m.read}}
	if err = card.load(h.compiler.variantFor(context.GPU().Arch, 0, dtype.BFloat16), file); err == nil {
		err = context.Do(func() error { return m.run(cuBLAS) })
	}
	return m.speeds, err
}

type meter struct {
	context       *nvidia.Context
	scatter, read *nvidia.Kernel
	speeds        device.Speeds
}

func (m *meter) run(cuBLAS *nvidia.CuBLAS) error {
	const bytes, threads, side = 4 << 30, 256, 8192
	stream, err := m.context.Stream()
	if err != nil {
		return err
	}
	at, err := m.context.Alloc(bytes + nvidia.WorkspaceBytes)
	if err != nil {
		return err
	}
	multiplier, err := cuBLAS.Multiplier()
	if err != nil {
		return err
	}
	multiplier.SetWorkspace(at.Plus(bytes))
	// perSecond repeats work to warm up, and then for as long again to time it.
	perSecond := func(period time.Duration, work func()) (rate float64) {
		for range 2 {
			start, count := time.Now(), 0
			for ; stream.Wait() == nil && time.Since(start) < period; count += 20 {
				for range 20 {
					work()
				}
			}
			rate = float64(count) / time.Since(start).Seconds()
		}
		return rate
	}
	stream.Launch(m.scatter, nvidia.Grid{X: 4096, Threads: threads}, at, bytes/narrowBytes)
	m.speeds.BytesPerSecond = bytes * perSecond(200*time.Millisecond, func() {
		stream.Launch(m.read, nvidia.Grid{X: bytes / 64 / threads, Threads: threads}, at)
	})
	m.speeds.FLOPS = 2 * side * side * side * perSecond(time.Second, func() {
		multiplier.Multiply(stream, nvidia.Product{
			X: at, Weight: at.Plus(bytes / 4), Out: at.Plus(bytes / 2), Rows: side, N: side, K: side, Type: dtype.BFloat16, OutType: dtype.BFloat16,
		})
	})
	return errors.Join(stream.Err(), multiplier.Close())
}
