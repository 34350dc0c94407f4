package api

import (
	"bytes"
	"context"
	"net/http"

	"golang.org/x/sync/semaphore"
)

const (
	// intakeBytes is how many bytes of large bodies are read, parsed and tokenized at
	// once. That work takes several times a body's size, and more of it at once is no faster.
	intakeBytes = 32 << 20
	// largeBody is the size above which a body waits its turn.
	largeBody = 256 << 10

	// intakeStrings and manyStrings are the same for a body's JSON strings. A content
	// part may be four bytes long, and takes over a kilobyte on its way through a template.
	intakeStrings = 128 << 10
	manyStrings   = 1 << 10
)

// An intake is one request's share of the room for turning bodies into tokens.
type intake struct{ bytes, strings share }

// A share is what a request holds of a room that all requests have in common.
type share struct {
	room *semaphore.Weighted
	held int64
}

func (s *share) take(ctx context.Context, amount int64) {
	if s.room.Acquire(ctx, amount) != nil {
		panic(http.ErrAbortHandler) // The client has gone.
	}
	s.held = amount
}

func (s *share) release() {
	if s.held > 0 {
		s.room.Release(s.held)
		s.held = 0
	}
}

type intakeKey struct{}

func intakeOf(ctx context.Context) *intake { return ctx.Value(intakeKey{}).(*intake) }

// metered leaves a large body in its socket until there is room for it. One that is larger than all the room goes alone.
func metered(next http.Handler) http.Handler {
	empty := intake{bytes: share{room: semaphore.NewWeighted(intakeBytes)}, strings: share{room: semaphore.NewWeighted(intakeStrings)}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		in := empty
		ctx := context.WithValue(r.Context(), intakeKey{}, &in)
		defer endIntake(ctx)
		if r.ContentLength > largeBody {
			in.bytes.take(ctx, min(r.ContentLength, intakeBytes))
		}
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// meterStrings keeps a body with many strings from being parsed until there is room for them.
// Quotes within a text count too, which at worst costs it a wait.
func meterStrings(ctx context.Context, body []byte) {
	if count := int64(bytes.Count(body, []byte(`"`)) / 2); count > manyStrings {
		intakeOf(ctx).strings.take(ctx, min(count, intakeStrings))
	}
}

// endIntake gives up a request's room once its prompts are tokens, so that the next needn't wait for its reply.
func endIntake(ctx context.Context) {
	intakeOf(ctx).strings.release()
	intakeOf(ctx).bytes.release()
}
