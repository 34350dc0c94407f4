// Package kernel is the CPU device's arithmetic: one matrix product and a
// dozen operations on vectors, each in portable Go and in assembly for several
// instruction sets.
//
// A kernel's result for one row depends on nothing but that row, so batching
// never changes a bit.
package kernel

//go:generate go run -C gen . ..

import (
	"fmt"
	"strings"

	"github.com/hotseat/hotseat/internal/dtype"
)

// Set is the kernels of one instruction set.
type Set struct {
	Name string

	vectors
	products  map[dtype.Type]Multiplier
	quantized map[codec][]tile
	widenE4M3 func(p *Product, out []float32) // Nil in the portable set.
}

// Available lists the sets that this processor can run, fastest first. The
// last is the portable one.
func Available() []*Set { return append(native(), portable()) }

// Choose gives the named set, or the fastest if name is empty.
func Choose(name string) (*Set, error) {
	var names []string
	for _, set := range Available() {
		if name == "" || strings.EqualFold(name, set.Name) {
			return set, nil
		}
		names = append(names, set.Name)
	}
	return nil, fmt.Errorf("this processor has no instruction set %q: use one of %s", name, strings.Join(names, ", "))
}

// Multiplier gives the product for weights of one type.
func (s *Set) Multiplier(weights dtype.Type) Multiplier { return s.products[weights] }
