package gateway

import (
	"context"
	"sync"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/stall"
)

// stats gives the counters of each app's running replicas, for the status page.
func (g *Gateway) stats(ctx context.Context) map[string][]openai.Stats {
	ctx, cancel := stall.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
		all    = map[string][]openai.Stats{}
	)
	for _, app := range g.config.Fleet.Status().Apps {
		for _, replica := range g.config.Fleet.Peek(app.Name) {
			asking.Go(func() {
				if stats, err := client.New(replica).Stats(ctx); err == nil {
					mu.Lock()
					defer mu.Unlock()
					all[app.Name] = append(all[app.Name], *stats)
				}
			})
		}
	}
	asking.Wait()
	return all
}
