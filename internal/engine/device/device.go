// Package device is what the model needs from hardware: memory, a way to fill
// it, and a few coarse operations that leave each device room to fuse.
// A device never sees the model: each allocation and operation carries its own sizes.
package device

import (
	"context"
	"errors"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/progress"
)

// Config is what a device's Open is given.
type Config struct {
	Plan plan.Plan

	// Local is which of the plan's ranks this process drives. Peers reaches the
	// processes that drive the others, and is nil if there are none.
	Local plan.Span
	Peers Peers

	Logprobs LogprobsMode

	Eager  bool // Launch every operation by itself; replay nothing.
	Env    environ.Env
	Report progress.Func

	// Start may be silent for LoadTimeout, and a test of the ranks' link may take StepTimeout. Zero is a minute.
	LoadTimeout, StepTimeout time.Duration

	// Advanced, if not nil, hears that an uncollected step is still making progress.
	// A device whose steps may take minutes calls it often, from any goroutine.
	Advanced func()
}

// Peers joins the processes of a replica that spans machines.
type Peers interface {
	// Exchange sends mine to every process and returns each one's part, its own
	// included, in rank order. All call it the same number of times, one call at
	// a time. The parts are valid until the next call.
	Exchange(mine []byte) ([][]byte, error)
}

// Group is the ranks of one model in this process. They fail as one: after an
// error from Submit or Collect, only Close is of use.
//
// One goroutine allocates, uploads and starts, and then submits and collects. Uploaders
// may each have a goroutine of their own.
type Group interface {
	// Ranks gives the local ranks, in order. Elsewhere, a rank's number is its index here.
	Ranks() []Rank

	// Uploader gives a new way to fill matrices. There are at most MaxUploaders.
	Uploader() (Uploader, error)

	// Start finishes all that the device does once, and connects its ranks to each other.
	// A model that has started can answer. Nothing is allocated afterwards, and only adapters' slots are filled.
	Start(ctx context.Context) error

	// Submit starts a step and returns without waiting for it. At most two are
	// uncollected at once, and the batch stays unchanged until it is collected.
	//
	// The device calls forward for each rank, perhaps concurrently. It may
	// instead replay what an earlier call issued, so forward is the same
	// function every time and issues the same operations whatever the batch.
	Submit(batch *Batch, forward func(rank int, ops Ops)) error

	// Masks gives the room for a step's masks: a Mask for each masked output in turn.
	// The caller may write to it only when it may call ApplyMasks.
	Masks() []uint32

	// ApplyMasks lets the latest step sample, and returns without waiting for it. A step with
	// masked outputs runs up to its logits and then waits for this call, so its masks can depend on the
	// tokens of the step before. The call comes after that one's Collect, and before any other Submit or Collect.
	// Every mask allows at least one token, and the sample is one of those whatever the logits.
	ApplyMasks() error

	// Collect waits for the oldest uncollected step, and returns a Result for
	// each of its Outputs. They are valid until the next call. If ctx ends
	// first, the error names the ranks that haven't finished.
	Collect(ctx context.Context) ([]Result, error)

	// Resize gives the caches and the states the memory of one of the plan's Sizes, while no step is
	// uncollected. The blocks and states that both sizes have keep their contents, and new ones hold anything.
	// After an ErrNoMemory the group goes on at its old size. After any other error, only Close is of use.
	Resize(size int) error

	Close() error
}

// Vacater is a Group whose Close does slow work besides freeing the devices' memory.
type Vacater interface {
	// Vacate is Close for a process that is about to exit. It frees only what the plan counts beyond its Overhead.
	Vacate() error
}

// These are errors of Resize.
var (
	ErrNoMemory = errors.New("there is too little free memory")
	ErrBusy     = errors.New("the KV cache can't be resized while a step is uncollected")
)

// Rank is one rank's memory. Nothing but what Resize gives back is freed before the group closes. Asking
// for more than the plan's bytes of a Category is an error.
type Rank interface {
	// Matrix allocates weights. A quantized one is only multiplied by, and holds its weights once the group has started.
	Matrix(layout.Shape) (Matrix, error)

	// Adapt allocates a matrix's slots for LoRA adapters, which count as weights and start as zeros.
	Adapt(weight Matrix, l layout.LoRA) (Adapted, error)

	// Buffer allocates activations.
	Buffer(extent layout.Extent, cols int, precision layout.Precision) (Buffer, error)

	// Cache allocates the keys and values of a cache group's layers, for the plan's blocks of that group.
	Cache(layout.Cache) (Cache, error)

	// States allocates the plan's states of the Delta layers. They count as KV.
	States(layout.State) (States, error)

	// Rotary allocates a rotation. The device computes its angles at the start of each step.
	Rotary(layout.Rotary) (Rotary, error)

	// Predict gives the rank its part of a head that drafts. All ranks have one or none does.
	Predict(Predictor)

	// Allocated is how many bytes the rank has taken so far, the device's own scratch space included.
	Allocated(Category) int64
}

// Matrix is a handle to weights. Like the handles below, only the rank that made
// it can use it, and how it is stored is the device's own business.
type Matrix any

// Buffer is a handle to activations.
type Buffer any

// Cache is a handle to a cache group's keys and values.
type Cache any

// States is a handle to the states of the Delta layers.
type States any

// Rotary is a handle to a rotation.
type Rotary any

// Staging memory is at most MaxUploaders * 2 * StageBytes, whatever the model's size.
const (
	MaxUploaders = 16
	StageBytes   = 2 << 20
)

// Uploader moves weights from the host into matrices, on any of the ranks.
// Different uploaders may fill different parts of one matrix at once.
//
// One that has given a stage before Group.Start may stay open. It then fills adapters' slots
// while steps run, though never a slot that an uncollected step names, and allocates nothing.
type Uploader interface {
	// Stage gives StageBytes of memory to fill. Earlier stages are the device's again.
	Stage() ([]byte, error)

	// Put starts to copy a tile, which lies in the latest stage, to (row, col) of its plane in dst.
	// The caller leaves those bytes alone from then on.
	Put(dst Matrix, row, col int, tile Tile) error

	// Flush waits for the copies, so that every step that is submitted afterwards sees them.
	Flush() error

	// Close waits for the copies too.
	Close() error
}

// Tile is a rectangle of one of a matrix's planes: little-endian numbers, encoded as the matrix's format says.
// Of quantized values, its first column, Cols and Stride are multiples of arch.PackedRun.
type Tile struct {
	Index      int // Which of a stack's matrices it belongs to.
	Plane      arch.Plane
	Data       []byte
	Rows, Cols int
	Stride     int // In numbers, from one row to the next.
}

// Inspector is a Rank that lets the conformance suite into its buffers, while
// no step is uncollected. values is the buffer's first rows, without padding.
type Inspector interface {
	// Write rounds values to the buffer's precision.
	Write(dst Buffer, values []float32) error
	Read(values []float32, src Buffer) error
}
