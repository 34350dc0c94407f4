package chat

import (
	"encoding/json"
	"maps"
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

// droppedRole gives the role of the first message whose text the template leaves out.
//
// It trusts the template with the turns of the user and the assistant, which every
// template knows, and which some shorten on purpose. A template that doesn't show
// even a user's words is not one that shows messages at all.
func (t *Template) droppedRole(p *program, variables map[string]any, parts bool) (role any, dropped bool) {
	if parts && !p.showsParts || !parts && !p.showsText {
		return nil, false
	}
	var roles []any // by tag
	var messages []any
	for _, message := range variables["messages"].([]any) {
		if role := field(message, "role"); role != "user" && role != "assistant" {
			message = tagged(message, "content", func() string {
				roles = append(roles, role)
				return tag(len(roles) - 1)
			})
		}
		messages = append(messages, message)
	}
	if len(roles) == 0 {
		return nil, false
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

// tagged copies an object, with a tag after the text under key, or after that of each part there.
func tagged(object any, key string, next func() string) *jinja.Dict {
	result := &jinja.Dict{}
	if fields, ok := object.(*jinja.Dict); ok {
		for name, value := range fields.All() {
			result.Set(name, value)
		}
	}
	switch value := field(object, key).(type) {
	case string:
		if strings.TrimFunc(value, jinja.IsSpace) != "" {
			result.Set(key, value+next())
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
