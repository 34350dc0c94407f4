package api

import (
	"context"
	"crypto/sha256"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/hotseat/hotseat/internal/grammar"
	"github.com/hotseat/hotseat/internal/openai"
)

// keptGrammars is how many compiled grammars are kept for later requests, each with the masks that it has computed.
const keptGrammars = 32

// grammars compiles languages for one model, on the goroutines of the requests that need them. Any number may call get.
type grammars struct {
	vocabulary func() *grammar.Vocabulary // Built on first use, so a model starts without it.
	compiling  *semaphore.Weighted        // It leaves most processors to the streams that are running.

	mu     sync.Mutex
	recent []keptGrammar // The most recently used first.
}

type keptGrammar struct {
	key [sha256.Size]byte
	*grammar.Grammar
}

func newGrammars(vocabulary func() *grammar.Vocabulary) *grammars {
	return &grammars{vocabulary: sync.OnceValue(vocabulary), compiling: semaphore.NewWeighted(int64(max(runtime.GOMAXPROCS(0)/4, 1)))}
}

// get gives a language's grammar. One that is kept waits for no other's compiling.
func (g *grammars) get(ctx context.Context, l *language) (*grammar.Grammar, error) {
	key := sha256.Sum256([]byte(l.key))
	if kept := g.use(key, nil); kept != nil {
		return kept, nil
	}
	if err := g.compiling.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer g.compiling.Release(1)
	if kept := g.use(key, nil); kept != nil { // Requests with one schema often come together.
		return kept, nil
	}
	compiled, err := grammar.Compile(ctx, l.expr, g.vocabulary())
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, openai.Invalid(l.param, "%s: %v", l.param, err)
	}
	return g.use(key, compiled), nil
}

// use gives the grammar that is kept under a key, and makes it the most recent. If there is none it keeps fresh, unless that is nil.
func (g *grammars) use(key [sha256.Size]byte, fresh *grammar.Grammar) *grammar.Grammar {
	g.mu.Lock()
	defer g.mu.Unlock()
	if i := slices.IndexFunc(g.recent, func(k keptGrammar) bool { return k.key == key }); i >= 0 {
		fresh = g.recent[i].Grammar
		g.recent = slices.Delete(g.recent, i, i+1)
	}
	if fresh != nil {
		g.recent = slices.Insert(g.recent[:min(len(g.recent), keptGrammars-1)], 0, keptGrammar{key, fresh})
	}
	return fresh
}
