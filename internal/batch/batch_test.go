package batch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/text/encoding/unicode"

	"github.com/hotseat/hotseat/internal/openai"
)

func requestLine(id string) string {
	return fmt.Sprintf(`{"custom_id": %q, "method": "POST", "url": "/v1/completions", "body": {"model": "m", "prompt": %[1]q}}`, id)
}

func requestLines(ids ...string) string {
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(requestLine(id) + "\n")
	}
	return text.String()
}

var errDied = errors.New("the replica died")

// echo answers a request with its prompt, unless that is "refuse" or "die".
func echo(_ context.Context, _, _ string, body json.RawMessage) (json.RawMessage, error) {
	var request openai.CompletionRequest
	if err := errors.Join(openai.Unmarshal(body, &request), request.Validate()); err != nil {
		return nil, err
	}
	switch {
	case request.Prompt[0].Text == "refuse" || request.Stream:
		return nil, openai.Invalid("prompt", "refused")
	case request.Prompt[0].Text == "die":
		return nil, errDied
	}
	return json.MarshalIndent(request.Prompt, "", " ")
}

// results gives each line of an output as "custom_id status outcome", sorted.
func results(t *testing.T, output []byte) (all []string) {
	t.Helper()
	for text := range bytes.Lines(output) {
		var r result
		if err := json.Unmarshal(text, &r); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		outcome := r.Response.Body
		if r.Error != nil {
			outcome = r.Error.Message
		}
		all = append(all, fmt.Sprintf("%s %d %v", r.CustomID, r.Response.StatusCode, outcome))
	}
	slices.Sort(all)
	return all
}

func answer(t *testing.T, input string) ([]string, Tally) {
	t.Helper()
	var out bytes.Buffer
	tally, err := Run(t.Context(), strings.NewReader(input), &out, Config{Post: echo, Window: 4})
	if err != nil {
		t.Fatal(err)
	}
	return results(t, out.Bytes()), tally
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	plain := requestLines("a", "é")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for name, input := range map[string]string{
		"plain":           plain,
		"no last newline": strings.TrimSpace(plain),
		"CRLF and blanks": "\r\n" + strings.ReplaceAll(plain, "\n", " \r\n\t\r\n"),
		"byte-order mark": "\ufeff" + plain,
		"joined files":    "\ufeff" + requestLines("a") + "\ufeff" + requestLines("é"),
		"UTF-16":          utf16,
		"streamed":        strings.ReplaceAll(plain, `"model"`, `"stream": true, "stream_options": {}, "model"`),
	} {
		if got, _ := answer(t, input); !slices.Equal(got, []string{`"a" 200 [a]`, `"é" 200 [é]`}) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestABadLineLosesNothingElse(t *testing.T) {
	long := strings.Repeat("x", 200_000)
	for bad, want := range map[string]string{
		requestLine("refuse"):                                    `"refuse" 400 line 3: refused`,
		requestLine("cut")[:9]:                                   `null 400 line 3: the request is not valid JSON`,
		requestLine("\xe9")[:15] + "\xe9":                        `null 400 line 3: the request is not UTF-8`,
		`{"url": [1], "custom_id": "x", "body": {"top_p": NaN}}`: `"x" 400 line 3: the request is not valid JSON`,
		`[1]`:                                                  `null 400 line 3: the request must be a JSON object`,
		`{"url": "/v1/completions", "body": {}}`:               `null 400 line 3: custom_id is missing`,
		`{"custom_id": 7, "url": "/v1/images"}`:                `7 400 line 3: url must be one of`,
		`{"custom_id": 7, "method": "GET"}`:                    `7 400 line 3: method must be POST`,
		`{"custom_id": 7, "url": "/tokenize", "body": "text"}`: `7 400 line 3: body must be an object`,
	} {
		input := requestLine("a") + "\n\n" + bad + "\n" + requestLine(long) + "\n"
		got, tally := answer(t, input)
		if len(got) != 3 || !slices.ContainsFunc(got, func(r string) bool { return strings.HasPrefix(r, want) }) {
			t.Errorf("%s: got %.100q, want %s", bad, got, want)
		}
		if tally.Succeeded != 2 || tally.Failed != 1 || tally.Bytes != int64(len(input)) || !strings.HasPrefix(tally.FirstFailure, "line 3: ") {
			t.Errorf("%s: the tally is %+v", bad, tally)
		}
	}
}

// endless is an input that never ends.
type endless struct{ served int }

func (e *endless) Read(p []byte) (int, error) {
	e.served++
	return copy(p, requestLines("a")), nil
}

func TestTheWindowStaysFullAndNothingMoreIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const window = 16
		ctx, stop := context.WithCancel(t.Context())
		in, out := new(endless), new(bytes.Buffer)
		arrived, finish, ended := make(chan struct{}, 99), make(chan struct{}), make(chan error)
		go func() {
			_, err := Run(ctx, in, out, Config{Window: window, Post: func(ctx context.Context, _, _ string, _ json.RawMessage) (json.RawMessage, error) {
				arrived <- struct{}{}
				select {
				case <-finish:
					return []byte(`{}`), nil
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			}})
			ended <- err
		}()
		for done := range 3 {
			synctest.Wait()
			if written := len(results(t, out.Bytes())); written != done || len(arrived) != window+done || in.served > window+done+1 {
				t.Errorf("after %d answers: %d results, %d requests sent, %d lines read", done, written, len(arrived), in.served)
			}
			finish <- struct{}{}
		}
		stop()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAFailedWriteStopsTheRun(t *testing.T) {
	reader, writer := io.Pipe()
	reader.Close()
	if _, err := Run(t.Context(), new(endless), writer, Config{Post: echo, Window: 4}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}
