package arch

import (
	"maps"
	"math"
	"slices"
	"strconv"
)

var (
	gemma2 = family{
		name: "Gemma2ForCausalLM", modelType: "gemma2", storage: gemmaStorage,
		defaults: defaults{"max_position_embeddings": 8192, "sliding_window": 4096, "attn_logit_softcapping": 50, "final_logit_softcapping": 30},
		read: func(k *keys, c *Config) {
			s := readGemma(k, c, 1)
			a := &s.Attention
			a.Scale, a.SoftCap = k.queryScale(), k.scalarOrZero("attn_logit_softcapping")
			a.Rotary, s.Windows = readRotary(k, c, a.HeadDim, 0), k.windows(s.Depth, allButEvery(2))
			k.only("use_bidirectional_attention", false)
			c.Layers, c.OverflowsFloat16 = s.Layers(), true
		},
	}

	gemma3 = family{
		name: "Gemma3ForCausalLM", modelType: "gemma3_text", storage: gemmaStorage,
		// The Hub's text_configs leave out even the sizes that equal these.
		defaults: defaults{"max_position_embeddings": 131072, "sliding_window": 4096, "vocab_size": 262208, "num_attention_heads": 8},
		read: func(k *keys, c *Config) {
			s := readGemma(k, c, 1)
			s.Attention.Scale, s.Attention.QKNorm = k.queryScale(), s.Norm
			k.only("use_bidirectional_attention", false)
			if k.has("attn_logit_softcapping") {
				k.ignored("attn_logit_softcapping is set")
			}
			if c.LogitCap != 0 && c.Towers != nil {
				k.ignored("final_logit_softcapping is set")
			}
			c.Layers, c.OverflowsFloat16 = s.Layers(), true
			types := k.layerTypes(s.Depth, slidingAttention, allButEvery(k.size("sliding_window_pattern", 6)))
			readLayerAttention(k, c, types, k.positive("rope_theta", 1e6), k.positive("rope_local_base_freq", 1e4))
		},
	}
	gemma3Multimodal = multimodal("Gemma3ForConditionalGeneration", "gemma3", gemma3)

	gemma4 = family{
		name: "Gemma4ForCausalLM", modelType: "gemma4_text", storage: gemma4Storage, perLayer: true, read: readGemma4,
		defaults: defaults{"max_position_embeddings": 131072, "sliding_window": 512, "hidden_size_per_layer_input": 256},
	}
	gemma4Multimodal = multimodal("Gemma4ForConditionalGeneration", "gemma4", gemma4)

	// The unified models differ from the others in how they take images and sound.
	gemma4Unified = family{
		name: "Gemma4UnifiedForCausalLM", modelType: "gemma4_unified_text", storage: gemma4Storage, perLayer: true, read: readGemma4,
		defaults: defaults{"max_position_embeddings": 262144, "sliding_window": 1024},
	}
	gemma4UnifiedMultimodal = multimodal("Gemma4UnifiedForConditionalGeneration", "gemma4_unified", gemma4Unified)
)

var gemmaStorage = llamaStorage.with(map[Role]string{
	MixerOutNorm: "layers.#.post_attention_layernorm",
	FFNNorm:      "layers.#.pre_feedforward_layernorm",
	FFNOutNorm:   "layers.#.post_feedforward_layernorm",
})

var gemma4Storage = storage{
	prefix: "model.", modules: gemmaStorage.modules,
	beside: map[Role]string{FFNOutNorm: "layers.#.post_feedforward_layernorm_1"},
}.withExperts("layers.#.experts", "layers.#.moe.experts").with(map[Role]string{
	LayerScale: "layers.#.layer_scalar$",

	BesideNorm:    "layers.#.pre_feedforward_layernorm_2",
	BesideOutNorm: "layers.#.post_feedforward_layernorm_2",
	JointNorm:     "layers.#.post_feedforward_layernorm",
	RouterNorm:    "layers.#.router.scale$",
	Router:        "layers.#.router.proj",
	ExpertScales:  "layers.#.router.per_expert_scale$",

	InputEmbedding:      "embed_tokens_per_layer",
	InputProjection:     "per_layer_model_projection",
	InputProjectionNorm: "per_layer_projection_norm",
	InputGate:           "layers.#.per_layer_input_gate",
	InputDown:           "layers.#.per_layer_projection",
	InputOutNorm:        "layers.#.post_per_layer_input_norm",
})

// readGemma is readStack with what every Gemma has. offset is that of its norms.
func readGemma(k *keys, c *Config, offset float32) Stack {
	k = k.with(defaults{"num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true})
	s := readStack(k, c, "intermediate_size", "hidden_activation")
	s.readAttentionBias(k)
	s.Norm.Offset = offset
	s.OutNorm, c.FinalNorm = s.Norm, s.Norm
	c.EmbedScale, c.LogitCap = float32(math.Sqrt(float64(c.Hidden))), k.scalarOrZero("final_logit_softcapping")
	return s
}

func (k *keys) queryScale() float32 { return inverseRoot(k.scalar("query_pre_attn_scalar", 256)) }

func inverseRoot(x float32) float32 { return float32(1 / math.Sqrt(float64(x))) }

func readGemma4(k *keys, c *Config) {
	s := readGemma(k, c, 0)
	s.Attention.Scale, s.Attention.QKNorm, s.Attention.ValueNorm = 1, s.Norm, true
	if both := get(k, "use_bidirectional_attention", "vision"); both != "vision" {
		k.refuse("use_bidirectional_attention is %.60q, which isn't supported", both)
	}
	k.absent("rope_scaling")
	c.Layers = s.Layers()
	for i := range c.Layers {
		c.Layers[i].Scaled = true
	}
	types := k.layerTypes(s.Depth, slidingAttention, allButEvery(6))
	types[s.Depth-1] = fullAttention // transformers makes it so, whatever the list says.
	readGemma4Heads(k, c, types)
	readLayerAttention(k.with(defaults{"rope_parameters": defaults{
		fullAttention: defaults{"rope_type": "proportional", "partial_rotary_factor": 0.25},
	}}), c, types, 1e6, 1e4)
	readBorrowedKV(k, c, types)
	if get(k, "enable_moe_block", false) {
		readGemma4Experts(k, c, s)
	}
	readLayerInputs(k, c, s)
}

// readGemma4Heads gives the full layers their own heads. The Hub's configs have
// keys for those layers' heads, and newer ones list what differs in each layer.
func readGemma4Heads(k *keys, c *Config, types []string) {
	_, listed := k.values["per_layer_config"]
	full, keyIsValue := *c.Layers[0].Mixer.Attention, get(k, "attention_k_eq_v", false)
	if !listed {
		full.HeadDim = k.sizeUpTo("global_head_dim", 512, maxHeadDim)
	}
	if keyIsValue {
		if full.KV = KeyIsValue; !listed {
			full.KVHeads = k.size("num_global_key_value_heads", full.KVHeads)
		}
	}
	for i, layerType := range types {
		if layerType == fullAttention {
			c.Layers[i].Mixer.Attention = new(full)
		}
	}
	layers := k.object("per_layer_config")
	for _, index := range slices.Sorted(maps.Keys(layers.values)) {
		i, err := strconv.Atoi(index)
		if err != nil || i < 0 || i >= len(c.Layers) {
			layers.fail("%.60q isn't the index of one of the %d layers", index, len(c.Layers))
			return
		}
		own, a := layers.object(index), c.Layers[i].Mixer.Attention
		a.HeadDim, a.KVHeads = own.sizeUpTo("head_dim", a.HeadDim, maxHeadDim), own.size("num_key_value_heads", a.KVHeads)
		for _, name := range slices.Sorted(maps.Keys(own.values)) {
			if name != "head_dim" && name != "num_key_value_heads" {
				own.absent(name)
			}
		}
	}
}

// readBorrowedKV has each of the last layers read the keys and values of the latest layer of its type that has its own.
func readBorrowedKV(k *keys, c *Config, types []string) {
	first := len(types) - k.sizeOrZero("num_kv_shared_layers", len(types))
	lenders, doubled := map[string]int{}, get(k, "use_double_wide_mlp", false)
	for i, layerType := range types {
		if i < first {
			lenders[layerType] = i
			continue
		}
		lender, found := lenders[layerType]
		if !found {
			k.fail("num_kv_shared_layers is %d, which leaves no %s layer with keys and values of its own", len(types)-first, layerType)
		}
		layer := &c.Layers[i]
		layer.Mixer.Attention.KV, layer.Mixer.Attention.Lender = BorrowedKV, lender
		if doubled {
			layer.FFN.Dense.Width *= 2
		}
	}
}

// readGemma4Experts puts a mixture beside each dense FFN.
func readGemma4Experts(k *keys, c *Config, s Stack) {
	e := readExperts(k, s.Dense, "num_experts", "top_k_experts")
	e.Width, e.Renormalize, e.ExpertScales = k.size("moe_intermediate_size", required), true, true
	e.RouterNorm, e.LogitScale = s.Norm, inverseRoot(float32(c.Hidden))
	for i := range c.Layers {
		c.Layers[i].Beside, c.Layers[i].JointNorm = &Block{Norm: s.Norm, OutNorm: s.Norm, Experts: new(e)}, s.Norm
	}
}

// readLayerInputs gives each layer of the E sizes its own embedding.
func readLayerInputs(k *keys, c *Config, s Stack) {
	width := k.sizeOrZero("hidden_size_per_layer_input", maxSize/s.Depth)
	if width == 0 {
		return
	}
	if vocab := k.size("vocab_size_per_layer_input", 262144); vocab != c.Vocab {
		k.refuse("vocab_size_per_layer_input is %d, which isn't supported: it must equal vocab_size, %d", vocab, c.Vocab)
	}
	c.LayerInputs = LayerInputs{Width: width, Norm: s.Norm}
	for i := range c.Layers {
		c.Layers[i].Input = &Block{OutNorm: s.Norm, LayerInput: &LayerInput{Width: width, Activation: s.Dense.Activation}}
	}
}
