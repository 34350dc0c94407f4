package device

import (
	"errors"
	"slices"
)

// Mask is a set of tokens: token i is bit i%32 of word i/32. It has layout.MaskWords words.
type Mask []uint32

// Has reports whether the mask allows a token.
func (m Mask) Has(token int) bool { return m[token/32]>>(token%32)&1 != 0 }

// Allow adds a token.
func (m Mask) Allow(token int) { m[token/32] |= 1 << (token % 32) }

// Forbid removes a token.
func (m Mask) Forbid(token int) { m[token/32] &^= 1 << (token % 32) }

// AllowAll sets the mask to the whole of a vocabulary, and no more.
func (m Mask) AllowAll(vocab int) {
	m[0] = ^uint32(0)
	for filled := 1; filled < len(m); filled *= 2 {
		copy(m[filled:], m[:filled])
	}
	m[len(m)-1] >>= 32*len(m) - vocab
}

// Empty reports whether the mask allows no token.
func (m Mask) Empty() bool {
	return !slices.ContainsFunc(m, func(word uint32) bool { return word != 0 })
}

// The errors of a Group whose calls come out of order.
var (
	ErrMasksDue    = errors.New("the latest step is still waiting for its masks")
	ErrMasksNotDue = errors.New("masks are for the only uncollected step, once, and only if it has masked outputs")
)
