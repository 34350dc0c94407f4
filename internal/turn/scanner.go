package turn

import "strings"

// A scanner is a cursor in a text that is still being written. Its methods wait
// for as much text as they need, so their answers never depend on how it arrives.
type scanner struct {
	text []byte
	at   int
	wait func() bool // It returns once text may have grown, and reports false if text is complete. Nil means the same.
}

// has reports whether n more bytes follow the cursor.
func (s *scanner) has(n int) bool {
	for len(s.text)-s.at < n {
		if s.wait == nil || !s.wait() {
			return false
		}
	}
	return true
}

// next consumes a byte, which must be there.
func (s *scanner) next() byte {
	s.at++
	return s.text[s.at-1]
}

// sees reports whether marker comes next. It waits only while the text could still become marker.
func (s *scanner) sees(marker string) bool {
	for i := range len(marker) {
		if !s.has(i+1) || s.text[s.at+i] != marker[i] {
			return false
		}
	}
	return marker != ""
}

// accept consumes the first of markers that comes next, if any does.
func (s *scanner) accept(markers ...string) bool {
	for _, marker := range markers {
		if s.sees(marker) {
			s.at += len(marker)
			return true
		}
	}
	return false
}

const spaces = " \t\r\n"

func isSpace(b byte) bool { return b == ' ' || b == '\n' || b == '\t' || b == '\r' }

func (s *scanner) skipSpace() {
	for s.has(1) && isSpace(s.text[s.at]) {
		s.at++
	}
}

// expect consumes words, with any white space before each. If one is missing, it consumes nothing.
func (s *scanner) expect(words ...string) bool {
	start := s.at
	for _, word := range words {
		if s.skipSpace(); !s.accept(word) {
			s.at = start
			return false
		}
	}
	return true
}

// endsWithin consumes the rest of the text if that is a beginning of words, and reports whether it did.
func (s *scanner) endsWithin(words ...string) bool {
	start := s.at
	for _, word := range words {
		s.skipSpace()
		if s.accept(word) {
			continue
		}
		if rest := s.text[s.at:]; len(rest) < len(word) && word[:len(rest)] == string(rest) { // Then accept has waited for the end.
			s.at = len(s.text)
			return true
		}
		break
	}
	s.at = start
	return false
}

// peek reports whether expect would succeed.
func (s *scanner) peek(words ...string) bool {
	start := s.at
	found := s.expect(words...)
	s.at = start
	return found
}

// maxWord is the most bytes in a name, a key or a number.
const maxWord = 512

// word consumes text up to the marker end, or up to a byte in stops. It gives "" if that text is too long.
func (s *scanner) word(stops, end string) string {
	start := s.at
	for s.has(1) && strings.IndexByte(stops, s.text[s.at]) < 0 && !s.sees(end) {
		if s.at++; s.at-start > maxWord {
			s.at = start
			return ""
		}
	}
	return string(s.text[start:s.at])
}
