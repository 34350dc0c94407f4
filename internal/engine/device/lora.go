package device

import "github.com/hotseat/hotseat/internal/layout"

// Adapted is a matrix with its slots for LoRA adapters.
type Adapted struct {
	// Matrix stands for the weight as a Projection's, in Accumulate, as a Mixture's SharedIn or SharedOut or, if it is a Table,
	// in Embed. Each row of the product then gains its sequence's adapter's term, before any activation, scale or sum over ranks.
	// The weight's own handle still stands for the weight alone, so a tied head and its embedding are adapted apart.
	Matrix Matrix

	// A and B are stacks in the plan's dtype, with a matrix for each slot. Only Uploader.Put takes them. B includes the adapter's scale.
	A, B Matrix
}

// Adapter is the LoRA adapter of a sequence. The zero value is none, and leaves its results as they are without slots.
type Adapter struct {
	Slot int // Below Plan.Slots.Count.

	// Rank is a multiple of layout.LoRAStep, up to Plan.Slots.Rank, and holds for every matrix and part. Past it, the
	// rows of an A may be an earlier adapter's. Columns past it are zeros, since every Put to a slot is of whole rows.
	Rank int

	// Kinds is the matrices that the adapter changes. A device may skip the others, in which the slot has zeros up to Rank.
	Kinds layout.Kinds
}
