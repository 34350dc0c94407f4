package hf

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/checkpoint"
	"github.com/hotseat/hotseat/internal/progress"
)

// stored is a tensor in one of the manifest's files.
type stored struct {
	checkpoint.Tensor
	file int
	used bool
}

// binder gives each of a model's parameters exactly one source.
type binder struct {
	*opener
	tensors   map[string]*stored  // By bare name.
	files     map[int]watchedFile // Those that read has opened, until bind ends.
	confirmed []string            // The settings of the quantization that checkImplied has compared with a tensor.
}

func (b *binder) path(t *stored) string { return b.manifest.Files[t.file].Path }

// bare gives the key in b.tensors of the tensor that holds a parameter.
func (b *binder) bare(p arch.Param) string {
	return b.manifest.Config.Bare(b.manifest.Config.TensorName(p))
}

func (b *binder) add(tensor checkpoint.Tensor, file int) error {
	t, name := &stored{Tensor: tensor, file: file}, b.manifest.Config.Bare(tensor.Name)
	if other := b.tensors[name]; other != nil {
		return fmt.Errorf("a tensor is stored twice, as %s in %s and as %s in %s: remove the one that doesn't belong", other.Name, b.path(other), t.Name, b.path(t))
	}
	b.tensors[name] = t
	return nil
}

// read fills data from a stored tensor, beginning at one of its bytes. It opens each file once.
func (b *binder) read(ctx context.Context, t *stored, data []byte, at int64) (err error) {
	file, open := b.files[t.file]
	if !open {
		if file, _, err = b.watch.open(ctx, b.path(t)); err != nil {
			return err
		}
		b.files[t.file] = file
	}
	if _, err := file.ReadAt(data, t.Offset+at); err != nil {
		return fmt.Errorf("reading %s: %w", b.path(t), err)
	}
	return nil
}

func (b *binder) bind(ctx context.Context) error {
	m := &b.manifest
	b.files = map[int]watchedFile{}
	defer func() {
		for _, file := range b.files {
			_ = file.Close()
		}
	}()
	if err := b.unwrap(); err != nil {
		return err
	}
	if err := b.settleHead(ctx); err != nil {
		return err
	}
	if err := b.settleFormats(); err != nil {
		return err
	}
	for _, place := range m.Config.Places() {
		weights, err := b.sources(ctx, place)
		if err != nil {
			return err
		}
		m.Weights = append(m.Weights, weights...)
	}
	slices.SortStableFunc(m.Weights, func(a, b Weight) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Offset, b.Offset))
	})
	if m.Config.DType == 0 {
		// Norms and embeddings are sometimes kept wider than the rest.
		m.Config.DType = b.tensors[b.bare(arch.Param{Role: arch.Embedding})].DType
		if down := b.tensors[b.bare(arch.Param{Role: arch.Down})]; down != nil {
			m.Config.DType = cmp.Or(down.DType, m.Config.DType)
		}
		b.say(progress.Note, "%s states no dtype; its weights are %s", configFile, m.Config.DType)
	}
	if err := b.bindCacheScales(ctx); err != nil {
		return err
	}
	if err := b.dropZeroBiases(ctx); err != nil {
		return err
	}
	return b.checkUnused()
}

func (b *binder) sources(ctx context.Context, place arch.Place) ([]Weight, error) {
	if s, quantized := b.schemes[place.Name]; quantized {
		return b.planes(ctx, place, s)
	}
	w, err := b.plain(place)
	return []Weight{w}, err
}

func (b *binder) plain(place arch.Place) (Weight, error) {
	t := b.tensors[b.manifest.Config.Bare(place.Name)]
	switch quantized := b.quantizedTensor(strings.TrimSuffix(place.Name, ".weight")); {
	case quantized != nil && (t == nil || t.DType == 0):
		return Weight{}, b.undeclared(quantized)
	case t == nil:
		return Weight{}, b.missing(place.Name)
	case t.Type == "F64":
		return Weight{}, fmt.Errorf("%s: %s is stored as float64, which isn't supported: save the model in bfloat16, float16 or float32", b.path(t), t.Name)
	case t.DType == 0:
		return Weight{}, fmt.Errorf("%s: %s is stored as %s, not as bfloat16, float16 or float32", b.path(t), t.Name, t.Type)
	case !slices.Equal(t.Shape, place.Shape):
		return Weight{}, fmt.Errorf("%s: %s has the shape %v, but %s calls for %v", b.path(t), t.Name, t.Shape, configFile, place.Shape)
	}
	t.used = true

	w := Weight{Param: place.Param, File: t.file, DType: t.DType, Rows: place.Rows.Len(), Cols: place.Cols.Len()}
	var stacking int64 // The stride along which fused parameters follow each other.
	switch {
	case place.Vector:
		w.RowStride, w.ColStride, stacking = int64(w.Cols)*t.Strides[0], t.Strides[0], t.Strides[0]
	case place.Transposed:
		w.RowStride, w.ColStride, stacking = t.Strides[1], t.Strides[0], t.Strides[1]
	default:
		w.RowStride, w.ColStride, stacking = t.Strides[0], t.Strides[1], t.Strides[0]
	}
	w.Offset = t.Offset + int64(place.First)*stacking*int64(t.DType.Size())
	return w, nil
}

// missing explains a tensor's absence. If one is stored under a longer name, the names are at fault, not the shards.
func (b *binder) missing(name string) error {
	cause, bare := "a shard is missing, or the config is another model's", b.manifest.Config.Bare(name)
	for _, other := range slices.Sorted(maps.Keys(b.tensors)) {
		if strings.HasSuffix(other, "."+bare) {
			cause = fmt.Sprintf("it has %s, so it was saved inside a larger model: save the language model by itself", b.tensors[other].Name)
			break
		}
	}
	return fmt.Errorf("%s has no tensor %s, which its %s calls for: %s", b.model.name, name, configFile, cause)
}

// settleHead reconciles tie_word_embeddings with what is stored.
func (b *binder) settleHead(ctx context.Context) error {
	config := &b.manifest.Config
	embeddingName := b.bare(arch.Param{Role: arch.Embedding})
	embedding, head := b.tensors[embeddingName], b.tensors[b.bare(arch.Param{Role: arch.Head})]
	switch {
	case b.quantizedTensor(strings.TrimSuffix(config.TensorName(arch.Param{Role: arch.Head}), ".weight")) != nil:
		config.TiedHead = false // A quantized head can't be the embedding.
	case !config.TiedHead && head == nil && embedding != nil:
		return fmt.Errorf(`%s has no lm_head.weight, but its head isn't tied: if it should be the embedding, set "tie_word_embeddings": true in %s`, b.model.name, configFile)
	case !config.TiedHead || head == nil:
	case embedding == nil: // Of two names for one tensor, safetensors keeps either.
		b.tensors[embeddingName] = head
	default:
		same, err := b.equal(ctx, embedding, head)
		if err != nil {
			return err
		}
		if head.used, config.TiedHead = true, same; !same {
			b.say(progress.Warning, "%s ties the head to the embedding, but the stored %s differs from it: using the stored head", configFile, head.Name)
		}
	}
	return nil
}

// equal compares every byte, since a fine-tune may have changed only a few rows.
// Tensors that are laid out differently count as different.
func (b *binder) equal(ctx context.Context, x, y *stored) (bool, error) {
	if x.DType == 0 || x.DType != y.DType || !slices.Equal(x.Shape, y.Shape) || !slices.Equal(x.Strides, y.Strides) {
		return false, nil
	}
	if x.file == y.file && x.Offset == y.Offset {
		return true, nil
	}
	const chunk = 1 << 20
	pair, buffers := [2]*stored{x, y}, [2][]byte{make([]byte, chunk), make([]byte, chunk)}
	for at, size := int64(0), x.Extent()*int64(x.DType.Size()); at < size; at += chunk {
		for i, t := range pair {
			buffers[i] = buffers[i][:min(chunk, size-at)]
			if err := b.read(ctx, t, buffers[i], at); err != nil {
				return false, err
			}
		}
		if !bytes.Equal(buffers[0], buffers[1]) {
			return false, nil
		}
	}
	return true, nil
}

// derived ends the names of the tables and masks that older transformers saved, and that follow from the config.
var derived = []string{".inv_freq", ".cos_cached", ".sin_cached", ".attn.bias", ".attn.masked_bias", "decoder.version"}

// checkUnused refuses a stray tensor in a layer or module that the model runs,
// such as a bias or a scale: the output would be wrong without it. Others, such
// as a value head or a layer that the config cuts off, get a warning.
func (b *binder) checkUnused() error {
	running := map[string]bool{}
	for name, t := range b.tensors {
		if t.used {
			running[part(name)] = true
		}
	}
	var unused []string
	for _, name := range slices.Sorted(maps.Keys(b.tensors)) {
		switch t := b.tensors[name]; {
		case t.used, slices.ContainsFunc(derived, func(suffix string) bool { return strings.HasSuffix(name, suffix) }):
		case running[part(name)]:
			return fmt.Errorf("%s: %s has no place in the %s that %s describes, and the output would be wrong without it", b.path(t), t.Name, b.manifest.Config.Name, configFile)
		default:
			unused = append(unused, t.Name)
		}
	}
	if len(unused) > 0 {
		b.say(progress.Warning, "ignoring %d stored tensors that %s doesn't call for, such as %s", len(unused), configFile, unused[0])
	}
	return nil
}

// part gives the layer that a tensor is in or, outside the layers, its module.
func part(name string) string {
	words := strings.Split(name, ".")
	if i := slices.IndexFunc(words, func(word string) bool { return strings.Trim(word, "0123456789") == "" }); i >= 0 {
		return strings.Join(words[:i+1], ".")
	}
	return strings.TrimSuffix(name, path.Ext(name))
}
