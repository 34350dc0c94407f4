package arch

// The Qwen families that have Gated DeltaNet in most layers. Qwen3.6 and 3.8 are of Qwen3.5's.
var (
	qwen35 = family{
		name: "Qwen3_5ForCausalLM", modelType: "qwen3_5_text", storage: qwen35Storage,
		defaults: defaults{"max_position_embeddings": 32768, "num_key_value_heads": 4, "head_dim": 256},
		read:     func(k *keys, c *Config) { readHybrid(k, c, "intermediate_size") },
	}
	qwen35Multimodal = multimodal("Qwen3_5ForConditionalGeneration", "qwen3_5", qwen35)

	qwen35MoE = family{
		name: "Qwen3_5MoeForCausalLM", modelType: "qwen3_5_moe_text", storage: qwen35Storage,
		defaults: defaults{"max_position_embeddings": 32768, "num_key_value_heads": 2, "head_dim": 256, "num_experts_per_tok": 8, "norm_topk_prob": true},
		read: func(k *keys, c *Config) {
			k.alwaysRenormalized()
			k.absent("mlp_only_layers")
			dense := readHybrid(k, c, "moe_intermediate_size")
			c.Layers = withExperts(c.Layers, readQwenSharedExperts(k, dense), everyLayer)
		},
	}
	qwen35MoEMultimodal = multimodal("Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", qwen35MoE)

	qwen3Next = family{
		name: "Qwen3NextForCausalLM", modelType: "qwen3_next",
		defaults: defaults{"max_position_embeddings": 32768, "num_key_value_heads": 2, "head_dim": 256, "num_experts_per_tok": 10, "norm_topk_prob": true},
		storage: qwen35Storage.with(map[Role]string{
			DeltaQuery: "layers.#.linear_attn.in_proj_qkvz",
			DeltaKey:   "layers.#.linear_attn.in_proj_qkvz",
			DeltaValue: "layers.#.linear_attn.in_proj_qkvz",
			DeltaGate:  "layers.#.linear_attn.in_proj_qkvz",
			WriteRate:  "layers.#.linear_attn.in_proj_ba",
			DecayRate:  "layers.#.linear_attn.in_proj_ba",
		}).interleaving(DeltaQuery, byKVHead).interleaving(WriteRate, byKVHead),
		read: func(k *keys, c *Config) {
			dense := readHybrid(k, c, "intermediate_size")
			c.Layers = withExperts(c.Layers, readQwenSharedExperts(k, dense), k.sparseLayers())
		},
	}
)

var qwen35Storage = qwenMoEStorage.with(map[Role]string{
	AttentionGate: "layers.#.self_attn.q_proj",
	DeltaQuery:    "layers.#.linear_attn.in_proj_qkv",
	DeltaKey:      "layers.#.linear_attn.in_proj_qkv",
	DeltaValue:    "layers.#.linear_attn.in_proj_qkv",
	DeltaGate:     "layers.#.linear_attn.in_proj_z",
	WriteRate:     "layers.#.linear_attn.in_proj_b",
	DecayRate:     "layers.#.linear_attn.in_proj_a",
	QueryTaps:     "layers.#.linear_attn.conv1d",
	KeyTaps:       "layers.#.linear_attn.conv1d",
	ValueTaps:     "layers.#.linear_attn.conv1d",
	DecayBias:     "layers.#.linear_attn.dt_bias$",
	DecayLog:      "layers.#.linear_attn.A_log$",
	DeltaNorm:     "layers.#.linear_attn.norm",
	DeltaOut:      "layers.#.linear_attn.out_proj",

	MTPEmbeddingNorm: "pre_fc_norm_embedding",
	MTPHiddenNorm:    "pre_fc_norm_hidden",
	MTPIn:            "fc",
	MTPNorm:          "norm",
}).interleaving(Query, byUnit)

// readHybrid sets all of c, and gives the dense FFN that its layers have.
func readHybrid(k *keys, c *Config, widthKey string) Dense {
	s := readStack(k, c, widthKey, "hidden_act")
	if s.Dense.Activation != SiLU {
		k.refuse("hidden_act is %q, which isn't supported in a Gated DeltaNet: silu is", get(k, "hidden_act", ""))
	}
	// The Hub's configs have these two keys, though transformers reads neither.
	k.only("attn_output_gate", true)
	if gate := get(k, "output_gate_type", "silu"); gate != "silu" && gate != "swish" {
		k.refuse("output_gate_type is %.60q, which isn't supported: silu is", gate)
	}
	delta := Delta{
		KeyHeads: k.size("linear_num_key_heads", 16), KeyDim: k.sizeUpTo("linear_key_head_dim", 128, maxHeadDim),
		ValueHeads: k.size("linear_num_value_heads", 32), ValueDim: k.sizeUpTo("linear_value_head_dim", 128, maxHeadDim),
		Taps: k.sizeUpTo("linear_conv_kernel_dim", 4, maxTaps), Norm: s.Norm,
	}
	s.Norm.Offset = 1 // In every norm but the DeltaNet's own.
	s.readAttentionBias(k)
	a := &s.Attention
	a.QKNorm, a.Gated, a.Rotary = s.Norm, true, readRotary(k, c, a.HeadDim, 0.25)
	c.Layers, c.FinalNorm = s.Layers(), s.Norm
	for i, layerType := range k.layerTypes(s.Depth, linearAttention, allButEvery(k.size("full_attention_interval", 4))) {
		if mixer := &c.Layers[i].Mixer; layerType == linearAttention {
			mixer.Attention, mixer.Delta = nil, new(delta)
		}
	}
	return s.Dense
}
