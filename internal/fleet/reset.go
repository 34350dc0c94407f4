package fleet

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/stall"
)

// resetTimeout is how long an app's replicas have to answer a reset. Only a frozen one takes that long.
const resetTimeout = 30 * time.Second

// ResetPrefixCache empties the prefix cache of every replica that takes an app's requests. It loads
// nothing. The result is false if a guest engine refused, and the query is for such an engine.
func (f *Fleet) ResetPrefixCache(ctx context.Context, name string, query url.Values) (bool, error) {
	ctx, cancel := stall.WithTimeout(ctx, resetTimeout)
	defer cancel()
	all := true
	for _, replica := range f.Peek(name) {
		done, err := client.New(replica).ResetPrefixCache(ctx, query)
		if !slices.Contains(f.Peek(name), replica) {
			continue // It has left meanwhile, and its cache with it.
		}
		if err != nil {
			return false, fmt.Errorf("resetting the prefix cache of %s: %w", name, err)
		}
		all = all && done
	}
	return all, nil
}
