package checkpoint

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// maxOpcodes bounds a pickle's time and memory. A tensor takes about 35.
const maxOpcodes = 1 << 18

// The Python values that a checkpoint is made of, beside nil, int64, string,
// *storage and *view. They may form cycles, so nothing walks or prints them.
type (
	tuple  []any
	list   struct{ items []any }
	dict   struct{ items []any } // Keys and values in turn.
	global string                // A name on the allow-list.
	opaque struct{}              // A float, a bool or a huge integer: nothing here depends on one.
)

// unpickler reads the part of Python's pickle that torch.save writes. Where
// Python would import and call something, it consults the allow-list in torch.go.
type unpickler struct {
	in       *bufio.Reader
	consumed int64
	opcodes  int
	storages map[string]*storage

	stack []any
	marks []int
	memo  map[uint64]any
	err   error // The first fault. After one, reads and pops give zero values.
}

func newUnpickler(in io.Reader) *unpickler {
	return &unpickler{in: bufio.NewReaderSize(in, 64<<10), storages: map[string]*storage{}}
}

func (u *unpickler) fail(format string, args ...any) {
	if u.err == nil {
		u.err = fmt.Errorf(format, args...)
	}
}

// load reads the next pickle.
func (u *unpickler) load() any {
	u.stack, u.marks, u.memo = nil, nil, map[uint64]any{}
	for u.err == nil {
		if u.opcodes++; u.opcodes > maxOpcodes {
			u.fail("the pickle has more than the limit of %d opcodes", maxOpcodes)
		}
		switch op := byte(u.uint(1)); {
		case op == '.': // STOP
			return u.pop()
		case !u.literal(op) && !u.container(op) && !u.reference(op):
			u.fail("the pickle has the opcode %#02x at byte %d, which a file of weights doesn't need", op, u.consumed-1)
		}
	}
	return nil
}

func (u *unpickler) literal(op byte) bool {
	switch op {
	case 0x80: // PROTO
		u.uint(1)
	case 0x95: // FRAME
		u.uint(8)
	case 'N': // NONE
		u.push(nil)
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		u.push(opaque{})
	case 'G': // BINFLOAT
		u.uint(8)
		u.push(opaque{})
	case 'K': // BININT1
		u.push(int64(u.uint(1)))
	case 'M': // BININT2
		u.push(int64(u.uint(2)))
	case 'J': // BININT
		u.push(int64(int32(u.uint(4))))
	case 0x8a: // LONG1
		if n := u.uint(1); n > 8 {
			u.text(n)
			u.push(opaque{})
		} else {
			u.push(int64(u.uint(n)<<(64-8*n)) >> (64 - 8*n))
		}
	case 0x8c, 'U', 'C': // SHORT_BINUNICODE, SHORT_BINSTRING, SHORT_BINBYTES
		u.push(u.text(u.uint(1)))
	case 'X', 'T', 'B': // BINUNICODE, BINSTRING, BINBYTES
		u.push(u.text(u.uint(4)))
	default:
		return false
	}
	return true
}

func (u *unpickler) container(op byte) bool {
	switch op {
	case '(': // MARK
		u.marks = append(u.marks, len(u.stack))
	case ')': // EMPTY_TUPLE
		u.push(tuple{})
	case 0x85, 0x86, 0x87: // TUPLE1, TUPLE2, TUPLE3
		u.push(u.popN(int(op - 0x84)))
	case 't': // TUPLE
		u.push(u.popMarked())
	case ']': // EMPTY_LIST
		u.push(&list{})
	case '}': // EMPTY_DICT
		u.push(&dict{})
	case 'a': // APPEND
		u.extend(u.popN(1))
	case 's': // SETITEM
		u.extend(u.popN(2))
	case 'e', 'u': // APPENDS, SETITEMS
		u.extend(u.popMarked())
	default:
		return false
	}
	return true
}

func (u *unpickler) reference(op byte) bool {
	switch op {
	case 'q': // BINPUT
		u.memo[u.uint(1)] = u.top()
	case 'r': // LONG_BINPUT
		u.memo[u.uint(4)] = u.top()
	case 0x94: // MEMOIZE
		u.memo[uint64(len(u.memo))] = u.top()
	case 'h': // BINGET
		u.recall(u.uint(1))
	case 'j': // LONG_BINGET
		u.recall(u.uint(4))
	case 'c': // GLOBAL
		u.push(u.allow(u.line(), u.line()))
	case 0x93: // STACK_GLOBAL
		names := u.popN(2)
		u.push(u.allow(item[string](u, names, 0), item[string](u, names, 1)))
	case 'R': // REDUCE
		call := u.popN(2)
		u.push(u.call(item[global](u, call, 0), item[tuple](u, call, 1)))
	case 'b': // BUILD, by which a state dict gets its _metadata attribute.
		u.push(item[*dict](u, u.popN(2), 0))
	case 'Q': // BINPERSID
		u.push(u.storage(item[tuple](u, u.popN(1), 0)))
	default:
		return false
	}
	return true
}

func (u *unpickler) check(readErr error) {
	if errors.Is(readErr, io.EOF) {
		u.fail("the file is cut short, inside its pickle: download it again")
	} else if readErr != nil {
		u.fail("reading the pickle: %w", readErr)
	}
}

// text reads n bytes. Memory grows with the bytes that are there, not with the claim.
func (u *unpickler) text(n uint64) string {
	if u.consumed += int64(n); u.consumed > maxPickle {
		u.fail("the pickle claims more than the limit of %d bytes", maxPickle)
	}
	var text strings.Builder
	for u.err == nil && n > 0 {
		data, err := u.in.Peek(min(int(n), u.in.Size()))
		u.check(err)
		text.Write(data)
		_, _ = u.in.Discard(len(data)) // They are buffered.
		n -= uint64(len(data))
	}
	return text.String()
}

// uint reads a little-endian number of at most 8 bytes.
func (u *unpickler) uint(n uint64) uint64 {
	var data [8]byte
	copy(data[:], u.text(n))
	return binary.LittleEndian.Uint64(data[:])
}

func (u *unpickler) line() string {
	line, err := u.in.ReadSlice('\n')
	u.consumed += int64(len(line))
	u.check(err)
	return strings.TrimSuffix(string(line), "\n")
}

func (u *unpickler) push(value any) { u.stack = append(u.stack, value) }

func (u *unpickler) pop() any { return u.popN(1)[0] }

func (u *unpickler) top() any {
	value := u.pop()
	u.push(value)
	return value
}

func (u *unpickler) popN(n int) tuple {
	if n > len(u.stack) {
		u.malformed()
		return make(tuple, n)
	}
	rest := len(u.stack) - n
	values := slices.Clone(u.stack[rest:])
	u.stack = u.stack[:rest]
	return values
}

func (u *unpickler) popMarked() tuple {
	last := len(u.marks) - 1
	if last < 0 || u.marks[last] > len(u.stack) {
		u.malformed()
		return nil
	}
	n := len(u.stack) - u.marks[last]
	u.marks = u.marks[:last]
	return u.popN(n)
}

func (u *unpickler) recall(key uint64) {
	value, ok := u.memo[key]
	if !ok {
		u.malformed()
	}
	u.push(value)
}

func (u *unpickler) extend(items tuple) {
	if l, ok := u.top().(*list); ok {
		l.items = append(l.items, items...)
	} else if d, ok := u.top().(*dict); ok && u.err == nil && len(items)%2 == 0 {
		d.items = append(d.items, items...)
	} else {
		u.malformed()
	}
}

func (u *unpickler) malformed() { u.fail("the pickle is malformed before byte %d", u.consumed) }

// item gives values[i], which must be there and be a T.
func item[T any](u *unpickler, values []any, i int) (value T) {
	ok := i < len(values)
	if ok {
		value, ok = values[i].(T)
	}
	if !ok {
		u.malformed()
	}
	return value
}
