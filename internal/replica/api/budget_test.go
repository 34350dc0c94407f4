package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

func roomy(c *Config) { c.Plan.MaxModelLen = 1 << 20 }

func TestAReplyPastTheLimitIsRefusedBeforeItRuns(t *testing.T) {
	p := saying("a", hftest.EOS)
	s := scripted(t, p, roomy)
	long := `"prompt": "` + strings.Repeat("x", 250) + `"`
	scored := long + `, "echo": true, "logprobs": 20, "prompt_logprobs": 20`
	for _, c := range []struct{ route, fields string }{
		{completions, scored + `, "n": 400`},
		{completions, scored + `, "n": 400, "stream": true`},
		{completions, long + `, "n": 16384, "max_tokens": 200, "logprobs": 20`},
		{completions, long + `, "n": 16384, "max_tokens": 200, "output_logprobs": 20`},
		{completions, long + `, "n": 64, "max_tokens": 1000000, "ignore_eos": true`},
		{completions, long + `, "n": 64, "max_tokens": null, "min_tokens": 1000000`},
		{completions, `"prompt": "` + strings.Repeat("x", 4000) + `", "n": 16384, "return_token_ids": true`},
		{chats, hello + `, "n": 1000, "logprobs": true, "top_logprobs": 20`},
	} {
		s.refuse(c.route, `{`+c.fields+`}`, "n", "the limit is 256 MiB")
	}
	equal(t, "requests", len(p.requests), 0)

	// A default limit is the whole context, and few replies come near it.
	s.expect(chats, `{`+hello+`, "n": 16, "logprobs": true, "top_logprobs": 20}`, `{"usage": {"completion_tokens": 32}}`)
}

func TestHarnessesBatchesAreWithinTheLimit(t *testing.T) {
	s := newServer(configFor(t, tinyModel(t), options.Options{}), saying(""))
	for logprobs, batch := range map[int]int{1: 256, 10: 64} { // lm-eval has asked for each.
		request := openai.CompletionRequest{Logprobs: &logprobs, Params: openai.Params{Echo: true}}
		spec, tokens := &generationSpec{Params: &request.Params, cost: request.ReplyCost()}, make([]int, 4096)
		p := prompt{ids: tokens, maxTokens: 1, replyBytes: s.promptBytes(spec, openai.Prompt{IDs: tokens}, tokens)}
		release, err := s.admit(t.Context(), spec, slices.Repeat([]prompt{p}, batch))
		must(t, err)
		release()
	}
}

func TestAReplyThatOutgrowsTheLimitFails(t *testing.T) {
	p := saying(strings.Repeat("a", 110_000))
	p.pace = 1000
	scripted(t, p, roomy).refuse(completions, `{"prompt": "x", "n": 2, "max_tokens": null, "logprobs": 20}`, "max_tokens", "256 MiB", "stream it")
}

func TestAStreamThatNobodyReadsFails(t *testing.T) {
	p := saying(strings.Repeat("a", 1100))
	p.pace = 100
	s := scripted(t, p, roomy)
	synctest.Test(t, func(t *testing.T) {
		// 1,000 tokens of 400 choices, at two sets of 21 scores, count for 1.004 GiB.
		const body = `{"prompt": "x", "n": 400, "stream": true, "max_tokens": null, "logprobs": 20, "output_logprobs": 20}`
		ctx, hangUp := context.WithCancel(t.Context())
		w := stalled{httptest.NewRecorder(), make(chan struct{})}
		go s.routes.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, completions, strings.NewReader(body)))
		synctest.Wait()
		p.cancelled.Wait() // The bubble would report a deadlock if the sequences were still open.
		hangUp()
		close(w.release)
	})
}

func TestLargeRequestsTakeTurnsAndSmallOnesPass(t *testing.T) {
	cfg := configFor(t, tinyModel(t), options.Options{})
	roomy(&cfg)
	synctest.Test(t, func(t *testing.T) {
		p := saying("a") // Then it falls silent.
		routes := newServer(cfg, p).routes()
		send := func(body string) (hangUp func()) {
			ctx, hangUp := context.WithCancel(t.Context())
			go routes.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, completions, strings.NewReader(body)))
			synctest.Wait()
			return hangUp
		}
		const large = `{"prompt": "x", "max_tokens": 180000, "ignore_eos": true, "logprobs": 20}` // 232 MiB.
		first := send(large)
		for range 5 {
			send(large)
		}
		equal(t, "large requests that run", len(p.requests), 4)
		send(`{"prompt": "x"}`)
		equal(t, "with a small one", len(p.requests), 5)
		first()
		synctest.Wait()
		equal(t, "once one has ended", len(p.requests), 6)
	})
}

func TestALargeReplyIsWholeJSON(t *testing.T) {
	var reply openai.Completion
	body := scripted(t, saying("a")).send(completions,
		`{"prompt": "abcdefgh", "n": 500, "max_tokens": 1, "echo": true, "logprobs": 20, "request_id": "\"choices\":["}`).Body
	must(t, json.Unmarshal(body.Bytes(), &reply))
	if body.Len() < 2*writeBytes || len(reply.Choices) != 500 || reply.Choices[499].Index != 499 || reply.Usage.CompletionTokens != 500 {
		t.Errorf("%d bytes have %d choices, and the usage %+v", body.Len(), len(reply.Choices), reply.Usage)
	}
}

func TestTheTextOfTokensHasTheSameLimit(t *testing.T) {
	dir := tinyModel(t)
	path := filepath.Join(dir, "tokenizer.json")
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte(`"\u003cs\u003e"`), []byte(`"`+strings.Repeat("w", 1000)+`"`)), 0o666))
	cfg := configFor(t, dir, options.Options{})
	roomy(&cfg)
	s, wide := site{t, newServer(cfg, saying("a", hftest.EOS)).routes()}, strings.Repeat(fmt.Sprint(hftest.BOS, ","), 300_000)
	s.refuse("/detokenize", `{"tokens": [`+wide+`0]}`, "tokens", "256 MiB")
	s.refuse(completions, `{"echo": true, "prompt": [`+wide+`0]}`, "prompt", "256 MiB")
}
