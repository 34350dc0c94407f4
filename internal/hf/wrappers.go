package hf

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Training wraps a model in modules of its own, and their names end up in a state
// dict that is saved without unwrapping it.
var (
	// These come first in a name: DistributedDataParallel's, PEFT's, TRL's and Lightning's.
	outerWrappers = []string{"module", "base_model", "pretrained_model", "model"}
	// These may come anywhere: torch.compile's, activation checkpointing's, FSDP's and PEFT's.
	innerWrappers = []string{"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "base_layer"}
)

func unwrapped(name string) string {
	words := slices.DeleteFunc(strings.Split(name, "."), func(word string) bool { return slices.Contains(innerWrappers, word) })
	for len(words) > 1 && slices.Contains(outerWrappers, words[0]) {
		words = words[1:]
	}
	return strings.Join(words, ".")
}

// unwrap files each tensor under its name without wrappers, unless another has that name already.
func (b *binder) unwrap() error {
	for _, name := range slices.Sorted(maps.Keys(b.tensors)) {
		t := b.tensors[name]
		if strings.Contains(name, ".lora_") {
			return fmt.Errorf("%s: %s belongs to a LoRA adapter that isn't merged: merge it first (merge_and_unload, then save_pretrained)", b.path(t), t.Name)
		}
		if plain := b.manifest.Config.Bare(unwrapped(name)); b.tensors[plain] == nil {
			b.tensors[plain] = t
			delete(b.tensors, name)
		}
	}
	return nil
}
