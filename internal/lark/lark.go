// Package lark turns a grammar in Lark's notation into a regular expression, which any grammar without
// recursion has. OpenAI's custom tools describe their input in that notation.
package lark

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// MaxBytes is the most bytes in a grammar, and in its regular expression.
const MaxBytes = 64 << 10

// A piece is a part of a rule's regular expression: some text, or the name of another rule.
type piece struct{ text, rule string }

// rules holds rules and terminals by name. With no lexer, the two are alike.
type rules map[string][]piece

// Regexp gives an expression for the texts of the rule start. It has no anchors.
func Regexp(grammar string) (string, error) {
	if len(grammar) > MaxBytes {
		return "", fmt.Errorf("it has %d bytes, and the limit is %d KiB", len(grammar), MaxBytes>>10)
	}
	all, err := statements(grammar)
	if err != nil {
		return "", err
	}
	r := rules{}
	for _, statement := range all {
		if err := r.add(statement); err != nil {
			return "", err
		}
	}
	var out strings.Builder
	err = r.expand(&out, "start", map[string]bool{})
	return out.String(), err
}

// expand writes a rule with the rules that it names written out. open holds those that it is within.
func (r rules) expand(out *strings.Builder, name string, open map[string]bool) error {
	pieces, defined := r[name]
	switch {
	case !defined:
		return fmt.Errorf("the rule %.40q is not defined", name)
	case open[name]:
		return fmt.Errorf("the rule %.40q refers to itself, and recursion is not supported", name)
	}
	open[name] = true
	defer delete(open, name)
	out.WriteString("(?:")
	for _, p := range pieces {
		if out.WriteString(p.text); out.Len() > MaxBytes {
			return fmt.Errorf("with each rule written out it has more than the limit of %d KiB", MaxBytes>>10)
		}
		if p.rule != "" {
			if err := r.expand(out, p.rule, open); err != nil {
				return err
			}
		}
	}
	out.WriteString(")")
	return nil
}

const (
	quoted  = `"(?:\\.|[^"\\\n])*"`
	slashed = `/(?:\\.|[^/\\\n])+/[a-z]*`
	counted = `~ *\d+(?: *\.\. *\d+)?|\{\d+(?:,\d*)?\}`
)

var (
	comment = regexp.MustCompile(`^(?://|#)`)
	name    = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	token   = regexp.MustCompile(`(?://|#).*|` + quoted + ` *\.\. *` + quoted + `|` + quoted + `(?:i\b)?|` + slashed + `|` + counted + `|%?\w+|->|\S|\n`)
	header  = regexp.MustCompile(`^(?:[?!] )*([A-Za-z_]\w*)(?: \.(?: -)? \d+)?$`)
	imports = regexp.MustCompile(`^common (?:\. (\w+)(?: -> (\w+))?|\( (\w+(?: , \w+)*) \))$`)
)

// statements gives the tokens of each rule or directive. A line that begins with a bar continues the one before.
func statements(grammar string) (all [][]string, err error) {
	fresh := true
	for _, t := range token.FindAllString(grammar, -1) {
		switch {
		case comment.MatchString(t):
		case t == "\n":
			fresh = true
		case t == "|" && all == nil:
			return nil, errors.New("it begins with | and not with a rule")
		case fresh && t != "|":
			all, fresh = append(all, []string{t}), false
		default:
			all[len(all)-1], fresh = append(all[len(all)-1], t), false
		}
	}
	return all, nil
}

func (r rules) add(statement []string) error {
	switch first := statement[0]; {
	case first == "%import":
		return r.addImports(strings.Join(statement[1:], " "))
	case first[0] == '%':
		return fmt.Errorf("%.40s is not supported", first)
	}
	for i, t := range statement {
		if t != ":" {
			continue
		}
		if found := header.FindStringSubmatch(strings.Join(statement[:i], " ")); found != nil {
			pieces, err := translate(statement[i+1:])
			if err != nil {
				return fmt.Errorf("the rule %.40q: %w", found[1], err)
			}
			return r.define(found[1], pieces...)
		}
		break
	}
	return fmt.Errorf("expected a rule, as in `name: ...`, at %.40q", strings.Join(statement, " "))
}

func (r rules) define(name string, pieces ...piece) error {
	if _, defined := r[name]; defined {
		return fmt.Errorf("the rule %.40q is defined twice", name)
	}
	r[name] = pieces
	return nil
}

const (
	decimal = `[0-9]+\.[0-9]*|\.[0-9]+`
	float   = `[0-9]+[eE][+-]?[0-9]+|(?:` + decimal + `)(?:[eE][+-]?[0-9]+)?`
)

// common is the terminals that a grammar may import.
var common = map[string]string{
	"DIGIT": `[0-9]`, "HEXDIGIT": `[0-9a-fA-F]`, "INT": `[0-9]+`, "SIGNED_INT": `[+-]?[0-9]+`, "DECIMAL": decimal,
	"FLOAT": float, "SIGNED_FLOAT": `[+-]?(?:` + float + `)`, "NUMBER": float + `|[0-9]+`, "SIGNED_NUMBER": `[+-]?(?:` + float + `|[0-9]+)`,
	"LCASE_LETTER": `[a-z]`, "UCASE_LETTER": `[A-Z]`, "LETTER": `[a-zA-Z]`, "WORD": `[a-zA-Z]+`, "CNAME": `[a-zA-Z_][a-zA-Z0-9_]*`,
	"ESCAPED_STRING": `"(?:\\.|[^"\\\n])*"`, "WS_INLINE": `[ \t]+`, "WS": `[ \t\f\r\n]+`, "CR": `\r`, "LF": `\n`, "NEWLINE": `(?:\r?\n)+`,
}

func (r rules) addImports(what string) error {
	found := imports.FindStringSubmatch(what)
	if found == nil {
		return errors.New("%import is supported only for the terminals of common")
	}
	for terminal := range strings.SplitSeq(found[1]+found[3], " , ") {
		if common[terminal] == "" {
			return fmt.Errorf("common.%.40s is not supported", terminal)
		}
		if err := r.define(cmp.Or(found[2], terminal), piece{text: common[terminal]}); err != nil {
			return err
		}
	}
	return nil
}

var counts = strings.NewReplacer("~", "", "{", "", "}", "", " ", "", "..", ",")

// translate gives the pieces for a rule's body. Its operators have the precedence that they have in a regular expression.
func translate(tokens []string) (pieces []piece, err error) {
	var closers []string // What each open bracket waits for.
	repeatable := false
	for i := 0; i < len(tokens); i++ {
		t, follows := tokens[i], repeatable
		next := piece{text: t}
		repeatable = false
		switch {
		case t == "->" && i+1 < len(tokens) && name.MatchString(tokens[i+1]): // An alias only names a node of the parse tree.
			next.text, i = "", i+1
		case t == "|", follows && (t == "?" || t == "*" || t == "+"):
		case follows && len(t) > 1 && (t[0] == '~' || t[0] == '{'):
			next.text = "{" + counts.Replace(t) + "}"
		case t == "(":
			next.text, closers = "(?:", append(closers, ")")
		case t == "[":
			next.text, closers = "(?:(?:", append(closers, "]")
		case len(closers) > 0 && t == closers[len(closers)-1]:
			next.text, closers, repeatable = strings.Replace(t, "]", ")?)", 1), closers[:len(closers)-1], true
		case name.MatchString(t):
			next, repeatable = piece{rule: t}, true
		case len(t) > 1 && (t[0] == '"' || t[0] == '/'):
			if next.text, err = terminal(t); err != nil {
				return nil, err
			}
			repeatable = true
		default:
			return nil, fmt.Errorf("%.40q is out of place", t)
		}
		pieces = append(pieces, next)
	}
	if len(closers) > 0 {
		return nil, fmt.Errorf("a %s is missing", closers[len(closers)-1])
	}
	return pieces, nil
}

var (
	stringToken = regexp.MustCompile(quoted)
	escape      = regexp.MustCompile(`\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[nrtf"\\])`)
)

// terminal gives the expression for a string, a range of characters or a pattern.
func terminal(t string) (string, error) {
	if t[0] == '/' {
		end := strings.LastIndexByte(t, '/')
		return Group(t[1:end], t[end+1:])
	}
	ends := stringToken.FindAllString(t, 2)
	if len(ends) == 1 {
		return Group(regexp.QuoteMeta(unquote(ends[0])), t[len(ends[0]):])
	}
	from, to := []rune(unquote(ends[0])), []rune(unquote(ends[1]))
	if len(from) != 1 || len(to) != 1 {
		return "", fmt.Errorf("each end of the range %.40s must be one character", t)
	}
	return fmt.Sprintf(`[\u{%X}-\u{%X}]`, from[0], to[0]), nil
}

// unquote gives a string's text. As in Python, a backslash that begins no escape stands for itself.
func unquote(t string) string {
	return escape.ReplaceAllStringFunc(t[1:len(t)-1], func(sequence string) string {
		char, _, _, _ := strconv.UnquoteChar(sequence, '"') // One that names no character gives 0.
		return string(char)
	})
}

// patternPart matches an escape, a class, or a bracket or a dot outside of those.
var patternPart = regexp.MustCompile(`(?s)\\.?|\[\^?(?:\\.|[^\]\\])*\]|[\[().]`)

// Group makes a pattern one item of a larger one, with the flags i and s applied.
// It refuses unbalanced brackets, by which the pattern would reach outside of its group.
func Group(pattern, flags string) (string, error) {
	if other := strings.Trim(flags, "isu"); other != "" {
		return "", fmt.Errorf("the flag %c of a pattern is not supported", other[0])
	}
	depth, balanced := 0, true
	dotAll := strings.Contains(flags, "s") || strings.HasPrefix(pattern, "(?s)")
	inner := patternPart.ReplaceAllStringFunc(pattern, func(part string) string {
		switch {
		case part == "." && dotAll: // In a JSON Schema no flag lets a dot match a line break.
			return `[\s\S]`
		case part == "(":
			depth++
		case part == ")":
			depth--
		}
		balanced = balanced && depth >= 0 && part != "[" && part != `\`
		return part
	})
	if !balanced || depth != 0 {
		return "", fmt.Errorf("the pattern %.40q has a bracket or a backslash that lacks its other half", pattern)
	}
	if strings.Contains(flags, "i") {
		return "(?i:" + inner + ")", nil
	}
	return "(?:" + inner + ")", nil
}
