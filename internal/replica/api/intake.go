package api

import (
	"context"
	"net/http"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// intakeBytes is how many bytes of large bodies are read, parsed and tokenized at
	// once. That work takes several times a body's size, and more of it at once is no faster.
	intakeBytes = 32 << 20
	// largeBody is the size above which a body waits its turn.
	largeBody = 256 << 10
)

type intakeKey struct{}

// metered leaves a large body in its socket until there is room for it. One that is larger than all the room goes alone.
func metered(next http.Handler) http.Handler {
	room := semaphore.NewWeighted(intakeBytes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if size := min(r.ContentLength, intakeBytes); size > largeBody {
			if room.Acquire(r.Context(), size) != nil {
				panic(http.ErrAbortHandler) // The client has gone.
			}
			release := sync.OnceFunc(func() { room.Release(size) })
			defer release()
			r = r.WithContext(context.WithValue(r.Context(), intakeKey{}, release))
		}
		next.ServeHTTP(w, r)
	})
}

// endIntake gives up a request's room once its prompts are tokens, so that the next needn't wait for its reply.
func endIntake(ctx context.Context) {
	if release, ok := ctx.Value(intakeKey{}).(func()); ok {
		release()
	}
}
