package fleet

import (
	"context"
	"net/http"
	"slices"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/fleet/seating"
	"github.com/hotseat/hotseat/internal/plan"
)

// runsModel reports whether a request may make the model take a step, and so needs its KV cache.
func runsModel(request *http.Request) bool {
	return request.Method == http.MethodPost && !slices.Contains([]string{"/tokenize", "/detokenize", anthropic.CountRoute}, request.URL.Path)
}

// startResize resizes a ready replica's KV cache.
func (f *Fleet) startResize(a seating.Action) {
	w := f.running[a.Worker]
	f.spawn(w.entry, func() {
		err := w.replica.Resize(w.ctx, a.Plan.Size)
		f.update(func() { f.state.Resized(w.id, err) })
		switch {
		case err != nil && w.ctx.Err() == nil:
			f.log.Warn("the KV cache keeps its size", "app", a.App, "error", err)
		case err == nil && a.Plan.Size == plan.Parked:
			f.log.Debug("parked", "app", a.App)
		case err == nil:
			f.log.Debug("resized", "app", a.App, "kv_cache", bytesize.Format(kvBytes(a.Plan)))
		}
	})
}

// nextTurn has the replies of a replica's present requests read into memory, so that no slow client holds up its parking.
func (w *worker) nextTurn() {
	w.endTurn()
	w.turn, w.endTurn = context.WithCancel(w.draining)
}

// kvBytes is the size of a plan's KV cache, over all of its ranks.
func kvBytes(p plan.Plan) (bytes int64) {
	for _, rank := range p.Ranks {
		bytes += rank.KV
	}
	return bytes
}
