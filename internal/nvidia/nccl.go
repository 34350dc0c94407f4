package nvidia

import (
	"encoding/binary"
	"os"
	"runtime"
	"unsafe"

	"github.com/hotseat/hotseat/internal/dtype"
)

// NCCL is the library of that name.
type NCCL struct{ lib *library }

// OpenNCCL loads NCCL.
func OpenNCCL(library Library) (*NCCL, error) {
	if library.Path == "" {
		return nil, library.missing()
	}
	// By default NCCL connects each algorithm on its first use, and so allocates in the middle of a step.
	if _, set := os.LookupEnv("NCCL_RUNTIME_CONNECT"); !set {
		os.Setenv("NCCL_RUNTIME_CONNECT", "0")
	}
	lib, err := open(library.Path)
	if err != nil {
		return nil, err
	}
	lib.describeWith("ncclGetErrorString")
	return &NCCL{lib}, nil
}

// Invitation is what the members of a communicator find each other by.
type Invitation [128]byte

// Invite makes an invitation, and listens for those who hold it.
func (n *NCCL) Invite() (*Invitation, error) {
	id := new(Invitation)
	return id, n.lib.call("ncclGetUniqueId", uintptr(unsafe.Pointer(id)))
}

// Communicator is one card's end of a group of cards.
type Communicator struct {
	lib    *library
	handle uintptr
}

// Join joins the current context's card to a group. It returns when all have joined.
func (n *NCCL) Join(id *Invitation, member, members int) (*Communicator, error) {
	c := &Communicator{lib: n.lib}
	// C passes the invitation by value. On arm64 that means by address. On amd64
	// it goes on the stack, which is where arguments after the sixth go.
	if runtime.GOARCH != "amd64" {
		private := *id
		return c, n.lib.call("ncclCommInitRank", uintptr(unsafe.Pointer(&c.handle)), uintptr(members), uintptr(unsafe.Pointer(&private)), uintptr(member))
	}
	var pinner runtime.Pinner
	pinner.Pin(c)
	defer pinner.Unpin()
	args := []uintptr{uintptr(unsafe.Pointer(&c.handle)), uintptr(members), uintptr(member), 0, 0, 0}
	for at := 0; at < len(id); at += 8 {
		args = append(args, uintptr(binary.LittleEndian.Uint64(id[at:])))
	}
	return c, n.lib.call("ncclCommInitRank", args...)
}

// Sum queues the replacing of count values with their sums over the group.
func (c *Communicator) Sum(s *Stream, at Address, count int, t dtype.Type) {
	const sum = 0
	code := [...]uintptr{dtype.Float16: 6, dtype.Float32: 7, dtype.BFloat16: 9}
	s.call(c.lib, "ncclAllReduce", uintptr(at), uintptr(at), uintptr(count), code[t], sum, c.handle, s.handle)
}

// Region is a stretch of a card's memory.
type Region struct {
	At    Address
	Bytes int
}

// AllToAll queues the sending of send[i] to member i, and the receiving of receive[i] from it. Empty regions are left out.
func (c *Communicator) AllToAll(s *Stream, send, receive []Region) {
	const bytes = 1 // ncclUint8
	if s.call(c.lib, "ncclGroupStart"); s.err != nil {
		return
	}
	for peer := range send {
		if r := send[peer]; r.Bytes > 0 {
			s.call(c.lib, "ncclSend", uintptr(r.At), uintptr(r.Bytes), bytes, uintptr(peer), c.handle, s.handle)
		}
		if r := receive[peer]; r.Bytes > 0 {
			s.call(c.lib, "ncclRecv", uintptr(r.At), uintptr(r.Bytes), bytes, uintptr(peer), c.handle, s.handle)
		}
	}
	s.Fail(c.lib.call("ncclGroupEnd"))
}

// Err reports a failure of work that was queued, such as a broken connection. Such work never
// ends, so whoever waits for it should ask from time to time. Any goroutine may.
func (c *Communicator) Err() error {
	var code int32
	if err := c.lib.call("ncclCommGetAsyncError", c.handle, uintptr(unsafe.Pointer(&code))); err != nil || code == 0 {
		return err
	}
	return &callError{function: "NCCL", code: code, words: c.lib.describe(code)}
}

// Abort ends whatever the communicator is doing, and frees it. Graphs that
// recorded its work must be discarded first.
func (c *Communicator) Abort() error { return c.lib.call("ncclCommAbort", c.handle) }
