// Package anthropic is the wire format of Anthropic's Messages API. It turns a request into a
// chat request, and the events of that chat's one choice into a message and its stream.
package anthropic

import (
	"cmp"
	"encoding/json"
	"maps"
	"strconv"

	"github.com/hotseat/hotseat/internal/openai"
)

// The routes that take a Request.
const (
	Route      = "/v1/messages"
	CountRoute = Route + "/count_tokens"
)

// Request is the body of POST /v1/messages, and of its count_tokens.
type Request struct {
	System        blocks         `json:"system"`
	Messages      []inputMessage `json:"messages"`
	StopSequences openai.Strings `json:"stop_sequences"`
	Tools         []tool         `json:"tools"`
	ToolChoice    *toolChoice    `json:"tool_choice"`
	Thinking      *thinking      `json:"thinking"`
	OutputConfig  outputConfig   `json:"output_config"`
	OutputFormat  *outputFormat  `json:"output_format"` // The older place of OutputConfig.Format.
	openai.Extensions

	// These are parsed only to be refused by name.
	MCPServers openai.Present `json:"mcp_servers"`
	Container  openai.Present `json:"container"`
}

// TokenCount answers POST /v1/messages/count_tokens.
type TokenCount struct {
	InputTokens int `json:"input_tokens"`
}

type tool struct {
	Type        string          `json:"type"`
	Name        string          `json:"name"`
	Description string          `json:"description"`
	InputSchema json.RawMessage `json:"input_schema"`
	Strict      bool            `json:"strict"`
}

type toolChoice struct {
	Type            string `json:"type"`
	Name            string `json:"name"`
	DisableParallel bool   `json:"disable_parallel_tool_use"`
}

type thinking struct {
	Type         string `json:"type"`
	BudgetTokens *int   `json:"budget_tokens"`
	Display      string `json:"display"`
}

type outputConfig struct {
	Effort string        `json:"effort"`
	Format *outputFormat `json:"format"`
}

type outputFormat struct {
	Type   string          `json:"type"`
	Schema json.RawMessage `json:"schema"`
}

// Chat gives the chat request that means the same. The caller must still validate that.
func (r *Request) Chat() (*openai.ChatRequest, error) {
	chat, err := r.NewChat()
	switch {
	case err != nil:
		return nil, err
	case bool(r.MCPServers):
		return nil, openai.Invalid("mcp_servers", "mcp_servers is not supported: %s", runsNoTools)
	case bool(r.Container):
		return nil, openai.Invalid("container", "container is not supported: %s", runsNoTools)
	}
	if r.StopSequences != nil {
		chat.Stop = r.StopSequences
	}
	chat.ReasoningEffort = r.OutputConfig.Effort
	return chat, cmp.Or(r.applyMessages(chat), r.applyTools(chat), r.applyThinking(chat), r.applyFormat(chat))
}

const runsNoTools = "hotseat runs no tools itself, so give only tools with an input_schema, which the client runs"

var toolModes = map[string]openai.ToolMode{"auto": openai.ToolsAuto, "none": openai.ToolsNone, "any": openai.ToolsRequired, "tool": openai.ToolsRequired}

func (r *Request) applyTools(chat *openai.ChatRequest) error {
	if len(r.Tools) > openai.MaxTools {
		return openai.Invalid("tools", "tools has too many entries: the limit is %d", openai.MaxTools)
	}
	functions := make([]openai.Function, len(r.Tools))
	for i, t := range r.Tools {
		if t.Type != "" && t.Type != "custom" {
			return openai.Invalid("tools", "tools of type %.40q are not supported: %s", t.Type, runsNoTools)
		}
		functions[i] = openai.Function{Name: t.Name, Description: t.Description, Parameters: t.InputSchema, Strict: t.Strict}
	}
	chat.SetTools(functions)

	choice := r.ToolChoice
	if choice == nil {
		return nil
	}
	chat.ToolChoice.Mode, chat.ParallelToolCalls = toolModes[choice.Type], new(!choice.DisableParallel)
	if chat.ToolChoice.Mode == "" || choice.Type == "tool" && choice.Name == "" {
		return openai.Invalid("tool_choice", "the type of tool_choice must be auto, any, none, or tool with a name, not %.20q", choice.Type)
	}
	if choice.Type == "tool" {
		chat.ToolChoice.Name = choice.Name
	}
	return nil
}

// applyThinking leaves it to the chat template whether the model reasons, unless the request says.
func (r *Request) applyThinking(chat *openai.ChatRequest) error {
	t := r.Thinking
	if t == nil {
		return nil
	}
	switch t.Type {
	case "enabled", "adaptive", "between_tools", "disabled":
	default:
		return openai.Invalid("thinking", "the type of thinking must be enabled, adaptive, between_tools or disabled, not %.20q", t.Type)
	}
	if t.BudgetTokens != nil && *t.BudgetTokens < 0 {
		return openai.Invalid("thinking", "thinking.budget_tokens must be at least 0, not %d", *t.BudgetTokens)
	}
	chat.ChatTemplateKwargs = map[string]json.RawMessage{"enable_thinking": strconv.AppendBool(nil, t.Type != "disabled")}
	maps.Copy(chat.ChatTemplateKwargs, r.ChatTemplateKwargs)
	chat.ThinkingTokenBudget, chat.IncludeReasoning = cmp.Or(t.BudgetTokens, r.ThinkingTokenBudget), new(t.Display != "omitted")
	return nil
}

func (r *Request) applyFormat(chat *openai.ChatRequest) error {
	format := cmp.Or(r.OutputConfig.Format, r.OutputFormat)
	if format == nil {
		return nil
	}
	if format.Type != "json_schema" || format.Schema == nil {
		return openai.Invalid("output_config", `output_config.format must be like {"type": "json_schema", "schema": {"type": "object"}}`)
	}
	chat.ResponseFormat = &openai.ResponseFormat{Type: format.Type, JSONSchema: &openai.JSONSchema{Schema: format.Schema}}
	return nil
}
