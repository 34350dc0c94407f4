package arch

// GPT-NeoX, which is Pythia's architecture.
var gptNeoX = family{
	name: "GPTNeoXForCausalLM", modelType: "gpt_neox",
	storage: storage{prefix: "gpt_neox.", modules: map[Role]string{
		Embedding:    "embed_in",
		MixerNorm:    "layers.#.input_layernorm",
		Query:        "layers.#.attention.query_key_value",
		Key:          "layers.#.attention.query_key_value",
		Value:        "layers.#.attention.query_key_value",
		AttentionOut: "layers.#.attention.dense",
		FFNNorm:      "layers.#.post_attention_layernorm",
		Up:           "layers.#.mlp.dense_h_to_4h",
		Down:         "layers.#.mlp.dense_4h_to_h",
		FinalNorm:    "final_layer_norm",
		Head:         "embed_out | lm_head",
	}}.interleaving(Query, byUnit),
	read: func(k *keys, c *Config) {
		s := Stack{Depth: k.sizeUpTo("num_hidden_layers", required, maxLayers)}
		c.Hidden, c.Vocab = k.size("hidden_size", required), k.size("vocab_size", required)
		c.EmbedDim, c.MaxPositions = c.Hidden, k.size("max_position_embeddings", 2048)
		s.Norm = Norm{Kind: LayerNorm, Epsilon: k.scalar("layer_norm_eps", 1e-5), Bias: true}
		biased := Linear{Bias: true}
		s.Dense = Dense{Width: k.size("intermediate_size", required), Activation: k.activation("hidden_act", "gelu"), In: biased, Out: biased}

		heads, linear := k.size("num_attention_heads", required), Linear{Bias: get(k, "attention_bias", true)}
		s.Attention = Attention{Heads: heads, KVHeads: heads, HeadDim: k.evenHeads(c.Hidden, heads), In: linear, Out: linear}
		theta := k.positive("rotary_emb_base", 10000)
		if k.positive("rope_theta", theta) != theta && !k.rope().has("rope_theta") {
			k.ignored("rope_theta differs from rotary_emb_base")
		}
		s.Attention.Rotary = readRotary(k.with(defaults{"rope_theta": theta}), c, s.Attention.HeadDim, k.positive("rotary_pct", 0.25))

		c.Layers, c.FinalNorm, c.TiedHead = s.Layers(), s.Norm, get(k, "tie_word_embeddings", false)
		parallel := get(k, "use_parallel_residual", true)
		for i := range c.Layers {
			c.Layers[i].FFN.Parallel = parallel
		}
	},
}
