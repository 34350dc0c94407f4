package cuda

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// The layout package counts cuBLAS's workspace. This compiles only if it has the size right.
var _ [layout.CuBLASBytes]struct{} = [nvidia.WorkspaceBytes]struct{}{}

// startCuBLAS gives the card its multiplier and runs a first product, which takes a tenth of a second unless the stock was warmed.
func (c *card) startCuBLAS() (err error) {
	c.stock.warming.Wait()
	if c.multiplier, err = c.stock.multiplier(); err != nil {
		return err
	}
	c.multiplier.SetWorkspace(c.scratch[layout.Library].At)
	return c.context.Do(func() error {
		return firstProducts(c.context, c.multiplier, c.scratch[layout.WarmUp].At, c.group.config.Plan.DType)
	})
}

// firstProducts has cuBLAS load what it needs for each dtype. There is room at the address for two square matrices.
func firstProducts(context *nvidia.Context, m *nvidia.Multiplier, at nvidia.Address, types ...dtype.Type) error {
	stream, err := context.Stream()
	if err != nil {
		return err
	}
	const side = layout.WarmUpSide
	for _, t := range types {
		m.Multiply(stream, nvidia.Product{Out: at.Plus(side * side * narrowBytes), X: at, Weight: at, Rows: side, N: side, K: side, Type: t, OutType: t})
	}
	return stream.Wait()
}

// multiply has cuBLAS make a product with these weights.
func (c *card) multiply(p nvidia.Product, weight *matrix) {
	c.skinnyInput = 0
	p.Weight, p.N, p.K, p.Type = weight.at, weight.rows, weight.stride, c.group.config.Plan.DType
	if c.allReducer != nil {
		// cuBLAS may load a kernel for any product that is new to it.
		sizes := p
		sizes.Out, sizes.X, sizes.Weight = 0, 0, 0
		switch known := c.products[sizes]; {
		case known && c.rehearsing:
			return
		case !known && c.context.Sealed():
			c.stream.Fail(fmt.Errorf("a product of [%d, %d] by [%d, %d] wasn't rehearsed, and could deadlock several cards", p.Rows, p.K, p.N, p.K))
		}
		c.products[sizes] = true
	}
	c.multiplier.Multiply(c.stream, p)
}

// productRows rounds a count up to one of a few. cuBLAS stalls the card to load a kernel for each
// new size, and cards that sum together must rehearse each. Few rows take as long as reading
// the weights does, and many are computed in tiles, so the rounding costs little.
func (c *card) productRows(rows int) int {
	if rows > maxReplayedRows && c.allReducer == nil {
		return rows
	}
	return min(powerOfTwo(rows), roundUp(rows, 64))
}
