// Package chat renders a conversation into a prompt with the model's Jinja
// template. Messages are fitted to the template as vLLM fits them, and it then
// runs as in transformers' apply_chat_template.
package chat

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/chat/jinja"
)

// Input is a request's conversation. Its parts stay JSON, since templates
// print keys in the order in which the client sent them.
type Input struct {
	Messages json.RawMessage // an array of objects
	Tools    json.RawMessage // an array, or absent
	Kwargs   json.RawMessage // an object of further variables, or absent

	// ContentFormat is "string", or "openai" for a list of parts. Anything else leaves the choice to the template.
	ContentFormat string

	AddGenerationPrompt  bool // End with the opening of the assistant's turn.
	ContinueFinalMessage bool // End inside the last message, for the model to go on.
}

// An Error says that this conversation can't be rendered. It is the request's fault.
type Error struct{ error }

func (e *Error) Unwrap() error { return e.error }

func refuse(format string, args ...any) error { return &Error{fault.Errorf(format, args...)} }

// Render gives the prompt. The template alone adds special tokens, so encode it without adding any.
func (t *Template) Render(in Input) (string, error) {
	variables, err := t.variables(in)
	if err != nil {
		return "", err
	}
	p, err := t.choose(variables["tools"] != nil)
	if err != nil {
		return "", err
	}
	parts := p.takesParts(in.ContentFormat)
	variables["messages"] = p.fit(variables["messages"].([]any), parts)
	prompt, err := t.apply(p, variables, in.ContinueFinalMessage)
	if err != nil {
		return "", err
	}
	if lost := t.leftOut(p, variables, parts); lost != "" {
		return "", refuse("the chat template leaves out %s, which the model would never see: "+
			"move the text to a message that the template shows, or give another template with %s", lost, fault.Option("chat_template"))
	}
	return prompt, nil
}

// apply is transformers' apply_chat_template.
func (t *Template) apply(p *program, variables map[string]any, continueFinal bool) (string, error) {
	if continueFinal && !markEnd(variables["messages"].([]any)) {
		return "", refuse("continue_final_message is true, but the final message has no text to continue")
	}
	// The template has compiled, so a failure now comes from meeting this conversation.
	prompt, err := p.Render(variables, t.now())
	if raised, ok := errors.AsType[jinja.Raised](err); ok {
		return "", refuse("%s", string(raised))
	}
	if err != nil {
		return "", refuse("the chat template can't render this conversation: %v", err)
	}
	if continueFinal {
		return cutAtMark(prompt)
	}
	return prompt, nil
}

func (t *Template) variables(in Input) (map[string]any, error) {
	if in.AddGenerationPrompt && in.ContinueFinalMessage {
		return nil, refuse("add_generation_prompt and continue_final_message can't both be true")
	}
	messages, err := jinja.FromJSON(in.Messages)
	list, _ := messages.([]any)
	if err != nil || len(list) == 0 {
		return nil, malformed("messages", "an array of at least one message", err)
	}
	for i, message := range list {
		fields, ok := message.(*jinja.Dict)
		if !ok {
			return nil, malformed("messages", "an array of objects", nil)
		}
		list[i] = normalized(fields)
	}
	tools, err := jinja.FromJSON(in.Tools)
	if _, ok := tools.([]any); err != nil || !ok && tools != nil {
		return nil, malformed("tools", "an array", err)
	}
	var kwargs map[string]json.RawMessage
	if len(in.Kwargs) > 0 && json.Unmarshal(in.Kwargs, &kwargs) != nil {
		return nil, malformed("chat_template_kwargs", "an object", nil)
	}

	variables := map[string]any{"documents": nil}
	for name, token := range t.special {
		variables[name] = token
	}
	for name, value := range kwargs {
		if variables[name], err = jinja.FromJSON(value); err != nil {
			return nil, malformed("chat_template_kwargs", "an object", err)
		}
	}
	variables["messages"], variables["tools"], variables["add_generation_prompt"] = messages, tools, in.AddGenerationPrompt
	return variables, nil
}

// normalized gives a message without its nulls, and with any reasoning under each of the names that templates read.
func normalized(message *jinja.Dict) *jinja.Dict {
	shown := &jinja.Dict{}
	for key, value := range message.All() {
		if value != nil {
			shown.Set(key, value)
		}
	}
	names := []string{"reasoning", "reasoning_content", "thinking"}
	if i := slices.IndexFunc(names, func(name string) bool { return field(shown, name) != nil }); i >= 0 {
		for _, name := range names {
			shown.Set(name, field(message, names[i]))
		}
	}
	return shown
}

func malformed(field, want string, cause error) error {
	if cause != nil {
		return refuse("%s must be %s: %v", field, want, cause)
	}
	return refuse("%s must be %s", field, want)
}

// endMark follows the final message through the template, to show where to
// cut. Its space shows whether the template trims messages.
const endMark = "HOTSEAT_END_OF_FINAL_MESSAGE "

// markEnd adds endMark to the last text of the last message, if it has any.
func markEnd(messages []any) bool {
	mark := func(holder any, key string) bool {
		text, ok := field(holder, key).(string)
		if ok {
			holder.(*jinja.Dict).Set(key, text+endMark)
		}
		return ok
	}
	final := messages[len(messages)-1]
	parts, _ := field(final, "content").([]any)
	for _, part := range slices.Backward(parts) {
		if mark(part, "text") {
			return true
		}
	}
	return mark(final, "content")
}

// field gives an object's value for key, and nil for anything else.
func field(object any, key string) (value any) {
	if dict, ok := object.(*jinja.Dict); ok {
		value, _ = dict.Get(key)
	}
	return value
}

func cutAtMark(prompt string) (string, error) {
	at := strings.LastIndex(prompt, strings.TrimSpace(endMark))
	if at < 0 {
		return "", refuse("continue_final_message is true, but the chat template leaves out the final message")
	}
	if strings.HasPrefix(prompt[at:], endMark) {
		return prompt[:at], nil
	}
	return strings.TrimRightFunc(prompt[:at], jinja.IsSpace), nil
}
