package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/folder"
)

// tokenNames are the named special tokens, in the order in which new ones get their ids.
var tokenNames = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// config is what the small files beside a tokenizer say about it.
type config struct {
	Class          string             `json:"tokenizer_class"`
	AddBOS         *bool              `json:"add_bos_token"`
	AddEOS         bool               `json:"add_eos_token"`
	AddPrefixSpace *bool              `json:"add_prefix_space"`
	SplitSpecial   bool               `json:"split_special_tokens"` // They are ordinary text in a prompt.
	Legacy         bool               `json:"legacy"`
	Lowercase      *bool              `json:"do_lower_case"`
	ChineseChars   *bool              `json:"tokenize_chinese_chars"`
	StripAccents   *bool              `json:"strip_accents"`
	Added          map[int]addedToken `json:"added_tokens_decoder"`

	modelType string
	older     map[string]int        // added_tokens.json, which has ids but no flags
	named     map[string]addedToken // A null has an entry with no content, and so takes no default.
	extra     []addedToken          // special, but with no name
}

// readConfig reads tokenizer_config.json and the files that it has since absorbed. All are optional.
func readConfig(dir string) (*config, error) {
	var errs []error
	read := func(name string, v any) {
		if err := folder.ReadJSON(filepath.Join(dir, name), v); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	c := &config{named: map[string]addedToken{}}
	var model struct {
		Type  string `json:"model_type"`
		Class string `json:"tokenizer_class"`
	}
	read("config.json", &model)
	c.modelType = model.Type
	read("tokenizer_config.json", c)
	c.Class = cmp.Or(c.Class, model.Class)
	if c.Added == nil {
		read("special_tokens_map.json", (*specialTokens)(c))
		read("added_tokens.json", &c.older)
	}
	return c, errors.Join(errs...)
}

// UnmarshalJSON reads tokenizer_config.json.
func (c *config) UnmarshalJSON(data []byte) error {
	type settings config
	if err := json.Unmarshal(data, (*settings)(c)); err != nil {
		return err
	}
	return json.Unmarshal(data, (*specialTokens)(c))
}

// specialTokens is the part of a config that special_tokens_map.json overrides.
type specialTokens config

func (s *specialTokens) UnmarshalJSON(data []byte) error {
	var values map[string]json.RawMessage
	if err := json.Unmarshal(data, &values); err != nil {
		return err
	}
	for _, name := range tokenNames {
		if raw, ok := values[name]; ok {
			var token addedToken
			if err := json.Unmarshal(raw, &token); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			// The first LLaMA conversions wrote "" for the usual tokens.
			if token.Content != "" || string(raw) == "null" {
				s.named[name] = token
			}
		}
	}
	// A model may name tokens of its own, such as eot_token. Keys such as add_bos_token name none.
	var own map[string]json.RawMessage
	_ = json.Unmarshal(values["extra_special_tokens"], &own) // It may be a list.
	for name, raw := range values {
		if strings.HasSuffix(name, "_token") && !slices.Contains(tokenNames, name) {
			s.nameIfToken(name, raw)
		}
	}
	for name, raw := range own {
		s.nameIfToken(name, raw)
	}
	for _, name := range []string{"additional_special_tokens", "extra_special_tokens"} {
		if raw := values[name]; len(raw) > 0 && raw[0] == '[' {
			var tokens []addedToken
			if err := json.Unmarshal(raw, &tokens); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			s.extra = append(s.extra, tokens...)
		}
	}
	return nil
}

func (s *specialTokens) nameIfToken(name string, raw json.RawMessage) {
	var token addedToken
	if json.Unmarshal(raw, &token) == nil && token.Content != "" {
		s.named[name] = token
	}
}

// names lists the usual names of special tokens, and then the model's own.
func (c *config) names() []string {
	own := slices.DeleteFunc(slices.Sorted(maps.Keys(c.named)), func(name string) bool { return slices.Contains(tokenNames, name) })
	return slices.Concat(tokenNames, own)
}

// spellings gives the set of the named special tokens and, if asked, of the others.
func (c *config) spellings(withExtra bool) map[string]bool {
	set := map[string]bool{}
	for _, token := range c.named {
		set[token.Content] = true
	}
	if withExtra {
		for _, token := range c.extra {
			set[token.Content] = true
		}
	}
	return set
}

// supersede drops from added_tokens.json the tokens that tokenizer.json has, with their flags.
func (c *config) supersede(inFile []addedToken) {
	ids := map[int]bool{}
	for _, token := range inFile {
		ids[token.ID] = true
		delete(c.older, token.Content)
	}
	maps.DeleteFunc(c.older, func(_ string, id int) bool { return ids[id] })
}

// listed gives the added tokens of the main file, and then those of the config.
func (c *config) listed(inFile []addedToken) []addedToken {
	inConfig, special := map[int]addedToken{}, c.spellings(true)
	maps.Copy(inConfig, c.Added)
	for content, id := range c.older {
		inConfig[id] = addedToken{Content: content, Special: special[content], Normalized: !special[content]}
	}
	listed := slices.Clone(inFile)
	for _, id := range slices.Sorted(maps.Keys(inConfig)) {
		token := inConfig[id]
		token.ID = id
		listed = append(listed, token)
	}
	return listed
}

// addTokens registers the added tokens of the main file and of the config, and names the special ones.
func (t *Tokenizer) addTokens(inFile []addedToken, c *config, f family) error {
	added := map[string]addedToken{}
	// A token that is marked as not special stays so in the list of extra ones, except in Qwen2's class.
	special := c.spellings(f == qwen2)
	for _, token := range c.listed(inFile) {
		token.Special = token.Special || special[token.Content]
		if err := t.assign(added, token); err != nil {
			return err
		}
	}

	var specials []addedToken
	for _, name := range c.names() {
		token, given := c.named[name]
		if usual := f.usualToken(name); !given && (t.vocab.id(usual) >= 0 || added[usual].Content != "") {
			token = addedToken{ID: -1, Content: usual}
		}
		if token.Content != "" {
			t.named[name] = token.Content
			specials = append(specials, token)
		}
	}
	for _, token := range append(specials, c.extra...) {
		if _, ok := added[token.Content]; !ok {
			token.Special = true
			if err := t.assign(added, token); err != nil {
				return err
			}
		}
	}
	if bos, ok := added[t.named["bos_token"]]; ok {
		t.bos = bos.ID
	}
	if eos, ok := added[t.named["eos_token"]]; ok {
		t.eos = eos.ID
	}
	return t.index(added, c)
}

// assign gives token its id, and records it. A later entry for the same text changes only its flags.
func (t *Tokenizer) assign(added map[string]addedToken, token addedToken) error {
	if token.Content == "" {
		return nil
	}
	if earlier, ok := added[token.Content]; ok {
		token.ID = earlier.ID
	} else if id := t.vocab.id(token.Content); id >= 0 {
		token.ID = int(id)
	} else if token.ID < 0 {
		token.ID = len(t.tokens)
	}
	if token.ID >= maxTokens || len(token.Content) > maxTokenBytes {
		return fmt.Errorf("the added token %.40q has the id %d and %d bytes: the limits are %d and %d", token.Content, token.ID, len(token.Content), maxTokens-1, maxTokenBytes)
	}
	t.tokens = extend(t.tokens, token.ID)
	t.tokens[token.ID], added[token.Content] = token.Content, token
	return nil
}

// index makes added tokens findable in text.
func (t *Tokenizer) index(added map[string]addedToken, c *config) (err error) {
	total, steps := 0, budgetFor("")
	for _, token := range slices.SortedFunc(maps.Values(added), func(a, b addedToken) int { return cmp.Compare(a.ID, b.ID) }) {
		set, spelling := &t.verbatim, token.Content
		if token.Normalized {
			set = &t.normalized
			if spelling, err = t.normalize(spelling, &steps); err != nil {
				return err
			}
			t.tokens[token.ID] = cmp.Or(spelling, token.Content) // Decoding gives back all that it matched.
		}
		if total += len(spelling); total > maxAddedBytes {
			return fmt.Errorf("the added tokens have more than the limit of %d bytes", maxAddedBytes)
		}
		if token.Special {
			t.special[token.ID] = true
		}
		if !c.SplitSpecial || !t.special[token.ID] {
			set.add(spelling, token)
		}
	}
	return nil
}
