package hotseat

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/library"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/pool/pools"
)

// theLibrary holds all of this program's models.
var theLibrary = sync.OnceValue(func() *library.Library { return library.New(fleet.Config{Pool: pools.For}) })

// LLM is an open model. It is safe for concurrent use, and concurrent calls run in one batch.
type LLM struct {
	model  *library.Model
	kwargs map[string]json.RawMessage

	// These are set only by WithLoRA.
	adapter *options.LoRAModule
	opened  *LLM // What Open returned, which must not become garbage first.
}

// Open loads a model from a folder or by its Hugging Face id, and returns once
// it can answer. A LoRA adapter is a model too, which brings its base.
// A model that doesn't fit is refused before any weights are
// downloaded or read, with [ErrNeverFits] or a [*BusyError].
//
// The context bounds only the opening. After an error, nothing is left running.
func Open(ctx context.Context, model string, opts Options) (*LLM, error) {
	if model == "" {
		return nil, errors.New("no model is named: give a folder or a Hugging Face id")
	}
	l := &LLM{kwargs: map[string]json.RawMessage{}}
	for name, value := range opts.ChatTemplateKwargs {
		if name == "messages" || name == "tools" || name == "add_generation_prompt" {
			return nil, fmt.Errorf("ChatTemplateKwargs can't set %s: each call does", name)
		}
		var err error
		if l.kwargs[name], err = json.Marshal(value); err != nil {
			return nil, fmt.Errorf("ChatTemplateKwargs[%q]: %w", name, err)
		}
	}

	var err error
	app := fleet.App{Model: model, Env: environ.Current(), Report: reportTo(opts.Progress)}
	if app.Options, err = opts.internal(app.Report); err == nil {
		l.model = theLibrary().Add(model)
		err = l.model.Open(ctx, app)
	}
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", model, cmp.Or(ctx.Err(), publicError(err)))
	}
	runtime.AddCleanup(l, func(m *library.Model) { go m.Close() }, l.model)
	return l, nil
}

// Close ends the model's process, and returns once all its memory is free on
// every device. Calls under way fail with [ErrClosed]. It may be called again,
// and always returns nil. A model that becomes garbage is closed too, in time.
func (l *LLM) Close() error {
	l.model.Close()
	return nil
}

// MaxModelLen is the longest context in tokens, prompt and output together. Only [LLM.Reload] changes it.
func (l *LLM) MaxModelLen() int { return l.model.MaxModelLen() }

// Size is how a model is laid out over devices. Zero leaves a field as it is.
type Size struct {
	// TensorParallelSize is the number of devices that each copy is split over.
	TensorParallelSize int
	// NumReplicas is the number of copies. Each call goes to the least busy.
	NumReplicas int
}

// Resize changes the model's size without failing any call. The new size loads
// beside the old where there is room, and otherwise calls wait during the swap.
// If it doesn't fit or fails to load, the old size serves on.
//
// If ctx ends first, a change that has begun goes on.
func (l *LLM) Resize(ctx context.Context, size Size) error {
	return l.call(ctx, func(ctx context.Context) error {
		return l.model.Fleet.Resize(ctx, l.model.App, size.TensorParallelSize, size.NumReplicas)
	})
}

// Reload takes the model's files as they are now, or the commit that its Hub branch
// names now. Nothing else ever does, not even a swap. No call fails meanwhile, and if
// the files are broken, the old model serves on. One that isn't loaded stays so.
//
// If ctx ends first, the reload goes on.
func (l *LLM) Reload(ctx context.Context) error {
	return l.call(ctx, func(ctx context.Context) error { return l.model.Fleet.Reload(ctx, l.model.App) })
}

// ResetPrefixCache keeps later calls from reusing anything that earlier ones computed, as a
// benchmark needs. It doesn't disturb the calls under way, or load a model that isn't loaded.
func (l *LLM) ResetPrefixCache(ctx context.Context) error {
	return l.call(ctx, l.model.ResetPrefixCache)
}

// call runs work under a context that Close ends too, and gives its error in this package's terms.
func (l *LLM) call(ctx context.Context, work func(context.Context) error) error {
	defer runtime.KeepAlive(l)
	switch err := l.model.Call(ctx, work); {
	case err == nil, errors.Is(err, ctx.Err()):
		return err
	default:
		return publicError(err)
	}
}
