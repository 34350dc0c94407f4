package api

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/tokenizer"
	"github.com/hotseat/hotseat/internal/openai"
)

func (s *server) score(w http.ResponseWriter, r *http.Request, request *openai.ScoreRequest) error {
	spec, err := s.poolingSpec(taskScore, &request.PoolingParams, request.Validate())
	if err != nil {
		return err
	}
	p := pairs{server: s, spec: spec, params: &request.ScoringParams}
	p.queries, p.documents = request.Texts()
	return p.score(r, func(scores []openai.PairScore, usage openai.Usage) {
		openai.WriteJSON(w, http.StatusOK, openai.Pooled[openai.PairScore]{Head: s.head(r, spec.RequestID, "score-", "list"), Data: scores, Usage: usage})
	})
}

func (s *server) rerank(w http.ResponseWriter, r *http.Request, request *openai.RerankRequest) error {
	spec, err := s.poolingSpec(taskScore, &request.PoolingParams, request.Validate())
	if err != nil {
		return err
	}
	p := pairs{server: s, spec: spec, params: &request.ScoringParams, queries: []string{*request.Query}, documents: request.Documents}
	return p.score(r, func(scores []openai.PairScore, usage openai.Usage) {
		slices.SortStableFunc(scores, func(a, b openai.PairScore) int { return cmp.Compare(b.Score, a.Score) })
		reply := openai.Reranked{ID: s.head(r, spec.RequestID, "score-", "").ID, Model: s.modelName(r), Usage: usage}
		for _, score := range scores[:min(cmp.Or(request.TopN, len(scores)), len(scores))] {
			result := openai.RerankResult{Index: score.Index, RelevanceScore: score.Score}
			if orDefault(request.ReturnDocuments, true) {
				result.Document = &openai.RerankDocument{Text: p.documents[score.Index]}
			}
			reply.Results = append(reply.Results, result)
		}
		openai.WriteJSON(w, http.StatusOK, reply)
	})
}

// pairs is the documents of a request, with one query for all of them or one for each.
type pairs struct {
	server             *server
	spec               *poolingSpec
	params             *openai.ScoringParams
	queries, documents []string
}

// score has reply write the answer from each document's score.
func (p *pairs) score(r *http.Request, reply func([]openai.PairScore, openai.Usage)) error {
	embeds := p.server.pooler.Task == hf.Embed
	if embeds {
		// The documents come first, so that a refusal's index is the document's.
		p.spec.count, p.spec.tokenize = len(p.documents)+len(p.queries), p.tokenizeApart
	} else {
		p.spec.count, p.spec.tokenize = len(p.documents), p.joiner()
	}
	return p.server.pool(r, p.spec, func(inputs []input, usage openai.Usage) {
		scores := make([]openai.PairScore, len(p.documents))
		for i, in := range inputs[:len(scores)] {
			score := in.vector[0]
			if embeds {
				score = cosine(inputs[len(scores)+i%len(p.queries)].vector, in.vector)
			}
			scores[i] = openai.PairScore{Index: i, Object: "score", Score: score, InputInfo: p.spec.info(in)}
		}
		reply(scores, usage)
	})
}

// tokenizeApart gives an embedding model's inputs: each document, and then each query.
func (p *pairs) tokenizeApart(i int) (input, error) {
	texts, limit := p.documents, p.params.MaxTokensPerDoc
	if i >= len(texts) {
		texts, limit, i = p.queries, p.params.MaxTokensPerQuery, i-len(texts)
	}
	ids, err := p.encode(p.server.pooler.DefaultPrompt+texts[i], limit)
	return p.server.frame(p.spec, ids, false), err
}

func (p *pairs) encode(text string, limit int) ([]int, error) {
	ids, err := p.server.encode(text)
	return tokenizer.Truncation{Limit: limit}.Cut(ids), err
}

// joiner gives the function that makes a cross-encoder's input of a document and its query.
func (p *pairs) joiner() func(i int) (input, error) {
	s := p.server
	query := func(i int) ([]int, error) {
		return p.encode(s.pooler.DefaultPrompt+p.queries[i], p.params.MaxTokensPerQuery)
	}
	shared := sync.OnceValues(func() ([]int, error) { return query(0) })
	// The model's own chat template doesn't count: a reranker often keeps that of the model that it was trained from.
	templated := p.params.ChatTemplate != "" || s.text.options.ChatTemplate != ""
	return func(i int) (in input, err error) {
		first, err := shared()
		if i > 0 && len(p.queries) > 1 {
			first, err = query(i)
		}
		if err != nil {
			return in, err
		}
		second, err := p.encode(p.documents[i], p.params.MaxTokensPerDoc)
		switch {
		case err != nil:
		case templated:
			return s.renderInput(p.spec, p.conversation(i, first, second))
		case orDefault(p.spec.AddSpecialTokens, true):
			in.ids, in.types = s.text.tokenizer.FramePair(first, second, p.spec.cut)
		default:
			in = s.frame(p.spec, slices.Concat(p.spec.cut.Cut(first), second), false) // A long query mustn't be copied for each document.
		}
		return in, err
	}
}

// conversation gives pair i as a score template reads it, from the ids that are left of each text.
func (p *pairs) conversation(i int, query, document []int) openai.Conversation {
	// What lies past the context can't matter, and a shared query is rendered once for each document.
	within := tokenizer.Truncation{Limit: p.server.limits.Context + 1, Left: p.spec.cut.Left}
	message := func(role, text string, ids []int, limit int) openai.Message {
		if limit > 0 && len(ids) == limit || len(ids) > within.Limit {
			text = p.server.text.tokenizer.Decode(within.Cut(ids), false)
		}
		return openai.Message{Role: role, Content: text}
	}
	c := openai.Conversation{ChatTemplate: p.params.ChatTemplate, ChatTemplateKwargs: map[string]json.RawMessage{}, Messages: []openai.Message{
		message("query", p.queries[i%len(p.queries)], query, p.params.MaxTokensPerQuery),
		message("document", p.documents[i], document, p.params.MaxTokensPerDoc),
	}}
	if p.params.Instruction != nil {
		c.ChatTemplateKwargs["instruction"], _ = json.Marshal(p.params.Instruction) // A string always encodes.
	}
	maps.Copy(c.ChatTemplateKwargs, p.params.ChatTemplateKwargs)
	return c
}

// cosine is 0 if either vector is.
func cosine(a, b []float32) float32 {
	var ab, aa, bb float64
	for i := range a {
		x, y := float64(a[i]), float64(b[i])
		ab, aa, bb = ab+x*y, aa+x*x, bb+y*y
	}
	return float32(ab / max(math.Sqrt(aa*bb), math.SmallestNonzeroFloat64))
}
