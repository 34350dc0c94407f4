package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"strconv"
	"sync"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/chat"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/tokenizer"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

// Text is a model's tokenizer and chat template.
type Text struct {
	dir       string
	tokenizer *tokenizer.Tokenizer
	template  *chat.Template // Nil if there is none, or if broken is set.
	broken    error          // Why the model's own template can't be used.
	options   options.Options

	defaults        map[string]json.RawMessage // The option default_chat_template_kwargs.
	specials        []int                      // The ids of the special tokens.
	splitsReasoning bool                       // Whether every chat has its reasoning split off.
	ownMarkup       func() (*markup, error)    // That of template. It is found on first use, which most models never have.
}

// LoadText reads the tokenizer and the chat template. A fault in the model's
// own template fails only the requests that need it.
func LoadText(manifest *hf.Manifest, opts options.Options, env environ.Env) (*Text, error) {
	if opts.SkipTokenizerInit {
		return &Text{tokenizer: tokenizer.None(), options: opts}, nil
	}
	override, err := templateText(opts, env)
	if err != nil {
		return nil, err
	}
	t := &Text{dir: manifest.TokenizerDir, options: opts}
	if opts.DefaultChatTemplateKwargs != "" {
		if err := json.Unmarshal([]byte(opts.DefaultChatTemplateKwargs), &t.defaults); err != nil {
			return nil, fault.OptionErrorf("default_chat_template_kwargs", "default_chat_template_kwargs: %w", err)
		}
	}
	if t.tokenizer, err = tokenizer.Load(t.dir); err != nil {
		return nil, err
	}
	t.template, t.broken = chat.Load(t.dir, override, t.tokenizer.Special())
	if t.broken != nil && override != "" {
		return nil, fault.OptionErrorf("chat_template", "chat_template: %w", t.broken)
	}
	t.specials = t.tokenizer.SpecialIDs()
	t.splitsReasoning = opts.ReasoningParser != "" || !keepReasoningInContent[manifest.Config.Name]
	t.ownMarkup = sync.OnceValues(func() (*markup, error) { return t.newMarkup(t.template) })
	if t.template != nil && t.wantsResponseTemplate() {
		if _, err := t.ownMarkup(); err != nil {
			return nil, fault.BadOption.Mark(err)
		}
	}
	return t, nil
}

// templateText resolves the chat_template option, which is a template or the path of one.
func templateText(opts options.Options, env environ.Env) (string, error) {
	path := opts.ChatTemplateFile(env)
	if path == "" {
		return opts.ChatTemplate, nil
	}
	text, err := folder.Read(path)
	if err != nil {
		return "", fault.OptionErrorf("chat_template", "chat_template is neither a Jinja template nor a file that can be read: %w", err)
	}
	return string(text), nil
}

// needTokenizer refuses a request's field, if the model runs without a tokenizer.
func (t *Text) needTokenizer(param string) error {
	if t.options.SkipTokenizerInit {
		return openai.Invalid(param, "%s can't be used: %v", param, tokenizer.ErrNone)
	}
	return nil
}

// render turns a conversation into a prompt.
func (t *Text) render(c *openai.Conversation) (string, error) {
	template, err := t.templateFor(c)
	if err != nil {
		return "", err
	}
	input := chat.Input{
		ContentFormat:        cmp.Or(c.ContentFormat, t.options.ChatTemplateContentFormat),
		AddGenerationPrompt:  orDefault(c.AddGenerationPrompt, !c.ContinueFinalMessage),
		ContinueFinalMessage: c.ContinueFinalMessage,
	}
	if tools, ok := c.ChatTemplateKwargs["tools"]; ok {
		input.Tools = tools
	}
	if c.HasTools() {
		input.Tools = c.Tools
	}
	if input.Messages, err = json.Marshal(c.Messages); err != nil {
		return "", err
	}
	effort := c.ReasoningEffort
	if effort != "" {
		m, err := t.markupFor(c)
		if err != nil {
			return "", err
		}
		effort = m.Effort(effort)
	}
	if input.Kwargs, err = json.Marshal(t.variables(c, effort)); err != nil {
		return "", err
	}
	prompt, err := template.Render(input)
	if _, refused := errors.AsType[*chat.Error](err); refused {
		return "", openai.Invalid("messages", "%v", err)
	}
	return prompt, err
}

func (t *Text) templateFor(c *openai.Conversation) (*chat.Template, error) {
	switch {
	case t.options.SkipTokenizerInit:
		return nil, t.needTokenizer("messages")
	case c.ChatTemplate != "" && !t.options.TrustRequestChatTemplate:
		return nil, openai.Invalid("chat_template",
			"a request may bring its own chat_template only if the model is served with %s", fault.Option("trust_request_chat_template"))
	case c.ChatTemplate != "":
		template, err := chat.Load(t.dir, c.ChatTemplate, t.tokenizer.Special())
		if err != nil {
			return nil, openai.Invalid("chat_template", "%v", err)
		}
		return template, nil
	case t.broken != nil:
		return nil, fault.Errorf("the model's chat template can't be used, so give another with %s: %w", fault.Option("chat_template"), t.broken)
	case t.template == nil:
		return nil, openai.Invalid("messages", "this model has no chat template: send a plain prompt, or give one with %s", fault.Option("chat_template"))
	}
	return t.template, nil
}

// variables gives what a template can read besides the messages and the tools.
// As in vLLM, the request's own fields win over chat_template_kwargs, which wins over what they imply.
// The model's defaults give way to all of those. effort is the model's name for the request's reasoning_effort.
func (t *Text) variables(c *openai.Conversation, effort string) map[string]json.RawMessage {
	vars := map[string]json.RawMessage{}
	maps.Copy(vars, t.defaults)
	if c.ReasoningEffort != "" {
		vars["enable_thinking"] = strconv.AppendBool(nil, c.ReasoningEffort != "none")
	}
	maps.Copy(vars, c.ChatTemplateKwargs)
	if c.ReasoningEffort != "" {
		vars["reasoning_effort"], _ = json.Marshal(effort) // A string always encodes.
	}
	if c.Documents != nil && string(c.Documents) != "null" {
		vars["documents"] = c.Documents
	}
	return vars
}

// orDefault gives an optional value, or fallback if it is absent.
func orDefault[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}
