package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/chat"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/turn"
)

// markup is how a model writes calls and reasoning, by its options and its chat template.
type markup struct {
	*turn.Survey
	calls     *turn.CallFormat      // Nil if the template writes calls in a format that no parser reads.
	reasoning *turn.ReasoningFormat // Nil if the model shows no sign of reasoning.
}

// markupFor gives the markup under the chat template that a conversation uses.
func (t *Text) markupFor(c *openai.Conversation) (*markup, error) {
	template, err := t.templateFor(c)
	switch {
	case err != nil:
		return nil, err
	case template == t.template:
		return t.ownMarkup()
	}
	return t.newMarkup(template)
}

func (t *Text) newMarkup(template *chat.Template) (*markup, error) {
	m := &markup{Survey: turn.NewSurvey(template)}
	calls, reasoning := turn.CallFormatNamed(t.options.ToolCallParser), turn.ReasoningFormatNamed(t.options.ReasoningParser)
	if m.calls = m.Calls(); calls != nil {
		m.calls = m.Fit(calls)
	}
	m.reasoning = cmp.Or(reasoning, m.Reasoning())

	// The checkpoint's own description is followed on demand, or where nothing else reads its calls.
	if demanded := t.wantsResponseTemplate(); demanded || m.calls == nil && reasoning == nil {
		calls, reasoning, err := t.responseTemplate(m.Survey)
		switch {
		case err == nil:
			m.calls, m.reasoning = calls, reasoning
		case demanded:
			return nil, err
		}
	}
	return m, nil
}

func (t *Text) wantsResponseTemplate() bool {
	return t.options.ToolCallParser == "hf" || t.options.ReasoningParser == "hf"
}

func (t *Text) responseTemplate(survey *turn.Survey) (*turn.CallFormat, *turn.ReasoningFormat, error) {
	var config struct {
		Template *json.RawMessage `json:"response_template"`
	}
	path := filepath.Join(t.dir, "tokenizer_config.json")
	if err := folder.ReadJSON(path, &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	if config.Template == nil {
		return nil, nil, fault.Errorf("the parser hf follows a response_template, and %s has none: leave out %s and %s, or name other parsers",
			path, fault.Option("tool_call_parser"), fault.Option("reasoning_parser"))
	}
	return turn.FromResponseTemplate(*config.Template, survey)
}

// endTokens gives the tokens that end a reply: those of the model's configs, its tokenizer's, and its format's.
// The first gpt-oss checkpoints left <|call|> out of their configs, and so would run on and make up the tool's result.
func (t *Text) endTokens(configured []int) (ids []int) {
	var must, mustNot []string
	if t.template != nil {
		must, mustNot = turn.EndTokens(t.template.Source())
	}
	all := slices.Clone(configured)
	if id, ok := t.tokenizer.EOS(); ok {
		all = append(all, id)
	}
	ids = []int{}
	for _, id := range append(all, t.specialsIn(strings.Join(must, "\n"))...) {
		if !slices.Contains(ids, id) && !slices.Contains(mustNot, t.tokenizer.Token(id)) {
			ids = append(ids, id)
		}
	}
	return ids
}

// specialsIn gives the special tokens that occur in a text.
func (t *Text) specialsIn(text string) (ids []int) {
	for _, id := range t.specials {
		if strings.Contains(text, t.tokenizer.Token(id)) {
			ids = append(ids, id)
		}
	}
	return ids
}
