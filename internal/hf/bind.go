package hf

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/checkpoint"
	"github.com/hotseat/hotseat/internal/progress"
)

// stored is a tensor in one of the manifest's files.
type stored struct {
	*checkpoint.Tensor
	file int
	used bool
}

// binder gives each of a model's parameters exactly one source.
type binder struct {
	*opener
	tensors   map[string]*stored  // By key.
	files     map[int]watchedFile // Those that read has opened, until bind ends.
	confirmed []string            // The settings of the quantization that checkImplied has compared with a tensor.
	passed    []string            // The parts of the model whose tensors were skipped.
}

func (b *binder) path(t *stored) string { return b.manifest.Files[t.file].Path }

// stored gives the tensor that holds a parameter, under any of its names, or nil.
func (b *binder) stored(p arch.Param) *stored {
	for _, name := range b.manifest.Config.TensorNames(p) {
		if t := b.tensors[b.key(name)]; t != nil {
			return t
		}
	}
	return nil
}

// file gives the file of a tensor. It opens each only once.
func (b *binder) file(ctx context.Context, t *stored) (file watchedFile, err error) {
	file, open := b.files[t.file]
	if !open {
		if file, _, err = b.watch.open(ctx, b.path(t)); err == nil {
			b.files[t.file] = file
		}
	}
	return file, err
}

// read fills data from a stored tensor, beginning at one of its bytes. Once the file is open, calls may be concurrent.
func (b *binder) read(ctx context.Context, t *stored, data []byte, at int64) error {
	file, err := b.file(ctx, t)
	if err != nil {
		return err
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
	if err := b.settleHead(ctx); err != nil {
		return err
	}
	b.settleMTP()
	places := b.places()
	if err := b.settleFormats(places); err != nil {
		return err
	}
	for i := range places {
		if b.planning && places[i].Stack.Units > 0 {
			continue // They are nearly all the tensors, and they add nothing to the config.
		}
		weights, err := b.sources(ctx, &places[i])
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
		m.Config.DType = b.stored(arch.Param{Role: arch.Embedding}).DType
		if down := b.stored(arch.Param{Role: arch.Down}); down != nil {
			m.Config.DType = cmp.Or(down.DType, m.Config.DType)
		}
		b.say(progress.Note, "%s states no dtype; its weights are %s", configFile, m.Config.DType)
	}
	if err := b.bindCacheScales(ctx); err != nil || b.planning {
		return err
	}
	if err := b.dropZeroBiases(ctx, places); err != nil {
		return err
	}
	return b.checkUnused()
}

// places says where this checkpoint keeps each of the model's tensors. One that it lacks gets the usual place.
func (b *binder) places() []arch.Place {
	places := b.manifest.Config.Places()
	for i, usual := range places {
		if len(usual.Others) == 0 {
			continue
		}
		ways, best := append([]arch.Place{usual}, usual.Others...), noMatch
		for j := range ways {
			if m := b.match(&ways[j]); m > best {
				places[i], best = ways[j], m
			}
		}
		places[i].Others = slices.DeleteFunc(ways, func(p arch.Place) bool { return p.Name == places[i].Name })
	}
	return places
}

// A match says how well a checkpoint's tensors agree with a place.
type match uint8

const (
	noMatch    match = iota
	nameMatch        // A tensor of another shape has its name, or a quantized module has.
	shapeMatch       // A tensor has its name and its shape.
)

func (b *binder) match(place *arch.Place) (found match) {
	for _, expert := range []int{0, max(place.Stack.Units-1, 0)} { // The first expert may be the one that is missing.
		name := place.NameOf(expert)
		if t := b.tensors[b.key(name)]; t != nil && slices.Equal(t.Shape, place.Shape) {
			return shapeMatch
		} else if t != nil || b.quantizedTensor(name) != nil {
			found = nameMatch
		}
	}
	return found
}

// sources finds a parameter's weights: its values, or each stored plane if it is quantized.
func (b *binder) sources(ctx context.Context, place *arch.Place) ([]Weight, error) {
	if s, quantized := b.schemes[place.Param]; quantized {
		return b.planes(ctx, place, s)
	}
	w, err := b.plain(place)
	return []Weight{w}, err
}

func (b *binder) plain(place *arch.Place) (Weight, error) {
	tensors := make([]*stored, place.Copies())
	for expert := range tensors {
		name := place.NameOf(expert)
		t := b.tensors[b.key(name)]
		if err := b.checkPlain(t, name, place.Shape); err != nil {
			return Weight{}, err
		}
		t.used, tensors[expert] = true, t
	}
	t := tensors[0]
	shape, strides, size, apart := t.Shape, t.Strides, int64(t.DType.Size()), int64(0)
	if place.Stacked() {
		shape, strides, apart = shape[1:], strides[1:], strides[0]*size
	}
	w := Weight{DType: t.DType, Rows: place.Rows.Len(), Cols: place.Cols.Len()}
	var stacking int64 // The stride along which fused parameters follow each other.
	switch {
	case place.Vector && len(shape) > 1 && !t.Contiguous():
		return w, fmt.Errorf("%s: %s is not contiguous, as a convolution's weight must be: save the model as safetensors", b.path(t), t.Name)
	case place.Vector && len(shape) > 1:
		w.RowStride, w.ColStride, stacking = int64(w.Cols), 1, 1
	case place.Vector:
		w.RowStride, w.ColStride, stacking = int64(w.Cols)*strides[0], strides[0], strides[0]
	case place.Transposed:
		w.RowStride, w.ColStride, stacking = strides[1], strides[0], strides[1]
	default:
		w.RowStride, w.ColStride, stacking = strides[0], strides[1], strides[0]
	}
	return b.placed(w, place, tensors, int64(place.First)*stacking*size, apart)
}

// checkPlain refuses a tensor that is nil, or that isn't floats of that shape.
func (b *binder) checkPlain(t *stored, name string, shape []int64) error {
	switch {
	case t != nil && t.DType != 0 && slices.Equal(t.Shape, shape):
		return nil
	case t != nil && t.DType != 0:
		return fmt.Errorf("%s: %s has the shape %v, but %s calls for %v", b.path(t), t.Name, t.Shape, configFile, shape)
	case b.quantizedTensor(name) != nil:
		return b.undeclared(b.quantizedTensor(name))
	case t == nil:
		return b.missing(name)
	}
	return fmt.Errorf("%s: %s is stored as float64, which isn't supported: save the model in bfloat16, float16 or float32", b.path(t), t.Name)
}

// placed completes a weight that begins some bytes into its stored tensor. Experts either
// have a tensor each, or lie so many bytes apart in the only one.
func (b *binder) placed(w Weight, place *arch.Place, tensors []*stored, into, apart int64) (Weight, error) {
	first := tensors[0]
	w.Param, w.File, w.Offset = place.Param, first.file, first.Offset+into
	if place.Turns > 1 {
		w.Run, w.Period = place.Run, place.Period
	}
	if experts := place.Stack.Units; experts > 0 {
		w.Files, w.Offsets = make([]int, experts), make([]int64, experts)
	}
	for expert := range w.Files {
		t := tensors[expert%len(tensors)]
		sameOrder := slices.Equal(t.Strides, first.Strides) || t.Contiguous() && first.Contiguous()
		if t.Type != first.Type || t.Count() != first.Count() || !sameOrder {
			return w, fmt.Errorf("%s: %s is %s %v with the strides %v, but %s is %s %v with %v, and a layer's experts must be stored alike",
				b.path(t), t.Name, t.Type, t.Shape, t.Strides, first.Name, first.Type, first.Shape, first.Strides)
		}
		w.Files[expert], w.Offsets[expert] = t.file, t.Offset+into+int64(expert)*apart
	}
	return w, nil
}

// missing explains a tensor's absence. If one is stored under a longer name, the names are at fault, not the shards.
func (b *binder) missing(name string) error {
	cause, bare := "a shard is missing, or the config is another model's", b.key(name)
	for _, other := range slices.Sorted(maps.Keys(b.tensors)) {
		if strings.HasSuffix(other, "."+bare) {
			cause = fmt.Sprintf("it has %s, so it was saved inside a larger model: save the language model by itself", b.tensors[other].Name)
			break
		}
	}
	return fmt.Errorf("%s has no tensor %s, which its %s calls for: %s", b.model.name, name, configFile, cause)
}
