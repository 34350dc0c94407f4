package tokenizer_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/tokenizer"
)

// An edit changes a file's content. Giving "" removes the file.
type edit func(name, content string) string

// edited copies a style's folder through the edits.
func edited(t *testing.T, style string, edits ...edit) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "vocab.txt"} {
		data, _ := os.ReadFile(filepath.Join("testdata", style, name)) // No style has them all.
		content := string(data)
		for _, edit := range edits {
			content = edit(name, content)
		}
		if content != "" {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	return dir
}

func change(file string, f func(string) string) edit {
	return func(name, content string) string {
		if name != file {
			return content
		}
		return f(content)
	}
}

func write(file, content string) edit { return change(file, func(string) string { return content }) }

func swap(file, old, with string) edit {
	return change(file, func(s string) string { return strings.Replace(s, old, with, 1) })
}

// behavesAs checks dir against the first of a style's expected values.
func behavesAs(t *testing.T, dir, style string) {
	t.Helper()
	want := readJSON[expected](t, style+"/expected.json")
	want.Digests = want.Digests[:2]
	compare(t, load(t, dir), want)
}

func TestFilesAsWindowsSavesThem(t *testing.T) {
	windows := func(name, content string) string {
		if content == "" || name == "tokenizer.model" {
			return content
		}
		return "\ufeff" + strings.NewReplacer("\n", "\r\n", `},"`, "},\r\n\t\"").Replace(content) + "\r\n"
	}
	for _, style := range []string{"opt", "llama3", "qwen2", "sentencepiece", "bert_cased"} {
		behavesAs(t, edited(t, style, windows), style)
	}
}

func TestEscapedJSON(t *testing.T) {
	escape := strings.NewReplacer("Ġ", `\u0120`, "/", `\/`).Replace
	behavesAs(t, edited(t, "gpt2", change("tokenizer.json", escape)), "gpt2")
}

func TestFirstLLaMAConversions(t *testing.T) {
	for _, config := range []string{
		`{"bos_token": "", "eos_token": "", "unk_token": "", "model_max_length": 1000000000000000019884624838656, "tokenizer_class": "LLaMATokenizer"}`,
		`{"bos_token": {"__type": "AddedToken", "content": ""}, "pad_token": null, "tokenizer_class": "LlamaTokenizer"}`,
		"",
	} {
		behavesAs(t, edited(t, "sentencepiece", write("tokenizer_config.json", config), write("special_tokens_map.json", "{}")), "sentencepiece")
	}
}

func TestOPTPromptsBeginWithEOS(t *testing.T) {
	fineTune := []edit{write("config.json", `{"model_type": "opt"}`), write("tokenizer_config.json", `{"bos_token": "</s>"}`)}
	for _, dir := range []string{"testdata/opt", edited(t, "opt", write("tokenizer_config.json", "")), edited(t, "gpt2", fineTune...)} {
		tok := load(t, dir)
		if got := tok.Decode(encode(t, tok, "hello", true), false); got != "</s>hello" {
			t.Errorf("got %q", got)
		}
	}
}

func TestAddedTokensFile(t *testing.T) {
	tok := load(t, edited(t, "opt", write("added_tokens.json", `{"[NEW]": 645}`)))
	if got := encode(t, tok, "[NEW]", false); !slices.Equal(got, []int{645}) || tok.Decode([]int{644, 645}, true) != "[NEW]" {
		t.Errorf("got %v", got)
	}
}

// Folders keep an added_tokens.json that tokenizer.json has superseded.
func TestAddedTokensFileYieldsToTheMainFile(t *testing.T) {
	behavesAs(t, edited(t, "phi3", write("added_tokens.json", `{"<|endoftext|>": 768, "<|user|>": 769, "<|end|>": 770, "<old>": 771}`)), "phi3")
}

func TestClassInTheModelsConfig(t *testing.T) {
	const class = `"tokenizer_class":"LlamaTokenizer",`
	behavesAs(t, edited(t, "llama2", swap("tokenizer_config.json", class, ""), swap("config.json", "{", "{"+class)), "llama2")
}

func TestSplitSpecialTokens(t *testing.T) {
	const text = "a<|user|>"
	want := encode(t, load(t, "testdata/gpt2"), text, false) // Which has no such token.
	tok := load(t, edited(t, "gpt2", write("tokenizer_config.json", `{"split_special_tokens": true, "additional_special_tokens": ["<|user|>"]}`)))
	if got := encode(t, tok, text, false); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// Some byte-level models name LlamaTokenizer, whose pipeline would drop their spaces.
func TestClassThatContradictsTheVocabulary(t *testing.T) {
	tok := load(t, edited(t, "llama3", swap("tokenizer_config.json", "PreTrainedTokenizerFast", "LlamaTokenizerFast")))
	compare(t, tok, readJSON[expected](t, "llama3/expected.json"))
}

func TestRefusals(t *testing.T) {
	const main = "tokenizer.json"
	half := func(s string) string { return s[:len(s)/2] }
	for _, c := range []struct {
		style string
		edit  edit
		want  string
	}{
		{"gpt2", write(main, ""), "--tokenizer"},
		{"opt", write("merges.txt", ""), "vocab.json with merges.txt"},
		{"gpt2", write(main, "version https://git-lfs.github.com/spec/v1\n"), "LFS pointer"},
		{"gpt2", change(main, half), "tokenizer.json: line 1: the file is cut short"},
		{"gpt2", write(main, "{}"), "no BPE vocabulary"},
		{"gpt2", write(main, `{"model": {"type": "WordLevel", "vocab": {"a": 0}}}`), `model "WordLevel" is not supported`},
		{"unigram", swap(main, `"unk_id":3`, `"unk_id":null`), "no unk_id"},
		{"unigram", swap(main, `["<s>",0.0]`, `["<s>",null]`), `"<s>" with the score null`},
		{"unigram", swap(main, `["<s>"`+",0", `["`+strings.Repeat("a", 129)+`",0`), "limit of 128 characters"},
		{"bert_cased", swap("vocab.txt", "[UNK]", "[unk]"), `unknown token "[UNK]"`},
		{"bert_cased", swap("vocab.txt", "[CLS]", "[cls]"), "to be added to every prompt"},
		{"bert_cased", swap("vocab.txt", "[PAD]", "\xff"), "not UTF-8"},
		{"gpt2", write(main, `{"normalizer": `+strings.Repeat("[", 1<<20)), "nest deeper than the limit of 32"},
		{"gpt2", write(main, `{"normalizer": [`+strings.Repeat("0,", 1<<20)+`0]}`), "more than the limit"},
		{"gpt2", swap(main, `"normalizer":null`, `"normalizer":{"type":"Precompiled"}`), "precompiled_charsmap of its normalizer is damaged"},
		{"gpt2", swap(main, `"normalizer":null`, `"normalizer":{"type":"Nmt"}`), `normalizer "Nmt"`},
		{"llama3", swap(main, `"type":"Split"`, `"type":"UnicodeScripts"`), `pre-tokenizer "UnicodeScripts"`},
		{"llama3", swap(main, `"Isolated"`, `"Sideways"`), `behavior "Sideways"`},
		{"llama3", swap(main, `"Regex":"`, `"Regex":"(`), "pattern is not supported"},
		{"llama3", swap(main, `{1,3}`, `{1,3}+`), `syntax "{1,3}+"`},
		{"llama3", swap(main, `"Regex":"`, `"Regex":"[a-z&&[^l]]|`), `syntax "&&"`},
		{"llama3", swap(main, `"Regex":"`, `"Regex":"[a[bc]]|`), `syntax "["`},
		{"llama3", swap(main, `"TemplateProcessing"`, `"Unheard"`), `post-processor "Unheard"`},
		{"llama3", swap(main, `"ids":[640]`, `"ids":[9999]`), "9999 is to be added"},
		{"llama3", swap(main, `"type":"Split"`, `"type":"ByteLevel"`), "ByteLevel, repeated"},
		{"phi3", swap(main, `"prepend":"`, `"prepend":"`+strings.Repeat("a", 999)), "16 times longer"},
		{"mistral", swap(main, `"Fuse"`, `"CTC"`), `decoder step "CTC"`},
		{"gpt2", swap(main, `"dropout":null`, `"dropout":0.1`), "dropout"},
		{"gpt2", swap(main, `"!":0`, `"!":4000000000`), "ids are whole numbers below"},
		{"gpt2", swap(main, `"!":0`, `"!":1`), "both have the id 1"},
		{"gpt2", swap(main, `"id":640`, `"id":4000000000`), "the limits are"},
		{"gpt2", swap(main, `"merges":[`, `"merges":["no such",`), `merge 1, of "no" and "such"`},
		{"gpt2", write("tokenizer_config.json", `{"eos_token": 2}`), "tokenizer_config.json"},
		{"sentencepiece", change("tokenizer.model", half), "cut short"},
		{"sentencepiece", write("tokenizer.model", "IQ== 0\nIg== 1\n"), "not a SentencePiece model"},
		{"sentencepiece", write("tokenizer.model", "\x0a\xff\xff\xff\xff\x7f"), "cut short"},
		{"sentencepiece", write("tokenizer.model", "\x0a\x03\x0a\x01a\x12\x02\x18\x01\x1a\x00"), "Unigram"},
	} {
		if _, err := tokenizer.Load(edited(t, c.style, c.edit)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.style, err, c.want)
		}
	}
}

func TestCheck(t *testing.T) {
	for _, style := range styles {
		if err := tokenizer.Check("testdata/" + style); err != nil {
			t.Error(err)
		}
	}
	for want, content := range map[string]string{"--tokenizer": "", "LFS pointer": "version https://git-lfs.github.com/spec/v1\n"} {
		if err := tokenizer.Check(edited(t, "opt", write("vocab.json", content))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
