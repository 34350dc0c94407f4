package chat

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/chat/jinja"
)

// A program is one compiled template, and the form in which it expects messages.
type program struct {
	*jinja.Template
	knowsDeveloper bool // It names the role "developer".

	// showsText and showsParts say whether a user's words reach the prompt when they are a string, and a list of parts.
	showsText, showsParts bool

	// spoilsSystemParts says that it shows a system message that is a string, and writes a list of one part
	// otherwise. Gemma 4's templates print that as a Python list, or add a space to it.
	spoilsSystemParts bool
}

func (t *Template) compile(text string) (*program, error) {
	compiled, err := jinja.Compile(text)
	if err != nil {
		return nil, err
	}
	p := &program{Template: compiled, knowsDeveloper: strings.Contains(text, `"developer"`) || strings.Contains(text, `'developer'`)}
	p.showsText, p.showsParts = t.shows(p, false), t.shows(p, true)
	p.spoilsSystemParts = t.spoilsSystemParts(p)
	return p, nil
}

// needsParts reports whether the template would lose a message that is a string.
func (p *program) needsParts() bool { return p.showsParts && !p.showsText }

// takesParts settles a content format.
func (p *program) takesParts(format string) bool {
	return format == "openai" || format != "string" && (p.LoopsOverParts() || p.needsParts())
}

// fit puts messages into the form that the template expects.
func (p *program) fit(messages []any, parts bool) []any {
	if !p.knowsDeveloper && slices.ContainsFunc(messages, hasRole("developer")) {
		messages = withoutDevelopers(messages)
	}
	for _, message := range messages {
		if field(message, "content") == nil {
			continue
		}
		content := partsOf(field(message, "content"))
		if parts && !p.takesWhole(message, content) {
			message.(*jinja.Dict).Set("content", content)
		} else {
			message.(*jinja.Dict).Set("content", joined(content))
		}
	}
	return messages
}

// takesWhole reports whether a template that loops over other messages' parts needs this one's as a string.
// Most print a tool's result without looking inside it. And beside a call, they take even a list of one empty text for words.
func (p *program) takesWhole(message any, content []any) bool {
	if p.needsParts() || slices.ContainsFunc(content, func(part any) bool { return field(part, "type") != "text" }) {
		return false
	}
	instructs := hasRole("system")(message) || hasRole("developer")(message)
	return hasRole("tool")(message) || instructs && p.spoilsSystemParts || hasCalls(message) && joined(content) == ""
}

func hasRole(role string) func(message any) bool {
	return func(message any) bool { return field(message, "role") == role }
}

// withoutDevelopers turns developer messages into system messages. Many templates take only
// one of those, at the start, so unless that is how they stand, they are merged into one there.
func withoutDevelopers(messages []any) []any {
	var texts []string
	var others []any
	for _, message := range messages {
		if hasRole("developer")(message) {
			message.(*jinja.Dict).Set("role", "system")
		}
		if !hasRole("system")(message) {
			others = append(others, message)
		} else if text := joined(partsOf(field(message, "content"))); text != "" {
			texts = append(texts, text)
		}
	}
	if !slices.ContainsFunc(messages[1:], hasRole("system")) {
		return messages
	}
	return append([]any{newMessage("system", strings.Join(texts, "\n\n"))}, others...)
}

func newMessage(role string, content any) *jinja.Dict {
	message := &jinja.Dict{}
	message.Set("role", role)
	message.Set("content", content)
	return message
}

// partsOf gives a message's content as a list of parts.
func partsOf(content any) []any {
	text, ok := content.(string)
	if !ok {
		parts, _ := content.([]any)
		return parts
	}
	part := &jinja.Dict{}
	part.Set("type", "text")
	part.Set("text", text)
	return []any{part}
}

// joined gives parts as one text, with a line for each that isn't empty. A reference to a tool is its name.
func joined(parts []any) string {
	var lines []string
	for _, part := range parts {
		text, _ := field(part, "text").(string)
		name, _ := field(part, "name").(string)
		if line := cmp.Or(text, name); line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}
