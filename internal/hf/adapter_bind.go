package hf

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/checkpoint"
)

// Binding is an adapter as one base takes it. All of its Weights lie in the adapter's File.
type Binding struct {
	*Adapter
	Pairs map[arch.Param]Pair // By the tensor that each changes.

	// Copies are the base's own embedding or head, which peft saves beside an adapter of either. The
	// adapter is only right for a base that has the same values, and that takes reading both.
	Copies []Weight
}

// Pair is the change to one of a base's tensors, as layout.LoRA describes it. A linear layer's
// A is [Rank, inputs] and its B is [outputs, Rank]. A table's are [rows, Rank] and [columns, Rank].
type Pair struct {
	A, B  Weight
	Rank  int
	Scale float32
}

// adapterModule is the two tensors that change one module.
type adapterModule struct {
	name  string // In the model that was trained.
	table bool
	a, b  *checkpoint.Tensor
	rank  int
	scale float64
}

// maxAdapterModules is far above the linear layers of any model, routed experts apart.
const maxAdapterModules = 1 << 13

// loraTensor matches the name of an A or a B. A state dict that was saved without peft's help has the adapter's own name in it too.
var loraTensor = regexp.MustCompile(`^(?:base_model\.model\.)?(.+)\.lora_(embedding_)?([AB])(?:\.default)?(?:\.weight)?$`)

// findModules pairs the tensors up, and checks them against the config.
func (a *Adapter) findModules(tensors []checkpoint.Tensor) error {
	index := map[string]int{}
	for i := range tensors {
		t := &tensors[i]
		match := loraTensor.FindStringSubmatch(t.Name)
		switch {
		case match == nil:
			a.saved = append(a.saved, t)
			continue
		case t.DType == 0 || len(t.Shape) != 2:
			return fmt.Errorf("%s is %s %v: expected a matrix of bfloat16, float16 or float32", t.Name, t.Type, t.Shape)
		case strings.Contains(t.Name, ".experts."):
			return fmt.Errorf("%s changes a routed expert, which isn't implemented: merge the adapter into its base instead", t.Name)
		case len(a.modules) == maxAdapterModules:
			return fmt.Errorf("it changes too many modules: the limit is %d", maxAdapterModules)
		}
		if _, known := index[match[1]]; !known {
			index[match[1]], a.modules = len(a.modules), append(a.modules, adapterModule{name: match[1], table: match[2] != ""})
		}
		m := &a.modules[index[match[1]]]
		side := &m.a
		if match[3] == "B" {
			side = &m.b
		}
		if *side != nil {
			return fmt.Errorf("a tensor is stored twice, as %s and as %s", (*side).Name, t.Name)
		}
		*side = t
	}
	if len(a.modules) == 0 {
		return errors.New("it has no lora_A or lora_B tensors: the adapter was saved empty, as happens when its weights are still sharded")
	}
	a.Rank = 0
	for i := range a.modules {
		m := &a.modules[i]
		if m.a == nil || m.b == nil {
			return fmt.Errorf("%s has only one of lora_A and lora_B", m.name)
		}
		if m.rank, m.scale = a.config.Module(m.name); m.a.Shape[0] != int64(m.rank) || m.b.Shape[1] != int64(m.rank) {
			return fmt.Errorf("%s has an A of %v and a B of %v, but %s gives it the rank %d", m.name, m.a.Shape, m.b.Shape, adapterConfigFile, m.rank)
		}
		a.Rank = max(a.Rank, m.rank)
	}
	return nil
}

// Check says why an opened adapter doesn't fit a base, or has too great a rank, in a fault.BadModel. It reads no file.
func (a *Adapter) Check(base *arch.Config, maxRank int) error {
	_, err := a.Bind(base, maxRank)
	return err
}

// Bind is Check, and also says where the change to each of the base's tensors lies.
func (a *Adapter) Bind(base *arch.Config, maxRank int) (*Binding, error) {
	if a.Rank > maxRank {
		return nil, fault.BadModel.Errorf("the adapter %s has the rank %d, and the model takes up to %d: load the model with a greater %s",
			a.Name, a.Rank, maxRank, fault.Option("max_lora_rank"))
	}
	b := adapterBinder{Binding: &Binding{Adapter: a, Pairs: map[arch.Param]Pair{}}}
	b.opener = &opener{manifest: Manifest{Config: *base}, naming: naming{prefix: base.Prefix()}}
	if err := b.bindAll(); err != nil {
		if a.Base != "" {
			err = fmt.Errorf("%w. It was trained on %.200s", err, a.Base)
		}
		return nil, fault.BadModel.Errorf("the adapter %s doesn't fit this %s: %w", a.Name, base.Name, err)
	}
	return b.Binding, nil
}

// adapterBinder finds the base's tensors by the names of their modules, as a binder does.
type adapterBinder struct {
	*Binding
	binder
	held map[string][]arch.Place // By a module's key, the tensors that it holds.
	idle map[string]bool
}

func (b *adapterBinder) bindAll() error {
	b.listModules()
	for i := range b.modules {
		if err := b.bindModule(&b.modules[i]); err != nil {
			return err
		}
	}
	if len(b.Pairs) == 0 {
		return fmt.Errorf("it changes only parts that don't run, such as %s", b.modules[0].name)
	}
	for _, t := range b.saved {
		if err := b.bindCopy(t); err != nil {
			return err
		}
	}
	return nil
}

func (b *adapterBinder) listModules() {
	config := &b.manifest.Config
	untied := *config
	untied.TiedHead = false // A tied head is a module of its own all the same.
	b.held, b.idle = map[string][]arch.Place{}, b.idleModules()
	for _, usual := range untied.Places() {
		for _, place := range append(usual.Others, usual) {
			if module, ok := strings.CutSuffix(place.Name, ".weight"); ok && !place.Vector {
				b.held[b.key(module)] = append(b.held[b.key(module)], place)
			}
		}
	}
}

// unused reports whether a module is one that the base has, but never runs.
func (b *adapterBinder) unused(key string) bool {
	first, _, _ := strings.Cut(key, ".")
	return b.held[key] == nil && (b.skips(key) || b.idle[key] || b.manifest.Config.Headless && slices.Contains(otherHeads, first))
}

func (b *adapterBinder) bindModule(m *adapterModule) error {
	key := b.key(m.name)
	if b.held[key] == nil && !b.unused(key) {
		return fmt.Errorf("it changes %s, and the base has no such linear layer or embedding", m.name)
	}
	for _, place := range b.held[key] {
		if !place.Adaptable() || place.IsTable() != m.table {
			return fmt.Errorf("it changes %s, on which LoRA isn't implemented", m.name)
		}
		pair := Pair{A: matrixOf(m.a), B: matrixOf(m.b), Rank: m.rank, Scale: float32(m.scale)}
		inputs, outputs := place.Cols.Len(), place.Period*place.Turns
		if m.table {
			inputs, outputs = outputs, inputs
		}
		if pair.A.Cols != inputs || pair.B.Rows != outputs {
			return fmt.Errorf("its %s has %d inputs and %d outputs, and the base's has %d and %d", m.name, pair.A.Cols, pair.B.Rows, inputs, outputs)
		}
		if a := &pair.A; m.table {
			a.Rows, a.Cols, a.RowStride, a.ColStride = a.Cols, a.Rows, a.ColStride, a.RowStride
		} else { // The tensors of a fused module share its A, and divide its B as they do its weight.
			pair.B.Rows = place.Rows.Len()
			pair.B.Offset += int64(place.First) * pair.B.RowStride * int64(pair.B.DType.Size())
			if place.Turns > 1 {
				pair.B.Run, pair.B.Period = place.Run, place.Period
			}
		}
		if _, twice := b.Pairs[place.Param]; twice {
			return fmt.Errorf("it changes %s twice, under different names", m.name)
		}
		pair.A.Param, pair.B.Param = place.Param, place.Param
		b.Pairs[place.Param] = pair
	}
	return nil
}

// bindCopy takes a tensor that is no A or B. Only a copy of the embedding or the head may be one.
func (b *adapterBinder) bindCopy(t *checkpoint.Tensor) error {
	module, isWeight := strings.CutSuffix(b.key(t.Name), ".weight")
	if b.unused(module) {
		return nil
	}
	places := b.held[module]
	if !isWeight || places == nil || !slices.Contains([]arch.Role{arch.Embedding, arch.InputEmbedding, arch.Head}, places[0].Role) {
		return fmt.Errorf("it has %s, which is no part of plain LoRA, and the output would be wrong without it", t.Name)
	}
	if t.DType == 0 || !slices.Equal(t.Shape, places[0].Shape) {
		return fmt.Errorf("its %s is %s %v, and the base's is %v: it was trained with another vocabulary, so merge it into its base instead", t.Name, t.Type, t.Shape, places[0].Shape)
	}
	w := matrixOf(t)
	if w.Param = places[0].Param; w.Param.Role == arch.Head && b.manifest.Config.TiedHead {
		w.Param.Role = arch.Embedding
	}
	b.Copies = append(b.Copies, w)
	return nil
}

func matrixOf(t *checkpoint.Tensor) Weight {
	return Weight{Offset: t.Offset, DType: t.DType, Rows: int(t.Shape[0]), Cols: int(t.Shape[1]), RowStride: t.Strides[0], ColStride: t.Strides[1]}
}
