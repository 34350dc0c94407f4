package hf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/hf/checkpoint"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/jsonscan"
)

// formats gives, for each load format, the usual name of each kind of weights
// file that it takes, best first.
var formats = map[string][]string{
	"":            {"model.safetensors", "pytorch_model.bin", "model.pt"},
	"auto":        {"model.safetensors", "pytorch_model.bin", "model.pt"},
	"safetensors": {"model.safetensors"},
	"pt":          {"model.pt", "pytorch_model.bin"},
	"dummy":       nil,
}

// notWeights starts the names of the files that trainers leave beside the weights, in the same formats.
var notWeights = []string{".", "adapter_", "consolidated", "openvino_", "optimizer", "rng_state", "scaler", "scheduler", "training_args"}

// findShards gives the name of an index, or else those of the weights files, or neither.
func findShards(files []string, format string) (index string, shards []string) {
	for _, usual := range formats[format] {
		if slices.Contains(files, usual) {
			return "", []string{usual}
		}
		if index := usual + ".index.json"; slices.Contains(files, index) {
			return index, nil
		}
	}
	for _, usual := range formats[format] {
		for _, name := range files {
			excluded := slices.ContainsFunc(notWeights, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
			if filepath.Ext(name) == filepath.Ext(usual) && filepath.Dir(name) == "." && !excluded {
				shards = append(shards, name)
			}
		}
		if shards != nil {
			break
		}
	}
	slices.Sort(shards)
	return "", shards
}

// readWeights fetches the weights files, reads their headers and binds their tensors to the model.
func (o *opener) readWeights(ctx context.Context) error {
	index, shards := findShards(o.model.files, o.source.LoadFormat)
	if strings.HasSuffix(o.weights, ".index.json") {
		index = filepath.Clean(o.weights)
	} else if o.weights != "" {
		index, shards = "", []string{filepath.Clean(o.weights)}
	}
	b := binder{opener: o}
	var owners map[string]string
	if index != "" {
		var err error
		if owners, err = o.readIndex(ctx, index); err != nil {
			return err
		}
		shards = b.neededShards(owners)
	}
	if len(shards) == 0 {
		return fmt.Errorf("%s has no weights: expected %s, whole or in shards%s", o.model.name, strings.Join(formats[o.source.LoadFormat], " or "), o.model.hint())
	}
	if err := o.model.fetch(ctx, shards); err != nil {
		return err
	}
	headers, err := o.readHeaders(ctx, shards)
	if e, ok := errors.AsType[*fs.PathError](err); ok && index != "" && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is missing, one of the %d shards that %s lists: download it again", e.Path, len(shards), index)
	} else if err != nil {
		return err
	}

	b.tensors = make(map[string]*stored, len(owners))
	for file, header := range headers {
		tensors := make([]stored, len(header))
		for i := range header {
			// Where shards repeat a tensor, the index says which one counts.
			if owner, listed := owners[header[i].Name]; listed && owner != shards[file] {
				continue
			}
			tensors[i] = stored{Tensor: &header[i], file: file}
			if err := b.add(&tensors[i]); err != nil {
				return err
			}
		}
	}
	if err := b.addModules(ctx); err != nil {
		return err
	}
	if len(o.skipped) == 0 { // Otherwise Describe has said so.
		o.sayTextOnly(slices.Sorted(slices.Values(b.passed)))
	}
	return b.bind(ctx)
}

// neededShards lists the files of an index, but for those that hold only what is skipped.
func (b *binder) neededShards(owners map[string]string) []string {
	needed := map[string]bool{}
	for tensor, shard := range owners {
		if !needed[shard] && !b.skips(b.key(tensor)) {
			needed[shard] = true
		}
	}
	return slices.Sorted(maps.Keys(needed))
}

// readIndex gives the file of each tensor.
func (o *opener) readIndex(ctx context.Context, name string) (map[string]string, error) {
	if err := o.need(ctx, o.model, name); err != nil {
		return nil, err
	}
	path := o.model.path(name)
	defer o.watch.reading(path)()
	data, err := folder.Read(path)
	if err != nil {
		return nil, err
	}
	const leastBytes = 80 // Of a real entry.
	c, owners := &jsonscan.Cursor{Data: string(data)}, make(map[string]string, len(data)/leastBytes)
	var shard, clean string // The next tensor is likely to be in the same one.
	c.Each('{', '}', func() {
		if c.Key() != "weight_map" {
			c.Skip()
			return
		}
		c.Each('{', '}', func() {
			tensor, named := c.Key(), c.Text()
			if named != shard || clean == "" {
				if shard, clean = named, filepath.Clean(named); !filepath.IsLocal(shard) {
					c.Fail("%.200s is in %.200q, which is outside the model's folder", tensor, shard)
				}
			}
			owners[tensor] = clean
		})
	})
	if err := c.Finish(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(owners) == 0 {
		return nil, fmt.Errorf("%s has no weight_map", path)
	}
	return owners, nil
}

// readHeaders reads several at once, since on remote storage each costs a few round trips.
func (o *opener) readHeaders(ctx context.Context, shards []string) ([][]checkpoint.Tensor, error) {
	const atOnce = 8
	headers := make([][]checkpoint.Tensor, len(shards))
	stamps := make([]Stamp, len(shards))
	errs := make([]error, len(shards))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, name := range shards {
		group.Go(func() error {
			headers[i], stamps[i], errs[i] = o.readHeader(ctx, o.model.path(name))
			return errs[i]
		})
	}
	if group.Wait() != nil {
		return nil, cmp.Or(errs...) // The first in file order, so that the message is the same each time.
	}
	for _, stamp := range stamps {
		o.manifest.Files = append(o.manifest.Files, File{Path: stamp.Path, Size: stamp.Size})
	}
	o.manifest.Stamps = append(o.manifest.Stamps, stamps...)
	return headers, nil
}

func (o *opener) readHeader(ctx context.Context, path string) ([]checkpoint.Tensor, Stamp, error) {
	file, stamp, err := o.watch.open(ctx, path)
	if err != nil {
		return nil, stamp, err
	}
	defer file.Close()
	tensors, err := checkpoint.Read(file, stamp.Size)
	if err != nil {
		return nil, stamp, fmt.Errorf("%s: %w", path, err)
	}
	return tensors, stamp, nil
}
