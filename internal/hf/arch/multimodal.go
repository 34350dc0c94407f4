package arch

import (
	"encoding/json"
	"slices"
)

// multimodal describes an architecture that has towers for images or sound beside a text model, and runs as that model.
func multimodal(name, modelType string, texts ...family) family {
	return family{name: name, modelType: modelType, texts: texts, storage: texts[0].storage}
}

// textFamily gives the family of the text model. As in transformers,
// the text model's own model_type counts only if there is a choice.
func (f *family) textFamily(text *keys) *family {
	modelType := get(text, "model_type", f.modelType)
	i := slices.IndexFunc(f.texts, func(f family) bool { return f.modelType == modelType })
	if i < 0 && len(f.texts) > 1 && modelType != f.modelType {
		text.refuse("a text model of type %.60q isn't supported in a %s", modelType, f.name)
	}
	return &f.texts[max(i, 0)]
}

func (k *keys) towers() (names []string) {
	for _, name := range []string{"vision", "audio"} {
		if k.has(name + "_config") {
			names = append(names, name)
		}
	}
	return names
}

// inherited lists the keys that speak for a whole checkpoint, so that the top level's value comes before text_config's.
var inherited = []string{"tie_word_embeddings", "dtype", "torch_dtype", "quantization_config", "eos_token_id", "transformers_weights"}

// text gives the text model's keys. Without a text_config, as in the first Qwen2.5-VL, they are at the top level.
func (k *keys) text() *keys {
	if !k.has("text_config") {
		return k
	}
	text := k.object("text_config").with(nil)
	if k.has("torch_dtype") {
		delete(text.values, "dtype") // This newer spelling would come first.
	}
	for _, name := range inherited {
		if k.has(name) {
			text.values[name] = k.values[name]
		}
	}
	return text
}

// TextConfig gives the keys of a config.json that describe its text model, whether or not it has other towers.
func TextConfig(values map[string]json.RawMessage) map[string]json.RawMessage {
	return newKeys(values).text().values
}
