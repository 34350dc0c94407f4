package tokenizer

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hotseat/hotseat/internal/hf/jsonscan"
)

// parseTokenizerJSON reads tokenizer.json. The vocabulary and merges are
// nearly all of it, and lie on the path to a model's first token, so they are
// read in place, several times faster than encoding/json does. That package
// gets the small remainder.
func parseTokenizerJSON(data string) (*description, error) {
	var d description
	c := &cursor{jsonscan.Cursor{Data: data}}
	c.objectInto(&d, func(key string) bool {
		if key != "model" {
			return false
		}
		c.objectInto(&d.model, func(key string) bool {
			switch {
			case key == "vocab" && c.Peek() == '{':
				d.model.vocab = c.vocab()
			case key == "vocab" && c.Peek() == '[':
				d.model.vocab, d.model.scores = c.scoredVocab()
			case key == "merges" && c.Peek() == '[':
				d.model.merges = c.merges()
			default:
				return false
			}
			return true
		})
		return true
	})
	return &d, c.Finish()
}

// parseVocabJSON reads vocab.json into tokens by id.
func parseVocabJSON(data string) ([]string, error) {
	c := &cursor{jsonscan.Cursor{Data: data}}
	vocab := c.vocab()
	return vocab, c.Finish()
}

// A cursor reads the parts of a tokenizer's files.
type cursor struct{ jsonscan.Cursor }

// objectInto decodes an object into v, but for the values that take reads itself.
func (c *cursor) objectInto(v any, take func(key string) bool) {
	c.Each('{', '}', func() {
		c.Peek()
		start := c.At
		key := c.Key()
		if take(key) {
			return
		}
		if c.Skip(); c.Err != nil {
			return
		}
		member := c.Data[start:c.At]
		if len(member) > maxSection && key != "added_tokens" {
			c.At = start
			c.Fail("%.40s has %d bytes, more than the limit of %d", key, len(member), maxSection)
		} else if err := json.Unmarshal([]byte("{"+member+"}"), v); err != nil {
			c.At = start
			c.Fail("%.40s: %v", key, err)
		}
	})
}

// room estimates a collection's size by a mark that each item has, which spares growing it.
func (c *cursor) room(mark string, limit int) int {
	return min(strings.Count(c.Data[c.At:], mark)+1, limit)
}

func (c *cursor) vocab() []string {
	tokens := make([]string, 0, c.room(":", maxTokens))
	c.Each('{', '}', func() {
		token, digits := c.Key(), c.Scalar()
		id, err := strconv.Atoi(digits)
		if err != nil || id < 0 || id >= maxTokens {
			c.Fail("the token %.40q has the id %.20s: ids are whole numbers below %d", token, digits, maxTokens)
			return
		}
		if !utf8.ValidString(token) {
			c.Fail("the token %.40q is not UTF-8", token)
		}
		if tokens = extend(tokens, id); tokens[id] != "" {
			c.Fail("the tokens %.40q and %.40q both have the id %d", tokens[id], token, id)
		}
		tokens[id] = token
	})
	return tokens
}

// scoredVocab reads a Unigram model's vocabulary: [["a", -1.5], ...].
func (c *cursor) scoredVocab() (tokens []string, scores []float64) {
	room := c.room("[", maxTokens)
	tokens, scores = make([]string, 0, room), make([]float64, 0, room)
	c.Each('[', ']', func() {
		c.Expect('[')
		token := c.Text()
		c.Expect(',')
		digits := c.Scalar()
		c.Expect(']')
		score, err := strconv.ParseFloat(digits, 64)
		if err != nil || token == "" || !utf8.ValidString(token) {
			c.Fail("the token %.40q with the score %.20s is not UTF-8 text with a number", token, digits)
		}
		if tokens, scores = append(tokens, token), append(scores, score); len(tokens) > maxTokens {
			c.Fail("%v", errTooManyTokens)
		}
	})
	return tokens, scores
}

// merges reads both forms: "a b" and ["a", "b"].
func (c *cursor) merges() [][2]string {
	merges := make([][2]string, 0, c.room(",", maxMerges))
	c.Each('[', ']', func() {
		var parts [2]string
		if c.Accept('[') {
			parts[0] = c.Text()
			c.Expect(',')
			parts[1] = c.Text()
			c.Expect(']')
		} else {
			parts[0], parts[1], _ = strings.Cut(c.Text(), " ")
		}
		if merges = append(merges, parts); len(merges) > maxMerges {
			c.Fail("%v", errTooManyMerges)
		}
	})
	return merges
}

// extend makes tokens long enough to have id.
func extend(tokens []string, id int) []string {
	for len(tokens) <= id {
		tokens = append(tokens, "")
	}
	return tokens
}
