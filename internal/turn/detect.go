package turn

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/chat"
)

// A Survey is what a chat template does with tools and reasoning. It comes from rendering
// a small conversation with a call in it, so a format needs no rule of its own to be recognized.
type Survey struct {
	ShowsTools  bool // The prompt describes the tools.
	ShowsCalls  bool // The prompt holds the assistant's earlier calls.
	ShowsSystem bool // The prompt holds a system message.

	OneCall bool // Of a message's calls it shows only the first, or it refuses more.

	// MisplacesWords says that it shows the reasoning before a call, but can't show words there. gpt-oss's
	// template refuses a call that has both, and Gemma 4's puts the words after the results and ends the turn.
	MisplacesWords bool

	efforts []string // The levels of reasoning effort that the model has, or nil if it has none.
	reply   string   // The rendered conversation, from the end of the user's words on.
	text    string   // The template's source, and its prompts.
}

var probe = ToolCall{ID: "probe0001", Name: "probe_tool", Arguments: json.RawMessage(`{"probe_key": "probe_value"}`)}

const (
	probeTools = `[{"type": "function", "function": {"name": "probe_tool", "description": "probe_description", "parameters":
		{"type": "object", "properties": {"probe_key": {"type": "string", "description": "A key."}}, "required": ["probe_key"]}}}]`
	probeSystem   = `{"role": "system", "content": "probe_system"}`
	probeQuestion = `{"role": "user", "content": "probe_question"}`
	probeResult   = `{"role": "tool", "tool_call_id": "probe0001", "content": "probe_result"}`
	probeCall     = `{"id": "probe0001", "type": "function", "function": {"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}}`
)

// NewSurvey examines a chat template.
func NewSurvey(t *chat.Template) *Survey {
	renderWith := func(kwargs, tools string, prompting bool, messages ...string) string {
		prompt, _ := t.Render(chat.Input{ // A template that refuses a conversation shows none of it.
			Messages: json.RawMessage("[" + strings.Join(messages, ", ") + "]"), Tools: json.RawMessage(tools),
			Kwargs: json.RawMessage(kwargs), AddGenerationPrompt: prompting,
		})
		return prompt
	}
	render := func(tools string, prompting bool, messages ...string) string {
		return renderWith(`{"enable_thinking": true}`, tools, prompting, messages...)
	}
	answer := func(content, calls string, then ...string) string {
		message := `{"role": "assistant", "content": "` + content + `", "reasoning": "probe_thought", "tool_calls": [` + calls + `]}`
		_, reply, _ := strings.Cut(render(probeTools, false, append([]string{probeQuestion, message}, then...)...), "probe_question")
		return reply
	}
	prompt, reply := render(probeTools, true, probeQuestion), answer("", probeCall)
	s := &Survey{
		ShowsTools:  strings.Contains(prompt, probe.Name),
		ShowsCalls:  strings.Contains(reply, "probe_value"),
		ShowsSystem: render("", true, probeSystem, probeQuestion) != "",
		reply:       reply,
		text:        t.Source() + prompt + reply,
	}
	if s.ShowsCalls {
		s.OneCall = !strings.Contains(answer("", probeCall+", "+strings.NewReplacer("value", "second", "0001", "0002").Replace(probeCall)), "probe_second")
		worded := answer("probe_words", probeCall, probeResult)
		_, afterResult, _ := strings.Cut(worded, "probe_result")
		s.MisplacesWords = strings.Contains(answer("", probeCall, probeResult), "probe_thought") && (worded == "" || strings.Contains(afterResult, "probe_words"))
	}
	if f := s.Reasoning(); f != nil && f.efforts != nil {
		s.efforts = f.efforts
	} else if strings.Contains(t.Source(), "reasoning_effort") {
		s.efforts = slices.DeleteFunc(slices.Clone(efforts), func(level string) bool {
			return renderWith(fmt.Sprintf(`{"enable_thinking": %t, "reasoning_effort": %q}`, level != "none", level), "", true, probeQuestion) == ""
		})
	}
	return s
}

// Calls gives the template's format. That is nil if it writes calls in a format that no row reads,
// and Hermes's if it shows no format at all, since that is the one that most models have seen.
func (s *Survey) Calls() *CallFormat {
	if f := s.find(callFormats); f != nil || s.ShowsCalls {
		return f
	}
	return hermes
}

// Assumed reports whether the template shows nothing of a format, or of any other, so that the model must be told of it.
func (s *Survey) Assumed(f *CallFormat) bool {
	return !s.ShowsCalls && !slices.ContainsFunc(f.markups, s.mentions)
}

// Fit gives a format that writes in the template's spelling, if that is one of its own.
func (s *Survey) Fit(f *CallFormat) *CallFormat {
	if fitted := s.find([]*CallFormat{f}); fitted != nil {
		return fitted
	}
	return f
}

// find gives the format that fits the template best, or nil. It tries the surest evidence first.
func (s *Survey) find(formats []*CallFormat) *CallFormat {
	for _, fits := range []func(*markup) bool{s.writes, s.reads, s.mentions} {
		for _, f := range formats {
			i := slices.IndexFunc(f.markups, fits)
			if i < 0 {
				continue
			}
			fitted := *f
			if f.markups[i].writable() {
				fitted.markups = slices.Concat(f.markups[i:i+1], f.markups[:i], f.markups[i+1:])
			}
			return &fitted
		}
	}
	return nil
}

// writes reports whether the template wrote the call exactly as a markup does.
func (s *Survey) writes(m *markup) bool {
	return !m.bare() && strings.Contains(s.reply, m.write([]ToolCall{probe}))
}

// reads reports whether a markup finds the call in what the template wrote.
func (s *Survey) reads(m *markup) bool {
	reply := s.reply
	if m.bare() { // Such a call is all that a line holds.
		at := strings.Index(reply, probe.Name)
		reply = reply[strings.LastIndex(reply[:max(at, 0)], "\n\n")+1:]
	}
	syntax := Syntax{Calls: &CallFormat{markups: []*markup{m}}, Tools: []Tool{{Name: probe.Name}}, SingleCall: true}
	p := syntax.NewParser()
	var call string
	for _, event := range append(p.Feed(reply), p.Finish()...) {
		if event.Kind == Call || event.Kind == Arguments {
			call += event.Text
		}
	}
	name, arguments, _ := strings.Cut(call, "{")
	return name == probe.Name && spaced([]byte("{"+arguments)) == string(probe.Arguments)
}

// mentions reports whether a template that wrote no call holds all of a markup's markers.
func (s *Survey) mentions(m *markup) bool {
	words := fixed(compile(m.open + m.call + m.close + m.argument).fill(func(slot) string { return " " })).words
	return !s.ShowsCalls && !m.bare() && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(s.text, word) })
}

// Reasoning gives the template's format, or nil if it shows none.
func (s *Survey) Reasoning() *ReasoningFormat { return reasoningIn(s.text) }

// efforts is every level of reasoning effort that the APIs name, from the least.
var efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// Effort gives the nearest level to one that a request asks for that the model has, and the greater of two
// as near. Clients send their API's levels, and a template may refuse all but its own. Any other word stays as it is.
func (s *Survey) Effort(asked string) string {
	at := slices.Index(efforts, asked)
	for distance := 0; at >= 0 && distance < len(efforts); distance++ {
		for _, i := range []int{at + distance, at - distance} {
			// Only a request for no reasoning gets none.
			if 0 <= i && i < len(efforts) && slices.Contains(s.efforts, efforts[i]) && (i > 0 || at == 0) {
				return efforts[i]
			}
		}
	}
	return asked
}
