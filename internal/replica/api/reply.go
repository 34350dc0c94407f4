package api

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/openai"
)

// format makes an OpenAI route's reply from whole choices, or its chunk from
// one delta, or its usage chunk from none.
type format func(deltas []*delta, usage *openai.Usage) any

// reply sends a generation, as one object or as server-sent events.
func (g *generation) reply(w http.ResponseWriter, encode format) error {
	if g.Stream {
		g.sendEvents(w, encode)
		return nil
	}
	deltas, err := g.all()
	if err == nil {
		openai.WriteJSON(w, http.StatusOK, encode(deltas, &g.usage))
	}
	return err
}

func (g *generation) sendEvents(w http.ResponseWriter, encode format) {
	out := newStreamWriter(w, "text/event-stream; charset=utf-8", "data: ", "\n")
	options := orDefault(g.StreamOptions, openai.StreamOptions{})
	var usage *openai.Usage
	if options.IncludeUsage && options.ContinuousUsageStats {
		usage = &g.usage
	}
	// A chunk for each choice, since many clients read only the first of a chunk's.
	err := g.stream(out, func(d *delta) { out.add(encode([]*delta{d}, usage)) })
	switch {
	case err != nil:
		out.add(openai.NewErrorBody(g.header, err))
	case options.IncludeUsage:
		out.add(encode(nil, &g.usage))
	}
	out.buffer.WriteString("data: [DONE]\n\n")
	_ = out.flush() // It fails only if the client has gone.
}

// stream calls add for each delta until the last, with one write for all that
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
		for _, d := range deltas {
			add(d)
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

func (s *streamWriter) add(v any) {
	s.buffer.WriteString(s.prefix)
	_ = s.encoder.Encode(v) // Only a number that isn't finite could fail, and finite removes those.
	s.buffer.WriteString(s.suffix)
}

func (s *streamWriter) flush() error {
	if _, err := s.buffer.WriteTo(s.w); err != nil {
		return err
	}
	return http.NewResponseController(s.w).Flush()
}

// head names a reply.
func (g *generation) head(r *http.Request, prefix, object string) openai.Head {
	id := cmp.Or(r.Header.Get("X-Request-Id"), g.RequestID, r.Header.Get(openai.GatewayIDHeader), strings.ToLower(rand.Text()))
	return openai.Head{ID: prefix + id, Object: object, Created: time.Now().Unix(), Model: g.server.name}
}

// choice gives the part of a choice that doesn't depend on the route.
func (g *generation) choice(d *delta) openai.Choice {
	c := openai.Choice{Index: d.index, FinishReason: d.finish, StopReason: d.reason}
	if g.ReturnTokenIDs {
		c.TokenIDs = make([]int, len(d.tokens))
		for i, token := range d.tokens {
			c.TokenIDs[i] = token.Token
		}
		if d.first {
			c.NumCachedTokens = &d.cached
		}
	}
	if g.OutputLogprobs != nil {
		c.OutputLogprobs = g.appendScores([]openai.Scores{}, d.tokens, *g.OutputLogprobs)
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
