package nvidia

import (
	"fmt"
	"math"
	"unsafe"
)

// Stream is a queue of work on a card, for one goroutine at a time. After its
// first failure it queues nothing more, and Err says why, so that a caller can
// issue many things and check once.
type Stream struct {
	context *Context
	lib     *library
	handle  uintptr
	err     error

	// Overlap lets each kernel start before the one ahead has ended. That needs
	// Hopper, and kernels that wait for their inputs themselves.
	Overlap bool

	// What a launch points the driver to. Here it needs no allocation.
	config    launchConfig
	attribute launchAttribute
	values    [24]uint64
	pointers  [24]unsafe.Pointer
}

// The driver's CUlaunchConfig and CUlaunchAttribute.
type (
	launchConfig struct {
		grid, block    [3]uint32
		sharedBytes    uint32
		stream         uintptr
		attributes     *launchAttribute
		attributeCount uint32
	}
	launchAttribute struct {
		id    uint64
		value [8]uint64
	}
)

// Stream makes a stream that waits for no other.
func (c *Context) Stream() (*Stream, error) {
	const nonBlocking, programmaticSerialization = 1, 6
	s := &Stream{context: c, lib: c.lib, attribute: launchAttribute{id: programmaticSerialization, value: [8]uint64{1}}}
	err := c.create("cuStreamCreate", uintptr(unsafe.Pointer(&s.handle)), nonBlocking)
	return s, c.own(s.handle, "cuStreamDestroy_v2", err)
}

// Err gives the first failure.
func (s *Stream) Err() error { return s.err }

// Fail makes err the stream's failure, unless it is nil or there has been one.
func (s *Stream) Fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

//go:uintptrescapes
func (s *Stream) call(lib *library, name string, args ...uintptr) {
	if s.err == nil {
		s.err = lib.call(name, args...)
	}
}

// Grid is the shape of a launch: X by Y blocks of Threads.
type Grid struct{ X, Y, Threads int }

// Launch queues a kernel. Its arguments are ints, bools, float32s, Addresses, *Tiles, and structs as bytes.
func (s *Stream) Launch(k *Kernel, grid Grid, args ...any) {
	if s.err != nil || grid.X == 0 {
		return
	}
	for i, arg := range args {
		switch arg := arg.(type) {
		case *Tiles:
			s.pointers[i] = unsafe.Pointer(arg)
		case []byte:
			s.pointers[i] = unsafe.Pointer(&arg[0])
		default:
			s.values[i], s.pointers[i] = bitsOf(arg), unsafe.Pointer(&s.values[i])
		}
	}
	s.config = launchConfig{
		grid:        [3]uint32{uint32(grid.X), uint32(max(grid.Y, 1)), 1},
		block:       [3]uint32{uint32(grid.Threads), 1, 1},
		sharedBytes: uint32(k.sharedBytes),
		stream:      s.handle,
	}
	if s.Overlap {
		s.config.attributes, s.config.attributeCount = &s.attribute, 1
	}
	s.call(s.lib, "cuLaunchKernelEx", uintptr(unsafe.Pointer(&s.config)), k.handle, uintptr(unsafe.Pointer(&s.pointers)), 0)
	if s.err != nil {
		s.err = fmt.Errorf("kernel %s: %w", k.name, s.err)
	}
}

// bitsOf widens an argument. The driver reads as many of its low bytes as the kernel declares.
func bitsOf(arg any) uint64 {
	switch arg := arg.(type) {
	case int:
		return uint64(arg)
	case Address:
		return uint64(arg)
	case float32:
		return uint64(math.Float32bits(arg))
	case bool:
		if arg {
			return 1
		}
		return 0
	}
	panic("nvidia: a kernel's argument has an unsupported type")
}

// Tiles is the driver's CUtensorMap. Go's allocator aligns it to its size, as the driver needs.
type Tiles [16]uint64

// Tiles describes a dense matrix of 16-bit values to Hopper's copy engine, which
// will fetch it in swizzled boxes of 64 columns. Rows past its end read as zeros.
func (s *Stream) Tiles(at Address, rows, cols, boxRows int) *Tiles {
	const uint16s, noInterleave, swizzle128, promote256, fillZeros = 1, 0, 3, 3, 0
	tiles, sizes, pitch, box, steps := new(Tiles), [2]int{cols, rows}, 2*cols, [2]uint32{64, uint32(boxRows)}, [2]uint32{1, 1}
	s.call(s.lib, "cuTensorMapEncodeTiled", uintptr(unsafe.Pointer(tiles)), uint16s, 2, uintptr(at), uintptr(unsafe.Pointer(&sizes)),
		uintptr(unsafe.Pointer(&pitch)), uintptr(unsafe.Pointer(&box)), uintptr(unsafe.Pointer(&steps)), noInterleave, swizzle128, promote256, fillZeros)
	return tiles
}

// Zero queues the clearing of memory.
func (s *Stream) Zero(at Address, bytes int) {
	s.call(s.lib, "cuMemsetD8Async", uintptr(at), 0, uintptr(bytes), s.handle)
}

// Copy queues a copy. Host memory must be pinned.
func (s *Stream) Copy(to, from Address, bytes int) {
	s.call(s.lib, "cuMemcpyAsync", uintptr(to), uintptr(from), uintptr(bytes), s.handle)
}

// Write copies from ordinary memory, and waits.
func (s *Stream) Write(to Address, data []byte) {
	s.call(s.lib, "cuMemcpyHtoDAsync_v2", uintptr(to), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), s.handle)
	_ = s.Wait()
}

// Read copies to ordinary memory, and waits.
func (s *Stream) Read(data []byte, from Address) {
	s.call(s.lib, "cuMemcpyDtoHAsync_v2", uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(from), uintptr(len(data)), s.handle)
	_ = s.Wait()
}

// CopyRows queues a copy of rows of width bytes, which are a pitch apart on each side.
func (s *Stream) CopyRows(to Address, toPitch int, from Address, fromPitch, width, rows int) {
	if rows == 1 || toPitch == width && fromPitch == width {
		s.Copy(to, from, width*rows)
		return
	}
	const unified = 4
	type side struct { // Half of the driver's CUDA_MEMCPY2D.
		_, _    uintptr
		kind    uint32
		_       uintptr
		address Address
		_       uintptr
		pitch   int
	}
	copy2D := struct {
		from, to    side
		width, rows int
	}{side{kind: unified, address: from, pitch: fromPitch}, side{kind: unified, address: to, pitch: toPitch}, width, rows}
	s.call(s.lib, "cuMemcpy2DAsync_v2", uintptr(unsafe.Pointer(&copy2D)), s.handle)
}

// Wait waits for all that is queued, and gives the first failure.
func (s *Stream) Wait() error {
	s.call(s.lib, "cuStreamSynchronize", s.handle)
	return s.err
}

// Event marks a point in a stream.
type Event struct {
	lib    *library
	handle uintptr
}

// Event makes an event. A thread that waits for it sleeps, or else spins.
func (c *Context) Event(sleep bool) (*Event, error) {
	const blockingSync, disableTiming = 1, 2
	flags := uintptr(disableTiming)
	if sleep {
		flags |= blockingSync
	}
	e := &Event{lib: c.lib}
	err := c.create("cuEventCreate", uintptr(unsafe.Pointer(&e.handle)), flags)
	return e, c.own(e.handle, "cuEventDestroy_v2", err)
}

// Mark moves an event to the end of what is queued.
func (s *Stream) Mark(e *Event) { s.call(s.lib, "cuEventRecord", e.handle, s.handle) }

// After holds back what is queued next until the work ahead of an event's latest mark is done.
func (s *Stream) After(e *Event) { s.call(s.lib, "cuStreamWaitEvent", s.handle, e.handle, 0) }

// Wait waits for the work ahead of the latest mark.
func (e *Event) Wait() error { return e.lib.call("cuEventSynchronize", e.handle) }

// Graph is recorded work.
type Graph uintptr

// Capture records what issue queues, in place of running it.
func (s *Stream) Capture(issue func()) (replay Graph) {
	const relaxed = 2 // Other threads go on using the driver meanwhile.
	if s.call(s.lib, "cuStreamBeginCapture_v2", s.handle, relaxed); s.err != nil {
		return 0
	}
	issue()
	var recording uintptr
	s.Fail(s.lib.call("cuStreamEndCapture", s.handle, uintptr(unsafe.Pointer(&recording))))
	if s.err == nil {
		s.err = s.context.create("cuGraphInstantiateWithFlags", uintptr(unsafe.Pointer(&replay)), recording, 0)
	}
	s.call(s.lib, "cuGraphUpload", uintptr(replay), s.handle) // Otherwise its first launch would allocate.
	s.call(s.lib, "cuGraphDestroy", recording)
	return replay
}

// Replay queues a graph.
func (s *Stream) Replay(g Graph) { s.call(s.lib, "cuGraphLaunch", uintptr(g), s.handle) }

// Discard frees a graph.
func (s *Stream) Discard(g Graph) { s.call(s.lib, "cuGraphExecDestroy", uintptr(g)) }
