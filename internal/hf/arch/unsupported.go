package arch

import (
	"slices"
	"strings"
)

// unbuilt lists the blocks that the engine lacks, each with the keys that give it away.
// Keys serve better than a list of architectures, which every new model would outdate.
var unbuilt = []struct {
	block string
	keys  []string
}{
	{"latent attention", []string{"kv_lora_rank"}},
	{"sparse attention", []string{"index_topk", "indexer_budget"}},
	{"chunked attention", []string{"attention_chunk_size"}},
	{"Kimi Delta Attention", []string{"linear_attn_config", "linear_num_heads"}},
	{"Mamba2 layers", []string{"mamba_num_heads", "mamba_n_heads"}},
	{"Mamba layers", []string{"mamba_dt_rank"}},
	{"short convolutions", []string{"conv_L_cache"}},
	{"hyper-connections", []string{"hc_count", "hc_mult"}},
	{"n-gram embeddings", []string{"ngram_size"}},
	{"alternating updates (AltUp)", []string{"altup_num_inputs"}},
}

// whyNot explains the refusal of a config's architecture.
func whyNot(k *keys) string {
	var missing []string
	text := k.text()
	for _, row := range unbuilt {
		if slices.ContainsFunc(row.keys, text.has) {
			missing = append(missing, row.block)
		}
	}
	if missing != nil {
		return "it needs " + joinWords(missing) + ", which hotseat lacks"
	}
	if f := find(get(k, "model_type", "")); f != nil {
		return "of its family, " + f.name + " and " + f.stem() + classifierEnding + " are"
	}
	return listFamilies()
}

// listFamilies names each family once, without the ending that says what its model is for.
func listFamilies() string {
	var names []string
	for _, f := range families {
		names = append(names, f.stem())
	}
	return "the supported families are " + joinWords(slices.Compact(names))
}

// joinWords makes "a, b and c".
func joinWords(words []string) string {
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " and " + words[last]
	}
	return words[0]
}
