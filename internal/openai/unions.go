package openai

import "encoding/json"

// This file holds the fields that take more than one JSON shape.

func isNull(data []byte) bool { return len(data) == 0 || string(data) == "null" }

// Limit is max_tokens, the one field where null differs from absent. The zero
// Limit is absent, and takes the route's default.
type Limit struct {
	Set    bool
	Tokens *int // With Set, nil is the rest of the context.
}

// AtMost is a limit of n tokens.
func AtMost(n int) Limit { return Limit{Set: true, Tokens: &n} }

// Unlimited allows the rest of the context.
func Unlimited() Limit { return Limit{Set: true} }

// Or gives the limit, or fallback if it is absent.
func (l Limit) Or(fallback Limit) Limit {
	if l.Set {
		return l
	}
	return fallback
}

// MarshalJSON writes a number or null.
func (l Limit) MarshalJSON() ([]byte, error) { return json.Marshal(l.Tokens) }

// UnmarshalJSON reads a number or null.
func (l *Limit) UnmarshalJSON(data []byte) error {
	l.Set = true
	return json.Unmarshal(data, &l.Tokens)
}

// Strings is a list of strings, or one by itself.
type Strings []string

// UnmarshalJSON reads either form. A lone empty string is an empty list.
func (s *Strings) UnmarshalJSON(data []byte) error {
	switch {
	case string(data) == `""`:
		return nil
	case data[0] == '"':
		*s = make(Strings, 1)
		return json.Unmarshal(data, &(*s)[0])
	}
	return json.Unmarshal(data, (*[]string)(s))
}

// Prompt is text or, if IDs isn't nil, token ids.
type Prompt struct {
	Text string
	IDs  []int
}

// MarshalJSON writes a string or a list of numbers.
func (p Prompt) MarshalJSON() ([]byte, error) {
	if p.IDs != nil {
		return json.Marshal(p.IDs)
	}
	return json.Marshal(p.Text)
}

// UnmarshalJSON reads a string or a list of numbers.
func (p *Prompt) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &p.Text)
	}
	if (*IDs)(&p.IDs).UnmarshalJSON(data) != nil || p.IDs == nil {
		return Invalid("prompt", "prompt must be a string, a list of token ids, or a list of either")
	}
	return nil
}

// Prompts is a list of prompts, or one by itself.
type Prompts []Prompt

// UnmarshalJSON reads either form.
func (p *Prompts) UnmarshalJSON(data []byte) error {
	if isNull(data) {
		return nil
	}
	if !isListOfPrompts(data) {
		*p = make(Prompts, 1)
		return (*p)[0].UnmarshalJSON(data)
	}
	if *p = promptsOfIDs(data); *p != nil {
		return nil
	}
	return json.Unmarshal(data, (*[]Prompt)(p))
}

// isListOfPrompts tells a list of prompts from a list of ids, by its first element.
func isListOfPrompts(data []byte) bool {
	if data[0] != '[' {
		return false
	}
	for _, c := range data[1:] {
		if c > ' ' {
			return c == '"' || c == '[' || c == ']'
		}
	}
	return false
}

// StopReason is the stop string or the stop token that ended a choice. The
// zero value, null, stands for any other ending, the model's own end token included.
type StopReason struct {
	Text  string
	Token *int
}

// MarshalJSON writes a string, a number or null.
func (s StopReason) MarshalJSON() ([]byte, error) {
	if s.Text != "" {
		return json.Marshal(s.Text)
	}
	return json.Marshal(s.Token)
}

// UnmarshalJSON reads a string, a number or null.
func (s *StopReason) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &s.Text)
	}
	return json.Unmarshal(data, &s.Token)
}

// FinishReason is why a choice ended. It is empty, and null on the wire, until it has.
type FinishReason string

// The reasons.
const (
	FinishStop   FinishReason = "stop"
	FinishLength FinishReason = "length"
	// FinishToolCalls takes the place of FinishStop in a chat whose model chose to call tools.
	FinishToolCalls FinishReason = "tool_calls"
)

// MarshalJSON writes a string or null.
func (f FinishReason) MarshalJSON() ([]byte, error) {
	if f == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(f))
}
