package turn

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

// A delimiter opens or closes a region of a response template. It is one of some literals, or a pattern.
// The nil delimiter matches nothing.
type delimiter struct {
	literals       []string // Longest first.
	here, anywhere *regexp.Regexp
	first          [256]bool // The bytes that a match can begin with.
}

// maxDelimiter is the most bytes that a pattern can match. The bound keeps the parser linear.
const maxDelimiter = 1024

// newDelimiter compiles whichever of key and key_pattern a template gives. It gives nil if there is neither.
func newDelimiter(key string, literals json.RawMessage, pattern string) (*delimiter, error) {
	d := &delimiter{}
	switch {
	case literals != nil && pattern != "":
		return nil, fmt.Errorf("it has both %s and %[1]s_pattern", key)
	case literals != nil:
		var quoted []string
		for _, item := range listOf(literals) {
			literal, _ := unquote(item)
			if literal == "" {
				return nil, fmt.Errorf("%s must be a string or a list of strings, none of them empty", key)
			}
			d.literals = append(d.literals, literal)
		}
		slices.SortStableFunc(d.literals, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
		for _, literal := range d.literals {
			quoted = append(quoted, regexp.QuoteMeta(literal))
		}
		pattern = strings.Join(quoted, "|")
	case pattern == "":
		return nil, nil
	}
	var err error
	if d.anywhere, err = compilePython(key+"_pattern", pattern); err != nil {
		return nil, err
	}
	if d.here, err = regexp.Compile(`^(?:` + d.anywhere.String() + `)`); err != nil {
		return nil, err
	}
	d.findFirstBytes()
	return d, nil
}

var lookAround = regexp.MustCompile(`\(\?<?[=!]`)

// compilePython compiles a pattern as transformers does, with a dot that matches line breaks.
func compilePython(key, pattern string) (*regexp.Regexp, error) {
	compiled, err := regexp.Compile("(?s)" + strings.ReplaceAll(pattern, `\Z`, `\z`))
	switch {
	case err != nil && lookAround.MatchString(pattern):
		return nil, fmt.Errorf("%s has a look-ahead or a look-behind, which is not supported", key)
	case err != nil:
		return nil, fmt.Errorf("%s is not supported: %w", key, err)
	}
	return compiled, nil
}

// findFirstBytes fills in first, which spares most text a run of the pattern and the wait for its look-ahead.
func (d *delimiter) findFirstBytes() {
	parsed, _ := syntax.Parse(d.anywhere.String(), syntax.Perl) // It has compiled once.
	program, _ := syntax.Compile(parsed.Simplify())
	seen := map[uint32]bool{}
	var visit func(pc uint32)
	visit = func(pc uint32) {
		if seen[pc] {
			return
		}
		seen[pc] = true
		switch inst := &program.Inst[pc]; inst.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			visit(inst.Out)
			visit(inst.Arg)
		case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
			visit(inst.Out)
		case syntax.InstMatch, syntax.InstFail:
		default:
			wide := slices.Max(inst.Rune) >= utf8.RuneSelf
			for b := range d.first {
				d.first[b] = d.first[b] || b < utf8.RuneSelf && inst.MatchRune(rune(b)) || b >= 0xc0 && wide
			}
		}
	}
	visit(uint32(program.Start))
}

// accept consumes a match that isn't empty, and gives its named groups. It gives nil if none comes next.
func (d *delimiter) accept(s *scanner) (captures map[string]any) {
	switch {
	case d == nil || !s.has(1) || !d.first[s.text[s.at]]:
		return nil
	case d.literals != nil && s.accept(d.literals...):
		return map[string]any{}
	case d.literals != nil:
		return nil
	}
	match := d.here.FindReaderSubmatchIndex(&runeReader{scanner: s})
	if match == nil || match[1] == 0 {
		return nil
	}
	captures = map[string]any{}
	for i, name := range d.here.SubexpNames() {
		if name != "" && match[2*i] >= 0 {
			captures[name] = string(s.text[s.at+match[2*i] : s.at+match[2*i+1]])
		}
	}
	s.at += match[1]
	return captures
}

// markers gives texts that the delimiter matches, as far as they are plain to see.
func (d *delimiter) markers() []string {
	if d == nil {
		return nil
	}
	if prefix, _ := d.anywhere.LiteralPrefix(); d.literals == nil && prefix != "" && d.here.MatchString(prefix) {
		return []string{prefix}
	}
	return d.literals
}

// trimBeginning takes the beginning of a match off the end of text.
func (d *delimiter) trimBeginning(text string) string {
	if d != nil {
		prefix, _ := d.anywhere.LiteralPrefix()
		for n := len(prefix); n > 0; n-- {
			if rest, found := strings.CutSuffix(text, prefix[:n]); found {
				return rest
			}
		}
	}
	return text
}

// A runeReader reads ahead of a scanner's cursor. A pattern that reads from it thus waits for more text exactly while it could still match.
type runeReader struct {
	*scanner
	read int
}

func (r *runeReader) ReadRune() (char rune, size int, err error) {
	if r.read >= maxDelimiter || !r.has(r.read+1) {
		return 0, 0, io.EOF
	}
	for n := 2; !utf8.FullRune(r.text[r.at+r.read:]) && r.has(r.read+n); {
		n++
	}
	char, size = utf8.DecodeRune(r.text[r.at+r.read:])
	r.read += size
	return char, size, nil
}
