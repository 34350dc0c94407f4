package tokenizer

import (
	"fmt"
	"hash/maphash"
	"strings"
	"unicode/utf8"
)

// A vocabulary finds a model's tokens by their spelling.
type vocabulary struct {
	tokens []string     // by id
	ids    table        // by a token's fingerprint
	seed   maphash.Seed // under which no two tokens have one fingerprint
}

func newVocabulary(tokens []string) *vocabulary {
	v := &vocabulary{tokens: compact(tokens)}
	for done := false; !done; {
		done = v.index()
	}
	return v
}

// index fills ids under a new seed. For about one seed in 300, with 128,000 tokens, it fails.
func (v *vocabulary) index() bool {
	v.ids, v.seed = newTable(len(v.tokens)), maphash.MakeSeed()
	for id, token := range v.tokens {
		if token == "" {
			continue
		}
		key := v.fingerprint(token)
		if other := v.ids.get(key); other >= 0 && v.tokens[other] != token {
			return false
		}
		v.ids.put(key, id)
	}
	return true
}

// compact copies tokens side by side, which lets go of the file that they were cut from.
func compact(tokens []string) []string {
	all := strings.Join(tokens, "")
	packed := make([]string, len(tokens))
	for id, token := range tokens {
		packed[id], all = all[:len(token)], all[len(token):]
	}
	return packed
}

func (v *vocabulary) fingerprint(token string) uint64 {
	return maphash.String(v.seed, token) >> (64 - keyBits)
}

// id gives token's id, or -1.
func (v *vocabulary) id(token string) int32 {
	if id := v.ids.get(v.fingerprint(token)); id >= 0 && v.tokens[id] == token {
		return id
	}
	return -1
}

// longest counts the characters of the longest token. WordPiece and Unigram try no longer
// stretch of a word, so their time is linear in its length.
func (v *vocabulary) longest() (int, error) {
	longest := 0
	for _, token := range v.tokens {
		if longest = max(longest, utf8.RuneCountInString(token)); longest > maxPieceChars {
			return 0, fmt.Errorf("the token %.40q has more than the limit of %d characters", token, maxPieceChars)
		}
	}
	return longest, nil
}

// byteTokens has the ids of <0x00> to <0xFF>, which spell what the other tokens can't. A missing one is -1.
type byteTokens [256]int32

// byteTokens gives the tokens of byte fallback, or none if the model doesn't use it.
func (v *vocabulary) byteTokens(used bool) *byteTokens {
	var ids byteTokens
	for b := range ids {
		if ids[b] = -1; used {
			ids[b] = v.id(fmt.Sprintf("<0x%02X>", b))
		}
	}
	return &ids
}

// cover reports whether every byte of text has a token.
func (ids *byteTokens) cover(text string) bool {
	for _, b := range []byte(text) {
		if ids[b] < 0 {
			return false
		}
	}
	return true
}
