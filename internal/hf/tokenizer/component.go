package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// A component is a normalizer, pre-tokenizer, post-processor or decoder as
// tokenizer.json describes it. Type says which of the other fields count.
type component struct {
	Type string

	Normalizers, Pretokenizers, Processors, Decoders []*component // Sequence

	Pattern  pattern // Replace, Split
	Content  string  // Replace, Strip
	Behavior string  // Split, Punctuation
	Invert   bool    // Split
	Prepend  string  // Prepend

	StripLeft   bool `json:"strip_left"` // Strip, the normalizer
	StripRight  bool `json:"strip_right"`
	Start, Stop int  // Strip, the decoder

	IndividualDigits bool  `json:"individual_digits"` // Digits
	AddPrefixSpace   *bool `json:"add_prefix_space"`  // ByteLevel, and Metaspace in older files
	UseRegex         *bool `json:"use_regex"`         // ByteLevel

	Replacement   string // Metaspace
	PrependScheme string `json:"prepend_scheme"`
	Split         *bool

	CleanText    bool  `json:"clean_text"` // BertNormalizer
	ChineseChars bool  `json:"handle_chinese_chars"`
	StripAccents *bool `json:"strip_accents"`
	Lowercase    bool

	Charsmap []byte `json:"precompiled_charsmap"` // Precompiled

	Prefix  string // WordPiece, the decoder
	Cleanup bool

	Single, Pair  []templateItem                 // TemplateProcessing
	SpecialTokens map[string]struct{ IDs []int } `json:"special_tokens"`
	Cls, Sep      spelledID                      // BertProcessing, RobertaProcessing
}

// steps flattens sequences. A missing component has none.
func (c *component) steps() []*component {
	if c == nil {
		return nil
	}
	if c.Type != "Sequence" {
		return []*component{c}
	}
	var steps []*component
	for _, child := range slices.Concat(c.Normalizers, c.Pretokenizers, c.Processors, c.Decoders) {
		steps = append(steps, child.steps()...)
	}
	return steps
}

// count gives the number of steps of one type.
func (c *component) count(kind string) int {
	return len(slices.DeleteFunc(c.steps(), func(step *component) bool { return step.Type != kind }))
}

// prependScheme says where a Metaspace adds its marker: "always", "first" or "never".
func (c *component) prependScheme() string {
	switch {
	case !orDefault(c.AddPrefixSpace, true):
		return "never"
	case c.PrependScheme == "":
		return "always"
	}
	return c.PrependScheme
}

func orDefault(flag *bool, otherwise bool) bool {
	if flag == nil {
		return otherwise
	}
	return *flag
}

// compileSteps compiles each step of c.
func compileSteps[T any](c *component, compile func(*component) (T, error)) ([]T, error) {
	steps := c.steps()
	if len(steps) > maxSteps {
		return nil, fmt.Errorf("a sequence has %d steps, more than the limit of %d", len(steps), maxSteps)
	}
	compiled := make([]T, len(steps))
	for i, step := range steps {
		var err error
		if compiled[i], err = compile(step); err != nil {
			return nil, err
		}
	}
	return compiled, nil
}

func unsupported(what, name string) error {
	return unusable(fmt.Sprintf("the %s %.60q is not supported", what, name))
}

type normalizer func(text string, b *budget) (string, error)

func compileNormalizer(c *component) (normalizer, error) {
	var apply func(string) string
	switch c.Type {
	case "NFC":
		apply = norm.NFC.String
	case "NFD":
		apply = norm.NFD.String
	case "NFKC":
		apply = norm.NFKC.String
	case "NFKD":
		apply = norm.NFKD.String
	case "Lowercase":
		apply = lowercase
	case "BertNormalizer":
		apply = bertNormalizer(c)
	case "Precompiled":
		m, err := parseCharsmap(c.Charsmap)
		return m.normalize, err
	case "Prepend":
		apply = func(text string) string {
			if text == "" {
				return ""
			}
			return c.Prepend + text
		}
	case "Strip":
		apply = func(text string) string {
			if c.StripLeft {
				text = strings.TrimLeftFunc(text, unicode.IsSpace)
			}
			if c.StripRight {
				text = strings.TrimRightFunc(text, unicode.IsSpace)
			}
			return text
		}
	case "Replace":
		return replacer(c.Pattern, c.Content)
	default:
		return nil, unsupported("normalizer", c.Type)
	}
	return func(text string, _ *budget) (string, error) { return apply(text), nil }, nil
}

// lowercase treats U+0130 apart, since it alone has a lower case of two characters.
func lowercase(text string) string {
	return strings.ToLower(strings.ReplaceAll(text, "\u0130", "i\u0307"))
}

func replacer(p pattern, content string) (normalizer, error) {
	scan, err := p.compile()
	if err != nil {
		return nil, err
	}
	return func(text string, b *budget) (string, error) {
		var out strings.Builder
		err := scan(text, b, func(part string, matched bool) error {
			if matched {
				part = content
			}
			out.WriteString(part)
			if out.Len() > maxGrowth*len(text) {
				return errGrowth
			}
			return nil
		})
		return out.String(), err
	}, nil
}
