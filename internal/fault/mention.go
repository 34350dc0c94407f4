package fault

import (
	"fmt"
	"slices"
	"strings"
)

// Mention is an option or a command that a message advises, as an argument of [Errorf].
type Mention struct {
	Key   string `json:"key"`             // As in step_timeout.
	Value string `json:"value,omitempty"` // What to set it to, if the advice says.
	At    int    `json:"at"`              // The byte of the message where it starts. Errorf sets this.

	// IsCommand says that Key is a command, such as reload, and that Value is its app.
	IsCommand bool `json:"is_command,omitempty"`
}

// Duration is the Value of a Mention that leaves the length of time to the user.
const Duration = "DURATION"

// Option mentions an option by its key.
func Option(key string) Mention { return Mention{Key: key} }

// Setting mentions an option with a value for it.
func Setting(key, value string) Mention { return Mention{Key: key, Value: value} }

// Command mentions a command on an app. A library spells it as the method of the same name.
func Command(name, app string) Mention { return Mention{Key: name, Value: app, IsCommand: true} }

// String spells the mention as the command line has it.
func (m Mention) String() string {
	if m.IsCommand {
		return "hotseat " + m.Key + " " + m.Value
	}
	flag := "--" + strings.ReplaceAll(m.Key, "_", "-")
	if m.Value == "" {
		return flag
	}
	return flag + " " + m.Value
}

// Spell gives the error's text, with each option that it mentions as spell writes it.
func (e *Error) Spell(spell func(Mention) string) string {
	var text strings.Builder
	if e.Prompt != nil {
		fmt.Fprintf(&text, "prompt[%d]: ", *e.Prompt)
	}
	done := 0
	for _, m := range e.Mentions {
		// JSON lengthens a message that isn't UTF-8. A mention that has moved stays a flag.
		if m.At >= done && m.At <= len(e.Message) && strings.HasPrefix(e.Message[m.At:], m.String()) {
			text.WriteString(e.Message[done:m.At] + spell(m))
			done = m.At + len(m.String())
		}
	}
	return text.String() + e.Message[done:]
}

// addMention keeps the mentions in order, and each only once.
func (e *Error) addMention(m Mention) {
	i, found := slices.BinarySearchFunc(e.Mentions, m.At, func(m Mention, at int) int { return m.At - at })
	if !found {
		e.Mentions = slices.Insert(e.Mentions, i, m)
	}
}

// addMentionsOf takes over the mentions of a cause, if e's message quotes it.
func (e *Error) addMentionsOf(cause *Error) {
	if len(cause.Mentions) == 0 {
		return
	}
	if start := strings.Index(e.Message, cause.Message); start >= 0 {
		for _, m := range cause.Mentions {
			m.At += start
			e.addMention(m)
		}
	}
}

// position gives the byte at which a format puts its argument i, which is a Mention.
// That is the first byte to change when the argument does.
func position(format string, args []any, i int) (at int) {
	changed := slices.Clone(args)
	changed[i] = "?"
	before, after := fmt.Errorf(format, args...).Error(), fmt.Errorf(format, changed...).Error()
	for at < min(len(before), len(after)) && before[at] == after[at] {
		at++
	}
	return at
}
