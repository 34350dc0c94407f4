package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
)

// This file holds the requests for embeddings, classes and scores, which all pool a text into one vector.

// The routes. vLLM has the last two under several names.
const (
	EmbeddingsRoute = "/v1/embeddings"
	ClassifyRoute   = "/classify"
	ScoreRoute      = "/score"
	RerankRoute     = "/rerank"
)

// PoolingRoutes is all of those, with their other names.
var PoolingRoutes = []string{EmbeddingsRoute, ClassifyRoute, ScoreRoute, "/v1/score", RerankRoute, "/v1/rerank", "/v2/rerank"}

// The limits of a pooling request.
const (
	MaxInputs      = MaxMessages // Texts to embed or classify, or documents to score.
	MaxInputTokens = 1 << 25     // In all of them together.

	// MaxRenderedBytes bounds the JSON that a template is given for all of them, with what they share counted for each.
	MaxRenderedBytes = 256 << 20
)

// PoolingParams is what the pooling requests have in common.
type PoolingParams struct {
	Model     string `json:"model,omitempty"`
	RequestID string `json:"request_id,omitempty"`
	Priority  int    `json:"priority,omitempty"`
	CacheSalt string `json:"cache_salt,omitempty"`

	AddSpecialTokens     *bool  `json:"add_special_tokens,omitempty"`     // By default true, but false for what a template wrote.
	TruncatePromptTokens *int   `json:"truncate_prompt_tokens,omitempty"` // -1 keeps as many as fit.
	TruncationSide       string `json:"truncation_side,omitempty"`        // The end that is cut: right, or left.
	UseActivation        *bool  `json:"use_activation,omitempty"`         // False skips the normalizing, sigmoid or softmax.

	// ReturnTokenIDs gives each result its InputInfo. It is hotseat's own, for the libraries.
	ReturnTokenIDs bool `json:"return_token_ids,omitempty"`

	// These are parsed only to be refused.
	Padding   string `json:"padding,omitempty"`
	Normalize *bool  `json:"normalize,omitempty"`
}

// ClassifyRequest is the body of POST /classify. Its inputs run as one batch.
type ClassifyRequest struct {
	Input    Inputs `json:"input,omitzero"`
	Messages Inputs `json:"messages,omitzero"`
	// Conversation says how messages are rendered. Its own Messages is hidden by the field above.
	Conversation
	PoolingParams
}

// EmbeddingRequest is the body of POST /v1/embeddings.
type EmbeddingRequest struct {
	ClassifyRequest
	Dimensions     *int   `json:"dimensions,omitempty"`
	EncodingFormat string `json:"encoding_format,omitempty"` // float, or base64.
	EmbedDType     string `json:"embed_dtype,omitempty"`     // Of the values in base64.
	Endianness     string `json:"endianness,omitempty"`
}

// ScoringParams is what /score and /rerank have in common.
type ScoringParams struct {
	MaxTokensPerQuery int `json:"max_tokens_per_query,omitempty"` // 0 is no limit.
	MaxTokensPerDoc   int `json:"max_tokens_per_doc,omitempty"`

	// The rest is for a model that reads a pair through a template.
	Instruction        *string                    `json:"instruction,omitempty"`
	ChatTemplate       string                     `json:"chat_template,omitempty"`
	ChatTemplateKwargs map[string]json.RawMessage `json:"chat_template_kwargs,omitempty"`

	PoolingParams
}

// ScoreRequest is the body of POST /score. It scores each document against one query, or against its own.
type ScoreRequest struct {
	Queries   Texts `json:"queries,omitempty"`
	Documents Texts `json:"documents,omitempty"`

	// These are other names for those two.
	Text1 Texts `json:"text_1,omitempty"`
	Data1 Texts `json:"data_1,omitempty"`
	Text2 Texts `json:"text_2,omitempty"`
	Data2 Texts `json:"data_2,omitempty"`
	Items Texts `json:"items,omitempty"`

	ScoringParams
}

// RerankRequest is the body of POST /rerank.
type RerankRequest struct {
	Query           *string `json:"query"`
	Documents       Texts   `json:"documents"`
	TopN            int     `json:"top_n,omitempty"`            // 0 keeps all.
	ReturnDocuments *bool   `json:"return_documents,omitempty"` // True by default.
	ScoringParams
}

// Inputs is one or more prompts, or one or more conversations.
type Inputs struct {
	Prompts       Prompts
	Conversations [][]Message
}

// Len counts the inputs.
func (in Inputs) Len() int { return len(in.Prompts) + len(in.Conversations) }

// MarshalJSON writes a list.
func (in Inputs) MarshalJSON() ([]byte, error) {
	if in.Conversations != nil {
		return json.Marshal(in.Conversations)
	}
	return json.Marshal(in.Prompts)
}

// UnmarshalJSON tells the forms apart by what comes after the opening brackets.
func (in *Inputs) UnmarshalJSON(data []byte) error {
	inner := bytes.TrimLeft(data, "[ \t\r\n")
	switch depth := bytes.Count(data[:len(data)-len(inner)], []byte("[")); {
	case inner[0] == '{' && depth == 1:
		in.Conversations = make([][]Message, 1)
		return json.Unmarshal(data, &in.Conversations[0])
	case inner[0] == '{' && depth == 2:
		return json.Unmarshal(data, &in.Conversations)
	case in.Prompts.UnmarshalJSON(data) != nil:
		return Invalid("input", "input must be a string, a list of token ids, a list of messages, or a list of any one of those")
	}
	return nil
}

// Texts is a list of strings, or one by itself. Unlike in Strings, an empty string is a text.
type Texts []string

// UnmarshalJSON reads either form.
func (t *Texts) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*t = make(Texts, 1)
		return json.Unmarshal(data, &(*t)[0])
	}
	var texts []*string
	if err := json.Unmarshal(data, &texts); err != nil {
		return err
	}
	for _, text := range texts {
		if text == nil {
			return &json.UnmarshalTypeError{Value: "null", Type: reflect.TypeFor[string]()}
		}
		*t = append(*t, *text)
	}
	return nil
}

// Inputs gives messages or, without them, input.
func (r *ClassifyRequest) Inputs() Inputs {
	if r.Messages.Len() > 0 {
		return r.Messages
	}
	return r.Input
}

// Validate checks all that doesn't depend on the model, but for each conversation's own faults.
func (r *ClassifyRequest) Validate() error {
	var c checker
	c.that(r.Inputs().Len() > 0, "input", "input is missing or is an empty list")
	c.that(r.Input.Len() == 0 || r.Messages.Len() == 0, "input", "the request has both input and messages: leave one out")
	c.that(len(r.Messages.Prompts) == 0, "messages", "messages must be objects with a role and content: send plain text as input")
	c.pooling(&r.PoolingParams)
	return c.err
}

// Validate checks all that doesn't depend on the model.
func (r *EmbeddingRequest) Validate() error {
	c := checker{err: r.ClassifyRequest.Validate()}
	c.oneOf("encoding_format", r.EncodingFormat, "float", "base64")
	c.oneOf("embed_dtype", r.EmbedDType, "float32", "float16", "bfloat16", "fp8_e4m3")
	c.oneOf("endianness", r.Endianness, "native", "little", "big")
	return c.err
}

// Texts gives the queries and the documents, under whichever names they came.
func (r *ScoreRequest) Texts() (queries, documents Texts) {
	first := func(lists ...Texts) Texts {
		return lists[max(0, slices.IndexFunc(lists, func(t Texts) bool { return len(t) > 0 }))]
	}
	return first(r.Queries, r.Data1, r.Text1), first(r.Documents, r.Items, r.Data2, r.Text2)
}

// Validate checks all that doesn't depend on the model.
func (r *ScoreRequest) Validate() error {
	var c checker
	queries, documents := r.Texts()
	c.that(len(queries) > 0, "queries", "queries (or text_1) is missing or is an empty list")
	c.scoring(&r.ScoringParams, documents)
	c.that(len(queries) == 1 || len(queries) == len(documents), "queries",
		"there are %d queries for %d documents: give one query, or one for each document", len(queries), len(documents))
	return c.err
}

// Validate checks all that doesn't depend on the model.
func (r *RerankRequest) Validate() error {
	var c checker
	c.that(r.Query != nil, "query", "query is missing")
	c.that(r.TopN >= 0, "top_n", "top_n must be at least 1, or 0 for all, not %d", r.TopN)
	c.scoring(&r.ScoringParams, r.Documents)
	return c.err
}

func (c *checker) scoring(p *ScoringParams, documents Texts) {
	c.that(len(documents) > 0, "documents", "documents is missing or is an empty list")
	c.that(len(documents) <= MaxInputs, "documents", "documents has too many entries: the limit is %d", MaxInputs)
	c.that(p.MaxTokensPerQuery >= 0, "max_tokens_per_query", "max_tokens_per_query can't be negative")
	c.that(p.MaxTokensPerDoc >= 0, "max_tokens_per_doc", "max_tokens_per_doc can't be negative")
	c.pooling(&p.PoolingParams)
}

func (c *checker) pooling(p *PoolingParams) {
	c.truncation(p.TruncatePromptTokens, p.TruncationSide)
	c.labels(p.RequestID, p.CacheSalt)
	c.that(cmp.Or(p.Padding, "do_not_pad") == "do_not_pad", "padding", "padding is not supported, and no model that hotseat runs needs it: leave it out")
	c.that(p.Normalize == nil, "normalize", "normalize is now called use_activation")
}
