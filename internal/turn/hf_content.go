package turn

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A contentParser turns the text of a response template's region into JSON.
type contentParser struct {
	parse          func(text string) (value json.RawMessage, ok bool)
	delimitsItself bool // Its syntax shows where a value ends, and which values are strings.
	final          bool // The reply chooses each value's parser, so the tool's schema has no say.
}

// contentSpec is the content_args of all of transformers' content parsers.
type contentSpec struct {
	Strip *bool

	UnquotedKeys bool        `json:"unquoted_keys"` // They are always accepted.
	StringDelims [][2]string `json:"string_delims"`
	AllowNonJSON bool        `json:"allow_non_json"`

	TagPattern      string     `json:"tag_pattern"`
	MergeDuplicates bool       `json:"merge_duplicates"`
	ValueParser     *valueSpec `json:"value_parser"`
	ValueParserBy   struct {
		Group   string
		Parsers map[string]*valueSpec
	} `json:"value_parser_by"`

	LineSeparator string `json:"line_sep"`
	KeySeparator  string `json:"kv_sep"`
}

type valueSpec struct {
	Name string
	Args contentSpec
}

func (s contentSpec) strips() bool { return s.Strip == nil || *s.Strip }

func (s contentSpec) trim(text string) string {
	if s.strips() {
		return strings.TrimSpace(text)
	}
	return text
}

func newContentParser(name string, spec contentSpec) (p contentParser, err error) {
	switch name {
	case "text":
		p.parse = func(text string) (json.RawMessage, bool) { return appendString(nil, spec.trim(text)), true }
	case "int", "float":
		p.parse = func(text string) (json.RawMessage, bool) {
			value, ok := parseLiteral(text, "")
			return value, ok && typeOf(value) == numberType
		}
	case "bool":
		p.parse = func(text string) (json.RawMessage, bool) {
			return strconv.AppendBool(nil, slices.Contains([]string{"true", "1"}, strings.ToLower(spec.trim(text)))), true
		}
	case "json":
		return jsonParser(spec)
	case "python-call-list":
		p.parse, p.delimitsItself = parseCallList, true
	case "xml-inline":
		return tagsParser(spec)
	case "kv-lines":
		return linesParser(spec)
	default:
		err = fmt.Errorf("the content parser %.40q is not supported", name)
	}
	return p, err
}

// parser gives the parser of a tag's or a line's value. Without a spec, the value is a string as it stands.
func (v *valueSpec) parser() (contentParser, error) {
	if v == nil {
		return newContentParser("text", contentSpec{Strip: new(false)})
	}
	return newContentParser(cmp.Or(v.Name, "text"), v.Args)
}

func jsonParser(spec contentSpec) (contentParser, error) {
	var quote string
	for i, pair := range spec.StringDelims {
		if quote = pair[0]; i > 0 || pair[0] != pair[1] {
			return contentParser{}, errors.New("string_delims is supported only with one delimiter, which both opens and closes")
		}
	}
	return contentParser{delimitsItself: true, parse: func(text string) (json.RawMessage, bool) {
		if value, ok := parseLiteral(text, quote); ok {
			return value, true
		}
		return appendString(nil, spec.trim(text)), spec.AllowNonJSON
	}}, nil
}

func tagsParser(spec contentSpec) (p contentParser, err error) {
	tags, err := compilePython("tag_pattern", spec.TagPattern)
	if err != nil {
		return p, err
	}
	key, value, selector := tags.SubexpIndex("key"), tags.SubexpIndex("value"), tags.SubexpIndex(spec.ValueParserBy.Group)
	if p.final = spec.ValueParserBy.Group != ""; key < 0 || value < 0 || p.final && selector < 0 {
		return p, errors.New("tag_pattern must have the groups key and value, and any that value_parser_by names")
	}
	usual, err := spec.ValueParser.parser()
	chosen := map[string]contentParser{}
	for capture, v := range spec.ValueParserBy.Parsers {
		var failure error
		chosen[capture], failure = v.parser()
		err = cmp.Or(err, failure)
	}
	p.parse = func(text string) (json.RawMessage, bool) {
		var found []member
		for _, match := range tags.FindAllStringSubmatch(text, -1) {
			parser, special := chosen[match[max(selector, 0)]]
			if !special {
				parser = usual
			}
			parsed, ok := parser.parse(match[value])
			if !ok {
				return nil, false
			}
			found = append(found, member{match[key], parsed})
		}
		return objectOf(withoutRepeats(found, spec.MergeDuplicates)), true
	}
	return p, err
}

func linesParser(spec contentSpec) (contentParser, error) {
	values, err := spec.ValueParser.parser()
	return contentParser{parse: func(text string) (json.RawMessage, bool) {
		var found []member
		for line := range strings.SplitSeq(text, cmp.Or(spec.LineSeparator, "\n")) {
			if key, value, isPair := strings.Cut(spec.trim(line), cmp.Or(spec.KeySeparator, ":")); isPair {
				parsed, ok := values.parse(spec.trim(value))
				if !ok {
					return nil, false
				}
				found = append(found, member{spec.trim(key), parsed})
			}
		}
		return objectOf(withoutRepeats(found, false)), true
	}}, err
}

// withoutRepeats gives each key once, with its last value or, if merge is set, with a list of all of them.
func withoutRepeats(all []member, merge bool) (unique []member) {
	values := map[string][]json.RawMessage{}
	for _, m := range all {
		if values[m.key] == nil {
			unique = append(unique, m)
		}
		values[m.key] = append(values[m.key], m.value)
	}
	for i, m := range unique {
		list := values[m.key]
		if unique[i].value = list[len(list)-1]; merge && len(list) > 1 {
			unique[i].value = encode(list)
		}
	}
	return unique
}

var callList = row("", pythonic("<calls>[", ",", "]</calls>"))

// parseCallList reads a list of Python's calls with the table's own parser, for which it lends the list markers.
func parseCallList(text string) (json.RawMessage, bool) {
	p := (&Syntax{Calls: callList}).NewParser()
	var calls []map[string]any
	for _, event := range append(p.Feed("<calls>"+text+"</calls>"), p.Finish()...) {
		switch {
		case event.Kind == Call:
			calls = append(calls, map[string]any{"name": event.Text})
		case event.Kind == Arguments && json.Valid([]byte(event.Text)):
			calls[event.Index]["arguments"] = json.RawMessage(event.Text)
		default:
			return nil, false
		}
	}
	return encode(calls), true
}

// typed gives a call's arguments with each string converted to the type that the tool's schema has for it.
func (p contentParser) typed(s *Syntax, call ToolCall) json.RawMessage {
	tool := s.tool(call.Name)
	all, types := members(call.Arguments), tool.types()
	for i, m := range all {
		text, isString := unquote(m.value)
		allowed := types(m.key)
		if isString && !p.final && allowed != anyType && (!p.delimitsItself || allowed&stringType == 0) {
			all[i].value = s.argumentValue(tool, m.key, allowed, text)
		}
	}
	return objectOf(all)
}
