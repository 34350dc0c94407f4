package main

import (
	"math"
	"slices"
)

// walk goes through a vector kernel's slices together, stripLanes values at a
// time, for as long as x lasts.
type walk struct {
	machine
	slices    []string // Each one's pointer is in the integer of its index.
	halfWidth bool     // The slice named out has 16-bit values.
	lane      int      // The first of those that the body is being written for.
}

func (k vectorKernel) generate(m machine) { k.body(&walk{machine: m}) }

// each writes the loop, over x and the other slices that body names.
func (w *walk) each(body func(), others ...string) {
	const left = integerCount - 1
	w.slices = append([]string{"x"}, others...)
	for i, name := range w.slices {
		w.loadArgument(integer(i), name+"_base")
	}
	w.loadArgument(left, "x_len")
	w.repeat(left, stripLanes, func() {
		for w.lane = 0; w.lane < stripLanes; w.lane += w.lanes() {
			body()
		}
		for i, name := range w.slices {
			w.addConstant(integer(i), stripLanes*w.valueBytes(name))
		}
	})
}

// reduce returns op over all the terms. A value's lane depends only on its
// index modulo stripLanes, which the caller can keep the same from call to call.
func (w *walk) reduce(op operation, start float64, term func() *vector, others ...string) {
	var totals []*vector
	for range stripLanes / w.lanes() {
		totals = append(totals, w.number(start))
	}
	w.each(func() { w.apply(op, totals[w.lane/w.lanes()], term()) }, others...)
	for _, total := range totals[1:] {
		w.apply(op, totals[0], total)
	}
	w.result(op, totals[0])
}

// narrow converts x to the 16-bit values of out.
func (w *walk) narrow(store func(address, *vector)) {
	w.halfWidth = true
	w.each(func() { store(w.at("out"), w.get("x")) }, "out")
}

func (w *walk) valueBytes(slice string) int {
	if w.halfWidth && slice == "out" {
		return 2
	}
	return 4
}

func (w *walk) at(slice string) address {
	return address{integer(slices.Index(w.slices, slice)), w.lane * w.valueBytes(slice)}
}

func (w *walk) get(slice string) *vector { return w.load(w.at(slice)) }

func (w *walk) put(slice string, v *vector) { w.store(w.at(slice), v) }

func (w *walk) number(x float64) *vector { return w.constant(math.Float32bits(float32(x))) }

// with is apply for use in an expression: it gives dst.
func (w *walk) with(op operation, dst, v *vector) *vector {
	w.apply(op, dst, v)
	return dst
}
