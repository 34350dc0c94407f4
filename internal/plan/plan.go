// Package plan decides, by arithmetic alone, how a model is cut into ranks,
// where each runs and how many bytes it needs. Nothing is profiled, so a plan
// is exact, and it is known before any weights are read.
package plan

import (
	"path"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/layout"
)

// Kind is a kind of device.
type Kind string

// The kinds.
const (
	CPU  Kind = "cpu"
	CUDA Kind = "cuda"
)

// Device is something that a rank can run on: a card, the host, or a slice of either.
type Device struct {
	Name    string // As people see it, such as cuda:0. Unique in its pool.
	Kind    Kind
	Node    string // The machine, or "" for this one.
	Card    string // The UUID of the card that it is, or is a slice of. Empty for the host.
	Usable  int64  // The bytes that can be booked when it is empty.
	Slice   Slice  // Zero for a whole card or host.
	Apart   int64  // The least that a rank books on it if the model has others, where only that keeps two off one device.
	Suspect bool   // It may not be as free as it looks, so it is used only if the others won't do.
	Fixed   bool   `json:",omitempty"` // Its driver has no virtual memory, so a KV cache on it can't be resized.
	Holders []Holder

	// ForeignUse is the memory that programs without a booking use, for display. Their Holder
	// may have less, since plans count only what exceeds the unused parts of the bookings.
	ForeignUse int64
}

// Slice says which of the equal parts of a card or host a device is.
type Slice struct {
	Index, Count int
	Whole        int64 // The usable bytes of what was cut. The parts may not cover them all.
}

// isHost reports whether d is plain cpu, or NODE/cpu: the only device that takes several ranks.
func (d Device) isHost() bool { return d.Kind == CPU && path.Base(d.Name) == "cpu" }

// Free is the bytes that nobody has booked or is using.
func (d Device) Free() int64 {
	free := d.Usable
	for _, h := range d.Holders {
		if !h.Spare {
			free -= h.Bytes
		}
	}
	return max(free, 0)
}

// Unbooked is the bytes that a lease can still take. It exceeds Free by what
// foreign holders use, so that a display server doesn't forbid booking a whole card.
func (d Device) Unbooked() int64 {
	unbooked := d.Usable
	for _, h := range d.Holders {
		if !h.Foreign && !h.Spare {
			unbooked -= h.Bytes
		}
	}
	return max(unbooked, 0)
}

// ForeignApp is the App of the Holder of a machine's memory that is in use without a booking.
const ForeignApp = "programs other than hotseat"

// Holder is one booking on a device.
type Holder struct {
	ID    string // The replica's, which is the same on each of its devices.
	App   string
	PID   int
	Bytes int64

	// Foreign marks memory that is in use without a booking. It has no ID or PID.
	Foreign bool
	// Spare marks a process that has no model yet. It yields to any model, so its bytes count as free.
	Spare bool `json:",omitempty"`
}

// Plan is how one replica runs.
type Plan struct {
	DType        dtype.Type
	Quantization string `json:",omitempty"` // The quantized formats among the weights, only for showing.
	FP8Cache     bool   // The KV cache holds E4M3, not DType.
	MaxModelLen  int
	MaxSeqs      int    // Sequences in one step.
	MaxTokens    int    // Tokens in one step.
	MaxOutputs   int    // Rows of logits in one step; at least MaxSeqs.
	MaxGuesses   int    `json:",omitempty"` // Drafted tokens in one step, or 0 without speculation.
	MixedPrefill int    // Prompt tokens in a step that also decodes, or 0 for no limit but MaxTokens.
	ShortPrefill int    `json:",omitempty"` // The same, but only while few sequences decode and the prompts wouldn't fill a step.
	Caches       Caches // The same on every rank.
	States       int    `json:",omitempty"` // How many states of the Delta layers each rank has room for.
	Ranks        []Rank

	// Sizes is what a running replica's KV cache can be resized to, from nothing up to Caches and States.
	// Size is the index of the one that it starts with, and that Ranks count. See Resizable.
	Sizes []CacheSize `json:",omitempty"`
	Size  int         `json:",omitempty"`

	Slots layout.Slots `json:",omitzero"` // The room for LoRA adapters, which counts among each rank's weights.

	Cramped      bool     // Other holders left it a smaller KV cache than empty devices would.
	SmallerBatch bool     `json:"-"` // They left it a smaller batch too.
	Notes        []string // The choices made for the user, a sentence each.
}

// Batch is the most that one step holds.
func (p Plan) Batch() layout.Batch {
	return layout.Batch{Seqs: p.MaxSeqs, Tokens: p.MaxTokens, Outputs: p.MaxOutputs, Guesses: p.MaxGuesses}
}

// Shard says which part of the model a rank has.
func (p Plan) Shard(rank int) layout.Shard { return layout.Shard{Rank: rank, Ranks: len(p.Ranks)} }

// Rank is one rank's place, its part of the model and its bytes.
type Rank struct {
	Device Device
	Widths layout.Widths

	Heads, KVHeads Span // Its own, of the first attention layer. They are only for showing.

	Weights   int64
	Workspace int64 // Activations, logits and the device's scratch space.
	KV        int64
	Overhead  int64 // An estimate of what it doesn't allocate itself: a CUDA context, libraries, graphs.
	Booked    int64 // What its lease holds: at least the sum of the four above.
}

// Used is all that the rank will hold.
func (r Rank) Used() int64 { return r.Weights + r.Workspace + r.KV + r.Overhead }

// Span is a range of ranks or of heads.
type Span = layout.Span
