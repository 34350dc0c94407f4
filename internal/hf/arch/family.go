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
	defaults  defaults
	read      func(*keys, *Config)
	perLayer  bool // The reader takes per_layer_config.
	storage

	// texts is what a multimodal architecture's text model may be. That family's defaults and reader apply.
	texts []family
}

var families = []*family{
	&bert, &gemma2, &gemma3, &gemma3Multimodal, &gemma4, &gemma4Multimodal, &gemma4Unified, &gemma4UnifiedMultimodal,
	&glm4MoE, &gpt2, &gptNeoX, &gptOSS, &granite, &graniteMoE, &graniteMoEShared,
	&llama, &ministral3, &mistral, &mistral3, &mixtral,
	&olmo2, &olmo3, &olmoE, &opt, &phi3,
	&qwen2, &qwen2MoE, &qwen25VL, &qwen3, &qwen3MoE, &qwen3Next, &qwen3VL, &qwen3VLMoE,
	&qwen35, &qwen35Multimodal, &qwen35MoE, &qwen35MoEMultimodal,
	&roberta, &smolLM3, &xlmRoberta,
}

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
	k := newKeys(values)
	f, ending := identify(k)
	if *k.err != nil {
		return Config{}, *k.err
	}
	c, outer := Config{Name: f.name}, k
	k.absent("configuration_files")
	if f.texts != nil {
		c.Towers = k.towers()
		k = k.text()
		f = f.textFamily(k)
	}
	// transformers applies these to every family.
	k.only("is_causal", !f.isEncoder())
	if !f.perLayer {
		k.absent("per_layer_config")
	}
	if f.read(k.with(f.defaults), &c); ending != "" {
		readEnding(outer, &c, ending)
	}
	if *k.err == nil {
		k.checkSizes(&c)
	}
	// Anything else, such as "auto", leaves the choice to the tensors' own type.
	c.DType, _ = dtype.Parse(strings.TrimPrefix(get(k, "dtype", get(k, "torch_dtype", "")), "torch."))
	return c, *k.err
}

// identify gives a config's family and, if the model doesn't generate, the ending of its architecture's name.
func identify(k *keys) (_ *family, ending string) {
	names := get[[]string](k, "architectures", nil)
	if len(names) == 0 && k.has("model_type") {
		names = []string{get(k, "model_type", "")}
	}
	var f *family
	for _, name := range names {
		f = cmp.Or(f, find(name))
	}
	for i := 0; f == nil && i < len(names); i++ {
		f, ending = findPooling(names[i])
	}
	if f != nil {
		// Conversions between like families leave the two at odds, and transformers goes by model_type.
		if f = cmp.Or(find(get(k, "model_type", "")), f); f.isEncoder() {
			ending = cmp.Or(ending, baseEnding)
		}
		return f, ending
	}
	if len(names) == 0 {
		k.fail("neither architectures nor model_type is set: %s", listFamilies())
	}
	k.refuse("the architecture %.200s isn't supported: %s", strings.Join(names, ", "), whyNot(k))
	return nil, ""
}
