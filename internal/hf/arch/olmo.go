package arch

var (
	olmo2 = family{
		name: "Olmo2ForCausalLM", modelType: "olmo2", storage: olmo2Storage,
		defaults: defaults{"rms_norm_eps": 1e-5},
		read: func(k *keys, c *Config) {
			s := readOLMo(k, c)
			s.Norm, s.OutNorm, s.Attention.Rotary = Norm{}, s.Norm, readRotary(k, c, s.Attention.HeadDim, 0)
			c.Layers = s.Layers()
		},
	}

	olmo3 = family{
		name: "Olmo3ForCausalLM", modelType: "olmo3", storage: olmo2Storage,
		defaults: defaults{"rms_norm_eps": 1e-5, "sliding_window": 4096},
		read: func(k *keys, c *Config) {
			s := readOLMo(k, c)
			s.Norm, s.OutNorm = Norm{}, s.Norm
			c.Layers = s.Layers()
			const theta = 5e5 // In transformers, a rope_theta at the top level reaches only the full layers.
			readLayerAttention(k, c, k.layerTypes(s.Depth, slidingAttention, allButEvery(4)), k.positive("rope_theta", theta), theta)
		},
	}

	olmoE = family{
		name: "OlmoeForCausalLM", modelType: "olmoe", storage: llamaStorage,
		defaults: defaults{"max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "num_experts_per_tok": 8},
		read: func(k *keys, c *Config) {
			s := readOLMo(k, c)
			s.Attention.Rotary = readRotary(k, c, s.Attention.HeadDim, 0)
			e := readMixtralExperts(k, s.Dense)
			e.Renormalize = get(k, "norm_topk_prob", false)
			c.Layers = withExperts(s.Layers(), e, everyLayer)
		},
	}
)

var olmo2Storage = llamaStorage.with(map[Role]string{
	MixerOutNorm: "layers.#.post_attention_layernorm",
	FFNOutNorm:   "layers.#.post_feedforward_layernorm",
})

// readOLMo is readStack for the families that normalize all of a token's queries together, and all of its keys.
func readOLMo(k *keys, c *Config) Stack {
	s := readStack(k, c, "intermediate_size", "hidden_act")
	s.readAttentionBias(k)
	s.Attention.QKNorm, s.Attention.WholeQKNorm = s.Norm, true
	k.absent("clip_qkv")
	return s
}
