package hf

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/progress"
)

// These are the parts of a checkpoint that are skipped. Only the last can be asked for.
const (
	visionTower = "vision tower"
	audioTower  = "audio tower"
	mtpLayers   = "multi-token prediction layers"
)

// skippedModules gives the part that each module beside the language model belongs to.
var skippedModules = map[string]string{
	"visual": visionTower, "vision_tower": visionTower, "vision_model": visionTower,
	"vision_embedder": visionTower, "embed_vision": visionTower, "multi_modal_projector": visionTower,
	"audio_tower": audioTower, "embed_audio": audioTower,
	"mtp": mtpLayers,
}

// readSkipped finds what a config says that the checkpoint has besides the language model.
func (o *opener) readSkipped(config map[string]json.RawMessage) {
	for _, tower := range o.manifest.Config.Towers {
		o.skipped = append(o.skipped, tower+" tower")
	}
	// A count that isn't a number stays 0, and the layers that it hid then get a warning.
	var apart int
	_ = json.Unmarshal(config["mtp_num_hidden_layers"], &apart)
	_ = json.Unmarshal(config["num_nextn_predict_layers"], &o.extraLayers)
	if (apart > 0 || o.extraLayers > 0) && o.manifest.Config.MTP == nil {
		o.skipped = append(o.skipped, mtpLayers)
	}
}

func (o *opener) sayTextOnly(skipped []string) {
	if len(skipped) > 0 {
		o.say(progress.Note, "running only the text model of %s, without its %s", o.model.name, strings.Join(skipped, " or its "))
	}
}

// skips reports whether a tensor is outside the language model, and remembers the part that it is in.
func (b *binder) skips(key string) bool {
	module, rest, _ := strings.Cut(key, ".")
	part := skippedModules[module]
	if part == mtpLayers && b.manifest.Config.MTP != nil {
		return false
	}
	if b.extraLayers > 0 && module == "layers" {
		number, _, _ := strings.Cut(rest, ".")
		depth := b.manifest.Config.Depth()
		if layer, _ := strconv.Atoi(number); layer >= depth && layer-depth < b.extraLayers {
			part = mtpLayers
		}
	}
	if part != "" && !slices.Contains(b.passed, part) {
		b.passed = append(b.passed, part)
	}
	return part != ""
}

// derived ends the names of the tables and masks that older transformers saved, and that follow from the config.
var derived = []string{
	".inv_freq", ".cos_cached", ".sin_cached", ".attn.bias", ".attn.masked_bias", ".attention.bias", ".attention.masked_bias", "decoder.version",
	"embeddings.position_ids", "embeddings.token_type_ids",
}

// otherHeads are the modules that a headless model may have been saved with, and needs no warning to run without.
var otherHeads = []string{"cls", "lm_head", "embed_out", "pooler"}

// checkUnused refuses a stray tensor in a layer or module that the model runs,
// such as a bias or a scale: the output would be wrong without it. Others, such
// as a value head or a layer that the config cuts off, get a warning.
func (b *binder) checkUnused() error {
	idle := b.idleModules()
	var unused []string
	for key, t := range b.tensors {
		if t.used || idle[strings.TrimSuffix(key, path.Ext(key))] {
			continue
		}
		if module, _, _ := strings.Cut(key, "."); b.manifest.Config.Headless && slices.Contains(otherHeads, module) {
			continue
		}
		if !slices.ContainsFunc(derived, func(suffix string) bool { return strings.HasSuffix(key, suffix) }) {
			unused = append(unused, key)
		}
	}
	if len(unused) == 0 {
		return nil
	}
	running := map[string]bool{}
	for key, t := range b.tensors {
		if t.used {
			running[part(key)] = true
		}
	}
	slices.Sort(unused)
	for _, key := range unused {
		if t := b.tensors[key]; running[part(key)] {
			return fmt.Errorf("%s: %s has no place in the %s that %s describes, and the output would be wrong without it", b.path(t), t.Name, b.manifest.Config.Name, configFile)
		}
	}
	b.say(progress.Warning, "ignoring %d stored tensors that %s doesn't call for, such as %s", len(unused), configFile, b.tensors[unused[0]].Name)
	return nil
}

// idleModules gives the keys of the modules that make keys and values in layers that borrow another's. Some checkpoints store them.
func (b *binder) idleModules() map[string]bool {
	idle := map[string]bool{}
	for layer, blocks := range b.manifest.Config.Layers {
		if a := blocks.Mixer.Attention; a != nil && a.KV == arch.BorrowedKV {
			for _, role := range []arch.Role{arch.Key, arch.Value, arch.KeyNorm} {
				idle[b.module(arch.Param{Role: role, Layer: layer})] = true
			}
		}
	}
	return idle
}

// part gives the layer that a tensor is in or, outside the layers, its module.
func part(name string) string {
	words := strings.Split(name, ".")
	if i := slices.IndexFunc(words, func(word string) bool { return strings.Trim(word, "0123456789") == "" }); i >= 0 {
		return strings.Join(words[:i+1], ".")
	}
	return strings.TrimSuffix(name, path.Ext(name))
}
