package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hotseat/hotseat/internal/grammar"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

const structuredContext = 512

// withTokenizer serves a random model with one of the tokenizer package's fixtures, and more ids than that has.
// Of those, llama2 has byte fallback and drops a text's first space, and llama3 is byte-level.
func withTokenizer(t *testing.T, name string, opts options.Options) (site, *server) {
	t.Helper()
	dir := hftest.Write(t, hftest.Model{Layers: 1, Heads: 2, Vocab: 1001, MaxPositions: structuredContext, Config: map[string]any{"eos_token_id": nil}})
	must(t, os.RemoveAll(filepath.Join(dir, "generation_config.json")))
	for _, file := range []string{"tokenizer.json", "tokenizer_config.json"} {
		data, err := os.ReadFile(filepath.Join("../../hf/tokenizer/testdata", name, file))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, file), data, 0o600))
	}
	opts.MaxNumSeqs, opts.ChatTemplate = 64, "{{ messages[0].content }}"
	cfg := loaded(t, dir, opts, 64*structuredContext/16)
	s := newServer(cfg, live{cfg.Engine})
	return site{t, s.routes()}, s
}

// reply is a choice of either route.
type reply struct {
	Text    string
	Message struct{ Content string }
	Finish  string `json:"finish_reason"`
	IDs     []int  `json:"token_ids"`
}

// sample gives the choices of a seeded request with more fields.
func (s site) sample(path, fields string) []reply {
	s.t.Helper()
	got := s.send(path, `{"prompt": "Hi", `+hello+`, "seed": 1, "n": 8, "max_tokens": 200, "return_token_ids": true, `+fields+`}`)
	var body struct{ Choices []reply }
	if err := json.Unmarshal(got.Body.Bytes(), &body); err != nil || len(body.Choices) == 0 {
		s.t.Fatalf("%s: status %d: %s", fields, got.Code, got.Body)
	}
	for i := range body.Choices {
		body.Choices[i].Text += body.Choices[i].Message.Content
	}
	return body.Choices
}

func TestEverySpellingOfAFormatIsEnforced(t *testing.T) {
	const (
		schema = `{"type": "object", "properties": {"z": {"type": "boolean"}, "a": {"enum": ["é", 7]}}, "required": ["z", "a"], "additionalProperties": false}`
		open   = `{"type": "object", "properties": {"z": {"type": "boolean"}}, "required": ["z"]}`
		object = `\{\s*"z"\s*:\s*(true|false)\s*,\s*"a"\s*:\s*("é"|7)\s*\}`
		gbnf   = `"root ::= \"(\" [xy] \")\" | \"[\" [0-9] \"]\""`
	)
	for _, tokenizer := range []string{"llama2", "llama3"} {
		s, _ := withTokenizer(t, tokenizer, options.Options{})
		for fields, want := range map[string]string{
			`"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": ` + schema + `}}`: object,
			`"structured_outputs": {"json": ` + schema + `}`:                                                     object,
			fmt.Sprintf(`"guided_json": %q`, schema):                                                             object,

			`"structured_outputs": {"json": ` + open + `, "disable_any_whitespace": true, "disable_additional_properties": true}`: `\{"z":(true|false)\}`,
			`"structured_outputs": {"json": {"const": [1]}, "whitespace_pattern": "\\t"}`:                                         `\[\t1\t\]`,

			`"structured_outputs": {"regex": " [a-c]{2} 語😀"}`:     ` [a-c]{2} 語😀`,
			`"guided_regex": "\\d{3}", "ignore_eos": true`:        `\d{3}`,
			`"guided_regex": "a{1,5}", "min_tokens": 100`:         `a{5}`,
			`"structured_outputs": {"choice": ["yes", "no way"]}`: `yes|no way`,
			`"structured_outputs": {"grammar": ` + gbnf + `}`:     `\([xy]\)|\[\d\]`,
			`"guided_grammar": ` + gbnf:                           `\([xy]\)|\[\d\]`,

			// The text of a special token is spelled with ordinary ones, or decoding would drop it.
			`"guided_choice": ["<s>", "</s>", "[INST]", "<|eot_id|>"]`: `</?s>|\[INST\]|<\|eot_id\|>`,
		} {
			for _, path := range []string{completions, chats} {
				for _, r := range s.sample(path, fields) {
					if r.Finish != "stop" || !regexp.MustCompile(`^(`+want+`)$`).MatchString(r.Text) {
						t.Errorf("%s, %s, %s: got %q, which ended by %s", tokenizer, path, fields, r.Text, r.Finish)
					}
				}
			}
		}
	}
}

func TestAFormatHoldsAfterAPromptWithNoText(t *testing.T) {
	s, _ := withTokenizer(t, "llama2", options.Options{})
	s.expect(completions, `{"prompt": [1], "guided_choice": [" the"]}`, `{"choices": [{"text": " the", "finish_reason": "stop"}]}`)
}

func TestAStopStringCutsAFormatShortAndSaysSo(t *testing.T) {
	s, _ := withTokenizer(t, "llama3", options.Options{})
	s.expect(completions, `{"prompt": "a", "guided_choice": ["one;two"], "stop": ";"}`, `{"choices": [{"text": "one", "stop_reason": ";"}]}`)
}

func TestAModelsOptionsApplyToEveryRequest(t *testing.T) {
	s, _ := withTokenizer(t, "llama3", options.Options{DisableAnyWhitespace: true, DisableAdditionalProperties: true})
	for _, r := range s.sample(chats, `"guided_json": {"type": "object", "properties": {"a": {"type": "null"}}, "required": ["a"]}`) {
		equal(t, "the reply", r.Text, `{"a":null}`)
	}
}

func TestBadFormatsAreRefusedByName(t *testing.T) {
	s, _ := withTokenizer(t, "llama3", options.Options{})
	for fields, want := range map[string][]string{
		`"guided_json": {"type": "array", "uniqueItems": true}`:           {"guided_json", "uniqueItems"},
		`"structured_outputs": {"json": "{"}`:                             {"structured_outputs.json"},
		`"structured_outputs": {"regex": "a("}`:                           {"structured_outputs.regex", "missing closing )"},
		`"structured_outputs": {"grammar": "root ::= other"}`:             {"structured_outputs.grammar", "other"},
		`"structured_outputs": {"choice": []}`:                            {"structured_outputs.choice", "empty"},
		`"structured_outputs": {"structural_tag": "{}"}`:                  {"structured_outputs.structural_tag", "not supported"},
		`"structured_outputs": {"disable_any_whitespace": true}`:          {"structured_outputs", "only options"},
		`"response_format": {"type": "json_object"}, "guided_regex": "a"`: {"guided_regex", "response_format", "only one"},
		`"guided_regex": "a+", "allowed_token_ids": [0]`:                  {"", "allow no token"},

		`"guided_choice": [` + strings.Repeat(`"a", `, openai.MaxChoiceTexts) + `"a"]`: {"guided_choice", "65536"},
		`"guided_choice": ["` + strings.Repeat("a", openai.MaxChoiceBytes) + `", "b"]`: {"guided_choice", "1048576"},
	} {
		s.refuse(completions, `{"prompt": "a", `+fields+`}`, want[0], want...)
	}
}

func TestBadWordsAreNeverCompleted(t *testing.T) {
	c := served(t, 320, 64) // Its tokens are bytes.
	request := openai.CompletionRequest{Prompt: openai.Prompts{{Text: "ab"}}}
	request.MaxTokens, request.Seed, request.Temperature, request.AllowedTokenIDs = openai.AtMost(300), new(int64(1)), new(2.0), ids("abcd")
	for _, request.BadWords = range [][]string{nil, {"abc", " bb", "d"}} {
		got, err := c.Complete(t.Context(), request)
		must(t, err)
		for word, barred := range map[string]bool{"abc": true, "bb": true, "d": true, "ab": false, "bc": false} {
			if text := got.Choices[0].Text; strings.Contains(text, word) == (barred && request.BadWords != nil) {
				t.Errorf("with bad_words %q, is %q in %q?", request.BadWords, word, text)
			}
		}
	}
}

func TestBadWordsAreBarredAfterASpaceToo(t *testing.T) {
	s, server := withTokenizer(t, "llama3", options.Options{})
	tokens, err := server.text.tokenizer.Encode("b a", false)
	must(t, err)
	equal(t, "the number of tokens", len(tokens), 2)
	allowed, _ := json.Marshal(tokens)
	for _, r := range s.sample(completions, fmt.Sprintf(`"bad_words": ["a"], "allowed_token_ids": %s`, allowed)) {
		equal(t, "the reply", r.Text, strings.Repeat("b", 200))
	}
}

func TestCompilingStallsNoOtherRequest(t *testing.T) {
	s, server := withTokenizer(t, "llama3", options.Options{})
	const kept = `"guided_regex": "[a-z]{50}"`
	want := s.sample(completions, kept)

	// From here on, every compile lasts until it is let go.
	vocabulary, entered, letGo := server.grammars.vocabulary(), make(chan struct{}, 1000), make(chan struct{})
	server.grammars.vocabulary = func() *grammar.Vocabulary {
		entered <- struct{}{}
		<-letGo
		return vocabulary
	}
	var slow sync.WaitGroup
	for i := range 2 * runtime.GOMAXPROCS(0) {
		slow.Go(func() {
			if got := s.send(completions, fmt.Sprintf(`{"prompt": "a", "guided_choice": ["%d"]}`, i)); got.Code != http.StatusOK {
				t.Errorf("a slow request got %d: %s", got.Code, got.Body)
			}
		})
	}
	<-entered
	equal(t, "the replies of a kept grammar", s.sample(completions, kept), want)
	events := s.events(completions, `{"prompt": "a", "max_tokens": 100, "ignore_eos": true, "stream": true}`)
	equal(t, "the end of a free stream", events[len(events)-1], "[DONE]")
	if running := 1 + len(entered); running > max(runtime.GOMAXPROCS(0)/2, 1) {
		t.Errorf("%d compiles run at once", running)
	}

	gone, hangUp := context.WithCancel(t.Context())
	hangUp()
	if _, err := server.grammars.get(gone, &language{key: "another"}); !errors.Is(err, context.Canceled) {
		t.Errorf("a request that hung up while it waited got %v", err)
	}
	close(letGo)
	slow.Wait()
}

func TestTheLatestGrammarsAreKept(t *testing.T) {
	g := newGrammars(func() *grammar.Vocabulary {
		return grammar.NewVocabulary(2, func(int) ([]byte, bool) { return []byte("a"), false }, []int{1})
	})
	get := func(i int) *grammar.Grammar {
		compiled, err := g.get(t.Context(), &language{key: fmt.Sprint(i), expr: grammar.Literal("a")})
		must(t, err)
		return compiled
	}
	var first []*grammar.Grammar
	for i := range keptGrammars + 1 {
		first = append(first, get(i))
		get(0)
	}
	if get(0) != first[0] || get(2) != first[2] || slices.Contains(first, get(1)) || len(g.recent) != keptGrammars {
		t.Errorf("%d are kept, and not the most recently used", len(g.recent))
	}
}
