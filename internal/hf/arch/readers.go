package arch

import "slices"

// This file has the readers that families share. Their fallbacks are Llama's, and a family's defaults come before those.

// readStack sets all of c but its layers, and gives those as a stack without a rotation, for the family to adjust.
func readStack(k *keys, c *Config, widthKey, activationKey string) Stack {
	s := Stack{Depth: k.sizeUpTo("num_hidden_layers", required, maxLayers)}
	a := &s.Attention
	c.Hidden = k.size("hidden_size", required)
	s.Dense = Dense{Width: k.size(widthKey, required), Activation: k.activation(activationKey, "silu"), Gated: true}
	a.Heads = k.size("num_attention_heads", required)
	a.KVHeads = k.size("num_key_value_heads", a.Heads)
	if !k.has("head_dim") {
		a.HeadDim = k.evenHeads(c.Hidden, a.Heads)
	}
	a.HeadDim = k.sizeUpTo("head_dim", a.HeadDim, maxHeadDim)
	c.Vocab = k.size("vocab_size", required)
	c.EmbedDim = c.Hidden
	c.MaxPositions = k.size("max_position_embeddings", 2048)

	s.Norm = Norm{Kind: RMSNorm, Epsilon: k.scalar("rms_norm_eps", 1e-6)}
	c.FinalNorm, c.TiedHead = s.Norm, get(k, "tie_word_embeddings", false)
	return s
}

// readLlama is readStack with the usual keys, and one rotation of whole heads.
func readLlama(k *keys, c *Config) Stack { return readPartial(k, c, 0) }

// readPartial is readLlama for a family that may rotate only a share of each head, as readRotary takes it.
func readPartial(k *keys, c *Config, share float64) Stack {
	s := readStack(k, c, "intermediate_size", "hidden_act")
	s.Attention.Rotary = readRotary(k, c, s.Attention.HeadDim, share)
	return s
}

// readAttentionBias is for a family whose attention has biases in all of its projections, or in none.
func (s *Stack) readAttentionBias(k *keys) {
	s.Attention.In.Bias = get(k, "attention_bias", false)
	s.Attention.Out = s.Attention.In
}

// readBiases is readAttentionBias, and the same for the FFN.
func (s *Stack) readBiases(k *keys) {
	s.readAttentionBias(k)
	s.Dense.In.Bias = get(k, "mlp_bias", false)
	s.Dense.Out = s.Dense.In
}

// The types of layer in layer_types.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
	linearAttention  = "linear_attention"
)

// pattern picks layers by their index.
type pattern func(layer int) bool

func everyLayer(int) bool { return true }

// allButEvery leaves out the last layer of each period.
func allButEvery(period int) pattern { return func(i int) bool { return (i+1)%period != 0 } }

// layerTypes gives each layer's type, which is full attention or one other. Without
// layer_types, the layers that the pattern picks are of the other type.
func (k *keys) layerTypes(depth int, other string, usual pattern) []string {
	types, stated := slices.Repeat([]string{fullAttention}, depth), get[[]string](k, "layer_types", nil)
	if stated != nil && len(stated) != depth {
		k.fail("layer_types has %d entries for %d layers", len(stated), depth)
		return types
	}
	for i := range types {
		switch {
		case stated == nil && usual(i), stated != nil && stated[i] == other:
			types[i] = other
		case stated != nil && stated[i] != fullAttention:
			k.refuse("layer_types has %.60q, which isn't supported in this architecture: %s and %s are", stated[i], fullAttention, other)
		}
	}
	return types
}

// window gives the size of the sliding window, or 0 if there is none.
func (k *keys) window() int { return k.sizeOrZero("sliding_window", maxSize) }

// windows gives each layer's sliding window, or nil if there is none.
func (k *keys) windows(depth int, usual pattern) []int {
	size := k.window()
	if size == 0 {
		return nil
	}
	windows := make([]int, depth)
	for i, layerType := range k.layerTypes(depth, slidingAttention, usual) {
		if layerType == slidingAttention {
			windows[i] = size
		}
	}
	return windows
}

// readLayerAttention gives each layer the window and the rotation of its type, in a family that rotates each type
// its own way. The thetas are for the types whose settings have none.
func readLayerAttention(k *keys, c *Config, types []string, fullTheta, slidingTheta float64) {
	first := map[string]*Attention{}
	for i, layerType := range types {
		a := c.Layers[i].Mixer.Attention
		switch like := first[layerType]; {
		case like != nil && (like.HeadDim != a.HeadDim || like.KVHeads != a.KVHeads):
			k.refuse("layer %d has other heads than the %s layers before it, which isn't supported", i, layerType)
		case like != nil:
			a.Window, a.Rotary = like.Window, like.Rotary
		case layerType == slidingAttention:
			first[layerType] = a
			a.Window, a.Rotary = k.size("sliding_window", required), readLayerRotary(k, c, a.HeadDim, layerType, slidingTheta)
		default:
			first[layerType] = a
			a.Rotary = readLayerRotary(k, c, a.HeadDim, layerType, fullTheta)
		}
	}
}

// readExperts gives a mixture with a softmax over its experts, each of which is like the dense FFN.
func readExperts(k *keys, like Dense, countKey, chosenKey string) Experts {
	e := Experts{Width: like.Width, Activation: like.Activation}
	e.Count, e.Chosen = k.sizeUpTo(countKey, required, maxExperts), k.sizeUpTo(chosenKey, required, maxChosen)
	if e.Chosen > e.Count {
		k.fail("%s is %d, but there are only %d experts", chosenKey, e.Chosen, e.Count)
	}
	return e
}

// readMixtralExperts is readExperts with the commonest keys, and weights that sum to 1.
func readMixtralExperts(k *keys, like Dense) Experts {
	e := readExperts(k, like, k.spelling("num_local_experts", "num_experts"), "num_experts_per_tok")
	e.Renormalize = true
	return e
}

// shared gives a shared expert that goes with the others.
func (e *Experts) shared(width int) *Dense {
	return &Dense{Width: width, Activation: e.Activation, Gated: true}
}

// withExperts replaces the dense FFN of the layers that a pattern picks.
func withExperts(layers []Layer, e Experts, sparse pattern) []Layer {
	for i := range layers {
		if ffn := &layers[i].FFN; sparse(i) {
			ffn.Dense, ffn.Experts = nil, new(e)
			ffn.Experts.Shared = cloned(e.Shared)
		}
	}
	return layers
}
