package cuda

import (
	"math/bits"

	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// The layout package counts cuBLAS's workspace. This compiles only if it has the size right.
var _ [layout.CuBLASBytes]struct{} = [nvidia.WorkspaceBytes]struct{}{}

// startCuBLAS makes the card's multiplier and runs a first product, which takes a tenth of a second.
func (c *card) startCuBLAS(cuBLAS func() (*nvidia.CuBLAS, error)) (m *nvidia.Multiplier, err error) {
	library, err := cuBLAS()
	if err != nil {
		return nil, err
	}
	err = c.context.Do(func() error {
		stream, err := c.context.Stream()
		if err != nil {
			return err
		}
		if m, err = library.Multiplier(c.scratch[layout.Library].at); err != nil {
			return err
		}
		const side = layout.WarmUpSide
		t, at := c.group.config.Plan.DType, c.scratch[layout.WarmUp].at
		m.Multiply(stream, nvidia.Product{Out: at.Plus(side * side * narrowBytes), X: at, Weight: at, Rows: side, N: side, K: side, Type: t, OutType: t})
		return stream.Wait()
	})
	return m, err
}

// multiply has cuBLAS make a product with these weights.
func (c *card) multiply(p nvidia.Product, weight *matrix) {
	multiplier, err := c.multiplier()
	if err != nil {
		c.stream.Fail(err)
		return
	}
	p.Weight, p.N, p.K, p.Type = weight.at, weight.rows, weight.stride, c.group.config.Plan.DType
	multiplier.Multiply(c.stream, p)
}

// usualRows rounds a small count up to one of a few. Reading the weights takes the
// same time either way, and cuBLAS stalls the card to load a kernel for each new size.
func usualRows(rows int) int {
	if rows > maxReplayedRows {
		return rows
	}
	return min(1<<bits.Len(uint(rows-1)), roundUp(rows, 64))
}
