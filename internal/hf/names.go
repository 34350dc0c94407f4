package hf

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// A model may be saved from inside other modules, whose names then end up in its tensors'.
var (
	// These come first in a name: DistributedDataParallel's, PEFT's, TRL's, Lightning's and a multimodal model's.
	outerWrappers = []string{"module", "base_model", "pretrained_model", "model", languageModel}
	// These may come anywhere: torch.compile's, activation checkpointing's, FSDP's and PEFT's.
	innerWrappers = []string{"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "base_layer"}
)

// languageModel is the module of a multimodal model that holds its text model.
const languageModel = "language_model"

// naming relates the names that an architecture gives its tensors to those in a checkpoint.
type naming struct {
	prefix       string // The architecture's.
	nested       bool   // The config has a text_config. Qwen2.5-VL's tensors are not nested all the same.
	storedNested bool   // A stored tensor is in a languageModel, as some that have no text_config are.
}

// key gives what is left of a tensor's name without its wrappers and the prefix.
func (n *naming) key(name string) string {
	if name != "" && name[0] == '_' || strings.Contains(name, "._") || strings.Contains(name, "base_layer") {
		name = strings.Join(slices.DeleteFunc(strings.Split(name, "."), func(word string) bool { return slices.Contains(innerWrappers, word) }), ".")
	}
	if module, old := strings.CutSuffix(name, "LayerNorm.gamma"); old { // The first BERT checkpoints have TensorFlow's names.
		name = module + "LayerNorm.weight"
	} else if module, old := strings.CutSuffix(name, "LayerNorm.beta"); old {
		name = module + "LayerNorm.bias"
	}
	for {
		word, rest, more := strings.Cut(name, ".")
		if !more || !slices.Contains(outerWrappers, word) {
			return strings.TrimPrefix(name, n.prefix)
		}
		name = rest
	}
}

// spellings gives the names that a quantization_config may have for one of the architecture's modules.
// In a multimodal model, transformers has moved the text model from language_model.model to model.language_model.
func (n *naming) spellings(module string) []string {
	current, older := module, languageModel+"."+module
	if rest, prefixed := strings.CutPrefix(module, n.prefix); prefixed {
		current = n.prefix + languageModel + "." + rest
	}
	switch {
	case n.nested && n.storedNested:
		return []string{current, older}
	case n.nested || n.storedNested:
		return []string{current, older, module}
	}
	return []string{module}
}

// module gives the key of the module that usually holds a role.
func (b *binder) module(p arch.Param) string {
	return b.key(strings.TrimSuffix(b.manifest.Config.TensorName(p), ".weight"))
}

// add files a tensor under its key. If two have one key, the one with wrappers keeps its whole name.
func (b *binder) add(t *stored) error {
	key := b.key(t.Name)
	switch {
	case b.skips(key):
		return nil
	case strings.Contains(key, ".lora_"):
		return fmt.Errorf("%s: %s belongs to a LoRA adapter that isn't merged: merge it first (merge_and_unload, then save_pretrained)", b.path(t), t.Name)
	}
	b.storedNested = b.storedNested || strings.Contains(t.Name, languageModel+".")
	if other := b.tensors[key]; other != nil {
		bare, otherBare := strings.TrimPrefix(t.Name, b.prefix), strings.TrimPrefix(other.Name, b.prefix)
		if bare == otherBare {
			return fmt.Errorf("a tensor is stored twice, as %s in %s and as %s in %s: remove the one that doesn't belong", other.Name, b.path(other), t.Name, b.path(t))
		}
		if bare == key {
			b.tensors[otherBare] = other
		} else {
			key = bare
		}
	}
	b.tensors[key] = t
	return nil
}
