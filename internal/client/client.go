// Package client calls a replica's HTTP API, through any transport that reaches one.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/hotseat/hotseat/internal/openai"
)

// Client is safe for concurrent use. A request that the server refuses fails
// with an *openai.Error; the transport's own errors come back as they are.
type Client struct {
	transport http.RoundTripper
}

// New makes a client. The transport decides where requests go, whatever their URL's host.
func New(transport http.RoundTripper) *Client { return &Client{transport: transport} }

type serialKey struct{}

// WithSerial numbers the choices of the request that is made with the context. See openai.SerialHeader.
func WithSerial(ctx context.Context, first uint64) context.Context {
	return context.WithValue(ctx, serialKey{}, first)
}

// Complete continues the prompts, as one batch. The reply has the token ids.
func (c *Client) Complete(ctx context.Context, request openai.CompletionRequest) (*openai.Completion, error) {
	setMode(&request.Params, false)
	return call[openai.Completion](ctx, c, "/v1/completions", request)
}

// CompleteStream is Complete, chunk by chunk. The last chunk has the usage and
// no choices. Leaving the loop cancels the request, and an error ends it.
func (c *Client) CompleteStream(ctx context.Context, request openai.CompletionRequest) iter.Seq2[*openai.Completion, error] {
	setMode(&request.Params, true)
	return stream[openai.Completion](ctx, c, "/v1/completions", request)
}

// Chat answers a conversation. The reply has the token ids.
func (c *Client) Chat(ctx context.Context, request openai.ChatRequest) (*openai.ChatCompletion, error) {
	setMode(&request.Params, false)
	return call[openai.ChatCompletion](ctx, c, "/v1/chat/completions", request)
}

// ChatStream is to Chat as CompleteStream is to Complete.
func (c *Client) ChatStream(ctx context.Context, request openai.ChatRequest) iter.Seq2[*openai.ChatCompletion, error] {
	setMode(&request.Params, true)
	return stream[openai.ChatCompletion](ctx, c, "/v1/chat/completions", request)
}

// Tokenize gives the ids of a prompt, or of a conversation in the chat template.
func (c *Client) Tokenize(ctx context.Context, request openai.TokenizeRequest) (*openai.Tokenized, error) {
	return call[openai.Tokenized](ctx, c, "/tokenize", request)
}

// Detokenize gives the text of ids.
func (c *Client) Detokenize(ctx context.Context, request openai.DetokenizeRequest) (*openai.Detokenized, error) {
	return call[openai.Detokenized](ctx, c, "/detokenize", request)
}

// TokenizerInfo describes the model's tokenizer and its sampling defaults.
func (c *Client) TokenizerInfo(ctx context.Context) (*openai.TokenizerInfo, error) {
	return call[openai.TokenizerInfo](ctx, c, "/tokenizer_info", nil)
}

// Stats gives the engine's counters.
func (c *Client) Stats(ctx context.Context) (*openai.Stats, error) {
	return call[openai.Stats](ctx, c, "/stats", nil)
}

// ResetPrefixCache empties the prefix cache. hotseat always can, but a guest engine
// may refuse while requests run, unless the query has vLLM's reset_running_requests.
func (c *Client) ResetPrefixCache(ctx context.Context, query url.Values) (bool, error) {
	body, err := c.open(ctx, openai.ResetRoute+"?"+query.Encode(), struct{}{})
	if err != nil {
		return false, err
	}
	defer body.Close()
	reply := openai.Reset{Success: true} // Older releases of vLLM answer with no body.
	if err := json.NewDecoder(body).Decode(&reply); err != nil && !errors.Is(err, io.EOF) {
		return false, fmt.Errorf("reading the reply of %s: %w", openai.ResetRoute, err)
	}
	return reply.Success, nil
}

// Post sends a request that is JSON already, and gives the reply unparsed.
func (c *Client) Post(ctx context.Context, path string, request json.RawMessage) (json.RawMessage, error) {
	reply, err := call[json.RawMessage](ctx, c, path, request)
	if err != nil {
		return nil, err
	}
	return *reply, nil
}

// PostStream is Post for a request that asks for a stream.
func (c *Client) PostStream(ctx context.Context, path string, request json.RawMessage) iter.Seq2[*json.RawMessage, error] {
	return stream[json.RawMessage](ctx, c, path, request)
}

func setMode(p *openai.Params, streamed bool) {
	p.ReturnTokenIDs, p.Stream, p.StreamOptions = true, streamed, nil
	if streamed {
		p.StreamOptions = &openai.StreamOptions{IncludeUsage: true}
	}
}

func call[Reply any](ctx context.Context, c *Client, path string, request any) (*Reply, error) {
	body, err := c.open(ctx, path, request)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := io.ReadAll(body) // To its end, so that the connection can be used again.
	if err != nil {
		return nil, err
	}
	reply := new(Reply)
	if err := json.Unmarshal(data, reply); err != nil {
		return nil, fmt.Errorf("reading the reply of %s: %w", path, err)
	}
	return reply, nil
}

// open POSTs request, or GETs if it is nil, and gives the body of a successful reply.
func (c *Client) open(ctx context.Context, path string, request any) (io.ReadCloser, error) {
	method, body := http.MethodGet, new(bytes.Buffer)
	if request != nil {
		method = http.MethodPost
		if err := openai.NewEncoder(body).Encode(request); err != nil {
			return nil, openai.Invalid("", "encoding the request: %v", err)
		}
	}
	outgoing, err := http.NewRequestWithContext(ctx, method, "http://replica"+path, body)
	if err != nil {
		return nil, err
	}
	outgoing.Header.Set("Content-Type", "application/json")
	outgoing.Header.Set(openai.FactsHeader, "true")
	if serial, ok := ctx.Value(serialKey{}).(uint64); ok {
		outgoing.Header.Set(openai.SerialHeader, strconv.FormatUint(serial, 10))
	}
	response, err := c.transport.RoundTrip(outgoing)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)) // Without it, the status still says enough.
		return nil, openai.ParseError(response.StatusCode, text)
	}
	return response.Body, nil
}
