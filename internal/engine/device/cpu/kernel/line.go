package kernel

import (
	"encoding/binary"

	"github.com/hotseat/hotseat/internal/dtype"
)

// Whatever is multiplied by, weights, keys and values alike, is stored in
// lines. A line is one cache line: the factors of Lanes outputs for one float32
// input, or for two consecutive 16-bit ones. A strip is the lines that give
// the same outputs, in order of input.
const (
	Lanes     = 16
	LineBytes = 64
)

// Lines is how many lines a strip of this many inputs has.
func Lines(t dtype.Type, inputs int) int { return (inputs*t.Size() + 3) / 4 }

// Strip is a view of one strip.
type Strip struct {
	Type dtype.Type
	Data []byte // From its first line on.
	Step int    // Bytes from one line to the next.
}

// offset finds a value. A bfloat16 lies beside its fellow of the same lane,
// which is how VDPBF16PS takes them. A float16 lies among those of the same
// input, which is how they are widened.
func (s Strip) offset(lane, input int) int {
	switch s.Type {
	case dtype.BFloat16:
		return input>>1*s.Step + lane*4 + input&1*2
	case dtype.Float16:
		return input>>1*s.Step + input&1*(2*Lanes) + lane*2
	}
	return input*s.Step + lane*4
}

// Lane reads one lane's values for the first len(dst) inputs.
func (s Strip) Lane(dst []float32, lane int) {
	for input := range dst {
		dst[input] = s.Type.Get(s.Data[s.offset(lane, input):], 0)
	}
}

// SetLane writes one lane's values from an input on. It touches no other
// value's bytes, so that several goroutines can fill one strip.
func (s Strip) SetLane(lane, input int, values []byte) {
	if s.Type != dtype.Float32 && input&1 == 1 && len(values) > 0 {
		copy(s.Data[s.offset(lane, input):], values[:2])
		input, values = input+1, values[2:]
	}
	at, words := s.offset(lane, input), len(values)&^3
	if s.Type == dtype.Float16 {
		for i := 0; i < words; i, at = i+4, at+s.Step {
			word, line := binary.LittleEndian.Uint32(values[i:i+4]), s.Data[at:at+2*Lanes+2]
			binary.LittleEndian.PutUint16(line, uint16(word))
			binary.LittleEndian.PutUint16(line[2*Lanes:], uint16(word>>16))
		}
	} else {
		for i := 0; i < words; i, at = i+4, at+s.Step {
			*(*[4]byte)(s.Data[at : at+4]) = [4]byte(values[i : i+4])
		}
	}
	if words < len(values) {
		copy(s.Data[at:], values[words:])
	}
}

// Quad is how many lanes SetQuad writes.
const Quad = 4

// SetQuad is SetLane for several neighbouring lanes, whose values are stride
// bytes apart. It is most of the work of loading a model, and faster than a lane at a time.
func (s Strip) SetQuad(lane, input int, values []byte, stride, bytes int) {
	done := 0
	if s.Type == dtype.Float32 || s.Type == dtype.BFloat16 && input&1 == 0 {
		const low = 1<<32 - 1
		order, at := binary.LittleEndian, s.offset(lane, input)
		v0, v1, v2, v3 := values[:bytes], values[stride:][:bytes], values[2*stride:][:bytes], values[3*stride:][:bytes]
		for ; done+8 <= bytes; done, at = done+8, at+2*s.Step { // Two lines at a time.
			end := done + 8
			a, b, c, d := order.Uint64(v0[done:end]), order.Uint64(v1[done:end]), order.Uint64(v2[done:end]), order.Uint64(v3[done:end])
			first, second := (*[16]byte)(s.Data[at:at+16]), (*[16]byte)(s.Data[at+s.Step:at+s.Step+16])
			order.PutUint64(first[:8], a&low|b<<32)
			order.PutUint64(first[8:], c&low|d<<32)
			order.PutUint64(second[:8], a>>32|b&^low)
			order.PutUint64(second[8:], c>>32|d&^low)
		}
	}
	if s.Type == dtype.Float16 && input&1 == 0 {
		done = s.setFloat16Quad(lane, input, values, stride, bytes)
	}
	for i := range Quad {
		s.SetLane(lane+i, input+done/s.Type.Size(), values[i*stride:][done:bytes])
	}
}

// setFloat16Quad transposes squares of four lanes by four inputs, and gives how many bytes of each lane they took.
func (s Strip) setFloat16Quad(lane, input int, values []byte, stride, bytes int) (done int) {
	const low, even = 1<<32 - 1, 0x0000ffff0000ffff
	order, at := binary.LittleEndian, s.offset(lane, input)
	v0, v1, v2, v3 := values[:bytes], values[stride:][:bytes], values[2*stride:][:bytes], values[3*stride:][:bytes]
	put := func(line []byte, ac, bd uint64) {
		order.PutUint64(line[:8], ac&even|bd&even<<16)
		order.PutUint64(line[2*Lanes:], ac>>16&even|bd&^even)
	}
	for ; done+8 <= bytes; done, at = done+8, at+2*s.Step {
		end := done + 8
		a, b, c, d := order.Uint64(v0[done:end]), order.Uint64(v1[done:end]), order.Uint64(v2[done:end]), order.Uint64(v3[done:end])
		put(s.Data[at:at+2*Lanes+8], a&low|c<<32, b&low|d<<32)
		put(s.Data[at+s.Step:at+s.Step+2*Lanes+8], a>>32|c&^low, b>>32|d&^low)
	}
	return done
}

// SetInput writes one input's values for the first lanes.
func (s Strip) SetInput(input int, values []byte) {
	line := s.Data[s.offset(0, input):]
	if s.Type != dtype.BFloat16 {
		copy(line, values)
		return
	}
	for i := 0; i < len(values); i += 2 {
		*(*[2]byte)(line[2*i : 2*i+2]) = [2]byte(values[i : i+2])
	}
}

// word gives the 32 bits that a lane has in a line.
func (s Strip) word(lane, line int) uint32 {
	data := s.Data[line*s.Step:]
	if s.Type == dtype.Float16 {
		return uint32(binary.LittleEndian.Uint16(data[2*lane:])) | uint32(binary.LittleEndian.Uint16(data[2*(Lanes+lane):]))<<16
	}
	return binary.LittleEndian.Uint32(data[4*lane:])
}
