// Package nvidia finds NVIDIA's libraries on a machine, opens them without cgo,
// and lists the cards.
package nvidia

// Inventory is what a machine offers for running on GPUs.
type Inventory struct {
	Driver    string    // The driver's version, or "" if there is none.
	Cards     []Card    // Those that CUDA_VISIBLE_DEVICES allows, in its order.
	Libraries []Library // Empty if there are no cards.

	// Problem says why the GPUs that are present can't be used, and how to fix that.
	Problem string
}

// Card is a GPU, or a MIG instance of one.
type Card struct {
	UUID    string // GPU-… or MIG-…, as CUDA_VISIBLE_DEVICES accepts it.
	Name    string
	Arch    int    // The compute capability, such as 86 for 8.6.
	Unified bool   // Its memory is the host's, so Usable and Free are only upper bounds.
	Fixed   bool   `json:",omitempty"` // It has no virtual memory, so an allocation can't shrink or grow.
	Usable  int64  // Bytes, less what the driver keeps for itself.
	Free    int64  // Bytes that no process holds now.
	Problem string // Why this card can't be used, if it can't.
}

// Library is one of the libraries that don't come with the driver.
type Library struct {
	Name     string
	Path     string // Empty if there is no copy that can be used.
	Install  string // A command that installs it.
	Optional bool

	Version int    // Such as 12020 for 12.2, or 0 if it wasn't needed or can't be told.
	Archs   []int  // The architectures that NVRTC knows.
	Note    string // How this copy falls short for the cards or, with no Path, why those found won't do.
}
