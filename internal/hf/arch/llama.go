package arch

// Llama, and the families that differ from it in a few choices.
var (
	llama = family{
		name: "LlamaForCausalLM", modelType: "llama", storage: llamaStorage,
		read: func(k *keys, c *Config) {
			// The first conversions had another name for the context length.
			s := readLlama(k.with(defaults{"max_position_embeddings": k.size("max_sequence_length", 2048)}), c)
			s.readBiases(k)
			c.Layers = s.Layers()
		},
	}

	phi3 = family{
		name: "Phi3ForCausalLM", modelType: "phi3",
		defaults: defaults{"max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
		storage: llamaStorage.with(map[Role]string{
			Query: "layers.#.self_attn.qkv_proj",
			Key:   "layers.#.self_attn.qkv_proj",
			Value: "layers.#.self_attn.qkv_proj",
			Gate:  "layers.#.mlp.gate_up_proj",
			Up:    "layers.#.mlp.gate_up_proj",
		}),
		read: func(k *keys, c *Config) {
			s := readPartial(k, c, 1)
			s.Windows = k.windows(s.Depth, everyLayer)
			c.Layers = s.Layers()
		},
	}

	smolLM3 = family{
		name: "SmolLM3ForCausalLM", modelType: "smollm3", storage: llamaStorage,
		defaults: defaults{"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6, "tie_word_embeddings": true},
		read: func(k *keys, c *Config) {
			s := readLlama(k, c)
			s.readBiases(k)
			rotates := allButEvery(k.size("no_rope_layer_interval", 4))
			// Despite the list's name, a 1 in it means that the layer is rotated.
			if listed := get[[]int](k, "no_rope_layers", nil); len(listed) >= s.Depth {
				rotates = func(i int) bool { return listed[i] != 0 }
			} else if listed != nil {
				k.fail("no_rope_layers has %d entries for %d layers", len(listed), s.Depth)
			}
			slides := get(k, "use_sliding_window", false)
			s.Windows = k.windows(s.Depth, func(i int) bool { return slides && !rotates(i) })
			c.Layers = s.Layers()
			for i, layer := range c.Layers {
				if !rotates(i) {
					layer.Mixer.Attention.Rotary = nil
				}
			}
		},
	}
)

// llamaStorage has the names that most families share. A role that a family lacks is never looked up.
var llamaStorage = storage{prefix: "model.", modules: map[Role]string{
	Embedding:    "embed_tokens",
	MixerNorm:    "layers.#.input_layernorm",
	Query:        "layers.#.self_attn.q_proj",
	Key:          "layers.#.self_attn.k_proj",
	Value:        "layers.#.self_attn.v_proj",
	QueryNorm:    "layers.#.self_attn.q_norm",
	KeyNorm:      "layers.#.self_attn.k_norm",
	AttentionOut: "layers.#.self_attn.o_proj",
	FFNNorm:      "layers.#.post_attention_layernorm",
	Gate:         "layers.#.mlp.gate_proj",
	Up:           "layers.#.mlp.up_proj",
	Down:         "layers.#.mlp.down_proj",
	Router:       "layers.#.mlp.gate",
	FinalNorm:    "norm",
	Head:         "lm_head",
}}.withExperts("layers.#.mlp.experts")
