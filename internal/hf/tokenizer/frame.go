package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// A frame is the special tokens that go around a text, and around a pair of texts.
type frame struct {
	prefix, suffix []int
	pair           []slot // nil frames each text as it would be alone
}

// A slot is a place in a pair's template.
type slot struct {
	id        int // a special token, firstText or secondText
	tokenType int
}

const firstText, secondText = -1, -2

// A Truncation keeps an input within a number of tokens. Its special tokens count, and are never cut.
type Truncation struct {
	Limit int  // 0 cuts nothing.
	Left  bool // Drop a text's beginning instead of its end.
}

func (c Truncation) keep(ids []int, n int) []int {
	if n = max(0, min(n, len(ids))); c.Left {
		return ids[len(ids)-n:]
	}
	return ids[:n]
}

// Cut truncates ids that take no special tokens.
func (c Truncation) Cut(ids []int) []int {
	if c.Limit == 0 {
		return ids
	}
	return c.keep(ids, c.Limit)
}

// Frame truncates a text's ids, and puts the special tokens around them.
func (t *Tokenizer) Frame(ids []int, c Truncation) []int {
	if c.Limit > 0 {
		ids = c.keep(ids, c.Limit-len(t.prefix)-len(t.suffix))
	}
	return slices.Concat(t.prefix, ids, t.suffix)
}

// FramePair joins two texts' ids as a cross-encoder reads them, and gives each token's type.
// It truncates the longer text first.
func (t *Tokenizer) FramePair(first, second []int, c Truncation) (ids, types []int) {
	if room := c.Limit - (len(t.pair) - 2); c.Limit > 0 && len(first)+len(second) > room {
		// The shorter text keeps up to half of the room. Between equals, the second gets the odd token.
		kept := min(len(first), room/2)
		if len(first) > len(second) {
			kept = room - min(len(second), room/2)
		}
		first, second = c.keep(first, kept), c.keep(second, room-kept)
	}
	size := len(first) + len(second) + len(t.pair)
	ids, types = make([]int, 0, size), make([]int, 0, size)
	for _, s := range t.pair {
		switch s.id {
		case firstText:
			ids = append(ids, first...)
		case secondText:
			ids = append(ids, second...)
		default:
			ids = append(ids, s.id)
		}
		for len(types) < len(ids) {
			types = append(types, s.tokenType)
		}
	}
	return ids, types
}

// bertFrame gives "[CLS] A [SEP] B [SEP]", in which the second text has type 1.
func bertFrame(cls, sep int) frame {
	return frame{[]int{cls}, []int{sep}, []slot{{cls, 0}, {firstText, 0}, {sep, 0}, {secondText, 1}, {sep, 1}}}
}

// robertaFrame gives "<s> A </s> </s> B </s>", with one type.
func robertaFrame(cls, sep int) frame {
	return frame{[]int{cls}, []int{sep}, []slot{{cls, 0}, {firstText, 0}, {sep, 0}, {sep, 0}, {secondText, 0}, {sep, 0}}}
}

// A templateItem is a text or a special token in a TemplateProcessing.
type templateItem struct{ Sequence, SpecialToken *templateName }

type templateName struct {
	ID        string
	TokenType int `json:"type_id"`
}

// A spelledID is a special token as BertProcessing has it: ["[CLS]", 101].
type spelledID int

func (id *spelledID) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[2]any{new(string), (*int)(id)})
}

// compileProcessor reads a post-processor.
func compileProcessor(c *component) (f frame, err error) {
	for _, step := range c.steps() {
		var outer frame
		switch step.Type {
		case "ByteLevel": // It only adjusts offsets.
			continue
		case "BertProcessing":
			outer = bertFrame(int(step.Cls), int(step.Sep))
		case "RobertaProcessing":
			outer = robertaFrame(int(step.Cls), int(step.Sep))
		case "TemplateProcessing":
			outer, err = step.templates()
		default:
			err = unsupported("post-processor", step.Type)
		}
		if err != nil {
			return f, err
		}
		f = frame{append(outer.prefix, f.prefix...), append(f.suffix, outer.suffix...), outer.pair}
	}
	return f, nil
}

// templates reads a TemplateProcessing.
func (c *component) templates() (f frame, err error) {
	single, err := c.slots(c.Single)
	if err != nil {
		return f, err
	}
	side := &f.prefix
	for _, s := range single {
		if s.id < 0 {
			side = &f.suffix
		} else {
			*side = append(*side, s.id)
		}
	}
	pair, err := c.slots(c.Pair)
	texts := slices.DeleteFunc(slices.Clone(pair), func(s slot) bool { return s.id >= 0 })
	if len(texts) == 2 && texts[0].id != texts[1].id { // A model that takes no pairs may have any template for them.
		f.pair = pair
	}
	return f, err
}

func (c *component) slots(items []templateItem) (slots []slot, _ error) {
	for _, item := range items {
		switch {
		case item.SpecialToken != nil:
			token, ok := c.SpecialTokens[item.SpecialToken.ID]
			if !ok || len(token.IDs) > maxSteps || slices.ContainsFunc(token.IDs, func(id int) bool { return id < 0 }) {
				return nil, errors.New("the post-processor adds a special token that it doesn't properly define")
			}
			for _, id := range token.IDs {
				slots = append(slots, slot{id, item.SpecialToken.TokenType})
			}
		case item.Sequence == nil:
			return nil, errors.New("the post-processor has an item that is neither a text nor a special token")
		case item.Sequence.ID == "B":
			slots = append(slots, slot{secondText, item.Sequence.TokenType})
		default:
			slots = append(slots, slot{firstText, item.Sequence.TokenType})
		}
	}
	return slots, nil
}

// settleFrame settles the ids around a plain prompt. An encoder's class decides. Otherwise, in
// tokenizer.json the post-processor does, and in the other layouts the config.
func (t *Tokenizer) settleFrame(c *config, f, layout family) error {
	// OPT was trained with BOS, though the tokenizer.json of many a fine-tune forgets it.
	isOPT := c.modelType == "opt"
	cls, sep := int(t.vocab.id(t.named["cls_token"])), int(t.vocab.id(t.named["sep_token"]))
	switch f {
	case bert:
		t.frame = bertFrame(cls, sep)
	case roberta:
		t.frame = robertaFrame(cls, sep)
	case xlmRoberta:
		t.frame = robertaFrame(t.bos, t.eos)
	default:
		if t.bos >= 0 && len(t.prefix) == 0 && (layout != asWritten || isOPT) && orDefault(c.AddBOS, layout == llama || isOPT) {
			t.prefix, t.pair = []int{t.bos}, nil
		}
		if layout != asWritten && c.AddEOS && t.eos >= 0 {
			t.suffix = []int{t.eos}
		}
	}
	for _, id := range slices.Concat(t.prefix, t.suffix) {
		if t.Token(id) == "" {
			return fmt.Errorf("the id %d is to be added to every prompt, but is not in the vocabulary", id)
		}
	}
	if t.pair == nil {
		for tokenType, text := range []int{firstText, secondText} {
			for _, id := range slices.Concat(t.prefix, []int{text}, t.suffix) {
				t.pair = append(t.pair, slot{id, tokenType})
			}
		}
	}
	return nil
}
