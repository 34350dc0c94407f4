package arch

// The encoders. Their layers are post-norm blocks with attention both ways, and they have no head that generates.
var (
	bert = family{
		name: "BertModel", modelType: "bert",
		storage: encoderStorage("bert.", "pooler.dense", "classifier"),
		read:    func(k *keys, c *Config) { readEncoder(k, c, 0) },
	}

	roberta = family{
		name: "RobertaModel", modelType: "roberta",
		storage: encoderStorage("roberta.", "classifier.dense", "classifier.out_proj"),
		read: func(k *keys, c *Config) {
			// Positions are numbered from just past the padding token's id.
			readEncoder(k, c, 1+k.with(defaults{"pad_token_id": 1}).sizeOrZero("pad_token_id", maxSize))
		},
	}

	xlmRoberta = family{name: "XLMRobertaModel", modelType: "xlm-roberta", storage: roberta.storage, read: roberta.read}
)

func encoderStorage(prefix, pooler, classifier string) storage {
	return storage{prefix: prefix, modules: map[Role]string{
		Embedding:     "embeddings.word_embeddings",
		Positions:     "embeddings.position_embeddings",
		TokenTypes:    "embeddings.token_type_embeddings",
		EmbeddingNorm: "embeddings.LayerNorm",
		Query:         "encoder.layer.#.attention.self.query",
		Key:           "encoder.layer.#.attention.self.key",
		Value:         "encoder.layer.#.attention.self.value",
		AttentionOut:  "encoder.layer.#.attention.output.dense",
		MixerNorm:     "encoder.layer.#.attention.output.LayerNorm",
		Up:            "encoder.layer.#.intermediate.dense",
		Down:          "encoder.layer.#.output.dense",
		FFNNorm:       "encoder.layer.#.output.LayerNorm",
		Pooler:        pooler,
		Classifier:    classifier,
	}}
}

func readEncoder(k *keys, c *Config, firstPosition int) {
	s := Stack{Depth: k.sizeUpTo("num_hidden_layers", required, maxLayers), PostNorm: true}
	c.Hidden = k.size("hidden_size", required)
	biased := Linear{Bias: true}
	s.Dense = Dense{Width: k.size("intermediate_size", required), Activation: k.activation("hidden_act", "gelu"), In: biased, Out: biased}
	heads := k.size("num_attention_heads", required)
	s.Attention = Attention{Heads: heads, KVHeads: heads, HeadDim: k.evenHeads(c.Hidden, heads), TwoWay: true, In: biased, Out: biased}
	s.Norm = Norm{Kind: LayerNorm, Epsilon: k.scalar("layer_norm_eps", 1e-12), Bias: true}
	c.Layers = s.Layers()

	c.Vocab, c.EmbedDim, c.TokenTypes, c.EmbeddingNorm = k.size("vocab_size", required), c.Hidden, k.size("type_vocab_size", 2), s.Norm
	c.LearnedPositions, c.PositionOffset = true, firstPosition
	if c.MaxPositions = k.size("max_position_embeddings", 512) - firstPosition; c.MaxPositions < 1 {
		k.fail("max_position_embeddings must be above %d, which is the first position's number", firstPosition)
	}
	if kind := get(k, "position_embedding_type", "absolute"); kind != "absolute" {
		k.refuse("position_embedding_type is %.60q, which isn't supported: absolute is", kind)
	}
	k.only("is_decoder", false)
	k.only("add_cross_attention", false)
}
