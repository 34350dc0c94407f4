package hf

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/quant"
)

// quantizedSuffixes end the names of tensors that only a quantized module has.
var quantizedSuffixes = []string{"weight_scale", "weight_scale_inv", "weight_packed", "qweight"}

// quantizedTensor finds a tensor that shows a module to be stored quantized, or gives nil.
func (b *binder) quantizedTensor(module string) *stored {
	if t := b.find(module, "weight"); t != nil && t.DType == 0 && t.Type != "F64" {
		return t
	}
	return b.find(module, quantizedSuffixes...)
}

// find gives the first of a module's tensors that is stored, or nil.
func (b *binder) find(module string, suffixes ...string) *stored {
	for _, suffix := range suffixes {
		if t := b.tensors[b.manifest.Config.Bare(module)+"."+suffix]; t != nil {
			return t
		}
	}
	return nil
}

// settleFormats reconciles the config's formats with what is stored. Tools
// leave modules unquantized without listing them, and those load as they are.
func (b *binder) settleFormats() error {
	err := b.chooseFormats(func(module string, s quant.Scheme) bool {
		return !s.Stored() || b.quantizedTensor(module) != nil || b.find(module, "weight") == nil
	})
	if err != nil {
		return fmt.Errorf("%s: %w", b.model.name, err)
	}
	return nil
}

// undeclared refuses a module that is stored quantized though the config doesn't say so.
func (b *binder) undeclared(t *stored) error {
	return fmt.Errorf("%s: %s is stored as %s, so its module is quantized, but %s has no quantization_config that covers it",
		b.path(t), t.Name, t.Type, configFile)
}

// planes finds the stored tensors of a quantized matrix.
func (b *binder) planes(ctx context.Context, place arch.Place, s quant.Scheme) (weights []Weight, err error) {
	m := moduleOf(place)
	for _, want := range s.Tensors(m.Rows, m.Cols) {
		t := b.find(m.Name, want.Names...)
		switch {
		case !s.Stored() && b.quantizedTensor(m.Name) != nil:
			return nil, b.undeclared(b.quantizedTensor(m.Name))
		case t == nil && want.Optional:
			continue
		case t == nil:
			return nil, b.missing(m.Name + "." + want.Names[0])
		}
		perPart := want.Shape == nil && place.Parts > 1 && slices.Equal(squeeze(t.Shape), []int64{int64(place.Parts)})
		if err := b.check(t, want, perPart); err != nil {
			return nil, err
		}
		if err := b.checkImplied(ctx, t, want.Implied); err != nil {
			return nil, err
		}
		if t.used = true; want.Unused {
			continue
		}

		w := Weight{Param: place.Param, File: t.file, Offset: t.Offset, DType: t.DType, Packing: want.PackingAs(t.Type, 8*t.DType.Size())}
		w.Packing.First = place.First
		if perPart {
			w.Offset += int64(place.Part) * w.Packing.Bytes(1)
		}
		weights = append(weights, w)
	}
	return weights, nil
}

func (b *binder) check(t *stored, want quant.Tensor, perPart bool) error {
	switch method := b.quantization.Method; {
	case !slices.Contains(want.Types, t.Type):
		return fmt.Errorf("%s: %s is stored as %s, but its %s quantization calls for %s", b.path(t), t.Name, t.Type, method, strings.Join(want.Types, " or "))
	case !perPart && !slices.Equal(squeeze(t.Shape), squeeze(want.Shape)):
		shape := "a scalar"
		if want.Shape != nil {
			shape = fmt.Sprint(want.Shape)
		}
		return fmt.Errorf("%s: %s has the shape %v, but %s and its %s quantization call for %s", b.path(t), t.Name, t.Shape, configFile, method, shape)
	case !want.Unused && !t.Contiguous():
		return fmt.Errorf("%s: %s is not contiguous, as a quantized matrix's tensors must be: save the model as safetensors", b.path(t), t.Name)
	}
	return nil
}

// checkImplied refuses a config that misstates how the checkpoint was made, which would give wrong output in silence.
// A misstatement shows in every module, so only the first is read.
func (b *binder) checkImplied(ctx context.Context, t *stored, implied *quant.Implied) error {
	if implied == nil || !t.Contiguous() || slices.Contains(b.confirmed, implied.By) {
		return nil
	}
	b.confirmed = append(b.confirmed, implied.By)
	words := make([]byte, 4*implied.Words)
	if err := b.read(ctx, t, words, 0); err != nil {
		return err
	}
	for i := range implied.Words {
		if !implied.Allows(i, binary.LittleEndian.Uint32(words[4*i:])) {
			return fmt.Errorf("%s: %s contradicts the %q that the quantization_config of %s states or implies: correct that setting", b.path(t), t.Name, implied.By, configFile)
		}
	}
	return nil
}

// dropZeroBiases accepts the bias of zeros that AutoGPTQ stores for a quantized layer that has none.
// It leaves any other stray bias for checkUnused to refuse.
func (b *binder) dropZeroBiases(ctx context.Context) error {
	for _, place := range b.manifest.Config.Places() {
		if !b.schemes[place.Name].Stored() {
			continue
		}
		m := moduleOf(place)
		t := b.find(m.Name, "bias")
		if t == nil || t.used || t.DType == 0 || !t.Contiguous() || !slices.Equal(t.Shape, []int64{int64(m.Rows)}) {
			continue
		}
		data := make([]byte, m.Rows*t.DType.Size())
		if err := b.read(ctx, t, data, 0); err != nil {
			return err
		}
		t.used = slices.Max(data) == 0
	}
	return nil
}

// squeeze drops the sides of 1, which tools add and omit freely.
func squeeze(shape []int64) []int64 {
	return slices.DeleteFunc(slices.Clone(shape), func(n int64) bool { return n == 1 })
}
