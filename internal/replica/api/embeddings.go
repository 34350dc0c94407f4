package api

import (
	"net/http"
	"slices"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/openai"
)

func (s *server) embed(w http.ResponseWriter, r *http.Request, request *openai.EmbeddingRequest) error {
	spec, err := s.poolingSpec(taskEmbed, &request.PoolingParams, request.Validate())
	if err != nil {
		return err
	}
	if request.Dimensions != nil {
		if err := s.checkDimensions(*request.Dimensions); err != nil {
			return err
		}
		spec.dimensions = *request.Dimensions
	}
	spec.valueBytes = request.ValueBytes()
	return poolEach(s, w, r, spec, &request.ClassifyRequest, "embd-", func(i int, in input) openai.Embedding[any] {
		return openai.Embedding[any]{Index: i, Object: "embedding", Embedding: request.Encode(in.vector), InputInfo: spec.info(in)}
	})
}

// checkDimensions allows a shorter vector only from a model that was trained to give one.
func (s *server) checkDimensions(n int) error {
	switch allowed := s.pooler.MatryoshkaDimensions; {
	case n == s.width:
	case n < 1 || n > s.width:
		return openai.Invalid("dimensions", "dimensions must be from 1 to %d, not %d", s.width, n)
	case !s.pooler.Matryoshka:
		return openai.Invalid("dimensions", "the model doesn't say that it has Matryoshka embeddings, so dimensions can only be %d; "+
			`if it has them, set "is_matryoshka": true in %s`, s.width, fault.Option("hf_overrides"))
	case allowed != nil && !slices.Contains(allowed, n):
		return openai.Invalid("dimensions", "dimensions must be one of the model's %v, not %d", allowed, n)
	}
	return nil
}

func (s *server) classify(w http.ResponseWriter, r *http.Request, request *openai.ClassifyRequest) error {
	spec, err := s.poolingSpec(taskClassify, &request.PoolingParams, request.Validate())
	if err != nil {
		return err
	}
	spec.valueBytes = openai.FloatBytes
	return poolEach(s, w, r, spec, request, "classify-", func(i int, in input) openai.Classification {
		label := s.pooler.Labels[slices.Index(in.vector, slices.Max(in.vector))]
		return openai.Classification{Index: i, Label: label, Probs: in.vector, NumClasses: len(in.vector), InputInfo: spec.info(in)}
	})
}

// poolEach answers a request with one result for each of its inputs.
func poolEach[Result any](
	s *server, w http.ResponseWriter, r *http.Request, spec *poolingSpec, request *openai.ClassifyRequest,
	idPrefix string, result func(i int, in input) Result,
) error {
	given := request.Inputs()
	spec.count, spec.tokenize = given.Len(), func(i int) (input, error) {
		if given.Conversations != nil {
			c := request.Conversation
			c.Messages = given.Conversations[i]
			return s.renderInput(spec, c)
		}
		if ids := given.Prompts[i].IDs; ids != nil {
			return input{ids: spec.cut.Cut(ids)}, nil
		}
		ids, err := s.encode(s.pooler.DefaultPrompt + given.Prompts[i].Text)
		return s.frame(spec, ids, false), err
	}
	return s.pool(r, spec, func(inputs []input, usage openai.Usage) {
		reply := openai.Pooled[Result]{Head: s.head(r, spec.RequestID, idPrefix, "list"), Data: make([]Result, len(inputs)), Usage: usage}
		for i, in := range inputs {
			reply.Data[i] = result(i, in)
		}
		openai.WriteJSON(w, http.StatusOK, reply)
	})
}
