package chat

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// expected is what scripts/chat_fixtures.py got from transformers. nil is a failure.
type expected struct {
	Styles   map[string]*string
	Snippets []*string
}

var hello = json.RawMessage(`[{"role": "user", "content": "hello"}]`)

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func decode[T any](t *testing.T, name string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(read(t, name)), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func load(text string) (*Template, error) {
	template, err := Load("", text, map[string]string{"bos_token": "<s>", "eos_token": "</s>"})
	if err == nil {
		template.now = func() time.Time { return time.Date(2025, 3, 7, 15, 4, 9, 0, time.UTC) }
	}
	return template, err
}

func render(text string, in Input) (string, error) {
	template, err := load(text)
	if err != nil {
		return "", err
	}
	return template.Render(in)
}

// apply renders messages as they are, which is what transformers does.
func apply(text string, in Input) (string, error) {
	template, err := load(text)
	if err != nil {
		return "", err
	}
	variables, err := template.variables(in)
	if err != nil {
		return "", err
	}
	return template.apply(template.plain, variables, in.ContinueFinalMessage)
}

func compare(t *testing.T, name, text string, in Input, want *string) {
	t.Helper()
	switch got, err := apply(text, in); {
	case want == nil && err == nil:
		t.Errorf("%s: got %q, but transformers fails", name, got)
	case want != nil && (err != nil || got != *want):
		t.Errorf("%s:\n got %q, %v\nwant %q", name, got, err, *want)
	}
}

func TestStylesMatchTransformers(t *testing.T) {
	conversations := decode[map[string]struct {
		Messages, Tools, Kwargs json.RawMessage
		ContentFormat           string
		AddGenerationPrompt     bool `json:"add_generation_prompt"`
		ContinueFinalMessage    bool `json:"continue_final_message"`
	}](t, "conversations.json")
	for name, want := range decode[expected](t, "expected.json").Styles {
		style, conversation, _ := strings.Cut(name, "/")
		text := read(t, "styles/"+style+".jinja")
		compare(t, name, text, Input(conversations[conversation]), want)
		compare(t, name+" with CRLF", strings.ReplaceAll(text, "\n", "\r\n"), Input(conversations[conversation]), want)
	}
}

func TestSnippetsMatchTransformers(t *testing.T) {
	in := Input{Messages: hello, Kwargs: json.RawMessage(read(t, "variables.json"))}
	want := decode[expected](t, "expected.json").Snippets
	for i, line := range strings.Split(strings.TrimSuffix(read(t, "snippets.txt"), "\n"), "\n") {
		compare(t, line, strings.ReplaceAll(line, "⏎", "\n"), in, want[i])
	}
}

func TestBadConversationIsTheRequestsFault(t *testing.T) {
	raw := func(s string) json.RawMessage { return json.RawMessage(s) }
	llama2 := read(t, "styles/llama2.jinja")
	for _, c := range []struct {
		template string
		in       Input
		want     string
	}{
		{llama2, Input{Messages: raw(`[{"role": "user", "content": "a"}, {"role": "user", "content": "b"}]`)}, "The user and the assistant must take turns."},
		{"\n{{ 'a' + messages[0].name }}", Input{Messages: hello}, "line 2: can't apply + to a string and the undefined name"},
		{llama2, Input{Messages: raw(`[]`)}, "at least one message"},
		{llama2, Input{Messages: raw(strings.Repeat("[", 500) + strings.Repeat("]", 500))}, "nests deeper"},
		{llama2, Input{Messages: hello, Tools: raw(`{}`)}, "tools must be an array"},
		{llama2, Input{Messages: hello, Kwargs: raw(`[1]`)}, "chat_template_kwargs must be an object"},
		{llama2, Input{Messages: hello, AddGenerationPrompt: true, ContinueFinalMessage: true}, "can't both"},
		{llama2, Input{Messages: raw(`[{"role": "user"}]`), ContinueFinalMessage: true}, "no text to continue"},
		{"nothing", Input{Messages: hello, ContinueFinalMessage: true}, "leaves out the final message"},
	} {
		_, err := render(c.template, c.in)
		if refusal, ok := errors.AsType[*Error](err); !ok || !strings.Contains(refusal.Error(), c.want) {
			t.Errorf("got %v, want an *Error with %q", err, c.want)
		}
	}
}

func TestContinueLastTextPart(t *testing.T) {
	messages := json.RawMessage(`[{"content": [{"text": "a"}, {"text": "b "}, {"type": "other"}]}]`)
	compare(t, "parts", "{% for part in messages[0].content %}{{ part.text }};{% endfor %}", Input{Messages: messages, ContinueFinalMessage: true}, new("a;b "))
}

func TestLoad(t *testing.T) {
	const (
		config = "tokenizer_config.json"
		named  = `{"chat_template": [{"name": "rag", "template": "{% bad"}, {"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]}`
	)
	for name, c := range map[string]struct {
		files           map[string]string
		override, tools string
		want, wantErr   string
	}{
		"nothing":            {want: "no template"},
		"null":               {files: map[string]string{config: `{"chat_template": null}`}, want: "no template"},
		"config":             {files: map[string]string{config: "\ufeff{\r\n\"chat_template\": \"a\"}\r\n"}, want: "a"},
		"file before config": {files: map[string]string{config: named, "chat_template.jinja": "\ufeffa\r\nb\r\n"}, tools: "[]", want: "a\nb"},
		"override":           {files: map[string]string{config: named}, override: "mine", tools: "[]", want: "mine"},
		"named":              {files: map[string]string{config: named}, tools: "null", want: "plain"},
		"named, with tools":  {files: map[string]string{config: named}, tools: "[]", want: "tools"},
		"named file":         {files: map[string]string{"additional_chat_templates/tool_use.jinja": "tools"}, tools: "[]", want: "tools"},
		"processor":          {files: map[string]string{config: `{}`, "chat_template.json": `{"chat_template": "p"}`}, want: "p"},
		"processor's config": {files: map[string]string{"processor_config.json": `{"chat_template": "p"}`}, want: "p"},
		"tokenizer first":    {files: map[string]string{config: `{"chat_template": "a"}`, "chat_template.json": `{"chat_template": "p"}`}, want: "a"},
		"no default":         {files: map[string]string{config: `{"chat_template": [{"name": "rag", "template": "a"}]}`}, wantErr: "are rag, and none is the default"},
		"syntax":             {files: map[string]string{"chat_template.jinja": "\n{% include 'x' %}"}, wantErr: `chat_template.jinja can't be used: line 2: the tag "include"`},
		"pointer":            {files: map[string]string{"chat_template.jinja": "version https://git-lfs.github.com/spec/v1\n"}, wantErr: "LFS pointer"},
	} {
		dir := t.TempDir()
		for file, content := range c.files {
			path := filepath.Join(dir, file)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
				t.Fatal(err)
			}
		}
		got := "no template"
		template, err := Load(dir, c.override, nil)
		if template != nil {
			got, err = template.Render(Input{Messages: hello, Tools: json.RawMessage(c.tools)})
		}
		if err == nil && got != c.want || err != nil && (c.wantErr == "" || !strings.Contains(err.Error(), c.wantErr)) {
			t.Errorf("%s: got %q, %v; want %q, %q", name, got, err, c.want, c.wantErr)
		}
	}
}
