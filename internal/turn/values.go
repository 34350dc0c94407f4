package turn

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// A sink takes text as it is read.
type sink func(text ...byte)

func discard(...byte) {}

func collect(into *[]byte) sink {
	return func(text ...byte) { *into = append(*into, text...) }
}

// copyJSON passes on one JSON value, and reports whether it reached the value's end before
// the marker end. It follows only strings and brackets, so a small slip reaches the client
// as the model wrote it. The commonest slip, a line break within a string, is mended.
func (s *scanner) copyJSON(out sink, end string) bool {
	s.skipSpace()
	if !s.sees("{") && !s.sees("[") && !s.sees(`"`) {
		scalar := s.word(notInName+",", end)
		out([]byte(scalar)...)
		return scalar != ""
	}
	depth, inString, escaping := 0, false, false
	var buffer [6]byte
	for s.has(1) && (inString || len(end) <= 1 || !s.sees(end)) {
		b := s.next()
		if inString && !escaping && b < ' ' {
			out(appendEscaped(buffer[:0], b)...)
			continue
		}
		out(s.text[s.at-1 : s.at]...)
		switch {
		case escaping:
			escaping = false
		case inString:
			inString, escaping = b != '"', b == '\\'
		case b == '"':
			inString = true
		case b == '{' || b == '[':
			depth++
		case b == '}' || b == ']':
			depth--
		}
		if depth == 0 && !inString {
			return true
		}
	}
	return false
}

// maxDepth is how deep a literal, or the search of a schema for its types, may go.
const maxDepth = 64

// pythonWords gives JSON's words for Python's.
var pythonWords = map[string]string{"True": "true", "False": "false", "None": "null"}

// literal reads a value as JSON or Python writes it, and passes it on as JSON. Keys need no
// quotes, and a string may also stand verbatim between two of quote. It stops where it finds a fault.
func (s *scanner) literal(out sink, quote string, depth int) bool {
	s.skipSpace()
	switch {
	case depth >= maxDepth:
		return false
	case s.accept("["):
		return s.items(out, "[", "]", func() bool { return s.literal(out, quote, depth+1) })
	case s.accept("{"):
		return s.items(out, "{", "}", func() bool { return s.key(out, quote) && s.literal(out, quote, depth+1) })
	case s.seesString(quote):
		return s.stringLiteral(out, quote)
	}
	start := s.at
	word := s.word(notInName+",", "")
	if translated, ok := pythonWords[word]; ok {
		word = translated
	}
	if !json.Valid([]byte(word)) {
		s.at = start
		return false
	}
	out([]byte(word)...)
	return true
}

// parseLiteral gives the JSON for a text that is one literal, and reports whether it is.
func parseLiteral(text, quote string) (value []byte, ok bool) {
	s := scanner{text: []byte(text)}
	ok = s.literal(collect(&value), quote, 0)
	s.skipSpace()
	return value, ok && !s.has(1)
}

// items reads the items of a list or an object, whose opening bracket has been read.
func (s *scanner) items(out sink, opening, closing string, item func() bool) bool {
	out(opening[0])
	for first := true; !s.expect(closing); first = false {
		if !first {
			if !s.expect(",") {
				return false
			}
			if s.expect(closing) {
				break
			}
			out(',', ' ')
		}
		if !item() {
			return false
		}
	}
	out(closing[0])
	return true
}

// key reads an object's key, and the colon after it.
func (s *scanner) key(out sink, quote string) bool {
	if s.skipSpace(); s.seesString(quote) {
		if !s.stringLiteral(out, quote) || !s.expect(":") {
			return false
		}
	} else {
		start := s.at
		key := strings.TrimRight(s.word("\n<>{}[],:", ""), spaces)
		if key == "" || !s.accept(":") {
			s.at = start
			return false
		}
		out(appendString(nil, key)...)
	}
	out(':', ' ')
	return true
}

func (s *scanner) seesString(quote string) bool { return s.sees(quote) || s.sees(`"`) || s.sees("'") }

func (s *scanner) stringLiteral(out sink, quote string) bool {
	verbatim := s.accept(quote)
	if !verbatim {
		quote = string(s.next())
	}
	out('"')
	var buffer [6]byte
	for !s.accept(quote) {
		switch {
		case !s.has(1):
			return false
		case !verbatim && s.sees(`\`) && s.has(2):
			out([]byte(s.escape())...)
		default:
			out(appendEscaped(buffer[:0], s.next())...)
		}
	}
	out('"')
	return true
}

// escape reads an escape of JSON's or Python's, and gives JSON's. As in Python, a backslash that begins none stands for itself.
func (s *scanner) escape() string {
	hex := func(digits int) bool {
		if !s.has(2 + digits) {
			return false
		}
		_, err := strconv.ParseUint(string(s.text[s.at+2:s.at+2+digits]), 16, 16)
		return err == nil
	}
	take := func(n int) string {
		s.at += n
		return string(s.text[s.at-n : s.at])
	}
	switch letter := s.text[s.at+1]; {
	case strings.IndexByte(`"\/bfnrt`, letter) >= 0:
		return take(2)
	case letter == '\'':
		return take(2)[1:]
	case letter == 'u' && hex(4):
		return take(6)
	case letter == 'x' && hex(2):
		return `\u00` + take(4)[2:]
	}
	return take(1) + `\`
}

// appendEscaped appends one byte of a string as JSON writes it.
func appendEscaped(dst []byte, b byte) []byte {
	if i := strings.IndexByte("\"\\\n\r\t", b); i >= 0 {
		return append(dst, '\\', `"\nrt`[i])
	}
	if b < ' ' {
		return fmt.Appendf(dst, `\u%04x`, b)
	}
	return append(dst, b)
}

// appendString appends text as a JSON string.
func appendString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for i := range len(text) {
		dst = appendEscaped(dst, text[i])
	}
	return append(dst, '"')
}
