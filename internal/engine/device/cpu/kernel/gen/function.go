package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"go/ast"
	"go/parser"
	"slices"
	"strings"
)

// function is an assembly function being written. Its vectors get their
// registers at the end, when it is known how long each is needed.
type function struct {
	name, signature string
	offsets         map[string]int // Of the arguments and the result, in the frame.
	frameBytes      int
	constants       *pool

	lines   []func() string
	vectors []*vector // In order of first use.
	labels  int
}

// vector is a value in a vector register.
type vector struct {
	first, last int // The lines between which it is live.
	register    int
}

func newFunction(name, signature string, constants *pool) *function {
	f := &function{name: name, signature: signature, offsets: map[string]int{}, constants: constants}
	parsed, err := parser.ParseExpr("func" + signature)
	if err != nil {
		panic(err)
	}
	place := func(name string, bytes, alignment int) {
		f.offsets[name] = (f.frameBytes + alignment - 1) / alignment * alignment
		f.frameBytes = f.offsets[name] + bytes
	}
	for _, field := range parsed.(*ast.FuncType).Params.List {
		for _, name := range field.Names {
			switch field.Type.(type) {
			case *ast.ArrayType:
				place(name.Name+"_base", 8, 8)
				place(name.Name+"_len", 16, 8)
			case *ast.StarExpr:
				place(name.Name, 8, 8)
			default:
				place(name.Name, 4, 4)
			}
		}
	}
	if parsed.(*ast.FuncType).Results != nil {
		place("ret", 4, 8)
	}
	return f
}

// frame gives the operand for an argument, or for "ret".
func (f *function) frame(name string) string {
	offset, ok := f.offsets[name]
	if !ok {
		panic(f.name + " has no argument " + name)
	}
	return fmt.Sprintf("%s+%d(FP)", name, offset)
}

// emit adds an instruction. Each vector among its operands prints as its register's number.
func (f *function) emit(format string, operands ...any) {
	for _, operand := range operands {
		if v, ok := operand.(*vector); ok {
			if !slices.Contains(f.vectors, v) {
				v.first, f.vectors = len(f.lines), append(f.vectors, v)
			}
			v.last = len(f.lines)
		}
	}
	f.lines = append(f.lines, func() string { return "\t" + fmt.Sprintf(format, operands...) })
}

func (v *vector) String() string { return fmt.Sprint(v.register) }

// late is an operand that can't be written until the registers are known.
type late func() string

func (l late) String() string { return l() }

// loop wraps body, which jumps back by itself, in two labels. What it uses from
// before stays live to the end, for the next time round.
func (f *function) loop(enter func(done string), body func(again string)) {
	f.labels++
	again, done := fmt.Sprint("loop", f.labels), fmt.Sprint("done", f.labels)
	enter(done)
	start := len(f.lines)
	f.lines = append(f.lines, func() string { return again + ":" })
	body(again)
	for _, v := range f.vectors {
		if v.first < start && v.last > start {
			v.last = len(f.lines)
		}
	}
	f.lines = append(f.lines, func() string { return done + ":" })
}

func (f *function) assemble(registers int) string {
	holders := make([]*vector, registers)
	for _, v := range f.vectors {
		v.register = slices.IndexFunc(holders, func(holder *vector) bool { return holder == nil || holder.last < v.first })
		if v.register < 0 {
			panic(f.name + " runs out of vector registers")
		}
		holders[v.register] = v
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\n// func %s%s\nTEXT ·%[1]s(SB), NOSPLIT, $0-%[3]d\n", f.name, f.signature, f.frameBytes)
	for _, line := range f.lines {
		text.WriteString(line() + "\n")
	}
	return text.String()
}

// pool is a file's constants. Each fills 16 bytes, so that NEON can load it as it is.
type pool [][16]byte

func (p *pool) offset(entry [16]byte) int {
	if !slices.Contains(*p, entry) {
		*p = append(*p, entry)
	}
	return 16 * slices.Index(*p, entry)
}

// repeated is the entry that has the same bits in every lane.
func repeated(bits uint32) [16]byte {
	return [16]byte(bytes.Repeat(binary.LittleEndian.AppendUint32(nil, bits), 4))
}

func (p pool) assemble() string {
	if len(p) == 0 {
		return ""
	}
	var text strings.Builder
	for i := range 2 * len(p) {
		fmt.Fprintf(&text, "\nDATA constants<>+%d(SB)/8, $0x%016x", 8*i, binary.LittleEndian.Uint64(p[i/2][i%2*8:]))
	}
	fmt.Fprintf(&text, "\nGLOBL constants<>(SB), RODATA|NOPTR, $%d\n", 16*len(p))
	return text.String()
}
