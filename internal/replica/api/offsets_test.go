package api

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/tokenizer"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

// logprobsOf gives the text and the logprobs of a completion's first choice.
func (s site) logprobsOf(body string) (string, *openai.CompletionLogprobs) {
	s.t.Helper()
	var reply openai.Completion
	recorded := s.send(completions, body)
	if err := json.Unmarshal(recorded.Body.Bytes(), &reply); err != nil || len(reply.Choices) == 0 {
		s.t.Fatalf("%s: got %s", body, recorded.Body)
	}
	return reply.Choices[0].Text, reply.Choices[0].Logprobs
}

func TestOffsetsLeaveOutWhatTheTextLacks(t *testing.T) {
	for _, c := range []struct {
		says         *parrot
		params, text string
		want         []int
	}{
		{saying("a", hftest.BOS, 'b', hftest.EOS), `"max_tokens": 9`, "ab", []int{0, 1, 1, 2}},
		{saying("a", hftest.BOS, 'b'), `"max_tokens": 3, "skip_special_tokens": false`, "a<s>b", []int{0, 1, 4}},
		{saying("aEND"), `"stop": "END"`, "a", []int{0, 1, 1, 1}},
		{saying("aENx"), `"stop": "END", "max_tokens": 4, "echo": true`, "pqaENx", []int{0, 1, 2, 3, 4, 5}},
		{saying("\x80é\xffb"), `"max_tokens": 5`, "\ufffdé\ufffdb", []int{0, 1, 2, 2, 3}},
	} {
		text, logprobs := scripted(t, c.says).logprobsOf(`{"prompt": "pq", "logprobs": 0, ` + c.params + `}`)
		equal(t, c.params, text, c.text)
		equal(t, c.params, logprobs.TextOffset, c.want)
	}
}

// Each token that is whole characters must be found in the echoed text at its offset, whatever the tokenizer adds.
func TestOffsetsIndexAnEchoedPrompt(t *testing.T) {
	for _, family := range []string{"llama2", "llama3", "mistral", "opt", "phi3", "qwen2", "gpt2"} {
		words, err := tokenizer.Load(filepath.Join("../../hf/tokenizer/testdata", family))
		must(t, err)
		text := &Text{tokenizer: words}
		bos := words.Special()["bos_token"]
		for _, given := range []string{"Hello world", " a  b\n", "naïve 😀 text", bos + "twice", "one " + words.Special()["eos_token"] + "  two"} {
			ids, err := words.Encode(given, true)
			must(t, err)
			bare, _ := words.Encode(given, false)
			offsets, runes := text.offsets(prompt{ids: ids, text: given, framed: true}), []rune(given)
			added := len(ids) - len(bare)
			equal(t, family+": the offsets of the start token and the first word", offsets[:added+1], make([]int, added+1))
			for i, id := range bare {
				token, rest := words.Bytes(id), string(runes[offsets[added+i]:])
				if utf8.Valid(token) && !strings.HasPrefix(rest, string(token)) && !strings.HasPrefix(" "+rest, string(token)) {
					t.Errorf("%s, %q: the offset of %q points to %q", family, given, token, rest)
				}
			}
		}
	}
}

func TestOffsetsRecoverAfterNormalizedText(t *testing.T) {
	text := configFor(t, tinyModel(t), options.Options{}).Text
	// The text has an e and a combining accent, and the tokens have the two bytes of é, as after NFC.
	equal(t, "offsets", text.offsets(prompt{ids: ids("aébc"), text: "ae\u0301bc"}), []int{0, 1, 1, 3, 4})
}
