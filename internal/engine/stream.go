package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/engine/device"
)

// ErrCanceled is what a stream gives after Cancel.
var ErrCanceled = errors.New("the request was canceled")

// Stream is the reader's end of one request. The engine's loop writes to it and
// never waits. One goroutine at a time calls Next, and any may call Cancel.
type Stream struct {
	engine *Engine
	id     int
	wake   chan struct{} // Holds a signal if there may be news.

	mu     sync.Mutex
	unread Update
	err    error
}

// Next waits for news, and gives all that there has been since the last call.
// Once an update has a Finish, later ones repeat it and have nothing else. An
// error comes after the tokens that preceded it. ctx bounds only this wait: use
// Cancel to end the request.
func (s *Stream) Next(ctx context.Context) (Update, error) {
	for {
		if update, ok, err := s.take(); ok {
			return update, err
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return Update{}, ctx.Err()
		}
	}
}

// Cancel ends the request, if it hasn't ended, and frees its cache within a step.
func (s *Stream) Cancel() {
	if s.fail(ErrCanceled) {
		s.engine.inbox.cancel(s.id)
	}
}

func (s *Stream) take() (update Update, ok bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	update = s.unread
	if len(update.Tokens) == 0 && update.Finish == Unfinished {
		return Update{}, s.err != nil, s.err
	}
	s.unread = Update{Tokens: update.Tokens[len(update.Tokens):], Finish: update.Finish}
	update.Tokens = slices.Clip(update.Tokens)
	return update, true, nil
}

// begin sets what only the first update has. The push that follows delivers it.
func (s *Stream) begin(started time.Time, cachedTokens int, promptLogprobs []device.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unread.Started, s.unread.CachedTokens, s.unread.PromptLogprobs = started, cachedTokens, promptLogprobs
}

func (s *Stream) push(finish Finish, tokens ...device.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	if cap(s.unread.Tokens) == 0 {
		s.unread.Tokens = make([]device.Result, 0, 32) // Successive updates share it, to spare an allocation a token.
	}
	s.unread.Tokens, s.unread.Finish = append(s.unread.Tokens, tokens...), finish
	signal(s.wake)
}

func (s *Stream) pushVector(vector []float32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.unread.Vector, s.unread.Finish = vector, Pooled
		signal(s.wake)
	}
}

// fail ends the stream with an error, and reports whether it was still open.
func (s *Stream) fail(err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || s.unread.Finish != Unfinished {
		return false
	}
	s.err = err
	signal(s.wake)
	return true
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
