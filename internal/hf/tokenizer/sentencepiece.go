package tokenizer

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// The field numbers and enum values that matter here, from sentencepiece_model.proto.
const (
	modelPieces, modelTrainer, modelNormalizer = 1, 2, 3

	pieceText, pieceScore, pieceKind = 1, 2, 3

	trainerAlgorithm, trainerSuffixSpace, trainerByteFallback = 3, 24, 35

	normalizerName, normalizerCharsmap, normalizerDummyPrefix = 1, 2, 3

	kindNormal, kindUnknown, kindControl, kindUserDefined = 1, 2, 3, 4

	algorithmBPE = 2
)

var errNotSentencePiece = unusable("it is cut short, or not a SentencePiece model (Llama 3's original/tokenizer.model is not one)")

type piece struct {
	text  string
	score float32
	kind  uint64
}

// parseSentencePiece reads tokenizer.model.
func parseSentencePiece(data []byte) (*description, error) {
	var pieces []piece
	var trainer, normalizer fields
	err := eachField(data, func(number protowire.Number, f field) (err error) {
		switch number {
		case modelPieces:
			var p piece
			if p, err = parsePiece(f.bytes); len(pieces) == maxTokens {
				return fmt.Errorf("it has more than the limit of %d pieces", maxTokens)
			}
			pieces = append(pieces, p)
		case modelTrainer:
			trainer, err = parseFields(f.bytes)
		case modelNormalizer:
			normalizer, err = parseFields(f.bytes)
		}
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case len(pieces) == 0 || trainer == nil || normalizer == nil:
		return nil, errNotSentencePiece
	case trainer[trainerAlgorithm].number != algorithmBPE:
		return nil, unusable("it is a Unigram, word or character model, and only BPE is read from this file")
	case trainer[trainerSuffixSpace].number != 0:
		return nil, unsupported("setting", "treat_whitespace_as_suffix")
	case len(normalizer[normalizerCharsmap].bytes) > 0:
		return nil, unsupported("normalization rule", string(normalizer[normalizerName].bytes))
	}

	prefix, given := normalizer[normalizerDummyPrefix]
	d := &description{noDummyPrefix: given && prefix.number == 0}
	d.model = model{FuseUnk: true, ByteFallback: trainer[trainerByteFallback].number != 0}
	for id, p := range pieces {
		d.model.vocab = append(d.model.vocab, p.text)
		if p.kind == kindUnknown {
			d.model.UnkToken = p.text
		}
		if p.kind == kindUnknown || p.kind == kindControl || p.kind == kindUserDefined {
			d.AddedTokens = append(d.AddedTokens, addedToken{ID: id, Content: p.text, Special: p.kind != kindUserDefined})
		}
	}
	d.model.merges, err = deriveMerges(pieces)
	return d, err
}

func parsePiece(data []byte) (piece, error) {
	p := piece{kind: kindNormal}
	err := eachField(data, func(number protowire.Number, f field) error {
		switch number {
		case pieceText:
			p.text = string(f.bytes)
		case pieceScore:
			p.score = math.Float32frombits(uint32(f.number))
		case pieceKind:
			p.kind = f.number
		}
		return nil
	})
	if err == nil && (p.text == "" || len(p.text) > maxTokenBytes || !utf8.ValidString(p.text)) {
		err = fmt.Errorf("the piece %.40q is not 1 to %d bytes of UTF-8", p.text, maxTokenBytes)
	}
	return p, err
}

// deriveMerges lists every way to make a piece from two others, best piece
// first. SentencePiece stores no merges: it joins whichever neighbors make the
// best-scoring piece, and the leftmost among equals. Llama's runs of spaces
// all score the same, and putting longer pieces first grows them from the left too.
// Gemma's runs of spaces are user-defined pieces. As added tokens they never match, since they are spelled with ▁.
func deriveMerges(pieces []piece) (merges [][2]string, _ error) {
	pieces = slices.DeleteFunc(slices.Clone(pieces), func(p piece) bool { return p.kind != kindNormal && p.kind != kindUserDefined })
	slices.SortStableFunc(pieces, func(a, b piece) int {
		return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(len(b.text), len(a.text)))
	})
	known := make(map[string]bool, len(pieces))
	for _, p := range pieces {
		known[p.text] = true
	}
	for _, p := range pieces {
		for cut := range p.text {
			if left, right := p.text[:cut], p.text[cut:]; known[left] && known[right] {
				merges = append(merges, [2]string{left, right})
			}
		}
		if len(merges) > maxMerges {
			return nil, errTooManyMerges
		}
	}
	return merges, nil
}

// A field is a protobuf value: bytes or a number, by its wire type.
type field struct {
	bytes  []byte
	number uint64
}

type fields map[protowire.Number]field

func parseFields(data []byte) (fields, error) {
	all := fields{}
	return all, eachField(data, func(number protowire.Number, f field) error {
		if number <= trainerByteFallback { // The highest that is read.
			all[number] = f
		}
		return nil
	})
}

func eachField(data []byte, visit func(protowire.Number, field) error) error {
	for len(data) > 0 {
		number, kind, n := protowire.ConsumeTag(data)
		if n < 0 {
			return errNotSentencePiece
		}
		data = data[n:]
		var f field
		switch kind {
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(data)
		case protowire.VarintType:
			f.number, n = protowire.ConsumeVarint(data)
		case protowire.Fixed32Type:
			var bits uint32
			bits, n = protowire.ConsumeFixed32(data)
			f.number = uint64(bits)
		default: // The format has no others.
			n = -1
		}
		if n < 0 {
			return errNotSentencePiece
		}
		if err := visit(number, f); err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}
