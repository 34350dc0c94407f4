package api

import (
	"context"
	"fmt"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/grammar"
	"github.com/hotseat/hotseat/internal/openai"
)

// This file takes a request to its constraints in two stages: from its fields to a language, which
// a chat may wrap in its reasoning and calls, and from the language to a constraint for each choice.

// A language is the texts that a reply may have, not yet compiled.
type language struct {
	param string // The field that an error blames.
	key   string // Languages with the same key have the same texts.
	expr  grammar.Expr
}

// formatLanguage gives the language of a request's structured output, or nil if it has none.
func (s *server) formatLanguage(p *openai.Params) *language {
	f := p.Format()
	if f == nil {
		return nil
	}
	l := &language{param: f.Param, key: fmt.Sprintf("%d %q %q", f.Kind, f.Source, f.Choices)}
	switch f.Kind {
	case openai.FormatSchema:
		options := s.jsonOptions()
		options.DisableAnyWhitespace = f.Compact || options.DisableAnyWhitespace && f.Whitespace == ""
		options.DisableAdditionalProperties = f.NoAdditionalProperties || options.DisableAdditionalProperties
		options.WhitespacePattern = f.Whitespace
		l.key, l.expr = fmt.Sprintf("%s %#v", l.key, options), grammar.JSONSchema([]byte(f.Source), options)
	case openai.FormatRegex:
		l.expr = grammar.Regex(f.Source)
	case openai.FormatChoice:
		l.expr = grammar.Choices(f.Choices...)
	case openai.FormatGrammar:
		l.expr = grammar.GBNF(f.Source)
	}
	return l
}

// jsonOptions says how the model writes JSON, unless a request asks for more.
func (s *server) jsonOptions() grammar.JSONOptions {
	o := &s.text.options
	return grammar.JSONOptions{DisableAnyWhitespace: o.DisableAnyWhitespace, DisableAdditionalProperties: o.DisableAdditionalProperties}
}

// constrain compiles what restricts a request's replies, and adds it to the spec's constraints.
// A route that has set no language gets that of the request's structured output.
func (s *server) constrain(ctx context.Context, spec *generationSpec) error {
	if spec.language == nil {
		spec.language = s.formatLanguage(spec.Params)
	}
	own := spec.constraints // A route's own come last, so that they can give way to the others.
	spec.constraints = nil
	if spec.language != nil {
		if err := s.text.needTokenizer(spec.language.param); err != nil {
			return err
		}
		if len(s.eos) == 0 {
			return openai.Invalid(spec.language.param, "%s needs a model with an end token, and this one names none", spec.language.param)
		}
		compiled, err := s.grammars.get(ctx, spec.language)
		if err != nil {
			return err
		}
		spec.constraints = append(spec.constraints, func() engine.Constraint { return compiled.Start() })
	}
	if len(spec.BadWords) > 0 {
		words, err := s.badWords(spec.BadWords)
		if err != nil {
			return err
		}
		spec.constraints = append(spec.constraints, func() engine.Constraint { return new(words) })
	}
	spec.constraints = append(spec.constraints, own...)
	return nil
}

// newConstraint gives one choice's constraint, or nil if the request has none.
func (spec *generationSpec) newConstraint() engine.Constraint {
	if len(spec.constraints) == 0 {
		return nil
	}
	all := make(allOf, len(spec.constraints))
	for i, start := range spec.constraints {
		all[i] = start()
	}
	return all
}

// allOf allows the tokens that each of its constraints does.
type allOf []engine.Constraint

func (all allOf) Restrict(mask []uint32) {
	for _, c := range all {
		c.Restrict(mask)
	}
}

func (all allOf) Advance(token int) error {
	for _, c := range all {
		if err := c.Advance(token); err != nil {
			return err
		}
	}
	return nil
}

// vocabulary arranges the model's tokens for grammars. The ids past the tokenizer's end have no bytes, so none is allowed.
func (s *server) vocabulary() *grammar.Vocabulary {
	t := s.text.tokenizer
	return grammar.NewVocabulary(s.limits.Vocab, func(id int) ([]byte, bool) { return t.Bytes(id), t.IsSpecial(id) }, s.eos)
}
