package responses

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/hotseat/hotseat/internal/lark"
	"github.com/hotseat/hotseat/internal/openai"
)

// tool is an entry of a request's tools, or a reference to one in its tool_choice.
type tool struct {
	Type string `json:"type"`
	openai.Function
	Namespace string `json:"namespace"` // A reference may have one, and readTools gives it to the members of a namespace.
	Tools     []tool `json:"tools"`     // The members of a namespace, or the references of allowed_tools.
	Mode      string `json:"mode"`      // Of allowed_tools.

	Format inputFormat `json:"format"` // Of a custom tool.
}

type inputFormat struct {
	Type       string `json:"type"`
	Syntax     string `json:"syntax"`
	Definition string `json:"definition"`
}

// toolbox is a request's tools as functions, which are all that a chat template knows.
type toolbox struct {
	functions []openai.Function
	byName    map[string]tool // By the name of the function that stands for each.
	bytes     int             // Of the functions' schemas, which a grammar can make larger than the request.
}

// qualified is the name of the function that stands for a tool.
func qualified(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return strings.TrimSuffix(namespace, "__") + "__" + name
}

func readTools(data json.RawMessage) (box toolbox, err error) {
	if err := openai.CheckToolBytes(len(data)); err != nil {
		return box, err
	}
	var tools []tool
	if data != nil {
		if err := openai.Decode(data, &tools); err != nil {
			return box, openai.Invalid("tools", "tools must be a list of tools: %v", err)
		}
	}
	box.byName = map[string]tool{}
	for _, t := range tools {
		members, namespace := []tool{t}, t.Namespace
		if t.Type == "namespace" {
			members, namespace = t.Tools, t.Name
		}
		for _, member := range members {
			member.Namespace = namespace
			if err := box.add(member); err != nil {
				return box, err
			}
		}
	}
	return box, nil
}

func (b *toolbox) add(t tool) (err error) {
	f := t.Function
	switch {
	case t.Type != "function" && t.Type != "custom":
		return openai.Invalid("tools", "tools of type %.40q are not supported: hotseat runs no tools itself, so give only functions and custom tools", t.Type)
	case t.Name == "":
		return openai.Invalid("tools", `a tool has no name: in this API the name stands beside the type, as in {"type": "function", "name": "add"}`)
	case len(b.functions) == openai.MaxTools:
		return openai.Invalid("tools", "tools has too many entries: the limit is %d", openai.MaxTools)
	case len(t.Namespace) > openai.MaxToolNameBytes:
		return openai.Invalid("tools", "the name of a namespace has %d bytes, and the limit is %d", len(t.Namespace), openai.MaxToolNameBytes)
	case t.Type == "custom":
		if f, err = t.asFunction(); err != nil {
			return openai.Invalid("tools", "the format of the tool %.80q can't be enforced: %v; change it, or move it into the tool's description", t.Name, err)
		}
	}
	f.Name = qualified(t.Namespace, t.Name)
	b.functions, b.byName[f.Name] = append(b.functions, f), t
	b.bytes += len(f.Parameters)
	return openai.CheckToolBytes(b.bytes)
}

// customArguments are the arguments of the function that stands for a custom tool, whose input is free text.
type customArguments struct {
	Input *string `json:"input"`
}

// asFunction gives a function of one string for a custom tool. A grammar becomes that string's pattern.
func (t tool) asFunction() (openai.Function, error) {
	f, text := openai.Function{Description: t.Description}, map[string]string{"type": "string"}
	if t.Format != (inputFormat{}) && t.Format.Type != "text" {
		pattern, err := t.Format.pattern()
		if err != nil {
			return f, err
		}
		text["pattern"], f.Strict = "^"+pattern+"$", true
	}
	if t.Format.Syntax == "lark" { // A model reads the grammar more easily than its pattern.
		text["description"] = "It must follow this lark grammar:\n" + t.Format.Definition
	}
	schema, _ := json.Marshal(text) // Strings always encode.
	f.Parameters = fmt.Appendf(nil, `{"type": "object", "properties": {"input": %s}, "required": ["input"], "additionalProperties": false}`, schema)
	return f, nil
}

func (f inputFormat) pattern() (string, error) {
	switch f.Syntax {
	case "regex":
		return lark.Group(f.Definition, "")
	case "lark":
		return lark.Regexp(f.Definition)
	}
	return "", fmt.Errorf("its syntax must be regex or lark, not %.20q", f.Syntax)
}

// customInput gives a custom tool's input. Arguments of another shape are passed on whole, so that nothing is lost.
func customInput(arguments string) string {
	var parsed customArguments
	if json.Unmarshal([]byte(arguments), &parsed) != nil || parsed.Input == nil {
		return arguments
	}
	return *parsed.Input
}

func readToolChoice(data json.RawMessage) (choice openai.ToolChoice, err error) {
	if len(data) == 0 || data[0] != '{' {
		return choice, choice.UnmarshalJSON(data)
	}
	var t tool
	switch err := openai.Decode(data, &t); {
	case err != nil:
		return choice, openai.Invalid("tool_choice", "tool_choice: %v", err)
	case (t.Type == "function" || t.Type == "custom") && t.Name != "":
		return openai.ToolChoice{Mode: openai.ToolsRequired, Name: qualified(t.Namespace, t.Name)}, nil
	case t.Type == "allowed_tools" && (t.Mode == "auto" || t.Mode == "required"):
		choice = openai.ToolChoice{Mode: openai.ToolMode(t.Mode), Allowed: []string{}}
		for _, allowed := range t.Tools {
			choice.Allowed = append(choice.Allowed, qualified(allowed.Namespace, allowed.Name))
		}
		return choice, nil
	}
	return choice, openai.Invalid("tool_choice", `tool_choice must be "none", "auto", "required", a tool such as `+
		`{"type": "function", "name": "add"}, or allowed_tools with a mode, not %.80s`, data)
}
