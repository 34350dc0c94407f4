package hf

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/progress"
)

// A cache scale outside this range comes from a calibration that failed or never ran.
const leastCacheScale, greatestCacheScale = 1e-12, 1e6

// These are the names, within a layer's attention, of its keys' and its values' scales: those of
// compressed-tensors, of ModelOpt, and of earlier tools, the first of which had one scale for both.
var (
	keyScaleNames   = []string{"k_scale", "k_proj.k_scale", "qkv_proj.k_scale", "k_proj.output_scale", "kv_scale"}
	valueScaleNames = []string{"v_scale", "v_proj.v_scale", "qkv_proj.v_scale", "v_proj.output_scale", "kv_scale"}

	// Queries and attention's weights are never rounded to FP8 here, and the cache has no zero point.
	unusedScaleNames = []string{"q_scale", "q_proj.q_scale", "q_proj.output_scale", "prob_scale", "q_zero_point", "k_zero_point", "v_zero_point"}
)

// bindCacheScales puts the checkpoint's scales for an FP8 KV cache in the config. They are a
// few numbers a layer, so they are read here, and reach the devices without the loader.
func (b *binder) bindCacheScales(ctx context.Context) error {
	r := scaleReader{binder: b}
	for layer, blocks := range b.manifest.Config.Layers {
		if a := blocks.Mixer.Attention; a != nil {
			a = new(*a) // Layers may share their settings.
			b.manifest.Config.Layers[layer].Mixer.Attention = a
			if err := r.bindLayer(ctx, layer, a); err != nil {
				return err
			}
		}
	}
	if len(r.unsound) > 0 {
		b.say(progress.Warning, "an FP8 KV cache would use 1 in place of %d stored scales that aren't between %g and %g, such as %s",
			len(r.unsound), leastCacheScale, greatestCacheScale, r.unsound[0])
	}
	return nil
}

// scaleReader reads cache scales.
type scaleReader struct {
	*binder
	unsound []string // Each scale that was replaced by 1.
}

func (r *scaleReader) bindLayer(ctx context.Context, layer int, a *arch.Attention) error {
	projection := r.module(arch.Param{Role: arch.Key, Layer: layer})
	module := strings.TrimSuffix(projection, path.Ext(projection))
	r.claim(module, unusedScaleNames)
	key, value := r.claim(module, keyScaleNames), r.claim(module, valueScaleNames)
	switch {
	case key == nil && value == nil, a.KV == arch.BorrowedKV:
		return nil
	case value == nil:
		return fmt.Errorf("%s: %s has no v_scale beside it: a KV cache's scales come in pairs", r.path(key), key.Name)
	case key == nil:
		return fmt.Errorf("%s: %s has no k_scale beside it: a KV cache's scales come in pairs", r.path(value), value.Name)
	}
	a.CacheScales = make([]arch.CacheScale, a.KVHeads)
	if err := r.readScales(ctx, key, a.KVHeads, func(head int, x float32) { a.CacheScales[head].Key = x }); err != nil {
		return err
	}
	return r.readScales(ctx, value, a.KVHeads, func(head int, x float32) { a.CacheScales[head].Value = x })
}

// claim marks a module's tensors of these names as used, and gives the first that there is.
func (r *scaleReader) claim(module string, names []string) (first *stored) {
	for _, name := range slices.Backward(names) {
		if t := r.tensors[module+"."+name]; t != nil {
			first, t.used = t, true
		}
	}
	return first
}

// readScales calls set with each KV head's scale. The tensor has one for all of them, or is [heads] or [heads, 1, 1].
func (r *scaleReader) readScales(ctx context.Context, t *stored, heads int, set func(head int, scale float32)) error {
	rest, stride := t.Shape, int64(0)
	if len(rest) > 0 && rest[0] == int64(heads) {
		rest, stride = rest[1:], t.Strides[0]
	}
	if slices.ContainsFunc(rest, func(n int64) bool { return n != 1 }) {
		return fmt.Errorf("%s: %s has the shape %v, but should be one scale, or one for each of %d KV heads", r.path(t), t.Name, t.Shape, heads)
	}
	if t.DType == 0 {
		return fmt.Errorf("%s: %s is stored as %s, but should be bfloat16, float16 or float32", r.path(t), t.Name, t.Type)
	}
	data, scale := make([]byte, t.DType.Size()), float32(0)
	for head := range heads {
		if head == 0 || stride != 0 {
			if err := r.read(ctx, t, data, int64(head*len(data))*stride); err != nil {
				return err
			}
			if scale = t.DType.Get(data, 0); !(scale >= leastCacheScale && scale <= greatestCacheScale) {
				r.unsound, scale = append(r.unsound, fmt.Sprintf("the %g in %s", scale, t.Name)), 1
			}
		}
		set(head, scale)
	}
	return nil
}
