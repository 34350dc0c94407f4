package main

import "math"

// A quantized tile has one run, and its lines are at fixed steps. So it has other uses for these registers.
const (
	scalesAt  = run
	zerosAt   = runsLeft
	outStride = step
	count     = firstLine + 1 // Of a group's lines. Between groups, it is free.
)

const (
	lineBytes = 4 * stripLanes

	// mostQuantizedRows keeps the code small. More rows would save little of the decoding.
	mostQuantizedRows = 8
)

// fits reports whether a sweep of so many strips and rows has registers enough.
func (c codec) fits(m machine, strips, rows int) bool {
	perColumn, others := rows+1, 2 // Sums and factors; an input and a mask.
	if c.int16s {
		perColumn, others = rows*m.int16Sums()+1, others+1
	} else if c.zeros {
		perColumn++
	}
	if c.values == e2m1 {
		others++
	}
	return rows <= mostQuantizedRows && strips*stripLanes/m.lanes()*perColumn+others <= m.registers()
}

// quantizedSweep is a tile that computes the outputs of both of a panel's strips, or of its first. Only
// one group's sums are in registers. A column is one vector's worth of outputs, and sums are [rows][columns].
type quantizedSweep struct {
	machine
	codec
	strips, rows int
}

// panelField gives the offset of a field of kernel.panel in a Product.
func panelField(name string) string { return "(Product_panel+panel_" + name + ")" }

func (s quantizedSweep) write() {
	s.loadArgument(p, "p")
	s.loadField(outStride, p, "Product_OutStride")
	s.add(outStride, outStride)
	s.add(outStride, outStride) // Now in bytes.
	s.loadField(count, p, panelField("bias"))
	bias := s.columns(count, 4, machine.load)
	s.eachOutput(func(int) {}, func(out address, _, column int) { s.store(out, bias[column]) })

	s.loadArgument(count, "x_base")
	s.loadField(rowStride, p, "Product_XStride")
	s.startRows(count, rowStride, s.rows)
	s.eachGroup(func() {
		if s.int16s {
			s.addGroup(s.sumInt16s())
		} else {
			s.addGroup(s.sumFloats())
		}
	})
}

// widenE4M3 writes the kernel that decodes and scales a panel, as the lines of a float32 one.
func widenE4M3(m machine) {
	const out = outStride
	s := quantizedSweep{m, codec{e4m3, float32Scales, false}, strips, 0}
	s.loadArgument(p, "p")
	s.loadArgument(out, "out_base")
	s.eachGroup(func() {
		scales := s.loadScales()
		s.eachInput(func(factors []*vector) {
			for column, factor := range factors {
				s.apply(multiply, factor, scales[column])
				s.store(address{out, 4 * column * s.lanes()}, factor)
			}
			s.addConstant(out, strips*lineBytes)
		}, nil)
	})
}

// eachGroup writes the loop over groups, whose body calls eachInput.
func (s quantizedSweep) eachGroup(body func()) {
	s.loadField(ahead, p, "Product_ahead")
	s.loadField(drift, p, "Product_drift")
	s.loadField(scalesAt, p, panelField("scales"))
	s.loadField(zerosAt, p, panelField("zeros"))
	s.loadField(firstLine, p, panelField("values"))
	s.loadField(linesLeft, p, "Product_Lines")
	s.repeat(linesLeft, 0, func() {
		body()
		s.advancePlane(scalesAt, "scaleStep")
		if s.zeros {
			s.advancePlane(zerosAt, "zeroStep")
		}
	})
}

func (s quantizedSweep) advancePlane(pointer integer, step string) {
	s.prefetch(pointer, ahead)
	s.loadField(count, p, panelField(step))
	s.add(pointer, count)
}

// sumFloats sums a group's products with float32 inputs. It takes the zero point from each value.
func (s quantizedSweep) sumFloats() [][]*vector {
	var zeros []*vector
	if s.zeros {
		zeros = s.columns(zerosAt, 1, widenZeros)
	}
	sums := s.newSums(1)
	s.eachInput(func(factors []*vector) {
		for column, zero := range zeros {
			s.apply(subtract, factors[column], zero)
		}
	}, func(row, column int, factor, x *vector) { s.multiplyAdd(sums[row][column], factor, x) })
	return sums
}

// sumInt16s sums a group's products with int16 inputs. It takes the zero point
// from that sum, times the sum of the inputs, whose negative follows them.
func (s quantizedSweep) sumInt16s() [][]*vector {
	n := s.int16Sums()
	parts, sums := s.newSums(n), make([][]*vector, s.rows)
	s.eachInput(func([]*vector) {}, func(row, column int, factor, x *vector) { s.dotInt16(parts[row][column*n:][:n], factor, x) })
	for row := range sums {
		for i := 0; i < len(parts[row]); i += n {
			sum := s.totalInt16(parts[row][i:][:n])
			s.toFloat(sum)
			sums[row] = append(sums[row], sum)
		}
	}
	if s.zeros {
		zeros := s.columns(zerosAt, 1, widenZeros)
		for row := range sums {
			minusSum := s.input(row, 0)
			for column, zero := range zeros {
				s.multiplyAdd(sums[row][column], zero, minusSum)
			}
		}
		s.advanceRows(4)
	}
	return sums
}

// newSums gives n zeros for each column of each row.
func (s quantizedSweep) newSums(n int) [][]*vector {
	sums := make([][]*vector, s.rows)
	for row := range sums {
		for range n * s.strips * stripLanes / s.lanes() {
			sums[row] = append(sums[row], s.zero())
		}
	}
	return sums
}

// eachInput writes the loop over a group's lines.
func (s quantizedSweep) eachInput(adjust func(factors []*vector), multiply func(row, column int, factor, x *vector)) {
	decode := s.decoder(s.machine)
	s.loadField(count, p, panelField("groupLines"))
	s.take(count, linesLeft)
	s.repeat(count, 1, func() {
		for input := range s.inputs() {
			var factors []*vector
			for i := range s.strips {
				factors = append(factors, decode(address{firstLine, i * lineBytes}, input)...)
			}
			adjust(factors)
			for row := range s.rows {
				x := s.input(row, 4*input)
				for column, factor := range factors {
					multiply(row, column, factor, x)
				}
			}
		}
		for range s.strips {
			s.prefetch(firstLine, ahead)
			s.addConstant(firstLine, strips*lineBytes/s.strips)
		}
		s.add(ahead, drift)
		s.advanceRows(4 * s.inputs())
	})
}

// loadScales gives what each column's decoded values in this group must be multiplied by.
func (s quantizedSweep) loadScales() []*vector {
	scales := s.columns(scalesAt, s.size, s.widen)
	s.loadField(count, p, panelField("rowScales"))
	for column, scale := range scales {
		s.apply(multiply, scale, s.load(address{count, 4 * column * s.lanes()}))
		if unit := s.unit(); unit != 1 {
			s.apply(multiply, scale, s.constant(math.Float32bits(unit)))
		}
	}
	return scales
}

// addGroup scales a group's sums, and adds them to the output. int16 inputs have a scale too, which ends their group.
func (s quantizedSweep) addGroup(sums [][]*vector) {
	scales := s.loadScales()
	s.eachOutput(func(row int) {
		if s.int16s {
			scale := s.input(row, 0)
			for _, sum := range sums[row] {
				s.apply(multiply, sum, scale)
			}
		}
	}, func(out address, row, column int) {
		total := s.load(out)
		s.multiplyAdd(total, sums[row][column], scales[column])
		s.store(out, total)
	})
	if s.int16s {
		s.advanceRows(4)
	}
}

// columns loads a number of a size for each of the sweep's outputs.
func (s quantizedSweep) columns(pointer integer, size int, load func(machine, address) *vector) []*vector {
	return loadVectors(s.machine, address{pointer, 0}, s.strips*stripLanes, size, load)
}

func (s quantizedSweep) eachOutput(start func(row int), do func(out address, row, column int)) {
	s.loadArgument(count, "out_base")
	for row := range s.rows {
		start(row)
		for column := range s.strips * stripLanes / s.lanes() {
			do(address{count, 4 * column * s.lanes()}, row, column)
		}
		s.add(count, outStride)
	}
}
