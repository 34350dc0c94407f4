package arch

var (
	mistral = family{
		name: "MistralForCausalLM", modelType: "mistral", storage: llamaStorage,
		defaults: defaults{"max_position_embeddings": 131072, "sliding_window": 4096},
		read: func(k *keys, c *Config) {
			s := readLlama(k, c)
			s.Windows = k.windows(s.Depth, everyLayer)
			c.Layers = s.Layers()
		},
	}

	ministral3 = family{
		name: "Ministral3ForCausalLM", modelType: "ministral3", storage: llamaStorage,
		defaults: defaults{"max_position_embeddings": 262144, "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5},
		read: func(k *keys, c *Config) {
			if !k.has("rope_scaling") {
				k = k.with(defaults{"rope_parameters": defaults{
					"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
					"mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1,
				}})
			}
			s := readLlama(k, c)
			s.Attention.Window = k.window()
			r, rope := s.Attention.Rotary, k.rope()
			if r.QueryGain = rope.scalarOrZero("llama_4_scaling_beta"); r.QueryGain != 0 {
				r.GainPeriod = rope.size("original_max_position_embeddings", required)
			}
			c.Layers = s.Layers()
		},
	}

	// Mistral Small 3.1 and later, and the Ministral 3 checkpoints that see images.
	mistral3 = multimodal("Mistral3ForConditionalGeneration", "mistral3", mistral, ministral3)

	mixtral = family{
		name: "MixtralForCausalLM", modelType: "mixtral",
		defaults: defaults{"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts_per_tok": 2},
		storage: llamaStorage.with(map[Role]string{
			Router:     "layers.#.block_sparse_moe.gate | layers.#.mlp.gate",
			ExpertGate: "layers.#.block_sparse_moe.experts.*.w1 | layers.#.mlp.experts.gate_up_proj$ | layers.#.mlp.experts.*.gate_proj",
			ExpertUp:   "layers.#.block_sparse_moe.experts.*.w3 | layers.#.mlp.experts.gate_up_proj$ | layers.#.mlp.experts.*.up_proj",
			ExpertDown: "layers.#.block_sparse_moe.experts.*.w2 | layers.#.mlp.experts.down_proj$ | layers.#.mlp.experts.*.down_proj",
		}),
		read: func(k *keys, c *Config) {
			s := readLlama(k, c)
			s.Attention.Window = k.window()
			c.Layers = withExperts(s.Layers(), readMixtralExperts(k, s.Dense), everyLayer)
		},
	}
)
