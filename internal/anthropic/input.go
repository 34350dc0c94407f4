package anthropic

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/openai"
)

type inputMessage struct {
	Role    string `json:"role"`
	Content blocks `json:"content"`
}

type blocks = openai.Parts[inputBlock]

// inputBlock has the fields of every kind of content block that is supported.
type inputBlock struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Thinking string `json:"thinking"`
	ToolName string `json:"tool_name"` // Of a tool_reference.

	ID    string          `json:"id"` // Of a tool_use, as are the next two.
	Name  string          `json:"name"`
	Input json.RawMessage `json:"input"`

	ToolUseID string          `json:"tool_use_id"` // Of a tool_result, as are the next two.
	Content   json.RawMessage `json:"content"`     // Other kinds of block have content of other shapes.
	IsError   bool            `json:"is_error"`
}

// billingHeader starts a block that Claude Code puts first in its system prompt. The block is meant
// for Anthropic's servers and differs in each request, so it would defeat the prefix cache.
const billingHeader = "x-anthropic-billing-header"

func (r *Request) applyMessages(chat *openai.ChatRequest) error {
	if len(r.Messages) == 0 {
		return openai.Invalid("messages", "messages is missing or is an empty list")
	}
	var history openai.History
	if err := addSystem(&history, r.System); err != nil {
		return openai.Invalid("system", "system: %v", err)
	}
	for i, m := range r.Messages {
		if err := m.addTo(&history); err != nil {
			return openai.Invalid("messages", "messages[%d]: %v", i, err)
		}
	}
	chat.Messages = history.Messages()
	if len(chat.Messages) > 0 { // A final text of the assistant's is a prefill, which the reply continues.
		last := chat.Messages[len(chat.Messages)-1]
		chat.ContinueFinalMessage = last.Role == openai.RoleAssistant && last.Content != "" && last.Extra["tool_calls"] == nil
	}
	return nil
}

func (m inputMessage) addTo(history *openai.History) error {
	switch m.Role {
	case openai.RoleSystem, openai.RoleDeveloper:
		return addSystem(history, m.Content)
	case openai.RoleUser:
		return addUser(history, m.Content)
	case openai.RoleAssistant:
		return addAssistant(history, m.Content)
	}
	return fmt.Errorf("the role must be user, assistant or system, not %.30q", m.Role)
}

func addSystem(history *openai.History, content blocks) error {
	text, err := join(slices.DeleteFunc(slices.Clone(content), func(b inputBlock) bool { return strings.HasPrefix(b.Text, billingHeader) }))
	if text != "" {
		history.Say(openai.RoleSystem, text)
	}
	return err
}

// addUser adds a message for each tool's result, and then one for what the user says beside them.
func addUser(history *openai.History, content blocks) error {
	var said blocks
	for _, b := range content {
		if b.Type != "tool_result" {
			said = append(said, b)
			continue
		}
		text, err := b.result()
		if err != nil {
			return err
		}
		history.Result(b.ToolUseID, text)
	}
	text, err := join(said)
	if said != nil || len(content) == 0 {
		history.Say(openai.RoleUser, text)
	}
	return err
}

// result gives the text of a tool_result. A template has no other way than the text to show that the tool failed.
func (b inputBlock) result() (string, error) {
	var content blocks
	if b.Content != nil && json.Unmarshal(b.Content, &content) != nil {
		return "", fmt.Errorf("the content of a tool_result must be a string or a list of blocks, not %.40q", b.Content)
	}
	text, err := join(content)
	if b.IsError {
		text = "Error: " + text
	}
	return text, err
}

func addAssistant(history *openai.History, content blocks) error {
	for _, b := range content {
		switch b.Type {
		case "text":
			history.Say(openai.RoleAssistant, b.Text)
		case "thinking":
			history.Think(b.Thinking)
		case "redacted_thinking": // Only Anthropic's models can read it.
		case "tool_use":
			history.Call(b.ID, b.Name, string(b.Input))
		default:
			return unsupportedBlock(b)
		}
	}
	return nil
}

// join gives the text of blocks, with a line for each, as in chat. A reference to a tool is its name.
func join(content blocks) (string, error) {
	var lines []string
	for _, b := range content {
		if b.Type != "text" && b.Type != "tool_reference" {
			return "", unsupportedBlock(b)
		}
		if text := cmp.Or(b.Text, b.ToolName); text != "" {
			lines = append(lines, text)
		}
	}
	return strings.Join(lines, "\n"), nil
}

func unsupportedBlock(b inputBlock) error {
	if err := openai.RefuseMedia(b.Type); err != nil {
		return err
	}
	return fmt.Errorf("a block of type %.40q is not supported here: a user may send text and tool_result, and an assistant text, thinking and tool_use", b.Type)
}
