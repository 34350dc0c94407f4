package hf

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hub"
	"github.com/hotseat/hotseat/internal/progress"
)

// smallKinds are the extensions of the files that an engine may read beside the weights: configs, tokenizers, templates and model code.
var smallKinds = []string{".json", ".txt", ".model", ".tiktoken", ".jinja", ".py"}

// Pull fetches a model as Open does, and gives its folder. One that hotseat can't run is
// fetched too, after a warning, since a guest engine reads the same cache.
// An adapter is fetched with its base.
func Pull(ctx context.Context, source Source, report progress.Func) (dir string, _ error) {
	dir, err := pullModel(ctx, source, report)
	if !errors.Is(err, ErrIsAdapter) {
		return dir, err
	}
	adapter, err := OpenAdapter(ctx, source, report)
	if err != nil {
		return "", err
	}
	source.Model, source.Revision = adapter.Base, adapter.BaseRevision
	if !hub.IsID(adapter.Base) {
		report.Report(progress.Event{Stage: progress.Note, Text: fmt.Sprintf("the base of %s is %q, which is not on the Hub", adapter.Name, adapter.Base)})
	} else if _, err := pullModel(ctx, source, report); err != nil {
		return "", fmt.Errorf("the base of the adapter %s: %w", adapter.Name, err)
	}
	return adapter.Dir, nil
}

func pullModel(ctx context.Context, source Source, report progress.Func) (dir string, _ error) {
	m, err := Open(ctx, source, report)
	if errors.As(err, new(arch.Unsupported)) {
		report.Report(progress.Event{Stage: progress.Warning, Text: err.Error()})
		m, err = run(ctx, source, report, (*opener).fetchForGuest)
	}
	if err != nil {
		return "", err
	}
	if m.Revision == "" {
		report.Report(progress.Event{Stage: progress.Note, Text: source.Model + " is a folder, so there is nothing of it to download"})
	}
	return m.Dir, nil
}

// fetchForGuest fetches one set of weights and the small files, and reads none but the index.
func (o *opener) fetchForGuest(ctx context.Context) (err error) {
	enough := func(files []string) bool {
		index, shards := findShards(files, o.source.LoadFormat)
		return index != "" || shards != nil
	}
	if o.model, err = o.locate(ctx, hub.Ref{ID: o.source.Model, Revision: o.source.Revision}, enough); err != nil {
		return err
	}
	if o.manifest.Dir = o.model.dir; o.model.snapshot != nil {
		o.manifest.Revision = o.model.snapshot.Commit
	}
	names, err := o.allShards(ctx)
	if err != nil {
		return err
	}
	if len(names) == 0 && o.source.LoadFormat != "dummy" {
		return fmt.Errorf("%s has no weights: expected %s, whole or in shards", o.model.name, strings.Join(formats[o.source.LoadFormat], " or "))
	}
	for _, name := range o.model.files {
		// Of the folders, only sentence-transformers' are part of a model, and their names start with a number.
		if (path.Dir(name) == "." || name[0] >= '0' && name[0] <= '9') && slices.Contains(smallKinds, path.Ext(name)) {
			names = append(names, name)
		}
	}
	if err := o.model.fetch(ctx, names); err != nil {
		return err
	}
	o.model.keep()
	return nil
}

// allShards lists the files of the model's weights, with those that hotseat would skip.
func (o *opener) allShards(ctx context.Context) ([]string, error) {
	index, shards := findShards(o.model.files, o.source.LoadFormat)
	if index == "" {
		return shards, nil
	}
	owners, err := o.readIndex(ctx, index)
	return slices.Compact(slices.Sorted(maps.Values(owners))), err
}
