package cuda

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// poolKernels is the kernels that only a model with a pooling loads.
type poolKernels struct {
	addTokenTypes, sumChunks, divideSums, emit *nvidia.Kernel
}

func (k *poolKernels) modules(variant) []module {
	return []module{{"pool.cu", 0, named{"addTokenTypes": &k.addTokenTypes, "sumChunks": &k.sumChunks, "divideSums": &k.divideSums, "emit": &k.emit}}}
}

// pooledWidth is the length of the model's vectors, or 0 if it makes none.
func (c *card) pooledWidth() int { return c.ranks[0].Plan.Widths.Pooled }

// vectorsOffset is where a step's vectors begin in its mailbox, after the Results.
func (c *card) vectorsOffset() int {
	return roundUp(c.group.config.Plan.MaxOutputs*layout.ResultBytes, 256)
}

func (o *ops) AddTokenTypes(x device.Buffer, table device.Matrix) {
	o.flushSum()
	b := x.(*buffer)
	o.card.launch(o.card.pool.addTokenTypes, o.rowGrid(b, 8), b.at, addressOf(table), b.stride)
}

func (o *ops) Average(out, x device.Buffer) {
	o.flushSum()
	c, to, from := o.card, out.(*buffer), x.(*buffer)
	bytes := rules.BufferBytes(c.group.config.Plan.MaxSeqs, from.cols, layout.Wide)
	sums := c.scratchFor(layout.Sums, len(c.ranks)*bytes).Plus(o.onCard * bytes)
	c.launch(c.pool.sumChunks, o.rowGrid(from, 4), sums, from.at, from.stride)
	c.launch(c.pool.divideSums, o.rowGrid(to, 8), to.at, sums, to.stride)
}

// Emit leaves the work to the process's first rank, whose mailbox is the one that is read.
func (o *ops) Emit(x device.Buffer) {
	o.flushSum()
	c, from := o.card, x.(*buffer)
	if from.cols != c.pooledWidth() {
		c.stream.Fail(fmt.Errorf("a vector has %d values, and the plan's widths give it %d", from.cols, c.pooledWidth()))
	} else if o.index == 0 {
		c.launch(c.pool.emit, o.rowGrid(from, 4), c.vectorsOffset(), from.at, from.stride, from.cols)
	}
}
