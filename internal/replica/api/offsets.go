package api

import (
	"bytes"
	"unicode/utf8"
)

// A token that isn't where the last one ended is looked for further on: by
// reachStep bytes more for each such token in a row, up to maxReach.
const (
	reachStep = 8
	maxReach  = 1024
)

// offsets gives, for each token of a prompt, how many code points of its text come
// before the token. The tokens needn't spell the text exactly: a tokenizer may add
// a start token or a space, drop the spaces beside a special token, or normalize.
func (t *Text) offsets(p prompt) []int {
	offsets := make([]int, len(p.ids))
	rest, offset, reach := []byte(p.text), 0, 0
	skip := func(n int) {
		for _, b := range rest[:n] {
			if utf8.RuneStart(b) {
				offset++
			}
		}
		rest = rest[n:]
	}
	for i := t.leadingTokens(p); i < len(p.ids); i++ {
		at, size := findToken(rest, t.tokenizer.Bytes(p.ids[i]), reach)
		if at < 0 {
			offsets[i], reach = offset, min(reach+reachStep, maxReach)
			continue
		}
		skip(at)
		offsets[i], reach = offset, 0
		skip(size)
	}
	return offsets
}

// findToken gives the byte at which a token starts, or -1, and how many bytes of the text it spells.
// It may start after spaces, and up to reach bytes past those.
func findToken(text, token []byte, reach int) (at, size int) {
	if bytes.HasPrefix(text, token) {
		return 0, len(token)
	}
	if bare := bytes.TrimPrefix(token, []byte(" ")); bytes.HasPrefix(text, bare) { // The tokenizer added the space.
		return 0, len(bare)
	}
	near := text[:min(len(text), maxReach)]
	spaces := len(near) - len(bytes.TrimLeft(near, " \t\r\n"))
	return bytes.Index(text[:min(len(text), spaces+reach+len(token))], token), len(token)
}

// leadingTokens counts the special tokens that the tokenizer put before a prompt's text.
func (t *Text) leadingTokens(p prompt) (n int) {
	if !p.framed {
		return 0
	}
	frame, _ := t.tokenizer.Encode("", true) // Empty text can't be refused.
	for n < min(len(frame), len(p.ids)) && frame[n] == p.ids[n] {
		n++
	}
	return n
}
