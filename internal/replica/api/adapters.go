package api

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

// adapters opens the LoRA adapters that the owner names in its requests, each version once. It
// holds only their headers: the engine reads an adapter's values when a request needs them.
type adapters struct {
	source hf.Source // How this machine reaches the Hub.
	remote bool      // The owner is on another machine, whose copies of the files have other fingerprints.

	mu     sync.Mutex
	opened map[string]func() (*hf.Adapter, error) // By the value of the header.
}

// of gives a request's adapter, or nil if it is for the base model.
func (a *adapters) of(r *http.Request) (*hf.Adapter, error) {
	header := r.Header.Get(openai.AdapterHeader)
	if header == "" {
		return nil, nil
	}
	a.mu.Lock()
	open := a.opened[header]
	if open == nil {
		if a.opened == nil || len(a.opened) >= 2*options.MaxAdapters { // Most are versions that have been replaced.
			a.opened = map[string]func() (*hf.Adapter, error){}
		}
		open = sync.OnceValues(func() (*hf.Adapter, error) { return a.open(header) })
		a.opened[header] = open
	}
	a.mu.Unlock()

	adapter, err := open()
	if err != nil { // The next request tries again.
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.opened, header)
	}
	return adapter, err
}

// open serves every request that waits for it, and so ends with none of them. The source's stall timeout bounds it.
func (a *adapters) open(header string) (*hf.Adapter, error) {
	ref, err := openai.ParseAdapterRef(header)
	if err != nil {
		return nil, err
	}
	source := a.source
	source.Model, source.Revision, source.Commit, source.Token = ref.Path, "", ref.Commit, ref.Token
	found, err := hf.OpenAdapter(context.Background(), source, nil)
	switch {
	case errors.Is(err, fault.BadModel) && a.remote && ref.Commit == "":
		return nil, openai.Invalid("model", "adapter %s: %v. An adapter's folder must be at the same path on every node", ref.Name, err)
	case errors.Is(err, fault.BadModel):
		return nil, openai.Invalid("model", "adapter %s: %v", ref.Name, err)
	case err != nil:
		return nil, openai.Errorf(http.StatusServiceUnavailable, "adapter %s: %v", ref.Name, err)
	case !a.remote && found.Fingerprint != ref.Fingerprint:
		return nil, openai.Invalid("model", "the files of adapter %s have changed since it was opened: %s", ref.Name, adviceOnChange)
	}
	named := *found
	named.Name = ref.Name
	return &named, nil
}

const adviceOnChange = "to take the files as they are now, load it again with load_inplace, or reload the model"

// modelName is what a reply calls its model.
func (s *server) modelName(r *http.Request) string {
	if header := r.Header.Get(openai.AdapterHeader); header != "" {
		ref, _ := openai.ParseAdapterRef(header) // The adapter has been opened by it.
		return ref.Name
	}
	return s.name
}

// preloadAdapter runs one token through a request's adapter, which puts it on the devices.
func (s *server) preloadAdapter(w http.ResponseWriter, r *http.Request, _ *struct{}) error {
	adapter, err := s.adapters.of(r)
	if err != nil {
		return err
	}
	request := engine.Request{Prompt: []int{0}, Adapter: adapter, Pool: true}
	if slices.Contains(s.tasks, taskGenerate) {
		request = s.request(&generationSpec{Params: &openai.Params{Temperature: new(0.0)}, adapter: adapter})
		request.Prompt, request.MaxTokens = []int{0}, 1
	}
	sequences, err := s.engine.Submit(request)
	if err != nil {
		return asHTTP(err)
	}
	defer sequences[0].Cancel()
	if _, err := sequences[0].Next(r.Context()); err != nil {
		return asHTTP(err)
	}
	openai.WriteJSON(w, http.StatusOK, struct{}{})
	return nil
}
