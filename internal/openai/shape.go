package openai

import (
	"bytes"
	"encoding/json"
)

// A field is what checkShape knows of one of a request's fields.
type field struct {
	name       string
	maxEntries int  // In its list or object.
	ids        bool // It holds token ids, which are cheap to parse, so they don't count towards MaxValues.
}

var limitedFields = []field{
	{"prompt", MaxChoices, true}, // Only prompts count as its entries, and the ids of a lone prompt don't.
	{"tokens", MaxIDs, true},
	{"allowed_token_ids", MaxAllowed, true},
	{"stop_token_ids", MaxTokenList, true},
	{"logit_bias", MaxTokenList, false},
	{"stop", MaxStops, false},
	{"bad_words", MaxBadWords, false},
	{"messages", MaxMessages, false},
	{"input", MaxMessages, false},
	{"stop_sequences", MaxStops, false},
	{"body", MaxValues, true}, // A line of a batch file holds a request here, which is checked by itself.
}

// fieldNamed matches a quoted key as encoding/json does, whatever its case and escapes.
// A key with no limit of its own gives the zero field.
func fieldNamed(quoted []byte) field {
	const longest = 256 // No spelling of a limited field is this long.
	if len(quoted) > longest {
		return field{}
	}
	name := bytes.Trim(quoted, `"`)
	if bytes.IndexByte(name, '\\') >= 0 {
		var unescaped string
		_ = json.Unmarshal(quoted, &unescaped) // If it is broken, the parser will say so.
		name = []byte(unescaped)
	}
	for _, f := range limitedFields {
		if bytes.EqualFold(name, []byte(f.name)) {
			return f
		}
	}
	return field{}
}

// checkShape refuses a JSON object that is nested too deeply or has too many
// parts. Parsed, a part may take a hundred times its bytes, so this runs first and
// only counts brackets and commas. It leaves broken JSON for the parser to describe.
func checkShape(data []byte) error {
	var (
		depth, values int
		entries       [MaxDepth + 1]int // Of the list or object that is open at each depth.
		text          []byte            // The latest string, with its quotes.
		current       field             // The request's field that is being read.
		prompts       int
		objects       bool // The field has had one, and so holds no lists of token ids.
		parts         int  // The entries of the messages' own lists.
	)
	for i := 0; i < len(data); i++ {
		c := data[i]
		switch c {
		default:
			continue
		case ':':
			if depth == 1 {
				current, prompts, objects = fieldNamed(text), 0, false
			}
			continue
		case '}', ']':
			depth = max(depth-1, 0)
			continue
		case '"':
			text = data[i : i+StringLen(data[i:])]
			i += len(text) - 1
		case '{', '[':
			if depth++; depth > MaxDepth {
				return Invalid("", "the request is nested more than %d levels deep", MaxDepth)
			}
			entries[depth], objects = 1, objects || c == '{'
		case ',':
			entries[depth]++
		}

		inputID := current.name == "input" && c == ',' && depth == 3 && !objects
		if c != '"' && (depth == 1 || !current.ids) && !inputID {
			values++
		}
		if (current.name == "messages" || current.name == "input") && depth == 4 && c != '"' {
			parts++
		}
		listed := entries[2]
		if current.name == "prompt" {
			if c == '"' && depth == 2 || c == '[' && depth == 3 {
				prompts++
			}
			listed = prompts
		}
		switch {
		case depth > 1 && listed > current.maxEntries && current.name != "":
			return Invalid(current.name, "%s has too many entries: the limit is %d", current.name, current.maxEntries)
		case parts > MaxParts:
			return Invalid(current.name, "messages have too many content parts and tool calls: the limit is %d", MaxParts)
		case entries[depth] > MaxIDs:
			return Invalid(current.name, "%s has a list with too many entries: the limit is %d", current.name, MaxIDs)
		case values > MaxValues:
			return Invalid(current.name, "the request has too many values beside its prompts: the limit is %d", MaxValues)
		}
	}
	return nil
}

// StringLen is the length, with both quotes, of the JSON string that b starts
// with. It is len(b) if the string never ends.
func StringLen(b []byte) int {
	for i := 1; ; i++ {
		next := bytes.IndexByte(b[i:], '"')
		if next < 0 {
			return len(b)
		}
		i += next
		escaped := false
		for j := i - 1; b[j] == '\\'; j-- {
			escaped = !escaped
		}
		if !escaped {
			return i + 1
		}
	}
}
