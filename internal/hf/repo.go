package hf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/hub"
)

// repo is a set of files: a folder, or a commit on the Hub with its folder in the cache.
type repo struct {
	name     string // For messages.
	dir      string
	files    []string      // Relative to dir, where fetch puts those that aren't there yet.
	snapshot *hub.Snapshot // Nil for a plain folder.
}

func (r *repo) has(name string) bool    { return slices.Contains(r.files, name) }
func (r *repo) path(name string) string { return filepath.Join(r.dir, name) }

func (r *repo) fetch(ctx context.Context, names []string) error {
	if r.snapshot == nil {
		return nil
	}
	if err := r.snapshot.Fetch(ctx, names); err != nil {
		return fetchError{err}
	}
	return nil
}

// fetchError is a failure to download, as opposed to a fault in a file.
type fetchError struct{ error }

func (e fetchError) Unwrap() error { return e.error }

// keep records that all that is needed of r has been fetched.
func (r *repo) keep() {
	if r.snapshot != nil {
		r.snapshot.Keep()
	}
}

// present gives the part of r that needs no download.
func (r *repo) present() *repo {
	files := slices.DeleteFunc(slices.Clone(r.files), func(name string) bool { return !folder.Exists(r.path(name)) })
	return &repo{name: r.name, dir: r.dir, files: files}
}

// locate prefers a folder to a Hub id of the same name, as transformers does.
// Enough says whether a set of cached files would do if the Hub doesn't answer.
func (o *opener) locate(ctx context.Context, ref hub.Ref, enough func([]string) bool) (*repo, error) {
	name := ref.ID
	if name == "" {
		return nil, errors.New("no model given: name a folder or a Hugging Face id")
	}
	dir := o.source.Env.Abs(name)
	done := o.watch.reading(dir)
	entries, err := os.ReadDir(dir)
	done()
	absent := errors.Is(err, fs.ErrNotExist)
	switch {
	case absent && hub.IsID(name):
		return o.resolve(ctx, ref, enough)
	case absent:
		return nil, fmt.Errorf("there is no folder %s, and %q is not a Hugging Face id such as Qwen/Qwen3-8B", dir, name)
	case errors.Is(err, syscall.ENOTDIR):
		file := repo{dir: filepath.Dir(dir), files: []string{filepath.Base(dir)}}
		return nil, fmt.Errorf("%s is not a folder%s", dir, cmp.Or(file.hint(), ": name the folder that holds the model's files"))
	case err != nil:
		return nil, err
	}
	r := &repo{name: dir, dir: dir}
	for _, entry := range entries {
		r.files = append(r.files, entry.Name())
	}
	return r, nil
}

func (o *opener) resolve(ctx context.Context, ref hub.Ref, enough func([]string) bool) (_ *repo, err error) {
	if s := o.source; o.hub == nil {
		o.hub, err = hub.New(hub.Config{Env: s.Env, CacheDir: s.DownloadDir, Token: s.Token, StallTimeout: s.StallTimeout, Report: o.report})
		if err != nil {
			return nil, fmt.Errorf("%s is not a folder, and %w", ref.ID, err)
		}
	}
	snapshot, err := o.hub.Resolve(ctx, ref, enough)
	if err != nil {
		return nil, err
	}
	return &repo{name: ref.ID, dir: snapshot.Dir(), files: snapshot.Files, snapshot: snapshot}, nil
}

// isAdapter reports whether r is a PEFT adapter, and not a model that has one's files beside its own.
func (r *repo) isAdapter() bool {
	if !r.has(adapterConfigFile) {
		return false
	}
	index, shards := findShards(r.files, "auto")
	return !r.has(configFile) || index == "" && shards == nil
}

// isGGUF reports whether a file holds a model for llama.cpp. An mmproj file holds only a vision tower.
func isGGUF(name string) bool {
	return strings.HasSuffix(name, ".gguf") && !strings.HasPrefix(name, "mmproj")
}

// hint says what a repository seems to be, when it isn't a model that can be loaded.
func (r *repo) hint() string {
	switch gguf := slices.IndexFunc(r.files, isGGUF); {
	case gguf >= 0:
		model := r.name // Of a Hub id, llama-server chooses the file.
		if r.snapshot == nil {
			model = r.path(r.files[gguf])
		}
		return ": it holds GGUF files, which aren't supported, so use the model's safetensors release" + guestAdvice(model, "--engine", "llama-server")
	case r.has("params.json"):
		return ": it is in Meta's or Mistral's own layout, so use the model's Hugging Face release"
	case r.has("snapshots"):
		return ": it is an entry of a Hub cache, so name the model by its id, or name a folder under snapshots/"
	}
	return ""
}
