package engine

// A Constraint decides which tokens may come next in one sequence. It belongs to one request.
// The engine makes one call at a time, though not always from the same goroutine, and each
// should take well under a step. An error or a panic ends that request alone.
type Constraint interface {
	// Restrict clears the bit of every token that can't come next. Token i is bit i%32 of
	// mask[i/32], and mask covers the model's vocabulary. Some bits may be clear already.
	Restrict(mask []uint32)

	// Advance takes the token that was sampled, which the latest Restrict allowed. It hears
	// each token once, in order, and never the prompt or the request's last token.
	Advance(token int) error
}
