package hf

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
)

// object is a JSON object whose values are still encoded.
type object = map[string]json.RawMessage

// asObject gives a value's keys, or nil if it is absent or is no object.
func asObject(raw json.RawMessage) (o object) {
	_ = json.Unmarshal(raw, &o)
	return o
}

func encode(o object) json.RawMessage {
	data, _ := json.Marshal(o) // Every value is valid JSON already.
	return data
}

// applyOverrides changes the keys of a config.json as vLLM's hf_overrides does: a value at the
// top level replaces the one that is there, and a text_config is merged into the model's at every depth.
//
// An override must never be lost in silence. So one that is meant for the text model reaches it,
// whether or not the checkpoint nests that model's keys as the override does.
func applyOverrides(config object, overridesJSON string) error {
	var overrides object
	if err := json.Unmarshal([]byte(overridesJSON), &overrides); err != nil {
		return err
	}
	forText := asObject(overrides["text_config"])
	if raw := overrides["text_config"]; raw != nil && forText == nil {
		return fmt.Errorf("text_config is %.60s: expected an object", raw)
	}
	delete(overrides, "text_config")

	text := asObject(config["text_config"])
	if text == nil {
		replaceKeys(config, overrides)
		mergeKeys(config, forText)
		return nil
	}
	misplaced := maps.Clone(overrides)
	maps.DeleteFunc(misplaced, func(name string, _ json.RawMessage) bool {
		return name == "model_type" || name == "architectures" || text[name] == nil && !strings.HasPrefix(name, "rope_")
	})
	replaceKeys(config, overrides)
	replaceKeys(text, misplaced)
	mergeKeys(text, forText)
	config["text_config"] = encode(text)
	return nil
}

// rivals gives, for a key, another spelling of its setting that a reader would prefer to it.
var rivals = map[string]string{
	"architectures": "model_type", "torch_dtype": "dtype", "rope_parameters": "rope_scaling", "type": "rope_type",
}

// ropeBasics are the rotary settings that aren't a part of scaling. Newer configs keep them in rope_parameters.
var ropeBasics = []string{"rope_theta", "partial_rotary_factor"}

// replaceKeys puts each override in place of its key, and of the key's other spellings.
func replaceKeys(config, overrides object) {
	// The basics move out of rope_parameters, so that new scaling keeps them and new basics replace them.
	for _, name := range ropeBasics {
		rope := asObject(config["rope_parameters"])
		if rope[name] != nil && (overrides[name] != nil || overrides["rope_parameters"] != nil || overrides["rope_scaling"] != nil) {
			config[name] = rope[name]
			delete(rope, name)
			config["rope_parameters"] = encode(rope)
		}
	}
	if string(overrides["rope_scaling"]) == "null" {
		delete(config, "rope_parameters")
	}
	for name := range overrides {
		if rival, ok := rivals[name]; ok {
			delete(config, rival)
		}
	}
	maps.Copy(config, overrides)
}

// mergeKeys is replaceKeys, except that an object keeps those of its keys that the override leaves out.
func mergeKeys(config, overrides object) {
	merged := maps.Clone(overrides)
	for name, raw := range overrides {
		old, added := asObject(config[name]), asObject(raw)
		if old == nil && name == "rope_parameters" {
			old = asObject(config["rope_scaling"])
		}
		if old != nil && added != nil {
			mergeKeys(old, added)
			merged[name] = encode(old)
		}
	}
	replaceKeys(config, merged)
}
