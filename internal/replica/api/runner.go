package api

import (
	"context"

	"github.com/hotseat/hotseat/internal/engine"
)

// runner is what the routes need of an engine. Tests put a script behind it.
type runner interface {
	Submit(requests ...engine.Request) ([]sequence, error)
	ResetPrefixCache()
	Stats() engine.Stats
	Err() error
}

// sequence is what they need of an engine.Stream.
type sequence interface {
	Next(ctx context.Context) (engine.Update, error)
	Cancel()
}

// live is the runner of a real engine.
type live struct{ *engine.Engine }

func (l live) Submit(requests ...engine.Request) ([]sequence, error) {
	streams, err := l.Engine.Submit(requests...)
	sequences := make([]sequence, len(streams))
	for i, stream := range streams {
		sequences[i] = stream
	}
	return sequences, err
}
