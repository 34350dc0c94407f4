package tokenizer

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A decoder gives each token its bytes, whatever its neighbors are. That lets
// a stream emit text that it never has to revise.
type decoder struct {
	replace      [][2]string // old and new, applied in order
	byteLevel    bool
	byteFallback bool
	// continuation, if set, begins each token that continues a word. A space goes before any other.
	continuation string
	// open, if set, gives a text's first token, without the space that decoding puts before a later one.
	open func(token string, decoded []byte) []byte
}

// wordPieceCleanup is how WordPiece's decoder takes the space from before punctuation and contractions.
var wordPieceCleanup = [][2]string{
	{" .", "."}, {" ?", "?"}, {" !", "!"}, {" ,", ","}, {" ' ", "'"}, {" n't", "n't"}, {" 'm", "'m"},
	{" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
}

func compileDecoder(c *component) (decoder, error) {
	var d decoder
	if c == nil {
		return d, unsupported("decoder", "null")
	}
	// Once tokens are bytes, or fused into one text, a step could match across them.
	fused := false
	for _, step := range c.steps() {
		perToken := !fused && !d.byteFallback && len(d.replace) < maxSteps
		switch {
		case step.Type == "Fuse":
			fused = true
		case step.Type == "ByteLevel" && perToken:
			d.byteLevel, fused = true, true
		case step.Type == "ByteFallback" && perToken:
			d.byteFallback = true
		case step.Type == "Replace" && perToken && step.Pattern.String != "" && len(step.Content) <= len(step.Pattern.String):
			d.replace = append(d.replace, [2]string{step.Pattern.String, step.Content})
		case step.Type == "Metaspace" && perToken && step.Replacement != "":
			d.replace = append(d.replace, [2]string{step.Replacement, " "})
			if step.prependScheme() != "never" {
				d.open = func(_ string, decoded []byte) []byte { return bytes.ReplaceAll(decoded, []byte(" "), nil) }
			}
		case step.Type == "WordPiece" && step == c && step.Prefix != "":
			d.continuation, d.open = step.Prefix, func(token string, _ []byte) []byte { return []byte(token) }
			if step.Cleanup {
				d.replace = wordPieceCleanup
			}
		case step.Type == "Strip" && fused && d.open == nil && step.Start <= 1 && step.Stop == 0:
			if step.Start == 1 {
				d.open = func(_ string, decoded []byte) []byte { return bytes.TrimPrefix(decoded, []byte(step.Content)) }
			}
		default:
			return d, unsupported("decoder step", step.Type)
		}
	}
	return d, nil
}

// append appends the bytes of token.
func (d *decoder) append(dst []byte, token string) []byte {
	if rest, ok := strings.CutPrefix(token, d.continuation); ok {
		token = rest
	} else if token != "" {
		token = " " + token
	}
	for _, r := range d.replace {
		token = strings.ReplaceAll(token, r[0], r[1])
	}
	if d.byteLevel {
		return appendFromAlphabet(dst, token)
	}
	if d.byteFallback && len(token) == len("<0x00>") && token[:3] == "<0x" && token[5] == '>' {
		if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
			return append(dst, byte(b))
		}
	}
	return append(dst, token...)
}

// A reader turns ids, one at a time, into valid UTF-8.
type reader struct {
	*Tokenizer
	skipSpecial bool
	keep        []int  // special tokens that are never skipped
	begun       bool   // a token has been read
	partial     []byte // the start of a character
}

func (r *reader) visible(id int) bool {
	return r.Token(id) != "" && (!r.skipSpecial || !r.special[id] || slices.Contains(r.keep, id))
}

// read appends to text the characters that id completes.
func (r *reader) read(text []byte, id int) []byte {
	if !r.visible(id) {
		return text
	}
	r.partial = r.decoder.append(r.partial, r.tokens[id])
	if !r.begun && r.decoder.open != nil {
		r.partial = r.decoder.open(r.tokens[id], r.partial)
	}
	r.begun = true
	return r.drain(text, false)
}

// finish appends U+FFFD for a character that was never completed.
func (r *reader) finish(text []byte) []byte { return r.drain(text, true) }

func (r *reader) drain(text []byte, final bool) []byte {
	rest := r.partial
	for len(rest) > 0 && (final || utf8.FullRune(rest)) {
		char, size := utf8.DecodeRune(rest)
		if char == utf8.RuneError && size == 1 && r.decoder.byteLevel {
			// One U+FFFD stands for all the bytes that began a character. Byte fallback has one for each.
			for size < len(rest) && !utf8.FullRune(rest[:size+1]) {
				size++
			}
		}
		text, rest = utf8.AppendRune(text, char), rest[size:]
	}
	r.partial = append(r.partial[:0], rest...)
	return text
}
