package tokenizer

import "unicode/utf8"

// StreamOptions are a request's settings for turning its ids into text.
type StreamOptions struct {
	Stop        []string // The text ends at the first of these to be completed.
	IncludeStop bool     // Keep that stop string in the text.
	SkipSpecial bool     // Leave out special tokens.
	Keep        []int    // Special tokens that stay in the text all the same.
	MinTokens   int      // A stop string completed within this many tokens doesn't count.

	// Verbatim makes the text exactly its tokens' Bytes, whatever the prompt: no leading space is dropped.
	Verbatim bool
}

// A Stream decodes generated ids as they arrive. What it returns is valid
// UTF-8 and final: it holds back part of a character, and text that may turn
// out to be a stop string. It is for one goroutine.
type Stream struct {
	reader  reader
	options StreamOptions
	stops   []stopMatcher
	held    []byte
	count   int // ids added
	stopped bool
}

// NewStream starts decoding the ids that follow prompt. The prompt decides
// whether a leading space is real, and may end in the middle of a character.
func (t *Tokenizer) NewStream(prompt []int, options StreamOptions) *Stream {
	s := &Stream{reader: reader{Tokenizer: t, skipSpecial: options.SkipSpecial, keep: options.Keep}, options: options}
	if options.Verbatim {
		prompt, s.reader.begun = nil, true
	}
	start := len(prompt)
	for seen := 0; start > 0 && seen < utf8.UTFMax; start-- {
		if s.reader.visible(prompt[start-1]) {
			seen++
		}
	}
	for _, id := range prompt[start:] {
		s.reader.read(nil, id)
	}
	for _, stop := range options.Stop {
		if stop != "" {
			s.stops = append(s.stops, newStopMatcher(stop))
		}
	}
	return s
}

// Add takes the next id, and gives the text that is now certain. If that ends
// the text, stop is the string that matched, and later calls give nothing.
func (s *Stream) Add(id int) (text, stop string) {
	if s.stopped {
		return "", ""
	}
	s.count++
	checked := len(s.held)
	s.held = s.reader.read(s.held, id)
	for i := checked; i < len(s.held); i++ {
		for j := range s.stops {
			if m := &s.stops[j]; m.next(s.held[i]) && s.count > s.options.MinTokens {
				s.stopped = true
				if s.options.IncludeStop {
					return s.release(i + 1), m.stop
				}
				return s.release(i + 1 - len(m.stop)), m.stop
			}
		}
	}
	doubtful := 0
	if !s.options.IncludeStop {
		for _, m := range s.stops {
			doubtful = max(doubtful, m.matched)
		}
	}
	return s.release(len(s.held) - doubtful), ""
}

// Held counts the characters that the ids so far have begun, and that Add hasn't given yet.
func (s *Stream) Held() int {
	if s.count > 0 && len(s.reader.partial) > 0 {
		return utf8.RuneCount(s.held) + 1
	}
	return utf8.RuneCount(s.held)
}

// Flush ends the stream, and gives what was held back.
func (s *Stream) Flush() string {
	if s.stopped {
		return ""
	}
	s.stopped = true
	return string(s.reader.finish(s.held))
}

func (s *Stream) release(n int) string {
	text := string(s.held[:n])
	s.held = s.held[n:]
	return text
}

// A stopMatcher follows one stop string through a text in constant amortized
// time a byte, by the method of Knuth, Morris and Pratt.
type stopMatcher struct {
	stop    string
	matched int   // the longest proper prefix of stop that ends the text
	border  []int // border[n] is that length for the text stop[1:n]
}

func newStopMatcher(stop string) stopMatcher {
	m := stopMatcher{stop: stop, border: make([]int, len(stop)+1)}
	for i := 1; i < len(stop); i++ {
		m.next(stop[i])
		m.border[i+1] = m.matched
	}
	m.matched = 0
	return m
}

// next reports whether b completes the stop string.
func (m *stopMatcher) next(b byte) bool {
	for m.matched > 0 && m.stop[m.matched] != b {
		m.matched = m.border[m.matched]
	}
	if m.stop[m.matched] == b {
		m.matched++
	}
	if m.matched < len(m.stop) {
		return false
	}
	m.matched = m.border[m.matched]
	return true
}
