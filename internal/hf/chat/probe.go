package chat

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/chat/jinja"
)

// A template says nothing when it skips a message. This file finds out what it
// shows, by rendering with a tag in each text and looking for the tags in the prompt.

// A tag is a number between two of these. It has no letters, so that no change of case or escaping hides it.
const tagEdge = "_7093846152_"

func tag(n int) string { return tagEdge + strconv.Itoa(n) + tagEdge }

// shows reports whether the template puts the words of a lone user's message into the prompt.
func (t *Template) shows(p *program, parts bool) bool {
	variables, _ := t.variables(Input{Messages: json.RawMessage(`[{"role": "user", "content": "` + tag(0) + `"}]`), AddGenerationPrompt: true})
	variables["messages"] = p.fit(variables["messages"].([]any), parts)
	prompt, _ := p.Render(variables, t.now()) // A template that fails shows nothing.
	return strings.Contains(prompt, tag(0))
}

// spoilsSystemParts reports whether a template that shows a system message as a string writes a list of one part differently.
func (t *Template) spoilsSystemParts(p *program) bool {
	if !p.LoopsOverParts() {
		return false
	}
	now := t.now()
	render := func(system any) string {
		variables, _ := t.variables(Input{Messages: json.RawMessage(`[{}]`), AddGenerationPrompt: true})
		variables["messages"] = []any{newMessage("system", system), newMessage("user", partsOf(tag(1)))}
		prompt, _ := p.Render(variables, now)
		return prompt
	}
	whole := render(tag(0))
	return strings.Contains(whole, tag(0)) && whole != render(partsOf(tag(0)))
}

// leftOut names a part of a conversation that its prompt lacks, or gives "". A template
// that doesn't show even a user's words is not one that shows messages at all.
func (t *Template) leftOut(p *program, variables map[string]any, parts bool) string {
	if parts && !p.showsParts || !parts && !p.showsText {
		return ""
	}
	messages := variables["messages"].([]any)
	if role, dropped := t.droppedRole(p, variables); dropped {
		return fmt.Sprintf("a message with the role %.30q", role)
	}
	if documents, _ := variables["documents"].([]any); len(documents) > 0 && t.ignores(p, variables, "documents", nil) {
		return "the documents"
	}
	if slices.ContainsFunc(messages, hasCalls) && t.ignores(p, variables, "messages", withoutCalls(messages)) {
		return "the assistant's tool calls"
	}
	return ""
}

// ignores reports whether the prompt stays the same when one variable has another value.
func (t *Template) ignores(p *program, variables map[string]any, name string, other any) bool {
	now, changed := t.now(), maps.Clone(variables)
	changed[name] = other
	before, _ := p.Render(variables, now)
	after, err := p.Render(changed, now)
	return err == nil && before == after
}

// callKeys hold an assistant's calls, in OpenAI's present form and in its older one.
var callKeys = []any{"tool_calls", "function_call"}

func hasCalls(message any) bool {
	return slices.ContainsFunc(callKeys, func(key any) bool { return field(message, key.(string)) != nil })
}

func withoutCalls(messages []any) (result []any) {
	for _, message := range messages {
		result = append(result, without(message, callKeys...))
	}
	return result
}

// droppedRole gives the role of the first message whose text the template leaves out.
// Words that come with a tool call don't count, since many models are trained without them.
func (t *Template) droppedRole(p *program, variables map[string]any) (role any, dropped bool) {
	var roles []any // by tag
	var messages []any
	for _, message := range variables["messages"].([]any) {
		if role := field(message, "role"); !hasCalls(message) {
			message = tagged(message, "content", func() string {
				roles = append(roles, role)
				return tag(len(roles) - 1)
			})
		}
		messages = append(messages, message)
	}
	variables = maps.Clone(variables)
	variables["messages"] = messages
	prompt, err := p.Render(variables, t.now())
	if err != nil { // The template examines the text, so it doesn't ignore it.
		return nil, false
	}
	shown := make([]bool, len(roles))
	for piece := range strings.SplitSeq(prompt, tagEdge) {
		if n, err := strconv.ParseUint(piece, 10, 31); err == nil && int(n) < len(shown) {
			shown[n] = true
		}
	}
	for n, role := range roles {
		if !shown[n] {
			return role, true
		}
	}
	return nil, false
}

// tagged copies an object, with a tag around the text under key, or around that of each part
// there. The tag is at both ends, so that one survives a template that cuts out reasoning.
func tagged(object any, key string, next func() string) *jinja.Dict {
	result := without(object)
	switch value := field(object, key).(type) {
	case string:
		if strings.TrimFunc(value, jinja.IsSpace) != "" {
			tag := next()
			result.Set(key, tag+value+tag)
		}
	case []any:
		parts := make([]any, len(value))
		for i, part := range value {
			parts[i] = tagged(part, "text", next)
		}
		result.Set(key, parts)
	}
	return result
}

// without copies an object, but for some keys.
func without(object any, keys ...any) *jinja.Dict {
	result := &jinja.Dict{}
	if fields, ok := object.(*jinja.Dict); ok {
		for name, value := range fields.All() {
			if !slices.Contains(keys, name) {
				result.Set(name, value)
			}
		}
	}
	return result
}
