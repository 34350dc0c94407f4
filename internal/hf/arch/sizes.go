package arch

// checkSizes refuses sizes that are each within their limit, but don't fit together.
func (k *keys) checkSizes(c *Config) {
	experts := 0
	for i := range c.Layers {
		for _, b := range c.Layers[i].Blocks() {
			switch {
			case b.Attention != nil:
				k.checkHeads(b.Attention.Heads, "attention heads", b.Attention.KVHeads, "key-value heads", b.Attention.HeadDim)
			case b.Delta != nil:
				d := b.Delta
				k.checkHeads(d.ValueHeads, "linear value heads", d.KeyHeads, "linear key heads", max(d.KeyDim, d.ValueDim))
			case b.Experts != nil:
				experts += b.Experts.Count
			}
		}
	}
	if experts > maxAllExperts {
		k.fail("the layers have %d experts in all: the limit is %d", experts, maxAllExperts)
	}
	if *k.err != nil {
		return // The tensors' axes need heads that fit.
	}
	parameters := 0.0
	for _, t := range c.Tensors() {
		parameters += float64(max(t.Stack.Len(), 1)) * float64(t.Rows.Len()) * float64(t.Cols.Len())
	}
	if parameters > maxParameters {
		k.fail("the model has %.3g parameters: the limit is %.3g", parameters, float64(maxParameters))
	}
}

// checkHeads checks a number of heads against the number that they share.
func (k *keys) checkHeads(heads int, kind string, shared int, sharedKind string, size int) {
	if heads%shared != 0 {
		k.fail("the %d %s are not a multiple of the %d %s", heads, kind, shared, sharedKind)
	}
	if heads*size > maxSize {
		k.fail("%d heads of size %d are more than the limit of %d values", heads, size, maxSize)
	}
}
