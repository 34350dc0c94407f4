package jinja

import (
	"slices"
	"strings"
)

// uses is what the parser notes about where a template's values go. It answers one
// question, by the rules that vLLM applies to Jinja's syntax tree: whether any
// loop runs over a message's content.
//
// A path is a dotted name, such as message.content or ns.rest.
type uses struct {
	aliases map[string][]string // For each path, the paths that are set to it.
	loops   []loopUse
	calls   map[string][][]token // For each function's name, the tokens from each call's "(" on.
	within  *macroUse            // The macro that is being parsed, if any.
}

type loopUse struct {
	target, source string
	bare           bool // The source is one name, with no filter or slice.
	within         *macroUse
}

type macroUse struct {
	name       string
	parameters []string
}

func (u *uses) loop(target, source []token) {
	u.loops = append(u.loops, loopUse{pathOf(target), pathOf(source), len(source) == 1, u.within})
}

func (u *uses) set(target, value []token) {
	if u.aliases == nil {
		u.aliases = map[string][]string{}
	}
	alias := func(name string, value []token) {
		if path := pathOf(value); path != "" && name != "" {
			u.aliases[path] = append(u.aliases[path], name)
		}
	}
	alias(pathOf(target), value)
	if len(value) > 1 && value[0].text == "namespace" && isSymbol(value[1], "(") {
		for _, argument := range argumentsOf(value[1:]) {
			if name, value := splitNamed(argument); name != "" {
				alias(pathOf(target)+"."+name, value)
			}
		}
	}
}

func (u *uses) call(name string, rest []token) {
	if u.calls == nil {
		u.calls = map[string][][]token{}
	}
	u.calls[name] = append(u.calls[name], rest)
}

// macro counts loops as the macro's own until the result is called.
func (u *uses) macro(name string, parameters []string) (leave func()) {
	outer := u.within
	u.within = &macroUse{name, parameters}
	return func() { u.within = outer }
}

func (u *uses) loopsOverParts() bool {
	conversations := map[string]bool{"messages": true}
	for queue := []string{"messages"}; len(queue) > 0; queue = queue[1:] {
		for _, alias := range u.aliases[queue[0]] {
			if !conversations[alias] {
				conversations[alias], queue = true, append(queue, alias)
			}
		}
	}
	contents := map[string]bool{}
	for _, l := range u.loops {
		if conversations[l.source] {
			contents[l.target+".content"] = true
		}
	}
	// given has the arguments that some call fills with a message's content, by position and by name.
	type argument struct {
		function, name string
		position       int
	}
	given := map[argument]bool{}
	for function, calls := range u.calls {
		for _, call := range calls {
			for position, tokens := range argumentsOf(call) {
				if name, value := splitNamed(tokens); contents[pathOf(value)] && name != "" {
					given[argument{function: function, name: name}] = true
				} else if contents[pathOf(value)] {
					given[argument{function: function, position: position}] = true
				}
			}
		}
	}
	return slices.ContainsFunc(u.loops, func(l loopUse) bool {
		if contents[l.source] || !l.bare {
			return contents[l.source]
		}
		if l.within == nil {
			return l.source == "content"
		}
		position := slices.Index(l.within.parameters, l.source)
		return position >= 0 && (given[argument{function: l.within.name, name: l.source}] || given[argument{function: l.within.name, position: position}])
	})
}

// pathOf gives the path that an expression reads, through any slices and filters, or "" if it does anything else.
func pathOf(tokens []token) string {
	var path []string
	switch {
	case len(tokens) > 0 && tokens[0].kind == nameToken:
		path, tokens = []string{tokens[0].text}, tokens[1:]
	case len(tokens) > 0 && isSymbol(tokens[0], "("):
		var inner []token
		if inner, tokens = enclosed(tokens); len(inner) > 0 {
			path = []string{pathOf(inner)}
		}
	}
	if len(path) == 0 || path[0] == "" {
		return ""
	}
	for len(tokens) > 1 {
		switch first, second := tokens[0], tokens[1]; {
		case isSymbol(first, "."):
			path, tokens = append(path, second.text), tokens[2:]
		case isSymbol(first, "|"):
			if tokens = tokens[2:]; len(tokens) > 0 && isSymbol(tokens[0], "(") {
				_, tokens = enclosed(tokens)
			}
		case isSymbol(first, "["):
			var index []token
			if index, tokens = enclosed(tokens); len(index) == 1 && second.kind == stringToken {
				path = append(path, second.text)
			} else if len(cutAt(index, ":")) == 1 {
				return ""
			}
		default:
			return ""
		}
	}
	return strings.Join(path, ".")
}

func isSymbol(t token, symbol string) bool { return t.kind == symbolToken && t.text == symbol }

// nesting is 1 for an opening bracket, -1 for a closing one, and otherwise 0.
func nesting(t token) int {
	switch {
	case t.kind != symbolToken:
	case t.text == "(" || t.text == "[" || t.text == "{":
		return 1
	case t.text == ")" || t.text == "]" || t.text == "}":
		return -1
	}
	return 0
}

// enclosed gives what is inside the bracket that tokens open with, and what follows it.
func enclosed(tokens []token) (inner, rest []token) {
	depth := 0
	for i, t := range tokens {
		if depth += nesting(t); depth == 0 {
			return tokens[1:i], tokens[i+1:]
		}
	}
	return nil, nil
}

// cutAt splits tokens at each separator that is in no bracket.
func cutAt(tokens []token, separator string) (pieces [][]token) {
	depth, start := 0, 0
	for i, t := range tokens {
		if depth += nesting(t); depth == 0 && isSymbol(t, separator) {
			pieces, start = append(pieces, tokens[start:i]), i+1
		}
	}
	return append(pieces, tokens[start:])
}

func argumentsOf(call []token) [][]token {
	inner, _ := enclosed(call)
	return cutAt(inner, ",")
}

// splitNamed gives an argument's name, or "" if it is positional, and its value.
func splitNamed(argument []token) (name string, value []token) {
	if len(argument) > 2 && isSymbol(argument[1], "=") {
		return argument[0].text, argument[2:]
	}
	return "", argument
}
