package tokenizer

import (
	"encoding/binary"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A charsmap is SentencePiece's compiled table of normalization rules: a double-array trie
// over the bytes to be replaced, whose leaves point into the replacements.
type charsmap struct {
	units        []unit
	replacements string // Each ends with a zero byte.
}

// A unit is a node of the trie, in the format of the Darts library.
type unit uint32

func (u unit) label() unit  { return u & (1<<31 | 0xff) }
func (u unit) offset() unit { return u >> 10 << (u & (1 << 9) >> 6) }
func (u unit) isKey() bool  { return u&(1<<8) != 0 }
func (u unit) value() int   { return int(u &^ (1 << 31)) }

// parseCharsmap reads the trie's size in bytes, the trie, and the replacements.
func parseCharsmap(data []byte) (*charsmap, error) {
	if len(data) >= 4 {
		size, rest := int(binary.LittleEndian.Uint32(data)), data[4:]
		if size <= len(rest) && utf8.Valid(rest[size:]) {
			m := &charsmap{units: make([]unit, size/4), replacements: string(rest[size:])}
			for i := range m.units {
				m.units[i] = unit(binary.LittleEndian.Uint32(rest[4*i:]))
			}
			return m, nil
		}
	}
	return nil, unusable("the precompiled_charsmap of its normalizer is damaged")
}

// at gives a node. Past the trie's end it gives one that no byte leads to.
func (m *charsmap) at(i unit) unit {
	if int(i) >= len(m.units) {
		return 1 << 31
	}
	return m.units[i]
}

// replacement applies the shortest rule that text begins with, if any.
func (m *charsmap) replacement(text string) (string, bool) {
	node := m.at(0).offset()
	for _, b := range []byte(text) {
		node ^= unit(b)
		u := m.at(node)
		if b == 0 || u.label() != unit(b) {
			break
		}
		if node ^= u.offset(); u.isKey() {
			start := min(m.at(node).value(), len(m.replacements))
			replacement, _, _ := strings.Cut(m.replacements[start:], "\x00")
			return replacement, replacement == "" || utf8.RuneStart(replacement[0])
		}
	}
	return "", false
}

// normalize follows the tokenizers library, which differs from SentencePiece: a rule for the start of a grapheme
// cluster of under six bytes replaces all of it, and any other cluster is replaced character by character.
func (m *charsmap) normalize(text string, _ *budget) (string, error) {
	out, limit := make([]byte, 0, len(text)), maxGrowth*len(text)
	for text != "" {
		cluster := text[:clusterLength(text)]
		text = text[len(cluster):]
		whole, ok := m.replacement(cluster)
		if ok && len(cluster) < 6 {
			out, cluster = append(out, whole...), ""
		}
		for i, r := range cluster {
			char := cluster[i : i+utf8.RuneLen(r)]
			if replacement, ok := m.replacement(char); ok {
				char = replacement
			}
			if out = append(out, char...); len(out) > limit {
				break
			}
		}
		if len(out) > limit {
			return "", errGrowth
		}
	}
	return string(out), nil
}

// clusterLength gives the bytes of text's first grapheme cluster. It leaves out the rules of Unicode's Annex 29
// that join syllables, flags and emoji: those make clusters of six bytes or more, which are taken apart anyway.
func clusterLength(text string) int {
	if strings.HasPrefix(text, "\r\n") {
		return 2
	}
	previous, length := utf8.DecodeRuneInString(text)
	if isClusterControl(previous) {
		return length
	}
	for i, r := range text[length:] {
		if !extendsCluster(r) && (!prependsToCluster(previous) || isClusterControl(r)) {
			return length + i
		}
		previous = r
	}
	return len(text)
}

func isClusterControl(r rune) bool {
	return unicode.IsControl(r) || r >= utf8.RuneSelf && unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp) && !extendsCluster(r) && !prependsToCluster(r)
}

func prependsToCluster(r rune) bool {
	return r >= '\u0600' && (r == '\u0d4e' || unicode.Is(unicode.Prepended_Concatenation_Mark, r))
}

// separateMarks are the spacing marks of Myanmar and Tai Tham that begin a cluster.
const separateMarks = "\u102b\u102c\u1038\u1062\u1063\u1064\u1067\u1068\u1069\u106a\u106b\u106c\u106d\u1083" +
	"\u1087\u1088\u1089\u108a\u108b\u108c\u108f\u109a\u109b\u109c\u1a61\u1a63\u1a64\uaa7b\uaa7d"

func extendsCluster(r rune) bool {
	switch {
	case r < '\u0300':
		return false
	case r == '\u200d' || r == '\u0e33' || r == '\u0eb3' || 0x1f3fb <= r && r <= 0x1f3ff: // the joiner, Thai and Lao's am, and skin tones
		return true
	}
	return unicode.In(r, unicode.M, unicode.Other_Grapheme_Extend) && !strings.ContainsRune(separateMarks, r)
}
