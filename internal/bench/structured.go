package bench

import (
	"context"
	"fmt"

	"github.com/hotseat/hotseat"
)

// records is a schema of the kind that extracts data: a list of objects with strings, numbers, enums and nesting.
// Every value has a bound, so even a random model moves on through all of them. Its blanks are a title and the least length.
const records = `{
	"title": "run %d", "type": "array", "minItems": %d,
	"items": {
		"type": "object", "additionalProperties": false,
		"required": ["id", "name", "email", "role", "active", "score", "tags", "address"],
		"properties": {
			"id": {"type": "integer", "minimum": 1, "maximum": 999999},
			"name": {"type": "string", "maxLength": 40},
			"email": {"type": "string", "pattern": "^[a-z]{3,12}@[a-z]{3,8}\\.(com|org)$"},
			"role": {"enum": ["admin", "editor", "viewer"]},
			"active": {"type": "boolean"},
			"score": {"anyOf": [{"type": "integer", "minimum": 0, "maximum": 100}, {"type": "null"}]},
			"tags": {"type": "array", "maxItems": 3, "items": {"type": "string", "maxLength": 12}},
			"address": {
				"type": "object", "additionalProperties": false, "required": ["street", "city"],
				"properties": {"street": {"type": "string", "maxLength": 60}, "city": {"type": "string", "maxLength": 24}}
			}
		}
	}
}`

// Structured gives the median tokens a second of a load without and with a JSON Schema, from runs that alternate.
// The schema can't be completed within the load's length, so both generate as many tokens. Each run has a schema
// of its own, and so computes its masks anew. A first pair of runs, which makes the graphs and the vocabulary, isn't counted.
func Structured(ctx context.Context, llm *hotseat.LLM, vocab int, l Load, runs int) (free, constrained float64, err error) {
	measure := Offline
	if l.Requests == 1 {
		measure = Decode
	}
	var rates [2][]float64
	for run := range runs + 1 {
		for kind, schema := range []string{"", fmt.Sprintf(records, run, l.Out+l.Requests)} {
			params := Greedy()
			params.StructuredOutputs.JSON = schema
			rate, err := measure(ctx, llm, vocab, l, params)
			if err != nil {
				return 0, 0, err
			}
			rates[kind] = append(rates[kind], rate)
		}
	}
	return median(rates[0][1:]), median(rates[1][1:]), nil
}
