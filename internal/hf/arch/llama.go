package arch

// Llama, and the families that differ from it in a few choices.
var (
	llama = family{
		name: "LlamaForCausalLM", modelType: "llama", storage: llamaStorage,
		read: func(k *keys, c *Config) {
			// The first conversions had another name for the context length.
			s := readLlama(k, c, llamaDefaults{positions: k.size("max_sequence_length", 2048), eps: 1e-6})
			s.Attention.In.Bias, s.Dense.In.Bias = get(k, "attention_bias", false), get(k, "mlp_bias", false)
			s.Attention.Out, s.Dense.Out = s.Attention.In, s.Dense.In
			c.Layers = s.Layers()
		},
	}

	mistral = family{
		name: "MistralForCausalLM", modelType: "mistral", storage: llamaStorage,
		read: func(k *keys, c *Config) {
			s := readLlama(k, c, llamaDefaults{positions: 131072, eps: 1e-6})
			s.Windows = k.windows(s.Depth, 4096, 0, k.layerTypes())
			c.Layers = s.Layers()
		},
	}

	qwen2 = family{
		name: "Qwen2ForCausalLM", modelType: "qwen2", storage: llamaStorage,
		read: func(k *keys, c *Config) {
			s := readQwen(k, c, 0)
			s.Attention.In.Bias = true
			c.Layers = s.Layers()
		},
	}

	qwen3 = family{
		name: "Qwen3ForCausalLM", modelType: "qwen3",
		storage: llamaStorage.with(map[Role]string{
			QueryNorm: "layers.#.self_attn.q_norm",
			KeyNorm:   "layers.#.self_attn.k_norm",
		}),
		read: func(k *keys, c *Config) {
			s := readQwen(k, c, 128)
			s.Attention.QKNorm = s.Norm
			s.Attention.In.Bias = get(k, "attention_bias", false)
			s.Attention.Out = s.Attention.In
			c.Layers = s.Layers()
		},
	}

	phi3 = family{
		name: "Phi3ForCausalLM", modelType: "phi3",
		storage: llamaStorage.with(map[Role]string{
			Query: "layers.#.self_attn.qkv_proj",
			Key:   "layers.#.self_attn.qkv_proj",
			Value: "layers.#.self_attn.qkv_proj",
			Gate:  "layers.#.mlp.gate_up_proj",
			Up:    "layers.#.mlp.gate_up_proj",
		}),
		read: func(k *keys, c *Config) {
			s := readLlama(k, c, llamaDefaults{positions: 4096, eps: 1e-5, partialRotary: true})
			s.Windows = k.windows(s.Depth, 0, 0, nil)
			c.Layers = s.Layers()
		},
	}
)

var llamaStorage = storage{prefix: "model.", modules: map[Role]string{
	Embedding:    "embed_tokens",
	MixerNorm:    "layers.#.input_layernorm",
	Query:        "layers.#.self_attn.q_proj",
	Key:          "layers.#.self_attn.k_proj",
	Value:        "layers.#.self_attn.v_proj",
	AttentionOut: "layers.#.self_attn.o_proj",
	FFNNorm:      "layers.#.post_attention_layernorm",
	Gate:         "layers.#.mlp.gate_proj",
	Up:           "layers.#.mlp.up_proj",
	Down:         "layers.#.mlp.down_proj",
	FinalNorm:    "norm",
	Head:         "lm_head",
}}

// llamaDefaults holds what absent keys mean, where the families disagree.
type llamaDefaults struct {
	positions int
	eps       float64
	headDim   int // 0 for an even share of the hidden size.

	partialRotary bool // transformers reads partial_rotary_factor for this family.
}

// readLlama sets all of c but its layers, and gives those as a stack for the family to adjust.
func readLlama(k *keys, c *Config, defaults llamaDefaults) Stack {
	s := Stack{Depth: k.sizeUpTo("num_hidden_layers", required, maxLayers)}
	a := &s.Attention
	c.Hidden = k.size("hidden_size", required)
	s.Dense.Width = k.size("intermediate_size", required)
	a.Heads = k.size("num_attention_heads", required)
	a.KVHeads = k.size("num_key_value_heads", a.Heads)
	if defaults.headDim == 0 && !k.has("head_dim") {
		defaults.headDim = k.evenHeads(c.Hidden, a.Heads)
	}
	a.HeadDim = k.sizeUpTo("head_dim", defaults.headDim, maxHeadDim)
	c.Vocab = k.size("vocab_size", required)
	c.EmbedDim = c.Hidden
	c.MaxPositions = k.size("max_position_embeddings", defaults.positions)

	s.Norm = Norm{Kind: RMSNorm, Epsilon: float32(k.positive("rms_norm_eps", defaults.eps))}
	s.Dense.Activation, s.Dense.Gated = k.activation("hidden_act", "silu"), true
	c.FinalNorm, c.TiedHead = s.Norm, get(k, "tie_word_embeddings", false)
	a.Rotary = readRotary(k, c, a.HeadDim)
	if a.Rotary != nil && 2*len(a.Rotary.InvFreq) < a.HeadDim && !defaults.partialRotary {
		k.fail("partial_rotary_factor is below 1, which transformers ignores in a %s and vLLM applies: remove it to run the model as transformers does", c.Name)
	}
	return s
}

func readQwen(k *keys, c *Config, headDim int) Stack {
	s := readLlama(k, c, llamaDefaults{positions: 32768, eps: 1e-6, headDim: headDim})
	if get(k, "use_sliding_window", false) {
		s.Windows = k.windows(s.Depth, 4096, get(k, "max_window_layers", 28), k.layerTypes())
	}
	return s
}
