package arch

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/hotseat/hotseat/internal/dtype"
)

// family describes one architecture.
type family struct {
	name      string // As in config.json's architectures.
	modelType string
	read      func(*keys, *Config)
	storage
}

var families = []*family{&llama, &mistral, &qwen2, &qwen3, &phi3, &opt, &gpt2}

// Supported lists the architectures, by their names in config.json.
func Supported() []string {
	names := make([]string, len(families))
	for i, f := range families {
		names[i] = f.name
	}
	return names
}

// find knows the other spellings of a name: the first conversions of Llama say
// LLaMAForCausalLM, and a model saved while sharded for training says FSDPLlamaForCausalLM.
func find(name string) *family {
	for _, f := range families {
		if strings.EqualFold(strings.TrimPrefix(name, "FSDP"), f.name) || name == f.modelType {
			return f
		}
	}
	return nil
}

// Parse reduces the keys of a config.json to a Config. A key that is absent
// means what it does to transformers, but a model's sizes must be stated.
func Parse(values map[string]json.RawMessage) (Config, error) {
	k := &keys{values: values}
	f := identify(k)
	if k.err != nil {
		return Config{}, k.err
	}
	c := Config{Name: f.name}
	// transformers applies these to every family.
	k.only("is_causal", true)
	k.absent("per_layer_config")
	k.absent("configuration_files")
	f.read(k, &c)
	for _, layer := range c.Layers {
		if a := layer.Mixer.Attention; a != nil {
			k.checkHeads(a)
		}
	}
	// Anything else, such as "auto", leaves the choice to the tensors' own type.
	c.DType, _ = dtype.Parse(strings.TrimPrefix(get(k, "dtype", get(k, "torch_dtype", "")), "torch."))
	return c, k.err
}

func (k *keys) checkHeads(a *Attention) {
	if a.Heads%a.KVHeads != 0 {
		k.fail("the %d attention heads are not a multiple of the %d key-value heads", a.Heads, a.KVHeads)
	}
	if a.Heads*a.HeadDim > maxSize {
		k.fail("%d heads of size %d are more than the limit of %d values", a.Heads, a.HeadDim, maxSize)
	}
}

func identify(k *keys) *family {
	supported := strings.Join(Supported(), ", ")
	names := get[[]string](k, "architectures", nil)
	if len(names) == 0 && k.has("model_type") {
		names = []string{get(k, "model_type", "")}
	}
	for _, name := range names {
		if f := find(name); f != nil {
			// Conversions between like families leave the two at odds, and transformers goes by model_type.
			return cmp.Or(find(get(k, "model_type", "")), f)
		}
	}
	if len(names) == 0 {
		k.fail("neither architectures nor model_type is set: the supported architectures are %s", supported)
	}
	k.refuse("the architecture %s isn't supported: these are %s", strings.Join(names, ", "), supported)
	return nil
}

func (k *keys) layerTypes() []string { return get[[]string](k, "layer_types", nil) }

// windows gives each layer's sliding window. Unless types, the config's layer_types,
// says which layers have one, those from first onwards do.
func (k *keys) windows(layers, fallback, first int, types []string) []int {
	windows := make([]int, layers)
	if _, stated := k.values["sliding_window"]; stated {
		fallback = 0 // Here alone, null differs from absent.
	}
	if get(k, "sliding_window", float64(fallback)) == 0 {
		return windows
	}
	size := k.size("sliding_window", fallback)
	if types != nil && len(types) != layers {
		k.fail("layer_types has %d entries for %d layers", len(types), layers)
		return windows
	}
	for layer := range windows {
		switch {
		case types == nil && layer >= first, types != nil && types[layer] == "sliding_attention":
			windows[layer] = size
		case types != nil && types[layer] != "full_attention":
			k.refuse("layer_types has %q, which isn't supported: full_attention and sliding_attention are", types[layer])
		}
	}
	return windows
}
