package turn

import (
	"regexp"
	"strings"
)

// A pattern is a piece of markup as a chat template writes it, with slots for what varies.
// The grammar asks for exactly its white space, while the parser takes any.
type pattern []step

// A step is a slot or, if slot is empty, fixed text.
type step struct {
	slot  slot
	text  string
	words []string // The text, cut wherever white space may come.
}

type slot string

// The slots of a call.
const (
	objectSlot slot = "$object" // A JSON object that holds both the name and the arguments.
	nameSlot   slot = "$name"
	idSlot     slot = "$id"   // An id that the model made up, or other text that is dropped.
	jsonSlot   slot = "$json" // The arguments as a JSON object.
	eachSlot   slot = "$each" // The arguments one by one, each in the spelling's pattern for an argument.
)

// The slots of an argument.
const (
	keySlot      slot = "$key"
	textSlot     slot = "$text"     // A value as plain text, to which the tool's schema gives a type.
	isStringSlot slot = "$isString" // true or false, which says in the schema's place whether the text is a string.
	literalSlot  slot = "$literal"  // A value that shows its own type, as in JSON or Python.
)

var (
	slotOrText = regexp.MustCompile(`\$(object|name|id|json|each|key|text|isString|literal)|[^$]+`)
	wordOfText = regexp.MustCompile(`<?[^<>\]\s]*[>\]]|<?[^<>\]\s]+`)
)

func compile(source string) (p pattern) {
	for _, part := range slotOrText.FindAllString(source, -1) {
		if strings.HasPrefix(part, "$") {
			p = append(p, step{slot: slot(part)})
		} else {
			p = append(p, fixed(part))
		}
	}
	return p
}

func fixed(text string) step { return step{text: text, words: wordOfText.FindAllString(text, -1)} }

// marker gives the word that the pattern begins with, or "" if it begins with a slot.
func (p pattern) marker() string {
	if len(p) == 0 || len(p[0].words) == 0 {
		return ""
	}
	return p[0].words[0]
}

// padding gives the white space at the two ends of a step's text.
func (s step) padding() (before, after string) {
	return s.text[:len(s.text)-len(strings.TrimLeft(s.text, spaces))], s.text[len(strings.TrimRight(s.text, spaces)):]
}

// A spelling is one way to write a turn's calls: open, the calls with between between them, and close.
type spelling struct {
	open, call, between, close string
	argument, comma            string // For $each: the pattern of one argument, and what comes between two.

	argumentsKey string // For $object: the key of the arguments, if it isn't "arguments". The parser takes either.
	quote        string // For $literal: what stands on both sides of a string, if it isn't a quotation mark.
	id           string // For $id: the regular expression of an id. A spelling that lacks it is only ever read.
	single       bool   // The family's chat template takes one call in a turn, so the grammar allows no more.
}

// A markup is a compiled spelling.
type markup struct {
	spelling
	opening, separator, closing, argumentSeparator step
	callPattern, argumentPattern                   pattern
	trigger                                        string // The marker that begins the calls. It is "" if they have none.
}

func (s spelling) compile() *markup {
	m := &markup{
		spelling: s, callPattern: compile(s.call), argumentPattern: compile(s.argument),
		opening: fixed(s.open), separator: fixed(s.between), closing: fixed(s.close), argumentSeparator: fixed(s.comma),
	}
	m.trigger = compile(s.open + s.call).marker()
	return m
}

// bare reports whether the calls begin like ordinary JSON. They then count only
// at the start of the content, and only with the name of a tool that was offered.
func (m *markup) bare() bool { return len(m.trigger) <= 1 }

// writable reports whether the markup says all that it takes to write a call.
func (m *markup) writable() bool { return m.id != "" || !strings.Contains(m.call, string(idSlot)) }
