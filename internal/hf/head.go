package hf

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/progress"
)

// settleHead reconciles tie_word_embeddings with what is stored.
func (b *binder) settleHead(ctx context.Context) error {
	config := &b.manifest.Config
	if config.Headless {
		return nil
	}
	embedding, head := b.stored(arch.Param{Role: arch.Embedding}), b.stored(arch.Param{Role: arch.Head})
	names := config.TensorNames(arch.Param{Role: arch.Head})
	switch {
	case slices.ContainsFunc(names, func(name string) bool { return b.quantizedTensor(name) != nil }):
		config.TiedHead = false // A quantized head can't be the embedding.
	case !config.TiedHead && head == nil && config.Pooling != nil:
		config.Headless = true // An embedding model may keep the architecture's name, and drop its head.
	case !config.TiedHead && head == nil && embedding != nil:
		return fmt.Errorf(`%s has no %s, but its head isn't tied: if it should be the embedding, set "tie_word_embeddings": true in %s`, b.model.name, names[0], configFile)
	case !config.TiedHead || head == nil:
	case embedding == nil: // Of two names for one tensor, safetensors keeps either.
		b.tensors[b.key(config.TensorName(arch.Param{Role: arch.Embedding}))] = head
	default:
		err := b.compare(ctx, embedding, head)
		if head.used, config.TiedHead = true, err == nil; !errors.Is(err, errDifferent) {
			return err
		}
		b.say(progress.Warning, "%s ties the head to the embedding, but the stored %s differs from it: using the stored head", configFile, head.Name)
	}
	return nil
}

// settleMTP drops the MTP head of a checkpoint that was saved without it, as transformers saves a fine-tune. Its config still names one.
func (b *binder) settleMTP() {
	config := &b.manifest.Config
	if config.MTP != nil && (config.Headless || b.stored(arch.Param{Role: arch.MTPHiddenNorm, Layer: config.Depth()}) == nil) {
		config.RemoveMTP()
	}
}

var errDifferent = errors.New("the tensors differ")

// compare gives errDifferent unless every byte is the same, since a fine-tune may have changed only
// a few rows. A plan makes do with the first rows. Tensors that are laid out differently count as different.
func (b *binder) compare(ctx context.Context, x, y *stored) error {
	if x.DType == 0 || x.DType != y.DType || !slices.Equal(x.Shape, y.Shape) || !slices.Equal(x.Strides, y.Strides) {
		return errDifferent
	}
	if x.file == y.file && x.Offset == y.Offset {
		return nil
	}
	for _, t := range []*stored{x, y} {
		if _, err := b.file(ctx, t); err != nil {
			return err
		}
	}
	const chunk, readers = 1 << 20, 8 // An embedding may take gigabytes, and the start waits for this.
	size := x.Extent() * int64(x.DType.Size())
	if b.planning {
		size = min(size, chunk)
	}
	group, comparing := errgroup.WithContext(ctx)
	for first := int64(0); first < min(size, readers*chunk); first += chunk {
		group.Go(func() error {
			ours, theirs := make([]byte, chunk), make([]byte, chunk)
			for at := first; at < size && comparing.Err() == nil; at += readers * chunk {
				n := min(chunk, size-at)
				if err := errors.Join(b.read(ctx, x, ours[:n], at), b.read(ctx, y, theirs[:n], at)); err != nil {
					return err
				}
				if !bytes.Equal(ours[:n], theirs[:n]) {
					return errDifferent
				}
			}
			return comparing.Err()
		})
	}
	return group.Wait()
}
