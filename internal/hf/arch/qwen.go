package arch

// The Qwen families that have attention in every layer.
var (
	qwen2 = family{
		name: "Qwen2ForCausalLM", modelType: "qwen2", storage: llamaStorage,
		defaults: defaults{"max_position_embeddings": 32768, "sliding_window": 4096},
		read: func(k *keys, c *Config) {
			s := readQwen(k, c)
			s.Attention.In.Bias = true
			c.Layers = s.Layers()
		},
	}

	qwen25VL = multimodal("Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl", family{
		storage: llamaStorage, read: qwen2.read,
		defaults: defaults{
			"max_position_embeddings": 32768, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
			"sliding_window": 4096, "max_window_layers": 80,
		},
	})

	qwen2MoE = family{
		name: "Qwen2MoeForCausalLM", modelType: "qwen2_moe", storage: qwenMoEStorage,
		defaults: defaults{"max_position_embeddings": 32768, "num_key_value_heads": 16, "sliding_window": 4096, "num_experts_per_tok": 4},
		read: func(k *keys, c *Config) {
			s := readLlama(k, c)
			s.Attention.In.Bias = get(k, "qkv_bias", true)
			if end := get(k, "max_window_layers", 28); get(k, "use_sliding_window", false) {
				s.Windows = k.windows(s.Depth, func(i int) bool { return i%2 == 0 && i < end })
			}
			c.Layers = withExperts(s.Layers(), readQwenSharedExperts(k, s.Dense), k.sparseLayers())
		},
	}

	qwen3 = family{
		name: "Qwen3ForCausalLM", modelType: "qwen3", storage: llamaStorage,
		defaults: defaults{"max_position_embeddings": 32768, "head_dim": 128, "sliding_window": 4096},
		read: func(k *keys, c *Config) {
			s := readQwen(k, c)
			s.Attention.QKNorm = s.Norm
			s.readAttentionBias(k)
			c.Layers = s.Layers()
		},
	}

	qwen3VL = multimodal("Qwen3VLForConditionalGeneration", "qwen3_vl", family{
		storage:  llamaStorage,
		defaults: defaults{"max_position_embeddings": 128000, "num_key_value_heads": 32, "head_dim": 128, "rope_theta": 5e5},
		read: func(k *keys, c *Config) {
			k.only("use_sliding_window", false)
			qwen3.read(k, c)
		},
	})

	qwen3MoE = family{
		name: "Qwen3MoeForCausalLM", modelType: "qwen3_moe", storage: llamaStorage,
		defaults: defaults{"max_position_embeddings": 32768, "num_key_value_heads": 4, "sliding_window": 4096, "num_experts_per_tok": 8},
		read: func(k *keys, c *Config) {
			s := readLlama(k, c)
			s.Attention.QKNorm = s.Norm
			s.readAttentionBias(k)
			if get(k, "use_sliding_window", false) {
				s.Attention.Window = k.window()
			}
			c.Layers = withExperts(s.Layers(), readQwenExperts(k, s.Dense), k.sparseLayers())
		},
	}

	qwen3VLMoE = multimodal("Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe", family{
		storage: storage{prefix: "model.", modules: llamaStorage.modules, stacks: eitherFirst},
		defaults: defaults{
			"max_position_embeddings": 128000, "num_key_value_heads": 16, "rope_theta": 5e5, "num_experts_per_tok": 4, "norm_topk_prob": true,
		},
		read: func(k *keys, c *Config) {
			k.only("use_sliding_window", false)
			k.alwaysRenormalized()
			qwen3MoE.read(k, c)
		},
	})
)

var qwenMoEStorage = llamaStorage.with(map[Role]string{
	SharedRouter: "layers.#.mlp.shared_expert_gate",
	SharedGate:   "layers.#.mlp.shared_expert.gate_proj",
	SharedUp:     "layers.#.mlp.shared_expert.up_proj",
	SharedDown:   "layers.#.mlp.shared_expert.down_proj",
})

func readQwen(k *keys, c *Config) Stack {
	s := readLlama(k, c)
	if get(k, "use_sliding_window", false) {
		first := get(k, "max_window_layers", 28)
		s.Windows = k.windows(s.Depth, func(i int) bool { return i >= first })
	}
	return s
}

func readQwenExperts(k *keys, like Dense) Experts {
	e := readMixtralExperts(k, like)
	e.Width, e.Renormalize = k.size("moe_intermediate_size", required), get(k, "norm_topk_prob", false)
	return e
}

func readQwenSharedExperts(k *keys, like Dense) Experts {
	e := readQwenExperts(k, like)
	e.Shared, e.SharedGate = e.shared(k.size("shared_expert_intermediate_size", required)), true
	return e
}

// alwaysRenormalized refuses a false norm_topk_prob, in a family whose router doesn't read that key.
func (k *keys) alwaysRenormalized() {
	if !get(k, "norm_topk_prob", true) {
		k.ignored("norm_topk_prob is false")
	}
}

// sparseLayers picks the layers that have experts.
func (k *keys) sparseLayers() pattern {
	var dense [maxLayers]bool
	for _, i := range get[[]int](k, "mlp_only_layers", nil) {
		if i >= 0 && i < maxLayers {
			dense[i] = true
		}
	}
	step := k.size("decoder_sparse_step", 1)
	return func(i int) bool { return !dense[i] && (i+1)%step == 0 }
}
