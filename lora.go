package hotseat

import (
	"cmp"
	"context"

	"github.com/hotseat/hotseat/internal/options"
)

// LoRARequest names a LoRA adapter that peft has saved.
type LoRARequest struct {
	// Name is what errors and metrics call the adapter. The default is Path.
	Name string
	// Path is a folder or a Hugging Face id. A relative one starts where the program was when the model was opened.
	Path string
}

// WithLoRA gives the same model with an adapter, which answers the calls that are made on the result.
// Calls with different adapters, and with none, run in one batch. The model needs [Options.EnableLoRA].
//
// It loads nothing: each call takes the adapter's folder as it is then, and fails with a [*RequestError]
// if the adapter doesn't fit. The result needs no Close of its own, since closing either closes both.
func (l *LLM) WithLoRA(adapter LoRARequest) *LLM {
	module := options.LoRAModule{Name: cmp.Or(adapter.Name, adapter.Path), Path: adapter.Path}
	return &LLM{model: l.model, kwargs: l.kwargs, adapter: &module, opened: cmp.Or(l.opened, l)}
}

// ask is call for work that the adapter, if there is one, takes part in.
func (l *LLM) ask(ctx context.Context, work func(context.Context) error) error {
	return l.call(ctx, func(ctx context.Context) (err error) {
		if l.adapter != nil {
			if ctx, err = l.model.Fleet.WithAdapterAt(ctx, l.model.App, *l.adapter, false); err != nil {
				return err
			}
		}
		return work(ctx)
	})
}
