package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"math"

	"github.com/hotseat/hotseat/internal/openai"
)

// stream sends a request and yields the chunks of its server-sent events.
func stream[Chunk any](ctx context.Context, c *Client, path string, request any) iter.Seq2[*Chunk, error] {
	return func(yield func(*Chunk, error) bool) {
		body, err := c.open(ctx, path, request)
		if err != nil {
			yield(nil, err)
			return
		}
		defer body.Close()
		if err := readEvents(body, yield); err != nil {
			yield(nil, err)
		}
	}
}

// readEvents yields chunks until the end marker, or until yield has had enough.
func readEvents[Chunk any](body io.Reader, yield func(*Chunk, error) bool) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, math.MaxInt)
	for lines.Scan() {
		data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !ok {
			continue
		}
		if string(data) == "[DONE]" {
			_, _ = io.Copy(io.Discard, body) // So that the connection can be used again.
			return nil
		}
		chunk, err := parseEvent[Chunk](data)
		if err != nil && lines.Err() != nil {
			break // The line was cut short, and the cause says more.
		}
		if err != nil || !yield(chunk, nil) {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return fmt.Errorf("the stream ended before it was complete: %w", io.ErrUnexpectedEOF)
}

func parseEvent[Chunk any](data []byte) (*Chunk, error) {
	var failure openai.ErrorBody
	if bytes.HasPrefix(data, []byte(`{"error"`)) && json.Unmarshal(data, &failure) == nil && failure.Error != nil {
		return nil, failure.Err()
	}
	chunk := new(Chunk)
	if err := json.Unmarshal(data, chunk); err != nil {
		return nil, fmt.Errorf("reading a chunk of the stream: %w", err)
	}
	return chunk, nil
}
