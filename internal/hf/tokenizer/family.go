package tokenizer

import (
	"cmp"
	"slices"
	"strings"
)

// A family is a tokenizer class of transformers that has a pipeline of its
// own. AutoTokenizer uses that in place of the one in tokenizer.json.
type family int

const (
	asWritten family = iota
	gpt2
	neoX
	qwen2
	qwen35
	llama
	gemma
	bert
	roberta
	xlmRoberta
)

var (
	// classes has each family under its class's name, in lower case and without "fast".
	classes = map[string]family{
		"gpt2tokenizer": gpt2, "gptneoxtokenizer": neoX, "qwen2tokenizer": qwen2, "qwen3_5tokenizer": qwen35, "llamatokenizer": llama, "gemmatokenizer": gemma,
		"berttokenizer": bert, "robertatokenizer": roberta, "xlmrobertatokenizer": xlmRoberta,
	}

	// usualFamilies has the family of each type of model whose config names no class.
	usualFamilies = map[string]family{
		"gpt2": gpt2, "opt": gpt2, "gpt_neox": neoX, "olmoe": neoX, "gemma2": gemma, "gemma3": gemma, "gemma3_text": gemma,
		"qwen2_moe": qwen2, "qwen2_5_vl": qwen2, "qwen3": qwen2, "qwen3_moe": qwen2, "qwen3_next": qwen2, "qwen3_vl": qwen2, "qwen3_vl_moe": qwen2,
		"bert": bert, "roberta": roberta, "xlm-roberta": xlmRoberta,
	}

	// fixedFamilies has the types of model whose published configs name the wrong class, so that none counts.
	fixedFamilies = map[string]family{
		"mistral": asWritten, "mistral3": asWritten, "ministral": asWritten, "ministral3": asWritten, "mixtral": asWritten, "phi3": asWritten,
		"glm4_moe": asWritten, "granite": asWritten, "granitemoe": asWritten, "granitemoeshared": asWritten, "granitemoehybrid": asWritten,
		"olmo2": asWritten, "olmo3": asWritten,
		"qwen2": qwen2, "qwen3_5": qwen35, "qwen3_5_text": qwen35, "qwen3_5_moe": qwen35, "qwen3_5_moe_text": qwen35,
	}
)

// family chooses as AutoTokenizer does, except that a class that contradicts the vocabulary is ignored.
func (c *config) family(layout family, d *description) family {
	named, fixed := fixedFamilies[c.modelType]
	if !fixed && c.Class == "" {
		named = usualFamilies[c.modelType]
	} else if !fixed {
		named = classes[strings.TrimSuffix(strings.ToLower(c.Class), "fast")]
	}
	byteLevel := layout == gpt2 || d.PreTokenizer.count("ByteLevel") > 0
	if !named.suits(d.model.Type, byteLevel) {
		return layout
	}
	return named
}

// suits reports whether the family's pipeline is meant for such a vocabulary.
func (f family) suits(modelType string, byteLevel bool) bool {
	switch f {
	case asWritten:
		return false
	case bert:
		return modelType == "WordPiece"
	case xlmRoberta:
		return modelType == "Unigram"
	}
	return modelType == "BPE" && byteLevel != (f == llama || f == gemma)
}

// describe gives d the family's pipeline.
func (f family) describe(d *description, c *config) {
	prefixSpace := orDefault(c.AddPrefixSpace, f == xlmRoberta || f == llama && !d.noDummyPrefix)
	normalizers := d.Normalizer.steps()
	d.Normalizer, d.Decoder = nil, &component{Type: "ByteLevel"}
	switch f {
	case gpt2, roberta:
		d.PreTokenizer = &component{Type: "ByteLevel", AddPrefixSpace: &prefixSpace}
	case neoX: // Its class drops the post-processor too.
		d.Normalizer, d.PreTokenizer, d.PostProcessor = &component{Type: "NFC"}, &component{Type: "ByteLevel", AddPrefixSpace: &prefixSpace}, nil
	case qwen2, qwen35:
		d.Normalizer = &component{Type: "NFC"}
		d.PreTokenizer = &component{Type: "Sequence", Pretokenizers: []*component{
			{Type: "Split", Pattern: pattern{Regex: map[family]string{qwen2: qwen2Regex, qwen35: qwen35Regex}[f]}, Behavior: "Isolated"},
			{Type: "ByteLevel", AddPrefixSpace: &prefixSpace, UseRegex: new(false)},
		}}
	case llama:
		d.PreTokenizer = &component{Type: "Metaspace", Replacement: "▁", AddPrefixSpace: &prefixSpace, PrependScheme: "first", Split: new(false)}
		if c.Legacy { // A space follows every special token too.
			d.PreTokenizer.PrependScheme = "always"
		}
		if d.Decoder = pieceDecoder(); prefixSpace {
			d.Decoder.Decoders = append(d.Decoder.Decoders, &component{Type: "Strip", Content: " ", Start: 1})
		}
	case gemma: // Its class also splits at spaces, but the normalizer has left none.
		d.Normalizer, d.PreTokenizer, d.Decoder = &component{Type: "Replace", Pattern: pattern{String: " "}, Content: "▁"}, nil, pieceDecoder()
	case bert:
		d.Normalizer = &component{Type: "BertNormalizer", CleanText: true,
			ChineseChars: orDefault(c.ChineseChars, true), StripAccents: c.StripAccents, Lowercase: orDefault(c.Lowercase, true)}
		d.PreTokenizer, d.Decoder = &component{Type: "BertPreTokenizer"}, &component{Type: "WordPiece", Prefix: "##", Cleanup: true}
		d.model.Prefix, d.model.MaxWordChars, d.model.UnkToken = "##", 100, cmp.Or(c.named["unk_token"].Content, f.usualToken("unk_token"))
	case xlmRoberta: // Of the file's normalizers, its class keeps SentencePiece's rules alone.
		if i := slices.IndexFunc(normalizers, func(step *component) bool { return step.Type == "Precompiled" }); i >= 0 {
			d.Normalizer = normalizers[i]
		}
		d.Decoder = &component{Type: "Metaspace", Replacement: "▁", AddPrefixSpace: &prefixSpace}
		d.PreTokenizer = &component{Type: "Sequence", Pretokenizers: []*component{{Type: "WhitespaceSplit"}, d.Decoder}}
		d.model.ByteFallback = false
	}
}

// pieceDecoder turns SentencePiece's tokens into text.
func pieceDecoder() *component {
	return &component{Type: "Sequence", Decoders: []*component{
		{Type: "Replace", Pattern: pattern{String: "▁"}, Content: " "}, {Type: "ByteFallback"}, {Type: "Fuse"},
	}}
}

// usualToken is the family's default for a named special token, or "".
func (f family) usualToken(name string) string {
	const end = "<|endoftext|>"
	fairseq := map[string]string{
		"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "sep_token": "</s>", "pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>",
	}
	return map[family]map[string]string{
		gpt2:   {"bos_token": end, "eos_token": end, "unk_token": end},
		qwen2:  {"eos_token": end, "unk_token": end, "pad_token": end},
		qwen35: {"eos_token": end, "unk_token": end, "pad_token": end},
		neoX:   {"bos_token": end, "eos_token": end, "unk_token": end, "pad_token": "<|padding|>"},
		gemma:  {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"},
		llama:  {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
		bert:   {"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]", "mask_token": "[MASK]"},

		roberta: fairseq, xlmRoberta: fairseq,
	}[f][name]
}
