package arch

// GLM-4.5, and the later models that keep its architecture.
var glm4MoE = family{
	name: "Glm4MoeForCausalLM", modelType: "glm4_moe",
	defaults: defaults{"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "num_experts_per_tok": 8, "n_shared_experts": 1},
	storage: llamaStorage.with(map[Role]string{
		SelectionBias: "layers.#.mlp.gate.e_score_correction_bias$",
		SharedGate:    "layers.#.mlp.shared_experts.gate_proj",
		SharedUp:      "layers.#.mlp.shared_experts.up_proj",
		SharedDown:    "layers.#.mlp.shared_experts.down_proj",
	}),
	read: func(k *keys, c *Config) {
		s := readPartial(k, c, 0.5)
		s.Attention.In.Bias = get(k, "attention_bias", false)
		if get(k, "use_qk_norm", false) {
			s.Attention.QKNorm = s.Norm
		}
		first := get(k, "first_k_dense_replace", 1)
		c.Layers = withExperts(s.Layers(), readSigmoidExperts(k, s.Dense), func(i int) bool { return i >= first })
	},
}

// readSigmoidExperts gives the mixture that DeepSeek-V3 introduced.
func readSigmoidExperts(k *keys, like Dense) Experts {
	e := readExperts(k, like, k.spelling("n_routed_experts", "num_local_experts"), "num_experts_per_tok")
	e.Width, e.Sigmoid, e.SelectionBias = k.size("moe_intermediate_size", required), true, true
	e.Renormalize, e.Scale = get(k, "norm_topk_prob", true), k.scalar("routed_scaling_factor", 1)
	if shared := k.sizeOrZero("n_shared_experts", maxSize/e.Width); shared > 0 {
		e.Shared = e.shared(shared * e.Width)
	}
	groups := k.sizeUpTo("n_group", 1, maxExperts)
	switch best := k.sizeUpTo("topk_group", 1, groups); {
	case groups == 1:
	case e.Count%groups != 0 || e.Count/groups < 2:
		k.fail("n_group is %d: it must divide the %d experts into equal groups of 2 or more", groups, e.Count)
	case best*e.Count/groups < e.Chosen:
		k.fail("topk_group is %d, which leaves only %d experts to choose %d from", best, best*e.Count/groups, e.Chosen)
	default:
		e.Groups, e.BestGroups = groups, best
	}
	return e
}
