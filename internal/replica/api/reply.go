package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/openai"
)

// format is how an OpenAI route writes a generation.
type format[Choice any] struct {
	choice func(*delta) Choice
	// wrap makes a reply, or a chunk, around choices. The first call gets a choice's
	// first delta, for what the reply says only once. Later calls get nil.
	wrap func(choices []Choice, usage *openai.Usage, first *delta) any
	// opening, if set, makes the chunk that each choice of a stream begins with.
	opening func(index int) Choice
}

// reply sends a generation, as one object or as server-sent events.
func (f format[Choice]) reply(w http.ResponseWriter, g *generation) error {
	if g.Stream {
		f.sendEvents(w, g)
		return nil
	}
	deltas, err := g.all()
	if err == nil {
		f.sendObject(w, deltas, &g.usage)
	}
	return err
}

// sendObject encodes one choice at a time, since a choice's JSON and the values behind it take many times its delta.
func (f format[Choice]) sendObject(w http.ResponseWriter, deltas []*delta, usage *openai.Usage) {
	const list = `"choices":[` // Inside a string, its quotes would be escaped.
	var buffer bytes.Buffer
	encoder := openai.NewEncoder(&buffer)
	_ = encoder.Encode(f.wrap([]Choice{}, usage, deltas[0])) // As in streamWriter.add, it can't fail.
	split := bytes.Index(buffer.Bytes(), []byte(list)) + len(list)
	tail := bytes.Clone(buffer.Bytes()[split:])
	buffer.Truncate(split)

	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusOK)
	for i, d := range deltas {
		if i > 0 {
			buffer.WriteByte(',')
		}
		_ = encoder.Encode(f.choice(d))
		buffer.Truncate(buffer.Len() - len("\n"))
		if buffer.Len() > writeBytes {
			if _, err := buffer.WriteTo(w); err != nil {
				return // The client has gone.
			}
		}
	}
	buffer.Write(tail)
	_, _ = buffer.WriteTo(w)
}

// sendEvents sends a chunk for each choice, since many clients read only the first of a chunk's.
func (f format[Choice]) sendEvents(w http.ResponseWriter, g *generation) {
	out := newEventWriter(w)
	options := orDefault(g.StreamOptions, openai.StreamOptions{})
	var usage, usageAtStart *openai.Usage
	if options.IncludeUsage && options.ContinuousUsageStats {
		usage, usageAtStart = &g.usage, &openai.Usage{PromptTokens: g.usage.PromptTokens, TotalTokens: g.usage.PromptTokens}
	}
	begun := false
	err := g.stream(out, func(d *delta) {
		var first *delta
		if !begun {
			first, begun = d, true
		}
		// The openings wait for the first token, since until its first byte a request can be tried on another replica.
		if first != nil && f.opening != nil {
			for index := range len(g.prompts) * g.Choices() {
				out.add(f.wrap([]Choice{f.opening(index)}, usageAtStart, first))
				first = nil
			}
		}
		out.add(f.wrap([]Choice{f.choice(d)}, usage, first))
	})
	switch {
	case err != nil:
		out.add(openai.NewErrorBody(g.header, err))
	case options.IncludeUsage:
		out.add(f.wrap([]Choice{}, &g.usage, nil))
	}
	out.buffer.WriteString("data: [DONE]\n\n")
	_ = out.flush() // It fails only if the client has gone.
}

// writeBytes is about the most of a reply that is gathered for one write.
const writeBytes = 256 << 10

// stream calls add for each delta until the last, with one write for those that
// came together. It leaves the last of them for the caller to flush.
func (g *generation) stream(out *streamWriter, add func(*delta)) error {
	for g.unfinished > 0 {
		if err := out.flush(); err != nil {
			return err
		}
		deltas, err := g.next()
		if err != nil {
			return err
		}
		for i, d := range deltas {
			if out.buffer.Len() > writeBytes {
				if err := cmp.Or(context.Cause(g.ctx), out.flush()); err != nil { // A failure doesn't wait for a long backlog.
					return err
				}
			}
			add(d)
			if !g.keepsSent {
				g.unsent.Add(-int64(d.size))
			}
			deltas[i] = nil
		}
	}
	return nil
}

// streamWriter gathers lines of JSON, and sends them at each flush.
type streamWriter struct {
	w              http.ResponseWriter
	prefix, suffix string
	buffer         bytes.Buffer
	encoder        *json.Encoder
}

func newStreamWriter(w http.ResponseWriter, contentType, prefix, suffix string) *streamWriter {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("X-Accel-Buffering", "no") // Or nginx holds the stream back.
	out := &streamWriter{w: w, prefix: prefix, suffix: suffix}
	out.encoder = openai.NewEncoder(&out.buffer)
	return out
}

// newEventWriter sends the lines as server-sent events.
func newEventWriter(w http.ResponseWriter) *streamWriter {
	return newStreamWriter(w, "text/event-stream; charset=utf-8", "data: ", "\n")
}

func (s *streamWriter) add(v any) {
	s.buffer.WriteString(s.prefix)
	_ = s.encoder.Encode(v) // Only a number that isn't finite could fail, and finite removes those.
	s.buffer.WriteString(s.suffix)
}

// addNamed adds a server-sent event that has a name.
func (s *streamWriter) addNamed(name string, v any) {
	s.buffer.WriteString("event: " + name + "\n")
	s.add(v)
}

func (s *streamWriter) flush() error {
	if _, err := s.buffer.WriteTo(s.w); err != nil {
		return err
	}
	return http.NewResponseController(s.w).Flush()
}

// head names a reply.
func (g *generation) head(r *http.Request, prefix, object string) openai.Head {
	return g.server.head(r, g.RequestID, prefix, object)
}

func (s *server) head(r *http.Request, requestID, prefix, object string) openai.Head {
	id := cmp.Or(r.Header.Get("X-Request-Id"), requestID, r.Header.Get(openai.GatewayIDHeader), strings.ToLower(rand.Text()))
	return openai.Head{ID: prefix + id, Object: object, Created: time.Now().Unix(), Model: s.modelName(r)}
}

// choice gives the part of a choice that doesn't depend on the route.
func (g *generation) choice(d *delta) openai.Choice {
	c := openai.Choice{Index: d.index, FinishReason: d.finish, StopReason: d.reason}
	if g.ReturnTokenIDs {
		c.TokenIDs = append([]int{}, d.ids...)
		if d.first {
			c.NumCachedTokens = &d.cached
		}
	}
	if g.OutputLogprobs != nil {
		c.OutputLogprobs = g.appendScores([]openai.Scores{}, d.scores, *g.OutputLogprobs)
	}
	return c
}

// promptInfo gives what the request asked to know of a choice's prompt, if d is its first delta.
func (g *generation) promptInfo(d *delta) (info openai.PromptInfo) {
	if d.first && g.ReturnTokenIDs {
		info.PromptTokenIDs = g.promptOf(d.index).ids
	}
	if d.first && g.PromptLogprobs != nil {
		info.PromptLogprobs = g.appendScores([]openai.Scores{nil}, d.promptScores, *g.PromptLogprobs)
	}
	return info
}
