package turn

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A responseTemplate is a checkpoint's own description of its replies, the response_template of
// its tokenizer_config.json. It cuts a reply into regions, each of which belongs to a field of the message.
type responseTemplate struct {
	anchor   *delimiter // The assistant's turn begins after its last match in the prompt.
	fields   []*field
	implicit *field // It gets the text outside all regions. If it is nil, that text is dropped.
	markup   string // See Syntax.Markup.
}

type field struct {
	kind        Kind
	open, close *delimiter // Either may be nil.
	content     contentParser
	keepsSpace  bool
	join        string
	transform   any
	each        bool
}

// templateSpec and fieldSpec are transformers' version 1.
type templateSpec struct {
	Version       *int
	Defaults      json.RawMessage
	Anchor        json.RawMessage `json:"start_anchor"`
	AnchorPattern string          `json:"start_anchor_pattern"`
	Fields        map[string]fieldSpec
}

type fieldSpec struct {
	Open, Close       json.RawMessage
	OpenPattern       string `json:"open_pattern"`
	ClosePattern      string `json:"close_pattern"`
	Content           string
	Arguments         contentSpec `json:"content_args"`
	Repeats, Optional bool        // Every region is passed on, and none is demanded.
	Join              string
	Transform         any
	Each              bool `json:"transform_each"`
}

var fieldKinds = map[string]Kind{
	"content": Content, "reasoning_content": Reasoning, "reasoning": Reasoning, "thinking": Reasoning, "tool_calls": Call,
}

// FromResponseTemplate gives the formats that a response_template describes. Either is nil if the template
// has no such field. The template can't be turned into a grammar, so the survey's formats give that, if they can.
func FromResponseTemplate(spec json.RawMessage, survey *Survey) (calls *CallFormat, reasoning *ReasoningFormat, err error) {
	t, err := compileTemplate(spec)
	if err != nil {
		return nil, nil, fmt.Errorf("the checkpoint's response_template can't be used: %w", err)
	}
	for _, f := range t.fields {
		switch f.kind {
		case Call:
			calls = new(*cmp.Or(survey.find(callFormats), &CallFormat{}))
			calls.names, calls.template = "hf", t
		case Reasoning:
			reasoning = new(*cmp.Or(survey.Reasoning(), &ReasoningFormat{open: f.open.markers(), close: f.close.markers()}))
			reasoning.names, reasoning.template = "hf", t
		default:
		}
	}
	return calls, reasoning, nil
}

func compileTemplate(data json.RawMessage) (*responseTemplate, error) {
	var spec templateSpec
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&spec); err != nil {
		return nil, err
	}
	if spec.Version != nil && *spec.Version != 1 {
		return nil, fmt.Errorf("its version is %d, and only 1 is supported", *spec.Version)
	}
	anchor, err := newDelimiter("start_anchor", spec.Anchor, spec.AnchorPattern)
	if anchor == nil || len(spec.Fields) == 0 {
		return nil, cmp.Or(err, errors.New("it needs a start_anchor and fields"))
	}
	t := &responseTemplate{anchor: anchor, markup: strings.ReplaceAll(fmt.Sprint(decode(data)), `\`, "")}
	for _, name := range slices.Sorted(maps.Keys(spec.Fields)) {
		f, err := compileField(name, spec.Fields[name])
		if err == nil && f.open == nil {
			if t.implicit != nil || f.kind != Content {
				err = errors.New("only content may lack open and open_pattern")
			}
			t.implicit = f
		}
		if err != nil {
			return nil, fmt.Errorf("the field %.40q: %w", name, err)
		}
		t.fields = append(t.fields, f)
	}
	return t, nil
}

func compileField(name string, spec fieldSpec) (*field, error) {
	kind, known := fieldKinds[name]
	parser := cmp.Or(spec.Content, "text")
	switch {
	case !known:
		return nil, errors.New("a reply has only content, reasoning_content and tool_calls")
	case kind != Call && (parser != "text" || spec.Transform != nil):
		return nil, errors.New("content other than text, and transform, are supported only for tool_calls")
	}
	f := &field{kind: kind, keepsSpace: !spec.Arguments.strips(), join: spec.Join, transform: spec.Transform, each: spec.Each}
	var errs [3]error
	f.open, errs[0] = newDelimiter("open", spec.Open, spec.OpenPattern)
	f.close, errs[1] = newDelimiter("close", spec.Close, spec.ClosePattern)
	f.content, errs[2] = newContentParser(parser, spec.Arguments)
	return f, cmp.Or(errs[:]...)
}

// read reads the whole reply. It begins with the prompt's own part of the turn, which may open a region.
func (t *responseTemplate) read(p *Parser) {
	if found := t.anchor.anywhere.FindAllStringIndex(p.syntax.Prompt, -1); found != nil {
		p.text = append(p.text, p.syntax.Prompt[found[len(found)-1][1]:]...)
	}
	p.joined = map[Kind]bool{}
	p.given, p.trimming = len(p.text), t.implicit != nil && !t.implicit.keepsSpace && p.syntax.Prefill == ""
	for p.has(1) {
		start := p.at
		switch f, captures := t.opening(p); {
		case f != nil && f.kind == Call:
			f.calls(p, start, captures)
		case f != nil:
			f.text(p)
		case t.implicit == nil:
			p.next()
		case t.implicit.close.accept(&p.scanner) == nil:
			p.copy(Content)
		}
	}
	if t.implicit != nil && t.implicit.keepsSpace {
		p.emit(Content, p.space...)
	}
}

// opening consumes the longest opening of a region that comes next, and gives its field, or nil.
func (t *responseTemplate) opening(p *Parser) (best *field, captures map[string]any) {
	start, end := p.at, p.at
	for _, f := range t.fields {
		wanted := f.kind != Call || p.syntax.Calls != nil
		if f.kind == Reasoning {
			wanted = p.syntax.Reasoning != nil || t.implicit == nil
		}
		if !wanted || p.answered && p.syntax.ConstrainedAnswer {
			continue
		}
		if found := f.open.accept(&p.scanner); found != nil && p.at > end {
			best, captures, end = f, found, p.at
		}
		p.at = start
	}
	p.at = end
	return best, captures
}

// copy passes on the next byte, unless it is the prompt's.
func (p *Parser) copy(kind Kind) {
	if b := p.next(); p.at > p.given {
		p.say(kind, b)
	} else if !isSpace(b) {
		p.trimming = false
	}
}

// text reads a region of content or of reasoning.
func (f *field) text(p *Parser) {
	kind := f.kind
	if p.syntax.Reasoning == nil {
		kind = Content
	}
	p.markup()
	p.trimming, p.thinking = !f.keepsSpace, kind == Reasoning
	defer func() { p.thinking = false }()
	if p.joined[f.kind] {
		p.emit(kind, []byte(f.join)...)
	}
	p.joined[f.kind] = true
	for p.has(1) && f.close.accept(&p.scanner) == nil {
		p.copy(kind)
	}
	if f.keepsSpace {
		p.emit(kind, p.space...)
	}
	p.markup()
}

// calls reads a region of calls that began at start. They have a meaning only as a whole, so they are announced at its end.
func (f *field) calls(p *Parser, start int, captures map[string]any) {
	from, to := p.at, p.at
	var closing map[string]any
	for p.has(1) && closing == nil {
		if closing = f.close.accept(&p.scanner); closing == nil {
			p.next()
			to = p.at
		}
	}
	maps.Copy(captures, closing)
	body := string(p.text[from:to])
	if closing == nil { // The rest of the delimiter may be the token that ended the reply, which the parser never sees.
		body = f.close.trimBeginning(body)
	}
	calls, ok := f.toolCalls(body, captures)
	switch {
	case p.at <= p.given:
	case !ok || closing == nil && f.close != nil && !f.content.delimitsItself:
		p.spill(Content, max(start, p.given))
	default:
		for _, call := range calls {
			p.announce(call.Name)
			p.emitArguments(f.content.typed(p.syntax, call)...)
		}
	}
}

// toolCalls gives the calls in a region's text, and reports whether it is made of calls.
func (f *field) toolCalls(body string, captures map[string]any) (calls []ToolCall, ok bool) {
	value, ok := f.content.parse(body)
	if !ok {
		return nil, false
	}
	items := listOf(value)
	if f.transform != nil && !f.each {
		captures["content"] = value
		items = listOf(encode(substitute(f.transform, captures)))
	}
	for _, item := range items {
		if f.each {
			scope := maps.Clone(captures)
			for _, m := range members(item) {
				scope[m.key] = m.value
			}
			item = encode(substitute(f.transform, scope))
		}
		var wrapped struct{ Function ToolCall }
		if json.Unmarshal(item, &wrapped) != nil || wrapped.Function.Name == "" {
			return nil, false
		}
		if wrapped.Function.Arguments == nil {
			wrapped.Function.Arguments = json.RawMessage("{}")
		}
		if typeOf(wrapped.Function.Arguments) != objectType {
			return nil, false
		}
		calls = append(calls, wrapped.Function)
	}
	return calls, len(calls) > 0
}

// listOf gives the items of a list. Any other value is a list of itself.
func listOf(value json.RawMessage) (items []json.RawMessage) {
	if json.Unmarshal(value, &items) != nil {
		return []json.RawMessage{value}
	}
	return items
}

var placeholder = regexp.MustCompile(`^\{\w+(\.\w+)*\}$`)

// substitute gives a transform with each placeholder, such as "{content.args}", replaced by its value in scope.
func substitute(transform any, scope map[string]any) any {
	switch t := transform.(type) {
	case map[string]any:
		result := map[string]any{}
		for key, value := range t {
			result[key] = substitute(value, scope)
		}
		return result
	case []any:
		result := make([]any, len(t))
		for i, value := range t {
			result[i] = substitute(value, scope)
		}
		return result
	case string:
		if placeholder.MatchString(t) {
			path := strings.Split(t[1:len(t)-1], ".")
			value := json.RawMessage(encode(scope[path[0]]))
			for _, key := range path[1:] {
				value = memberOf(value, key)
			}
			return value
		}
	}
	return transform
}

// memberOf gives the value of an object's key, or nil.
func memberOf(object json.RawMessage, key string) json.RawMessage {
	var values map[string]json.RawMessage
	_ = json.Unmarshal(object, &values) // What isn't an object has no members.
	return values[key]
}
