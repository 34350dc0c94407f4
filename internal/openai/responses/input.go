package responses

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/openai"
)

// input is a list of items, or a string, which stands for one message from the user.
type input []json.RawMessage

func (in *input) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*in = input{slices.Concat([]byte(`{"role": "user", "content": `), data, []byte(`}`))}
		return nil
	}
	return json.Unmarshal(data, (*[]json.RawMessage)(in))
}

// inputItem has the fields of every kind of item that is supported.
type inputItem struct {
	Type    string `json:"type"`
	Role    string `json:"role"`
	Content parts  `json:"content"`
	Summary parts  `json:"summary"`

	CallID    string `json:"call_id"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"` // Of a function call.
	Input     string `json:"input"`     // Of a custom tool's call.
	Output    parts  `json:"output"`
}

type parts = openai.Parts[inputPart]

type inputPart struct {
	Type    string `json:"type"`
	Text    string `json:"text"`
	Refusal string `json:"refusal"`
}

func (r *Request) messages() ([]openai.Message, error) {
	var history openai.History
	if r.Instructions != nil && *r.Instructions != "" {
		history.Say(openai.RoleSystem, *r.Instructions)
	}
	for i, item := range r.Input {
		if err := addItem(&history, item); err != nil {
			return nil, openai.Invalid("input", "input[%d]: %v", i, err)
		}
	}
	return history.Messages(), nil
}

func addItem(history *openai.History, data json.RawMessage) error {
	var item inputItem
	malformed := openai.Decode(data, &item) // An item of another type may use these names otherwise, so its type is judged first.
	text, unsupported := join(slices.Concat(item.Content, item.Output))
	switch item.Type {
	case "", "message":
		if !slices.Contains([]string{openai.RoleUser, openai.RoleAssistant, openai.RoleSystem, openai.RoleDeveloper}, item.Role) {
			return fmt.Errorf("a message must be an object whose role is user, assistant, system or developer, not %.30q", item.Role)
		}
		history.Say(item.Role, text)
	case "reasoning":
		summary, _ := join(item.Summary)
		history.Think(cmp.Or(text, summary))
	case "function_call":
		history.Call(item.CallID, qualified(item.Namespace, item.Name), item.Arguments)
	case "custom_tool_call":
		arguments, _ := json.Marshal(customArguments{&item.Input}) // A string always encodes.
		history.Call(item.CallID, qualified(item.Namespace, item.Name), string(arguments))
	case "function_call_output", "custom_tool_call_output":
		history.Result(item.CallID, text)
	case "item_reference":
		return fmt.Errorf("an item_reference is not supported: %s", Stateless)
	default:
		return fmt.Errorf("items of type %.40q are not supported, only messages, reasoning, and the calls and outputs of functions and custom tools", item.Type)
	}
	return cmp.Or(malformed, unsupported)
}

// join gives the text of parts, with a line for each, as in chat.
func join(content parts) (string, error) {
	var lines []string
	for _, part := range content {
		if !slices.Contains([]string{"text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal"}, part.Type) {
			return "", cmp.Or(openai.RefuseMedia(part.Type), fmt.Errorf("parts of type %.40q are not supported, only text", part.Type))
		}
		if text := cmp.Or(part.Text, part.Refusal); text != "" {
			lines = append(lines, text)
		}
	}
	return strings.Join(lines, "\n"), nil
}
