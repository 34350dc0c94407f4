package api

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

// texts streams a completion one token at a time, and gives the text of each chunk.
func texts(t *testing.T, says string, params openai.Params) (chunks []string) {
	p := saying(says)
	p.gate = make(chan struct{}, 1)
	p.gate <- struct{}{}
	for chunk, err := range scripted(t, p).dial().CompleteStream(t.Context(), openai.CompletionRequest{Prompt: openai.Prompts{{Text: "x"}}, Params: params}) {
		must(t, err)
		for _, choice := range chunk.Choices {
			chunks = append(chunks, choice.Text)
			p.gate <- struct{}{}
		}
	}
	return chunks
}

func TestAStreamHoldsBackPartOfACharacter(t *testing.T) {
	equal(t, "whole", texts(t, "a😀b", openai.Params{MaxTokens: openai.AtMost(6)}), []string{"a", "", "", "", "😀", "b"})
	equal(t, "cut", texts(t, "a😀b", openai.Params{MaxTokens: openai.AtMost(3)}), []string{"a", "", "\ufffd"})
}

func TestAStreamHoldsBackAPossibleStopString(t *testing.T) {
	params := openai.Params{MaxTokens: openai.AtMost(5), Stop: openai.Strings{"END"}}
	equal(t, "match", texts(t, "aENDb", params), []string{"a", "", "", ""})
	equal(t, "mismatch", texts(t, "aENxb", params), []string{"a", "", "", "ENx", "b"})
	equal(t, "end", texts(t, "abcEN", params), []string{"a", "b", "c", "", "EN"})
}

func TestFinalOnlySendsEachChoiceWhole(t *testing.T) {
	p := saying("a😀b")
	p.pace = 1
	body := scripted(t, p).send("/v1/completions", `{"prompt": ["x", "y"], "max_tokens": 6, "stream": true, "stream_options": {"final_only": true}}`).Body.String()
	equal(t, "chunks", strings.Count(body, `"choices"`), 2)
	equal(t, "whole texts", strings.Count(body, `"finish_reason":"length","stop_reason":null,"text":"a😀b"`), 2)
}

func TestSpacingIsNeverRewritten(t *testing.T) {
	const text = "say 'more' , n't ."
	equal(t, "text", strings.Join(texts(t, text, openai.Params{MaxTokens: openai.AtMost(len(text))}), ""), text)
}

func TestChunksJoinToThePlainReply(t *testing.T) {
	cfg := configFor(t, tinyModel(t), options.Options{})
	p := &parrot{}
	c := site{t, newServer(cfg, p).routes()}.dial()
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SampledFrom([]string{"a", "b", "ab", "é", "😀", "\xff", "\n"})
		p.says = append(ids(strings.Join(rapid.SliceOfN(words, 0, 8).Draw(t, "says"), "")), hftest.EOS)
		request := openai.CompletionRequest{Prompt: openai.Prompts{{Text: "xa"}, {Text: "é"}}, Logprobs: new(1), Params: openai.Params{
			N:                      new(2),
			MaxTokens:              openai.AtMost(rapid.IntRange(0, 20).Draw(t, "max_tokens")),
			Stop:                   rapid.SliceOfN(rapid.SampledFrom([]string{"aba", "bé", "😀a", "\n\n"}), 0, 2).Draw(t, "stop"),
			IncludeStopStrInOutput: rapid.Bool().Draw(t, "include"),
			Echo:                   rapid.Bool().Draw(t, "echo"),
			PromptLogprobs:         new(0),
			OutputLogprobs:         new(2),
		}}
		p.pace = 64
		plain, err := c.Complete(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		p.pace = rapid.IntRange(1, 4).Draw(t, "pace")
		joined := &openai.Completion{Head: plain.Head, Choices: make([]openai.CompletionChoice, 4)}
		for chunk, err := range c.CompleteStream(t.Context(), request) {
			if err != nil {
				t.Fatal(err)
			}
			for _, choice := range chunk.Choices {
				join(&joined.Choices[choice.Index], choice)
			}
			joined.Usage = chunk.Usage
		}
		var got, want strings.Builder
		if errors.Join(openai.NewEncoder(&got).Encode(joined), openai.NewEncoder(&want).Encode(plain)) != nil || got.String() != want.String() {
			t.Fatalf("streamed %s\nplain    %s", &got, &want)
		}
	})
}

func join(whole *openai.CompletionChoice, part openai.CompletionChoice) {
	if whole.Logprobs == nil {
		*whole = part
		return
	}
	whole.Text += part.Text
	whole.FinishReason, whole.StopReason = part.FinishReason, part.StopReason
	whole.TokenIDs = append(whole.TokenIDs, part.TokenIDs...)
	whole.OutputLogprobs = append(whole.OutputLogprobs, part.OutputLogprobs...)
	w, p := whole.Logprobs, part.Logprobs
	w.Tokens, w.TokenLogprobs = append(w.Tokens, p.Tokens...), append(w.TokenLogprobs, p.TokenLogprobs...)
	w.TopLogprobs, w.TextOffset = append(w.TopLogprobs, p.TopLogprobs...), append(w.TextOffset, p.TextOffset...)
}

func TestUsageComesInALastChunkWithoutChoices(t *testing.T) {
	s := scripted(t, saying("a"))
	const body = `{` + hello + `, "stream": true, "max_tokens": 1`
	events := s.events(chats, body+`, "stream_options": {"include_usage": true}}`)
	equal(t, "the end", events[3:], []string{"[DONE]"})
	hasJSON(t, events[1], `{"object": "chat.completion.chunk", "usage": null, "choices": [{"delta": {"content": "a"}, "finish_reason": "length"}]}`)
	hasJSON(t, events[2], `{"choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": 1, "total_tokens": 21}}`)

	equal(t, "without it", s.events(chats, body+`}`)[2:], []string{"[DONE]"})
	events = s.events(chats, body+`, "stream_options": {"include_usage": true, "continuous_usage_stats": true}}`)
	hasJSON(t, events[0], `{"usage": {"prompt_tokens": 20, "completion_tokens": 0}}`)
	hasJSON(t, events[1], `{"usage": {"completion_tokens": 1}}`)
}

func TestAChatsChoicesOpenInOrderWithOnlyTheRole(t *testing.T) {
	const n = 50
	events := scripted(t, saying("ab")).events(chats,
		fmt.Sprintf(`{%s, "stream": true, "max_tokens": 2, "n": %d, "logprobs": true, "return_token_ids": true}`, hello, n))
	for i, event := range events {
		if i < n {
			hasJSON(t, event, fmt.Sprintf(`{"choices": [{"index": %d, "delta": {"role": "assistant", "content": ""},
				"logprobs": null, "finish_reason": null, "token_ids": []}]}`, i))
		}
		equal(t, "has a role", strings.Contains(event, `"role"`), i < n)
		equal(t, "describes the prompt", strings.Contains(event, `"prompt_token_ids"`), i == 0)
	}
}

func TestAnEngineFailureReachesTheClientWithItsCause(t *testing.T) {
	p := saying("ab")
	p.fail = errors.New("rank 1 fell silent")
	s := scripted(t, p)
	c, request := s.dial(), openai.CompletionRequest{Prompt: openai.Prompts{{Text: "x"}, {Text: "y"}}}
	want := error(openai.Errorf(http.StatusInternalServerError, "rank 1 fell silent"))

	_, err := c.Complete(t.Context(), request)
	equal(t, "plain", err, want)
	for _, err = range c.CompleteStream(t.Context(), request) {
	}
	equal(t, "streamed", err, want)
	equal(t, "health", s.send("/health", "").Code, http.StatusServiceUnavailable)
}

// stalled is a client that reads nothing until it is released.
type stalled struct {
	*httptest.ResponseRecorder
	release chan struct{}
}

func (s stalled) Flush() { <-s.release }

func TestAStalledReaderStillStopsItsSequenceAndGetsOneChunk(t *testing.T) {
	p := saying("abcdef.ghi")
	s := scripted(t, p)
	synctest.Test(t, func(t *testing.T) {
		w, served := stalled{httptest.NewRecorder(), make(chan struct{})}, make(chan struct{})
		go func() {
			defer close(served)
			s.routes.ServeHTTP(w, httptest.NewRequest(http.MethodPost, completions, strings.NewReader(`{"prompt": "x", "stream": true, "stop": "."}`)))
		}()
		synctest.Wait()
		p.cancelled.Wait() // The bubble would report a deadlock if the sequence waited for the reader.
		close(w.release)
		<-served
		if body := w.Body.String(); strings.Count(body, "data: ") != 2 || !strings.Contains(body, `"text":"abcdef"`) {
			t.Errorf("got %s", body)
		}
	})
}
