package device

import (
	"fmt"

	"github.com/hotseat/hotseat/internal/plan"
)

// Category is a use of memory that a plan counts by itself.
type Category uint8

// The categories, as in plan.Rank.
const (
	Weights Category = iota
	KV
	Workspace
	Categories
)

func (c Category) String() string { return [...]string{"weights", "KV cache", "workspace"}[c] }

// Planned is the bytes that a plan gives a rank for this use.
func (c Category) Planned(r plan.Rank) int64 { return [...]int64{r.Weights, r.KV, r.Workspace}[c] }

// Budget holds a rank to its plan. A device charges it before each allocation.
type Budget struct {
	Plan plan.Rank
	used [Categories]int64
}

// Budget gives the budget of one of the plan's ranks. A KV cache that can be resized is charged at its largest.
func (c Config) Budget(rank int) Budget {
	p := c.Plan
	if len(p.Sizes) > 0 {
		p = p.Resized(p.LargestSize())
	}
	return Budget{Plan: p.Ranks[rank]}
}

// Charge counts an allocation, unless the plan has no room for it.
func (b *Budget) Charge(c Category, bytes int) error {
	if planned := c.Planned(b.Plan); b.used[c]+int64(bytes) > planned {
		return fmt.Errorf("%d more bytes of %s are needed, but %d of the planned %d are used", bytes, c, b.used[c], planned)
	}
	b.used[c] += int64(bytes)
	return nil
}

// Allocated is the bytes charged so far.
func (b *Budget) Allocated(c Category) int64 { return b.used[c] }
