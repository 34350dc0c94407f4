package hftest

// RecurrentMixture is a small Qwen3.5-MoE: DeltaNet in all but its second layer, and experts in each. It splits into up to 4 ranks.
func RecurrentMixture() Model {
	return Model{Arch: "qwen3_5_moe_text", Layers: 3, Heads: 4, KVHeads: 2, Config: map[string]any{
		"layer_types":          []string{"linear_attention", "full_attention", "linear_attention"},
		"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_conv_kernel_dim": 4,
		"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32,
	}}
}
