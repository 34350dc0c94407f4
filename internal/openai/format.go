package openai

import (
	"cmp"
	"encoding/json"
)

// This file holds the three spellings of structured output, and reduces them to one.

// ResponseFormat is OpenAI's spelling.
type ResponseFormat struct {
	Type       string      `json:"type"` // text, json_object or json_schema.
	JSONSchema *JSONSchema `json:"json_schema,omitempty"`
}

// JSONSchema is a named schema. It is enforced whether or not it is Strict.
type JSONSchema struct {
	Name        string          `json:"name,omitempty"`
	Description string          `json:"description,omitempty"`
	Schema      json.RawMessage `json:"schema,omitempty"`
	Strict      *bool           `json:"strict,omitempty"`
}

// StructuredOutputs is vLLM's spelling: one kind of format, and the options of those that are JSON.
type StructuredOutputs struct {
	JSON       json.RawMessage `json:"json,omitempty"` // A JSON Schema, or a string that holds one.
	JSONObject bool            `json:"json_object,omitempty"`
	Regex      *string         `json:"regex,omitempty"`
	Choice     []string        `json:"choice,omitzero"`
	Grammar    *string         `json:"grammar,omitempty"`

	DisableAnyWhitespace        bool    `json:"disable_any_whitespace,omitempty"`
	DisableAdditionalProperties bool    `json:"disable_additional_properties,omitempty"`
	WhitespacePattern           *string `json:"whitespace_pattern,omitempty"`

	StructuralTag Present `json:"structural_tag,omitempty"` // Parsed only to be refused.
}

// guided is vLLM's older spelling. An empty value is absent, since clients often send those.
type guided struct {
	GuidedJSON              json.RawMessage `json:"guided_json,omitempty"`
	GuidedRegex             string          `json:"guided_regex,omitempty"`
	GuidedChoice            []string        `json:"guided_choice,omitempty"`
	GuidedGrammar           string          `json:"guided_grammar,omitempty"`
	GuidedWhitespacePattern *string         `json:"guided_whitespace_pattern,omitempty"`
}

// FormatKind is how a Format describes its texts.
type FormatKind uint8

// The kinds.
const (
	FormatSchema FormatKind = iota
	FormatRegex
	FormatChoice
	FormatGrammar
)

// Format is the structured output that a request asks for.
type Format struct {
	Param   string // The field that asked for it, such as structured_outputs.regex.
	Kind    FormatKind
	Source  string   // The schema, the regular expression or the grammar.
	Choices []string // For FormatChoice.

	// These apply to a schema.
	Compact, NoAdditionalProperties bool
	Whitespace                      string // A regular expression for what may stand between JSON's tokens.
}

// Format gives a valid request's structured output, or nil if its reply is free text.
func (p *Params) Format() *Format {
	formats := p.formats()
	if len(formats) == 0 {
		return nil
	}
	f, s := &formats[0], cmp.Or(p.StructuredOutputs, &StructuredOutputs{})
	f.Compact, f.NoAdditionalProperties = s.DisableAnyWhitespace, s.DisableAdditionalProperties
	if pattern := cmp.Or(s.WhitespacePattern, p.GuidedWhitespacePattern); pattern != nil {
		f.Whitespace, f.Compact = *pattern, f.Compact || *pattern == ""
	}
	return f
}

// anyObject is the schema of json_object. It spells out its default, so that disable_additional_properties leaves it open.
const anyObject = `{"type": "object", "additionalProperties": true}`

// formats lists all that the request asks for.
func (p *Params) formats() (all []Format) {
	r, s := cmp.Or(p.ResponseFormat, &ResponseFormat{}), cmp.Or(p.StructuredOutputs, &StructuredOutputs{})
	add := func(asked bool, f Format) {
		if asked {
			all = append(all, f)
		}
	}
	add(r.Type == "json_object", Format{Param: "response_format", Source: anyObject})
	if r.Type == "json_schema" && r.JSONSchema != nil {
		add(!isNull(r.JSONSchema.Schema), Format{Param: "response_format", Source: unquoted(r.JSONSchema.Schema)})
	}

	add(!isNull(s.JSON), Format{Param: "structured_outputs.json", Source: unquoted(s.JSON)})
	add(s.JSONObject, Format{Param: "structured_outputs.json_object", Source: anyObject})
	add(s.Regex != nil, Format{Param: "structured_outputs.regex", Kind: FormatRegex, Source: *cmp.Or(s.Regex, new(""))})
	add(s.Choice != nil, Format{Param: "structured_outputs.choice", Kind: FormatChoice, Choices: s.Choice})
	add(s.Grammar != nil, Format{Param: "structured_outputs.grammar", Kind: FormatGrammar, Source: *cmp.Or(s.Grammar, new(""))})

	add(!isEmpty(p.GuidedJSON), Format{Param: "guided_json", Source: unquoted(p.GuidedJSON)})
	add(p.GuidedRegex != "", Format{Param: "guided_regex", Kind: FormatRegex, Source: p.GuidedRegex})
	add(len(p.GuidedChoice) > 0, Format{Param: "guided_choice", Kind: FormatChoice, Choices: p.GuidedChoice})
	add(p.GuidedGrammar != "", Format{Param: "guided_grammar", Kind: FormatGrammar, Source: p.GuidedGrammar})
	return all
}

// unquoted gives the text of some JSON, such as a schema, which may have come inside a string.
func unquoted(value json.RawMessage) (text string) {
	if len(value) > 0 && value[0] == '"' && json.Unmarshal(value, &text) == nil {
		return text
	}
	return string(value)
}

func (c *checker) format(p *Params) {
	if r := p.ResponseFormat; r != nil {
		c.that(r.Type != "structural_tag", "response_format", "response_format: structural_tag is not supported: use tools, or a grammar")
		c.that(r.Type == "text" || r.Type == "json_object" || r.Type == "json_schema", "response_format",
			"response_format.type must be text, json_object or json_schema, not %.20q", r.Type)
		c.that(r.Type != "json_schema" || r.JSONSchema != nil && !isNull(r.JSONSchema.Schema), "response_format",
			"a response_format of type json_schema needs the schema in json_schema.schema")
	}
	formats := p.formats()
	if s := p.StructuredOutputs; s != nil {
		c.that(!bool(s.StructuralTag), "structured_outputs.structural_tag", "structured_outputs.structural_tag is not supported: use tools, or a grammar")
		c.that(len(formats) > 0 || !s.DisableAnyWhitespace && !s.DisableAdditionalProperties && s.WhitespacePattern == nil, "structured_outputs",
			"structured_outputs has only options: give one of json, json_object, regex, choice and grammar")
	}
	for i, f := range formats {
		c.that(i == 0, f.Param, "%s and %s both ask for a format: give only one", formats[0].Param, f.Param)
		c.that(f.Kind != FormatChoice || len(f.Choices) > 0, f.Param, "%s is empty: give at least one text", f.Param)
		c.that(len(f.Choices) <= MaxChoiceTexts, f.Param, "%s has too many entries: the limit is %d", f.Param, MaxChoiceTexts)
		size := 0
		for _, text := range f.Choices {
			size += len(text)
		}
		c.that(size <= MaxChoiceBytes, f.Param, "%s has %d bytes in all, and the limit is %d", f.Param, size, MaxChoiceBytes)
	}
}
