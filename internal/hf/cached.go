package hf

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/hub"
	"github.com/hotseat/hotseat/internal/hf/quant"
)

// Cached is a model in the Hub's cache, and an element of what hotseat ls --json prints. What isn't known is "".
type Cached struct {
	Model    string `json:"model"`
	Revision string `json:"revision"`   // The commit that main names there, or else the newest.
	Path     string `json:"path"`       // That commit's folder.
	Size     int64  `json:"size_bytes"` // Of all its commits, with any partial downloads.

	Format       string `json:"format"` // safetensors, pt, gguf, or lora for an adapter.
	DType        string `json:"dtype"`
	Quantization string `json:"quantization"`
	Base         string `json:"base,omitempty"` // The model that an adapter is for.

	Complete bool   `json:"complete"` // The config, the tokenizer and the weights are all there.
	Runs     bool   `json:"runs"`     // The built-in engine runs it, as far as the files that are there show.
	Reason   string `json:"reason"`   // Why it doesn't.
}

// ListCached describes each model of a cache, which is the environment's if dir is "". It makes no request, and writes nothing.
func ListCached(ctx context.Context, dir string, env environ.Env) ([]Cached, error) {
	client, err := hub.New(hub.Config{Env: env, CacheDir: dir})
	if err != nil {
		return nil, err
	}
	ids := client.Cached()
	models := make([]Cached, len(ids))
	var group errgroup.Group
	group.SetLimit(8)
	for i, id := range ids {
		group.Go(func() error {
			entry := client.Entry(id)
			models[i] = Cached{Model: id, Revision: entry.Commit, Path: entry.Dir, Size: entry.Size}
			models[i].inspect(ctx)
			return context.Cause(ctx)
		})
	}
	return models, group.Wait()
}

// inspect reads the commit's folder as any other, so that neither the Hub nor a folder named like the id comes into it.
func (c *Cached) inspect(ctx context.Context) {
	if c.Path == "" {
		c.Reason = "none of its files has been downloaded"
		return
	}
	var seen Cached // The work may outlive run, so it has a copy to itself.
	source := Source{Model: c.Path}
	_, err := run(ctx, source, nil, func(o *opener, ctx context.Context) error { return o.survey(ctx, &seen) })
	if !errors.As(err, new(stallError)) && ctx.Err() == nil {
		c.Format, c.DType, c.Quantization, c.Complete = seen.Format, seen.DType, seen.Quantization, seen.Complete
	}
	if errors.Is(err, ErrIsAdapter) {
		err = c.inspectAdapter(ctx, source)
	} else if err == nil {
		// Opening it shows whether the shards that are missing, if any, are needed.
		m, errOpen := Open(ctx, source, nil)
		if errOpen == nil {
			c.Complete, c.DType = true, m.Config.DType.String()
		} else if _, err = Describe(ctx, source, nil); c.Complete && !errors.Is(errOpen, fs.ErrNotExist) {
			err = errOpen
		}
	}
	if unsupported, ok := errors.AsType[arch.Unsupported](err); ok {
		err = unsupported
	}
	if c.Runs = err == nil; !c.Runs {
		c.Reason = strings.ReplaceAll(strings.ReplaceAll(err.Error(), c.Path+"/", ""), c.Path, "it")
	}
}

// inspectAdapter says why hotseat wouldn't run an adapter on any base.
func (c *Cached) inspectAdapter(ctx context.Context, source Source) error {
	c.Format = "lora"
	c.Complete = slices.ContainsFunc(adapterFiles, func(name string) bool { return folder.Exists(filepath.Join(c.Path, name)) })
	read := DescribeAdapter
	if c.Complete {
		read = OpenAdapter
	}
	adapter, err := read(ctx, source, nil)
	if adapter != nil {
		c.Base = adapter.Base
	}
	return err
}

// survey notes what kind of files a folder has, and whether any is missing. It needs no family, so it suits every model.
func (o *opener) survey(ctx context.Context, c *Cached) error {
	all, err := o.locate(ctx, hub.Ref{ID: o.source.Model}, nil)
	if err != nil {
		return err
	}
	if o.model = all.present(); o.model.isAdapter() {
		return ErrIsAdapter
	}
	shards, err := o.allShards(ctx)
	if err != nil {
		return err
	}
	switch {
	case len(shards) > 0 && filepath.Ext(shards[0]) == ".safetensors":
		c.Format = "safetensors"
	case len(shards) > 0:
		c.Format = "pt"
	case slices.ContainsFunc(o.model.files, isGGUF):
		c.Format, c.Complete = "gguf", true
		return arch.Unsupported("GGUF files aren't supported")
	}
	if !o.model.has(configFile) {
		return errors.New("it has no " + configFile + o.model.hint())
	}
	missing := func(name string) bool { return !o.model.has(name) }
	c.Complete = len(shards) > 0 && !slices.ContainsFunc(shards, missing) && hasTokenizer(o.model.files)

	var config map[string]json.RawMessage
	if err := o.readJSON(o.model.path(configFile), &config); err != nil {
		return err
	}
	config = arch.TextConfig(config)
	var stated struct {
		Method string `json:"quant_method"`
	}
	var dtype, torchDType string
	_, section := quant.Section(config)
	// A key that is absent, or of another type, leaves its fact unknown.
	_, _, _ = json.Unmarshal(section, &stated), json.Unmarshal(config["dtype"], &dtype), json.Unmarshal(config["torch_dtype"], &torchDType)
	c.Quantization, c.DType = stated.Method, strings.TrimPrefix(cmp.Or(dtype, torchDType), "torch.")
	return nil
}
