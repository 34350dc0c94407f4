package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

const embeddings = openai.EmbeddingsRoute

// counter is a runner whose vectors count an input's a's, b's and c's.
type counter struct {
	parrot
	width int
}

func (c *counter) Submit(requests ...engine.Request) (sequences []sequence, _ error) {
	c.requests = requests
	c.cancelled.Add(len(requests))
	for _, request := range requests {
		sequences = append(sequences, count{c, request.Prompt})
	}
	return sequences, nil
}

type count struct {
	*counter
	ids []int
}

func (c count) Cancel() { c.cancelled.Done() }

func (c count) Next(context.Context) (engine.Update, error) {
	vector := make([]float32, c.width)
	for _, id := range c.ids {
		if letter := id - 3; letter >= 0 && letter < len(vector) {
			vector[letter]++
		}
	}
	return engine.Update{Vector: vector, Finish: engine.Pooled}, c.fail
}

type poolingSite struct {
	site
	run *counter
}

// pooling serves a model whose tokens are [UNK], [CLS], [SEP], a, b and c, in that order.
func pooling(t *testing.T, model hftest.Model, opts options.Options, edits ...func(*hf.Pooler)) poolingSite {
	opts.Tokenizer = t.TempDir()
	must(t, os.WriteFile(filepath.Join(opts.Tokenizer, "vocab.txt"), []byte("[UNK]\n[CLS]\n[SEP]\na\nb\nc\n"), 0o644))
	cfg := configFor(t, hftest.Write(t, model), opts)
	for _, edit := range edits {
		edit(cfg.Manifest.Pooler)
	}
	run := &counter{width: cfg.Manifest.Config.PooledWidth()}
	t.Cleanup(run.cancelled.Wait)
	return poolingSite{site{t, newServer(cfg, run).routes()}, run}
}

func twoDimensions(p *hf.Pooler) {
	p.Matryoshka, p.MatryoshkaDimensions, p.Dimensions, p.Activation = true, []int{1, 2}, 2, hf.Normalize
}

const joiningTemplate = "{{ instruction }} {% for m in messages %}{{ m.content }} {{ 'c' if m.role == 'query' }} {% endfor %}{{ 'a' if add_generation_prompt }}"

func TestEmbeddings(t *testing.T) {
	s := pooling(t, hftest.Encoder(), options.Options{}, twoDimensions)
	s.expect(embeddings, `{"input": ["a a a b b b b c", "b"], "request_id": "r", "user": "u", "priority": 3}`, `{"id": "embd-r", "object": "list", "model": "first",
		"data": [{"index": 0, "object": "embedding", "embedding": [0.6, 0.8]}, {"index": 1, "embedding": [0, 1]}],
		"usage": {"prompt_tokens": 13, "total_tokens": 13, "completion_tokens": 0}}`)
	equal(t, "priority", s.run.requests[1].Priority, 3)
	for fields, want := range map[string]string{
		`"use_activation": false`: `[1, 2]`,
		`"dimensions": 1`:         `[1]`,
		`"use_activation": false, "encoding_format": "base64"`:                    `"AACAPwAAAEA="`,
		`"dimensions": 1, "encoding_format": "base64", "endianness": "big"`:       `"P4AAAA=="`,
		`"dimensions": 1, "encoding_format": "base64", "embed_dtype": "float16"`:  `"ADw="`,
		`"dimensions": 1, "encoding_format": "base64", "embed_dtype": "bfloat16"`: `"gD8="`,
		`"dimensions": 1, "encoding_format": "base64", "embed_dtype": "fp8_e4m3"`: `"OA=="`,
	} {
		s.expect(embeddings, `{"input": "a b b", `+fields+`}`, `{"data": [{"embedding": `+want+`}]}`)
	}
	if metrics := s.send("/metrics", "").Body.String(); !strings.Contains(metrics, `finished_reason="stop",model_name="first"} 9`) {
		t.Errorf("nine inputs aren't counted in:\n%s", metrics)
	}
}

func TestWhatAPoolingModelReads(t *testing.T) {
	plain := pooling(t, hftest.Encoder(), options.Options{ChatTemplate: joiningTemplate})
	prompted := pooling(t, hftest.Encoder(), options.Options{}, func(p *hf.Pooler) { p.DefaultPrompt = "c " })
	crossed := pooling(t, hftest.CrossEncoder(), options.Options{})
	templated := pooling(t, hftest.CrossEncoder(), options.Options{ChatTemplate: joiningTemplate})
	const message = `[{"role": "user", "content": "b"}]`
	for _, c := range []struct {
		poolingSite
		route, body, want string // Each input's ids and token types.
	}{
		{plain, embeddings, `"input": ["A b", ""]`, "[1 3 4 2][] [1 2][]"},
		{plain, embeddings, `"input": "a", "add_special_tokens": false`, "[3][]"},
		{plain, embeddings, `"input": [3, 4]`, "[3 4][]"},
		{plain, embeddings, `"input": [[3, 4, 5], [5]], "truncate_prompt_tokens": 2`, "[3 4][] [5][]"},
		{plain, embeddings, `"input": "a b c", "truncate_prompt_tokens": 3`, "[1 3 2][]"},
		{plain, embeddings, `"input": "a b c", "truncate_prompt_tokens": 3, "truncation_side": "left"`, "[1 5 2][]"},
		{plain, embeddings, `"messages": ` + message, "[4][]"},
		{plain, embeddings, `"input": [` + message + `, ` + message + `], "add_generation_prompt": true`, "[4 3][] [4 3][]"},
		{plain, "/score", `"queries": "a a", "items": ["b", "c"], "max_tokens_per_query": 1`, "[1 4 2][] [1 5 2][] [1 3 2][]"},
		{prompted, embeddings, `"input": "a"`, "[1 5 3 2][]"},
		{crossed, "/score", `"data_1": ["a", "b"], "data_2": ["c", ""]`, "[1 3 2 5 2][0 0 0 1 1] [1 4 2 2][0 0 0 1]"},
		{crossed, "/rerank", `"query": "a", "documents": "b b c", "truncate_prompt_tokens": 5`, "[1 3 2 4 2][0 0 0 1 1]"},
		{crossed, "/rerank", `"query": "a", "documents": "b c", "max_tokens_per_doc": 1, "add_special_tokens": false`, "[3 4][]"},
		{templated, "/rerank", `"query": "a", "documents": "b a", "instruction": "b", "max_tokens_per_doc": 1`, "[4 3 5 4][]"},
	} {
		c.expect(c.route, "{"+c.body+"}", "{}")
		var got []string
		for _, request := range c.run.requests {
			got = append(got, fmt.Sprintf("%v%v", request.Prompt, request.TokenTypes))
		}
		equal(t, c.body, strings.Join(got, " "), c.want)
	}
}

func TestScoresAndRanks(t *testing.T) {
	s := pooling(t, hftest.CrossEncoder(), options.Options{})
	s.expect("/v1/score", `{"text_1": "c", "text_2": ["b", "a"]}`,
		`{"object": "list", "data": [{"index": 0, "object": "score", "score": 0.5}, {"index": 1, "score": 0.7310586}], "usage": {"total_tokens": 10}}`)
	const rerank = `{"query": "c", "documents": ["b", "a a", "a", "c a"], "use_activation": false`
	s.expect("/v2/rerank", rerank+`, "top_n": 3}`, `{"model": "first", "usage": {"total_tokens": 22}, "results": [
		{"index": 1, "relevance_score": 2, "document": {"text": "a a"}}, {"index": 2, "relevance_score": 1}, {"index": 3}]}`)
	if reply := s.send("/v1/rerank", rerank+`, "top_n": 9, "return_documents": false}`).Body.String(); strings.Count(reply, "index") != 4 || strings.Contains(reply, "document") {
		t.Errorf("got %s", reply)
	}

	s = pooling(t, hftest.Encoder(), options.Options{})
	s.expect("/score", `{"queries": "a", "documents": ["a a a b b b b", "c", ""], "use_activation": false}`, `{"data": [{"score": 0.6}, {"score": 0}, {"score": 0}]}`)
	s.expect("/score", `{"queries": ["a", "b"], "documents": ["b", "b"]}`, `{"data": [{"score": 0}, {"score": 1}]}`)
}

func TestClassify(t *testing.T) {
	s := pooling(t, hftest.CrossEncoder("bad", "good"), options.Options{})
	s.expect("/classify", `{"input": ["b", "c"]}`, `{"object": "list", "data": [
		{"index": 0, "label": "good", "probs": [0.26894143, 0.7310586], "num_classes": 2}, {"index": 1, "label": "bad", "probs": [0.5, 0.5]}]}`)
	s.refuse("/score", `{"queries": "a", "documents": "b"}`, "model", "can only classify (/classify)")
}

func TestPoolingRefusals(t *testing.T) {
	s := pooling(t, hftest.Encoder(), options.Options{})
	long := strings.Repeat("a ", testContext)
	many := func(entry string, n int) string { return "[" + strings.Repeat(entry+",", n-1) + entry + "]" }
	for _, c := range [][4]string{
		{embeddings, `{}`, "input", "missing"},
		{embeddings, `{"input": [null]}`, "input", "must be a string"},
		{embeddings, `{"input": {"text": "a"}}`, "input", "must be a string"},
		{embeddings, `{"input": [[]]}`, "input", "no tokens"},
		{embeddings, `{"input": [99999]}`, "input", "token id 99999"},
		{embeddings, `{"input": ["a", "` + long + `"]}`, "input", "prompt[1]: This model's maximum context length is 64 tokens, but the input has 66"},
		{embeddings, `{"input": ` + many(`""`, openai.MaxInputs+1) + `}`, "input", "the limit is 65536"},
		{embeddings, `{"input": "a", "truncate_prompt_tokens": 65}`, "truncate_prompt_tokens", "at most 64"},
		{embeddings, `{"input": "a", "truncate_prompt_tokens": 1}`, "truncate_prompt_tokens", "2 special tokens"},
		{embeddings, `{"input": "a", "dimensions": 2}`, "dimensions", "Matryoshka"},
		{embeddings, `{"input": "a", "dimensions": 0}`, "dimensions", "from 1 to"},
		{embeddings, `{"input": "a", "encoding_format": "bytes"}`, "encoding_format", "float or base64"},
		{embeddings, `{"input": "a", "normalize": false}`, "normalize", "use_activation"},
		{embeddings, `{` + hello + `}`, "messages", "no chat template"},
		{"/score", `{"queries": ["a", "b"], "documents": "a"}`, "queries", "2 queries for 1 documents"},
		{"/score", `{"queries": "a", "documents": ["a", null]}`, "documents", "expected a string, got null"},
		{"/rerank", `{"documents": "a"}`, "query", "missing"},
		{"/rerank", `{"query": "a", "documents": [{"content": []}]}`, "documents", "expected a string, got object"},
		{"/rerank", `{"query": "a", "documents": ` + many(`""`, openai.MaxInputs+1) + `}`, "documents", "the limit is 65536"},
		{"/classify", `{"input": "a"}`, "model", "can't classify"},
		{completions, `{"prompt": "a"}`, "model", "can only embed and score (/v1/embeddings, /score, /rerank)"},
		{chats, `{` + hello + `}`, "model", "can't generate"},
		{"/v1/responses", `{"input": "a"}`, "model", "can't generate"},
	} {
		s.refuse(c[0], c[1], c[2], c[3])
	}
	equal(t, "requests to the engine", len(s.run.requests), 0)

	for _, route := range slices.DeleteFunc(slices.Clone(openai.PoolingRoutes), func(route string) bool { return route == embeddings }) {
		scripted(t, saying("")).refuse(route, `{}`, "model", "can only generate")
	}
	scripted(t, saying("")).refuse(embeddings, `{"input": "a"}`, "model", "--convert embed")

	s.run.fail = errors.New("the device is lost")
	equal(t, "the status of a failed engine", s.send(embeddings, `{"input": ["a", "b"]}`).Code, http.StatusInternalServerError)
}

func TestWhatInputsShareIsCountedForEachThatATemplateRenders(t *testing.T) {
	s := newServer(configFor(t, hftest.Write(t, hftest.CrossEncoder()), options.Options{ChatTemplate: joiningTemplate}), &counter{})
	spec := &poolingSpec{PoolingParams: &openai.PoolingParams{}}
	spec.rendered.Store(openai.MaxRenderedBytes - 1500) // Really rendering so much would take seconds.
	p := pairs{s, spec, &openai.ScoringParams{Instruction: new(strings.Repeat("a", 1000))}, []string{"a"}, []string{"b", "c"}}
	join := p.joiner()
	_, err := join(0)
	must(t, err)
	_, err = join(1)
	hftest.Refused(t, err, "limit of 256 MiB")
}

// A million ids would be too many values in any other place.
func TestAnInputsTokenIDsAreNotCountedAsValues(t *testing.T) {
	ids := "[" + strings.Repeat("3,", 1023) + "3]"
	var request openai.EmbeddingRequest
	must(t, openai.Unmarshal([]byte(`{"input": [`+strings.Repeat(ids+",", 1024)+ids+`]}`), &request))
	equal(t, "inputs", request.Input.Len(), 1025)
}
