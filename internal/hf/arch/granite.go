package arch

var (
	granite = family{
		name: "GraniteForCausalLM", modelType: "granite", storage: llamaStorage,
		read: func(k *keys, c *Config) {
			s := readGranite(k, c)
			s.readBiases(k)
			c.Layers = s.Layers()
		},
	}

	graniteMoE = family{
		name: "GraniteMoeForCausalLM", modelType: "granitemoe", storage: graniteMoEStorage,
		defaults: defaults{"num_experts_per_tok": 2},
		read: func(k *keys, c *Config) {
			s := readGranite(k, c)
			s.readAttentionBias(k)
			c.Layers = withExperts(s.Layers(), readMixtralExperts(k, s.Dense), everyLayer)
		},
	}

	graniteMoEShared = family{
		name: "GraniteMoeSharedForCausalLM", modelType: "granitemoeshared", storage: graniteMoEStorage,
		defaults: graniteMoE.defaults,
		read: func(k *keys, c *Config) {
			graniteMoE.read(k, c)
			if width := k.sizeOrZero("shared_intermediate_size", maxSize); width > 0 {
				for _, layer := range c.Layers {
					layer.FFN.Experts.Shared = layer.FFN.Experts.shared(width)
				}
			}
		},
	}
)

var graniteMoEStorage = llamaStorage.with(map[Role]string{
	Router:     "layers.#.block_sparse_moe.router.layer | layers.#.block_sparse_moe.router",
	ExpertGate: "layers.#.block_sparse_moe.input_linear | layers.#.block_sparse_moe.experts.gate_up_proj$ | layers.#.block_sparse_moe.experts.*.gate_proj",
	ExpertUp:   "layers.#.block_sparse_moe.input_linear | layers.#.block_sparse_moe.experts.gate_up_proj$ | layers.#.block_sparse_moe.experts.*.up_proj",
	ExpertDown: "layers.#.block_sparse_moe.output_linear | layers.#.block_sparse_moe.experts.down_proj$ | layers.#.block_sparse_moe.experts.*.down_proj",
	SharedGate: "layers.#.shared_mlp.input_linear",
	SharedUp:   "layers.#.shared_mlp.input_linear",
	SharedDown: "layers.#.shared_mlp.output_linear",
})

// readGranite adds four constant factors to Llama.
func readGranite(k *keys, c *Config) Stack {
	s := readLlama(k, c)
	c.EmbedScale, c.LogitScale = k.scalar("embedding_multiplier", 1), 1/k.scalar("logits_scaling", 1)
	s.Scale, s.Attention.Scale = k.scalar("residual_multiplier", 1), k.scalar("attention_multiplier", 1)
	return s
}
