package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/tokenizer"
	"github.com/hotseat/hotseat/internal/openai"
)

// This file is the path that embeddings, classes and scores share: tokenize each input, run them
// all as one batch, and take a vector for each.

// The tasks that a model can be asked for, in vLLM's words.
const (
	taskGenerate = "generate"
	taskEmbed    = "embed"
	taskClassify = "classify"
	taskScore    = "score"
)

// tasksOf lists what a model does.
func tasksOf(m *hf.Manifest) (tasks []string) {
	if !m.Config.Headless {
		tasks = append(tasks, taskGenerate)
	}
	switch {
	case m.Pooler == nil:
		return tasks
	case m.Pooler.Task == hf.Embed:
		return append(tasks, taskEmbed, taskScore)
	case m.Config.PooledWidth() == 1:
		return append(tasks, taskClassify, taskScore)
	}
	return append(tasks, taskClassify)
}

var taskRoutes = map[string][]string{
	taskGenerate: {"/v1/completions", "/v1/chat/completions"},
	taskEmbed:    {openai.EmbeddingsRoute},
	taskClassify: {openai.ClassifyRoute},
	taskScore:    {openai.ScoreRoute, openai.RerankRoute},
}

// supports refuses a task that the model lacks, and says what it has.
func (s *server) supports(wanted string) error {
	if slices.Contains(s.tasks, wanted) {
		return nil
	}
	var routes []string
	for _, task := range s.tasks {
		routes = append(routes, taskRoutes[task]...)
	}
	refusal := fmt.Sprintf("the model %s can't %s text: it can only %s (%s)", s.name, wanted, strings.Join(s.tasks, " and "), strings.Join(routes, ", "))
	if s.pooler == nil && wanted == taskEmbed {
		return openai.Invalid("model", "%s; to embed with it all the same, load it with %s", refusal, fault.Mention{Key: "convert", Value: "embed"})
	}
	return openai.Invalid("model", "%s", refusal)
}

// poolingSpec is a valid request of any pooling route.
type poolingSpec struct {
	*openai.PoolingParams
	cut        tokenizer.Truncation
	dimensions int // How many of a vector's values are kept, or 0 for all.
	valueBytes int // What each takes in the reply.

	count    int                        // Of inputs.
	tokenize func(i int) (input, error) // It is called from several goroutines at once.
	rendered atomic.Int64               // The bytes that a template has been given.
}

// An input is a text or a pair as the model reads it and, once it has run, its vector.
type input struct {
	ids, types []int
	vector     []float32
	cached     int // Tokens that came from the prefix cache.
}

// poolingSpec checks a request against the model. invalid is what its Validate gave.
func (s *server) poolingSpec(wanted string, p *openai.PoolingParams, invalid error) (*poolingSpec, error) {
	if err := cmp.Or(s.supports(wanted), invalid); err != nil {
		return nil, err
	}
	spec := &poolingSpec{PoolingParams: p, dimensions: s.pooler.Dimensions}
	spec.cut = tokenizer.Truncation{Limit: orDefault(p.TruncatePromptTokens, 0), Left: p.TruncationSide == "left"}
	switch limit := spec.cut.Limit; {
	case limit == -1:
		spec.cut.Limit = s.limits.Context
	case limit > s.limits.Context:
		return nil, openai.Invalid("truncate_prompt_tokens",
			"truncate_prompt_tokens is %d, but the model takes at most %d tokens: use -1 for as many as fit", limit, s.limits.Context)
	}
	return spec, nil
}

// encode gives the ids of a text alone, lower-cased if the model wants that.
func (s *server) encode(text string) ([]int, error) {
	if err := s.text.needTokenizer("input"); err != nil {
		return nil, err
	}
	if s.pooler.LowerCase {
		text = strings.ToLower(text)
	}
	ids, err := s.text.tokenizer.Encode(text, false)
	if err != nil {
		return nil, openai.Invalid("input", "%v", err)
	}
	return ids, nil
}

// frame truncates a text's ids, and adds the special tokens unless a template wrote the text or the request says otherwise.
func (s *server) frame(spec *poolingSpec, ids []int, templated bool) input {
	if orDefault(spec.AddSpecialTokens, !templated) {
		return input{ids: s.text.tokenizer.Frame(ids, spec.cut)}
	}
	return input{ids: append([]int{}, spec.cut.Cut(ids)...)} // A copy lets go of what was cut.
}

// renderInput gives the input that a template makes of a conversation.
func (s *server) renderInput(spec *poolingSpec, c openai.Conversation) (input, error) {
	c.AddGenerationPrompt = cmp.Or(c.AddGenerationPrompt, new(false))
	if err := c.Validate(); err != nil {
		return input{}, err
	}
	// A query or a variable that the inputs share is rendered again for each, however little of it is kept.
	given, _ := json.Marshal(c) // It was decoded from JSON.
	if spec.rendered.Add(int64(len(given))) > openai.MaxRenderedBytes {
		return input{}, openai.Invalid("input", "the inputs give the template more than the limit of %d MiB in all: split the request, or shorten what they share",
			openai.MaxRenderedBytes>>20)
	}
	text, err := s.text.render(&c)
	if err != nil {
		return input{}, err
	}
	ids, err := s.encode(text)
	return s.frame(spec, ids, true), err
}

// pool runs a request's inputs, all or none, and has reply write the answer from their vectors.
func (s *server) pool(r *http.Request, spec *poolingSpec, reply func([]input, openai.Usage)) error {
	ctx, arrived := r.Context(), time.Now()
	adapter, err := s.adapters.of(r)
	if err != nil {
		return err
	}
	inputs, release, err := s.admitInputs(ctx, spec)
	if err != nil {
		return err
	}
	defer release()
	requests := make([]engine.Request, len(inputs))
	for i, in := range inputs {
		requests[i] = spec.request(in)
		requests[i].Adapter = adapter
	}
	sequences, err := s.engine.Submit(requests...)
	if err != nil {
		return asHTTP(err)
	}

	// The engine works through them in order, so each is finished here while later ones run.
	var usage openai.Usage
	for i, seq := range sequences {
		in := &inputs[i]
		watch := s.metrics.watch(arrived, prompt{ids: in.ids}, 1, adapter)
		var update engine.Update
		if err == nil {
			update, err = seq.Next(ctx)
		}
		if seq.Cancel(); err != nil {
			watch.fail(ctx.Err() != nil)
			continue
		}
		watch.started = update.Started
		watch.advance(0, openai.FinishStop)
		in.vector, in.cached = s.activate(spec, update.Vector), update.CachedTokens
		usage.PromptTokens += len(in.ids)
		usage.PromptTokensDetails.CachedTokens += in.cached
	}
	if usage.TotalTokens = usage.PromptTokens; err == nil {
		reply(inputs, usage)
	}
	return asHTTP(err)
}

func (spec *poolingSpec) request(in input) engine.Request {
	return engine.Request{Prompt: in.ids, TokenTypes: in.types, Pool: true, CacheSalt: spec.CacheSalt, Priority: spec.Priority}
}

// admitInputs tokenizes and checks the inputs, and waits until the budget has room for them and their vectors.
func (s *server) admitInputs(ctx context.Context, spec *poolingSpec) (inputs []input, release func(), err error) {
	defer endIntake(ctx)
	replyBytes := spec.count * cmp.Or(spec.dimensions, s.width) * spec.valueBytes
	if replyBytes > openai.MaxReplyBytes {
		return nil, nil, openai.Invalid("input", "the reply would take about %s, and the limit is %d MiB: split the request",
			bytesize.Format(int64(replyBytes)), openai.MaxReplyBytes>>20)
	}
	var tokens atomic.Int64
	inputs, err = inParallel(ctx, spec.count, func(i int) (input, error) {
		in, err := spec.tokenize(i)
		countTokens(ctx, len(in.ids), 0)
		switch {
		case err != nil:
			return in, err
		case spec.cut.Limit > 0 && len(in.ids) > spec.cut.Limit:
			return in, openai.Invalid("truncate_prompt_tokens", "truncate_prompt_tokens must leave room for the model's %d special tokens", len(in.ids))
		case tokens.Add(int64(len(in.ids))) > openai.MaxInputTokens:
			return in, openai.Invalid("input", "the inputs have more than the limit of %d tokens in all: split the request", openai.MaxInputTokens)
		}
		return in, asHTTP(s.limits.Check(new(spec.request(in))))
	})
	if err != nil {
		return nil, nil, err
	}
	release, err = s.charge(ctx, replyBytes+int(tokens.Load())*2*idBytes+spec.count*(sequenceBytes+4*s.width))
	return inputs, release, err
}

// activate cuts a vector to the request's dimensions, and then normalizes it or makes probabilities of it.
func (s *server) activate(spec *poolingSpec, vector []float32) []float32 {
	vector = vector[:cmp.Or(spec.dimensions, len(vector))]
	if orDefault(spec.UseActivation, !s.pooler.SkipActivation) {
		s.pooler.Activation.Apply(vector)
	}
	return vector
}

// info gives what the request asked to know of an input.
func (spec *poolingSpec) info(in input) openai.InputInfo {
	if !spec.ReturnTokenIDs {
		return openai.InputInfo{}
	}
	return openai.InputInfo{PromptTokenIDs: in.ids, NumCachedTokens: in.cached}
}
