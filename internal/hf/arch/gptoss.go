package arch

var gptOSS = family{
	name: "GptOssForCausalLM", modelType: "gpt_oss",
	defaults: defaults{
		"max_position_embeddings": 131072, "num_key_value_heads": 8, "head_dim": 64, "rms_norm_eps": 1e-5,
		"attention_bias": true, "sliding_window": 128, "num_experts_per_tok": 4, "rope_theta": 150000,
		"rope_parameters": defaults{"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": false},
	},
	storage: storage{prefix: "model.", modules: llamaStorage.modules, stacks: inputsFirst}.with(map[Role]string{
		Sinks:      "layers.#.self_attn.sinks$",
		Router:     "layers.#.mlp.router",
		ExpertGate: "layers.#.mlp.experts.gate_up_proj$ | layers.#.mlp.experts.*.gate_proj",
		ExpertUp:   "layers.#.mlp.experts.gate_up_proj$ | layers.#.mlp.experts.*.up_proj",
		ExpertDown: "layers.#.mlp.experts.down_proj$ | layers.#.mlp.experts.*.down_proj",
	}).interleaving(ExpertGate, byUnit),
	read: func(k *keys, c *Config) {
		s := readLlama(k, c)
		s.readAttentionBias(k)
		s.Attention.Sinks, s.Windows = true, k.windows(s.Depth, allButEvery(2))
		e := readMixtralExperts(k, s.Dense)
		e.Router.Bias, e.In.Bias, e.Out.Bias = true, true, true
		e.Clamp = Clamp{Limit: k.scalar("swiglu_limit", 7), Alpha: k.scalar("swiglu_alpha", 1.702)}
		c.Layers = withExperts(s.Layers(), e, everyLayer)
	},
}
