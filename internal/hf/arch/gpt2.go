package arch

var gpt2 = family{
	name: "GPT2LMHeadModel", modelType: "gpt2",
	storage: storage{prefix: "transformer.", transposed: true, modules: map[Role]string{
		Embedding:    "wte",
		Positions:    "wpe",
		MixerNorm:    "h.#.ln_1",
		Query:        "h.#.attn.c_attn",
		Key:          "h.#.attn.c_attn",
		Value:        "h.#.attn.c_attn",
		AttentionOut: "h.#.attn.c_proj",
		FFNNorm:      "h.#.ln_2",
		Up:           "h.#.mlp.c_fc",
		Down:         "h.#.mlp.c_proj",
		FinalNorm:    "ln_f",
		Head:         "lm_head",
	}},
	read: func(k *keys, c *Config) {
		s := Stack{Depth: k.sizeUpTo(k.spelling("n_layer", "num_hidden_layers"), required, maxLayers)}
		c.Hidden = k.size(k.spelling("n_embd", "hidden_size"), required)
		biased := Linear{Bias: true}
		s.Dense = Dense{Width: k.size("n_inner", 4*c.Hidden), In: biased, Out: biased}
		heads := k.size(k.spelling("n_head", "num_attention_heads"), required)
		s.Attention = Attention{Heads: heads, KVHeads: heads, HeadDim: k.evenHeads(c.Hidden, heads), In: biased, Out: biased}
		c.Vocab = k.size("vocab_size", required)
		c.EmbedDim = c.Hidden
		c.MaxPositions, c.LearnedPositions = k.size(k.spelling("n_positions", "max_position_embeddings"), 1024), true

		k.only("scale_attn_weights", true)
		k.only("scale_attn_by_inverse_layer_idx", false)
		k.only("add_cross_attention", false)
		s.Norm = Norm{Kind: LayerNorm, Epsilon: k.scalar("layer_norm_epsilon", 1e-5), Bias: true}
		s.Dense.Activation = k.activation("activation_function", "gelu_new")
		c.Layers, c.FinalNorm = s.Layers(), s.Norm
		c.TiedHead = get(k, "tie_word_embeddings", true)
	},
}
