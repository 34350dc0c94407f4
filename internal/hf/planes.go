package hf

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/quant"
)

// quantizedSuffixes end the names of tensors that only a quantized module has.
var quantizedSuffixes = []string{"weight_scale", "weight_scale_inv", "weight_packed", "qweight", "blocks", "scales"}

// quantizedTensor finds a tensor that shows a weight to be stored quantized, or gives nil.
func (b *binder) quantizedTensor(weight string) *stored {
	if t := b.find(weight, "weight"); t != nil && t.DType == 0 && t.Type != "F64" {
		return t
	}
	return b.find(weight, quantizedSuffixes...)
}

// companions gives the names that a tensor which goes with a weight may have, the usual one first. The
// weight_scale of x.weight is x.weight_scale, and that of a bare parameter x is x_scale or x_weight_scale.
func companions(weight string, suffixes ...string) (names []string) {
	module, inModule := strings.CutSuffix(weight, ".weight")
	for _, suffix := range suffixes {
		switch rest, ofWeight := strings.CutPrefix(suffix, "weight"); {
		case inModule:
			names = append(names, module+"."+suffix)
		case ofWeight:
			names = append(names, weight+rest, weight+"_"+suffix)
		default:
			names = append(names, weight+"_"+suffix)
		}
	}
	return names
}

// find gives the first of a weight's companions that is stored, or nil.
func (b *binder) find(weight string, suffixes ...string) *stored {
	return b.findEach(companions(weight, suffixes...), 1)[0]
}

// findEach gives, for each of so many experts, the first of the named tensors that is stored, or nil.
func (b *binder) findEach(names []string, experts int) []*stored {
	tensors := make([]*stored, experts)
	var key []byte
	for _, name := range names {
		before, after, numbered := strings.Cut(b.key(name), "*")
		for expert, t := range tensors {
			if t != nil {
				continue
			}
			if key = append(key[:0], before...); numbered {
				key = append(strconv.AppendInt(key, int64(expert), 10), after...)
			}
			tensors[expert] = b.tensors[string(key)]
		}
	}
	return tensors
}

// settleFormats reconciles the config's formats with what is stored. Tools
// leave modules unquantized without listing them, and those load as they are.
func (b *binder) settleFormats(places []arch.Place) error {
	err := b.chooseFormats(places, func(place *arch.Place, s quant.Scheme) bool {
		weight := place.NameOf(0)
		return !s.Stored() || b.quantizedTensor(weight) != nil || b.find(weight, "weight") == nil && likely(place, s)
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
func (b *binder) planes(ctx context.Context, place *arch.Place, s quant.Scheme) (weights []Weight, err error) {
	if t := b.quantizedTensor(place.NameOf(0)); t != nil && !s.Stored() {
		return nil, b.undeclared(t)
	}
	for _, want := range s.Tensors(place.Period*place.Turns, place.Cols.Len()) {
		if want.Optional && b.find(place.NameOf(0), want.Names...) == nil {
			continue // This spares a search among all the experts.
		}
		tensors := b.findEach(companions(place.Name, want.Names...), place.Copies())
		for expert, t := range tensors {
			switch {
			case t == nil && (want.Optional || want.Unused && place.Stack.Units > 0): // Calibration may never have chosen an expert.
				continue
			case t == nil:
				return nil, b.missing(companions(place.NameOf(expert), want.Names[0])[0])
			}
			if err := b.check(t, &want, place); err != nil {
				return nil, err
			}
			if err := b.checkImplied(ctx, t, want.Implied); err != nil {
				return nil, err
			}
			t.used = true
		}
		if !want.Unused {
			w, err := b.plane(place, &want, tensors)
			if err != nil {
				return nil, err
			}
			weights = append(weights, w)
		}
	}
	return weights, nil
}

// plane gives the weight of one plane, whose stored tensors have been checked.
func (b *binder) plane(place *arch.Place, want *quant.Tensor, tensors []*stored) (Weight, error) {
	t := tensors[0]
	w := Weight{DType: t.DType, Packing: want.PackingAs(t.Type, 8*t.DType.Size())}
	w.Packing.First = place.First
	var into, apart int64
	size := w.Packing.Bytes(w.Packing.Lines)
	experts, parts, _ := repeats(t, want, place)
	if parts > 1 {
		into = int64(place.Part) * size
	}
	if experts > 1 {
		apart = parts * size
	}
	return b.placed(w, place, tensors, into, apart)
}

// repeats says for how many experts, and for how many parts of each, a stored tensor holds what is wanted.
// Only a scalar may be shared by a stack's experts, or be repeated for each part of a fused module.
func repeats(t *stored, want *quant.Tensor, place *arch.Place) (experts, parts int64, ok bool) {
	if experts = 1; place.Stacked() {
		experts = int64(place.Stack.Units)
	}
	switch parts = int64(place.Parts); {
	case sameSides(t.Shape, experts, want.Shape):
		return experts, 1, true
	case want.Shape == nil && sameSides(t.Shape, experts, []int64{parts}):
		return experts, parts, true
	}
	return 1, 1, (want.Shape == nil || want.Unused) && sameSides(t.Shape, 1, want.Shape)
}

// sameSides reports whether a shape is first and then the rest, but for sides of 1, which tools add and omit freely.
func sameSides(shape []int64, first int64, rest []int64) bool {
	var got, want [8]int64 // These keep the usual shapes off the heap.
	isOne := func(n int64) bool { return n == 1 }
	return slices.Equal(slices.DeleteFunc(append(got[:0], shape...), isOne), slices.DeleteFunc(append(append(want[:0], first), rest...), isOne))
}

func (b *binder) check(t *stored, want *quant.Tensor, place *arch.Place) error {
	switch _, _, fits := repeats(t, want, place); {
	case !slices.Contains(want.Types, t.Type):
		return fmt.Errorf("%s: %s is stored as %s, but its %s quantization calls for %s",
			b.path(t), t.Name, t.Type, b.quantization.Method, strings.Join(want.Types, " or "))
	case !fits:
		shape := "a scalar"
		if place.Stacked() {
			shape = fmt.Sprint(append([]int64{int64(place.Stack.Units)}, want.Shape...))
		} else if want.Shape != nil {
			shape = fmt.Sprint(want.Shape)
		}
		return fmt.Errorf("%s: %s has the shape %v, but %s and its %s quantization call for %s", b.path(t), t.Name, t.Shape, configFile, b.quantization.Method, shape)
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
func (b *binder) dropZeroBiases(ctx context.Context, places []arch.Place) error {
	for i := range places {
		place := &places[i]
		if !b.schemes[place.Param].Stored() || b.find(place.NameOf(0), "bias") == nil {
			continue
		}
		rows := place.Period * place.Turns
		for _, t := range b.findEach(companions(place.Name, "bias"), place.Copies()) {
			if t == nil || t.used || t.DType == 0 || !t.Contiguous() || !slices.Equal(t.Shape, []int64{int64(rows)}) {
				continue
			}
			data := make([]byte, rows*t.DType.Size())
			if err := b.read(ctx, t, data, 0); err != nil {
				return err
			}
			t.used = slices.Max(data) == 0
		}
	}
	return nil
}
