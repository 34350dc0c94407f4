package tokenizer

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/folder"
)

// Limits on what a tokenizer's files may ask for. docs/text.md lists them.
const (
	maxTokens     = 1 << 20
	maxMerges     = 1 << 22
	maxTokenBytes = 1 << 10 // of an added token or a SentencePiece piece
	maxPieceChars = 1 << 7  // of a WordPiece or Unigram token
	maxAddedBytes = 1 << 20 // of all added tokens
	maxSection    = 1 << 20 // bytes of JSON that describe a component
	maxSteps      = 32      // in a sequence of components
	maxPattern    = 1 << 12 // bytes of a regular expression
	maxGrowth     = 16      // of a text, by normalizing
)

// unusable is the error of a tokenizer that only another can stand in for.
func unusable(reason string) error {
	return fault.Errorf("%s: name a folder or repository with another tokenizer for this model with %s", reason, fault.Option("tokenizer"))
}

var (
	errTooManyTokens = fmt.Errorf("there are more than the limit of %d tokens", maxTokens)
	errTooManyMerges = fmt.Errorf("there are more than the limit of %d merges", maxMerges)
	errGrowth        = fmt.Errorf("the tokenizer's normalizer makes a text more than %d times longer", maxGrowth)
)

// A description is a tokenizer in the terms of tokenizer.json.
type description struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *component
	PreTokenizer  *component `json:"pre_tokenizer"`
	PostProcessor *component `json:"post_processor"`
	Decoder       *component
	model         model

	noDummyPrefix bool // tokenizer.model says to put no space before a text
}

type model struct {
	Type         string
	Dropout      float64
	UnkToken     string `json:"unk_token"`
	Prefix       string `json:"continuing_subword_prefix"`
	Suffix       string `json:"end_of_word_suffix"`
	FuseUnk      bool   `json:"fuse_unk"`
	ByteFallback bool   `json:"byte_fallback"`
	IgnoreMerges bool   `json:"ignore_merges"`
	MaxWordChars int    `json:"max_input_chars_per_word"`
	UnkID        *int   `json:"unk_id"`

	vocab  []string  // by id
	scores []float64 // by id, in a Unigram model
	merges [][2]string
}

// A layout is one way to store a tokenizer.
type layout struct {
	files []string
	// family supplies the pipeline where the files have none.
	family family
	parse  func(contents [][]byte) (*description, error)
}

// layouts is in order of preference.
var layouts = []layout{
	{[]string{"tokenizer.json"}, asWritten, func(c [][]byte) (*description, error) { return parseTokenizerJSON(view(c[0])) }},
	{[]string{"tokenizer.model"}, llama, func(c [][]byte) (*description, error) { return parseSentencePiece(c[0]) }},
	{[]string{"vocab.json", "merges.txt"}, gpt2, func(c [][]byte) (*description, error) { return parseVocabAndMerges(view(c[0]), view(c[1])) }},
	{[]string{"vocab.txt"}, bert, func(c [][]byte) (*description, error) { return parseVocabText(view(c[0])) }},
}

// view gives a file's content, which nothing changes, as a string without copying its megabytes.
func view(content []byte) string { return unsafe.String(unsafe.SliceData(content), len(content)) }

func findLayout(dir string) (layout, error) {
	missing := func(name string) bool { return !folder.Exists(filepath.Join(dir, name)) }
	for _, l := range layouts {
		if !slices.ContainsFunc(l.files, missing) {
			return l, nil
		}
	}
	return layout{}, fault.Errorf("%s has no tokenizer: it needs tokenizer.json, tokenizer.model, vocab.txt, or vocab.json with merges.txt; name a folder or repository that has one with %s", dir, fault.Option("tokenizer"))
}

// Check reports, without parsing them, whether dir has the files that Load needs.
func Check(dir string) error {
	l, err := findLayout(dir)
	if err != nil {
		return err
	}
	for _, name := range l.files {
		file, _, err := folder.Open(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		file.Close()
	}
	return nil
}

// Load reads the tokenizer in dir.
func Load(dir string) (*Tokenizer, error) {
	l, err := findLayout(dir)
	if err != nil {
		return nil, err
	}
	config, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	contents := make([][]byte, len(l.files))
	for i, name := range l.files {
		if contents[i], err = folder.Read(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	t, err := l.load(contents, config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, strings.Join(l.files, " with ")), err)
	}
	return t, nil
}

func (l layout) load(contents [][]byte, config *config) (*Tokenizer, error) {
	d, err := l.parse(contents)
	if err != nil {
		return nil, err
	}
	if err := d.model.check(); err != nil {
		return nil, err
	}
	t := &Tokenizer{vocab: newVocabulary(d.model.vocab), special: map[int]bool{}, named: map[string]string{}, bos: -1, eos: -1}
	t.tokens = slices.Clone(t.vocab.tokens) // Added tokens may replace some.
	family := config.family(l.family, d)
	if family != asWritten {
		// The file's own pipeline is about to be replaced, but one that isn't understood is still refused.
		if err := t.compile(d); err != nil && l.family == asWritten {
			return nil, err
		}
		family.describe(d, config)
	}
	if err := t.compile(d); err != nil {
		return nil, err
	}
	if t.model, err = d.model.compile(t.vocab); err != nil {
		return nil, err
	}
	if l.family == asWritten {
		config.supersede(d.AddedTokens)
	}
	if err := t.addTokens(d.AddedTokens, config, family); err != nil {
		return nil, err
	}
	if err := t.settleFrame(config, family, l.family); err != nil {
		return nil, err
	}
	return t, nil
}

func parseVocabAndMerges(vocab, merges string) (*description, error) {
	var d description
	var err error
	if d.model.vocab, err = parseVocabJSON(vocab); err != nil {
		return nil, err
	}
	for line := range strings.Lines(merges) {
		if line = strings.TrimRight(line, " \r\n"); line == "" || strings.HasPrefix(line, "#version") {
			continue
		}
		left, right, _ := strings.Cut(line, " ")
		if d.model.merges = append(d.model.merges, [2]string{left, right}); len(d.model.merges) > maxMerges {
			return nil, errTooManyMerges
		}
	}
	return &d, nil
}

// check refuses what can't be encoded with, and names the type of a model from an early file, which doesn't say.
func (m *model) check() error {
	switch {
	case m.Type != "":
	case m.scores != nil:
		m.Type = "Unigram"
	case m.MaxWordChars > 0:
		m.Type = "WordPiece"
	default:
		m.Type = "BPE"
	}
	switch {
	case m.Type != "BPE" && m.Type != "WordPiece" && m.Type != "Unigram":
		return unsupported("tokenizer model", m.Type)
	case len(m.vocab) == 0:
		return unusable("it has no " + m.Type + " vocabulary")
	case m.Type != "BPE":
	case m.Dropout != 0:
		return unsupported("BPE setting", "dropout")
	case m.Prefix != "":
		return unsupported("BPE setting", "continuing_subword_prefix")
	case m.Suffix != "":
		return unsupported("BPE setting", "end_of_word_suffix")
	}
	return nil
}

func (m *model) compile(v *vocabulary) (wordEncoder, error) {
	switch m.Type {
	case "WordPiece":
		return newWordPiece(m, v)
	case "Unigram":
		return newUnigram(m, v)
	}
	return newBPE(m, v)
}

// compile sets the parts of the pipeline that d's components describe.
func (t *Tokenizer) compile(d *description) (err error) {
	if t.normalizers, err = compileSteps(d.Normalizer, compileNormalizer); err != nil {
		return err
	}
	if d.PreTokenizer.count("ByteLevel") > 1 { // Each would double the text, and decoding undoes one.
		return unsupported("pre-tokenizer", "ByteLevel, repeated")
	}
	if t.splitters, err = compileSteps(d.PreTokenizer, compileSplitter); err != nil {
		return err
	}
	if t.frame, err = compileProcessor(d.PostProcessor); err != nil {
		return err
	}
	t.decoder, err = compileDecoder(d.Decoder)
	return err
}
