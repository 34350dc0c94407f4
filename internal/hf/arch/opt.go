package arch

var opt = family{
	name: "OPTForCausalLM", modelType: "opt",
	storage: storage{prefix: "model.", modules: map[Role]string{
		Embedding:    "decoder.embed_tokens",
		Positions:    "decoder.embed_positions",
		ProjectIn:    "decoder.project_in",
		MixerNorm:    "decoder.layers.#.self_attn_layer_norm",
		Query:        "decoder.layers.#.self_attn.q_proj",
		Key:          "decoder.layers.#.self_attn.k_proj",
		Value:        "decoder.layers.#.self_attn.v_proj",
		AttentionOut: "decoder.layers.#.self_attn.out_proj",
		FFNNorm:      "decoder.layers.#.final_layer_norm",
		Up:           "decoder.layers.#.fc1",
		Down:         "decoder.layers.#.fc2",
		FinalNorm:    "decoder.final_layer_norm",
		ProjectOut:   "decoder.project_out",
		Head:         "lm_head",
	}},
	read: func(k *keys, c *Config) {
		s := Stack{Depth: k.sizeUpTo("num_hidden_layers", required, maxLayers)}
		c.Hidden = k.size("hidden_size", required)
		linear := Linear{Bias: get(k, "enable_bias", true)}
		s.Dense = Dense{Width: k.size("ffn_dim", required), In: linear, Out: linear}
		heads := k.size("num_attention_heads", required)
		s.Attention = Attention{Heads: heads, KVHeads: heads, HeadDim: k.evenHeads(c.Hidden, heads), In: linear, Out: linear}
		c.Vocab = k.size("vocab_size", required)
		c.EmbedDim = k.size("word_embed_proj_dim", c.Hidden)
		c.MaxPositions, c.LearnedPositions, c.PositionOffset = k.size("max_position_embeddings", 2048), true, 2

		k.only("layer_norm_elementwise_affine", true)
		s.Norm, s.PostNorm = Norm{Kind: LayerNorm, Epsilon: 1e-5, Bias: true}, !get(k, "do_layer_norm_before", true)
		if !s.PostNorm && !get(k, "_remove_final_layer_norm", false) {
			c.FinalNorm = s.Norm
		}
		s.Dense.Activation = k.activation("activation_function", "relu")
		c.Layers = s.Layers()
		c.TiedHead = get(k, "tie_word_embeddings", true)
	},
}
