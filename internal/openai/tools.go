package openai

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
)

// The limits of a request's tools.
const (
	MaxTools         = 1024
	MaxToolNameBytes = 256
	MaxToolBytes     = 4 << 20 // Of all their JSON, which is about a million tokens.
)

// Tool is an entry of a chat request's tools.
type Tool struct {
	Type     string   `json:"type"`
	Function Function `json:"function"`
}

// Function describes a tool to the model.
type Function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"` // The JSON Schema of the arguments, or nil.
	Strict      bool            `json:"strict,omitempty"`     // The arguments must satisfy Parameters.
}

// ToolMode says whether a reply calls tools.
type ToolMode string

// The modes.
const (
	ToolsNone     ToolMode = "none"
	ToolsAuto     ToolMode = "auto"
	ToolsRequired ToolMode = "required"
)

// ToolChoice is tool_choice in any of its forms. The zero value is absent, which means ToolsAuto.
type ToolChoice struct {
	Mode    ToolMode
	Name    string   // The one function that must be called, once. Mode is then ToolsRequired.
	Allowed []string // If it isn't nil, only these functions may be called, though the prompt shows all.
}

// toolChoiceObject is a tool_choice that isn't a string.
type toolChoiceObject struct {
	Tool
	AllowedTools *allowedTools `json:"allowed_tools,omitempty"`
}

type allowedTools struct {
	Mode  ToolMode `json:"mode"`
	Tools []Tool   `json:"tools"`
}

// MarshalJSON writes a mode, a named function or a list of allowed tools.
func (t ToolChoice) MarshalJSON() ([]byte, error) {
	named := func(name string) Tool { return Tool{Type: "function", Function: Function{Name: name}} }
	switch {
	case t.Name != "":
		return json.Marshal(named(t.Name))
	case t.Allowed != nil:
		allowed := allowedTools{Mode: t.Mode}
		for _, name := range t.Allowed {
			allowed.Tools = append(allowed.Tools, named(name))
		}
		return json.Marshal(map[string]any{"type": "allowed_tools", "allowed_tools": allowed})
	}
	return json.Marshal(cmp.Or(t.Mode, ToolsAuto))
}

// UnmarshalJSON reads what MarshalJSON writes.
func (t *ToolChoice) UnmarshalJSON(data []byte) error {
	var object toolChoiceObject
	switch *t = (ToolChoice{}); {
	case isNull(data):
		return nil
	case json.Unmarshal(data, &t.Mode) == nil, json.Unmarshal(data, &object) != nil:
	case object.Type == "function" && object.Function.Name != "":
		t.Mode, t.Name = ToolsRequired, object.Function.Name
	case object.Type == "allowed_tools" && object.AllowedTools != nil:
		t.Mode, t.Allowed = object.AllowedTools.Mode, []string{}
		for _, tool := range object.AllowedTools.Tools {
			t.Allowed = append(t.Allowed, tool.Function.Name)
		}
	}
	if t.Mode != ToolsNone && t.Mode != ToolsAuto && t.Mode != ToolsRequired {
		return Invalid("tool_choice", `tool_choice must be "none", "auto", "required", a function such as `+
			`{"type": "function", "function": {"name": "add"}}, or allowed_tools with a mode, not %.80s`, data)
	}
	return nil
}

// Callable gives the functions that the reply may call, in the order of tools. It is empty if there
// are no tools or tool_choice is "none": the tools are then only shown to the template, whatever their shape.
func (r *ChatRequest) Callable() ([]Function, error) {
	if r.ToolChoice.Mode == ToolsNone {
		return nil, nil
	}
	functions, err := r.functions()
	if err != nil {
		return nil, err
	}
	chosen := r.ToolChoice.Allowed
	if r.ToolChoice.Name != "" {
		chosen = []string{r.ToolChoice.Name}
	}
	if len(chosen) > MaxTools {
		return nil, Invalid("tool_choice", "tool_choice has too many tools: the limit is %d", MaxTools)
	}
	for _, name := range chosen {
		if !slices.ContainsFunc(functions, func(f Function) bool { return f.Name == name }) {
			return nil, Invalid("tool_choice", "tool_choice names the function %.80q, which is not among the tools", name)
		}
	}
	if chosen != nil {
		functions = slices.DeleteFunc(functions, func(f Function) bool { return !slices.Contains(chosen, f.Name) })
	}
	if len(functions) == 0 && r.ToolChoice.Mode == ToolsRequired {
		return nil, Invalid("tool_choice", "tool_choice requires a call, but there are no tools to call")
	}
	return functions, nil
}

// CheckToolBytes refuses tools whose JSON has more than MaxToolBytes.
func CheckToolBytes(size int) error {
	if size > MaxToolBytes {
		return Invalid("tools", "tools has %d bytes, and the limit is %d MiB", size, MaxToolBytes>>20)
	}
	return nil
}

// functions reads and checks the tools.
func (v *Conversation) functions() ([]Function, error) {
	if !v.HasTools() {
		return nil, nil
	}
	if err := CheckToolBytes(len(v.Tools)); err != nil {
		return nil, err
	}
	var tools []Tool
	if json.Unmarshal(v.Tools, &tools) != nil {
		return nil, Invalid("tools", `tools must be a list of functions, such as `+
			`[{"type": "function", "function": {"name": "add", "description": "Adds", "parameters": {"type": "object"}, "strict": true}}]`)
	}
	var c checker
	c.that(len(tools) <= MaxTools, "tools", "tools has too many entries: the limit is %d", MaxTools)
	functions, seen := make([]Function, len(tools)), map[string]bool{}
	for i, tool := range tools {
		f := tool.Function
		if isNull(f.Parameters) {
			f.Parameters = nil
		}
		c.that(tool.Type == "function" || tool.Type == "", "tools", "tools[%d] has the type %.40q, and only functions are supported", i, tool.Type)
		c.that(f.Name != "", "tools", "tools[%d] has no function with a name", i)
		c.that(len(f.Name) <= MaxToolNameBytes, "tools", "the name of tools[%d] has %d bytes, and the limit is %d", i, len(f.Name), MaxToolNameBytes)
		c.that(!seen[f.Name], "tools", "two tools have the name %.80q", f.Name)
		c.that(f.Parameters == nil || f.Parameters[0] == '{', "tools", "the parameters of the tool %.80q must be a JSON Schema, as an object", f.Name)
		functions[i], seen[f.Name] = f, true
	}
	return functions, c.err
}

// ThinkingBudget gives the most tokens that the reply may reason for, and whether there is such a limit.
func (r *ChatRequest) ThinkingBudget() (tokens int, limited bool) {
	if r.ThinkingTokenBudget == nil || *r.ThinkingTokenBudget < 0 {
		return 0, false
	}
	return *r.ThinkingTokenBudget, true
}

func (c *checker) toolsAndReasoning(r *ChatRequest) {
	within(c, "thinking_token_budget", r.ThinkingTokenBudget, -1, math.MaxInt32)
	if c.err == nil {
		_, c.err = r.Callable()
	}
}

// ToolCall is a call in a reply. In a stream, only a call's first chunk has the id, the type and the name,
// and later ones with the same index add to the arguments.
type ToolCall struct {
	Index    *int         `json:"index,omitempty"` // Only in a stream.
	ID       string       `json:"id,omitempty"`
	Type     string       `json:"type,omitempty"`
	Function FunctionCall `json:"function"`
}

// FunctionCall is the function of a ToolCall.
type FunctionCall struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"` // The text of a JSON object.
}
