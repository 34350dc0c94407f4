package hf

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/progress"
)

// PoolerConfig is the user's say in how a model pools, over that of its files. Each zero field leaves it to them.
type PoolerConfig struct {
	Kind           arch.PoolingKind `json:",omitempty"`
	UseActivation  bool             `json:",omitempty"`
	SkipActivation bool             `json:",omitempty"`
	Dimensions     int              `json:",omitempty"`
}

// poolingKeys is what a config.json says of a pooled vector, but not of how it is made.
type poolingKeys struct {
	Labels      map[string]string `json:"id2label"`
	ProblemType string            `json:"problem_type"`

	Matryoshka           bool  `json:"is_matryoshka"`
	MatryoshkaDimensions []int `json:"matryoshka_dimensions"`

	// Two generations of sentence-transformers kept a cross-encoder's activation here.
	OldActivation string `json:"sbert_ce_default_activation_function"`
	CrossEncoder  struct {
		Activation string `json:"activation_fn"`
	} `json:"sentence_transformers"`
}

// readPooling decides whether the model generates, pools or does both, and how it pools.
//
// A model whose architecture generates, but that has sentence-transformers' files, does both unless
// the options choose. Nobody has then asked it to pool, so a fault in those files only costs it that.
func (o *opener) readPooling(ctx context.Context, values map[string]json.RawMessage) error {
	config, s := &o.manifest.Config, o.source
	switch {
	case s.Runner == "generate" && config.Headless:
		return fault.OptionErrorf("runner", "%s has no head to generate text with: remove %s", o.model.name, fault.Option("runner"))
	case s.Runner == "generate":
		return nil
	case s.Convert == string(Classify) && !config.Classifies():
		return fault.OptionErrorf("convert", "%s isn't a classifier, whose architecture ends in ForSequenceClassification: remove %s", o.model.name, fault.Option("convert"))
	}
	config.Headless = config.Headless || s.Runner == "pooling" || s.Convert != ""
	asked := config.Headless || s.PoolerConfig != PoolerConfig{}

	p, err := o.readPipeline(ctx)
	if err == nil && (asked || p.kinds != nil) {
		err = o.choosePooling(ctx, p, values)
	}
	if err != nil && !asked && ctx.Err() == nil {
		o.aboutPooling = progress.Event{Stage: progress.Warning, Text: fmt.Sprintf("%s will generate text, but not embed any: %v", o.model.name, err)}
		return nil
	}
	if err == nil && asked && p.kinds == nil && s.PoolerConfig.Kind == "" && !config.Classifies() {
		o.aboutPooling = progress.Event{Stage: progress.Note, Text: fmt.Sprintf(
			"%s has no %s to say how it pools, so it takes the %s token and normalizes: see pooler_config", o.model.name, modulesFile, config.Pooling.Kind)}
	}
	return err
}

// choosePooling sets the manifest's Pooler and its config's Pooling, or neither.
func (o *opener) choosePooling(ctx context.Context, p pipeline, values map[string]json.RawMessage) (err error) {
	config, user := &o.manifest.Config, o.source.PoolerConfig
	var keys poolingKeys
	if e, mistyped := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(encode(values), &keys)); mistyped {
		return fmt.Errorf("%s: %s can't be a JSON %s", o.model.path(configFile), e.Field, e.Value)
	}

	pooling, pooler := config.Pooling, &Pooler{Task: Classify}
	if config.Classifies() && (o.source.Convert == string(Classify) || o.source.Convert == "" && p.kinds == nil) {
		pooler.Labels = keys.labels(config.PooledWidth())
		pooler.Activation, err = keys.activation(p.Activation, config.PooledWidth())
	} else {
		pooling, pooler = config.UsualPooling(), keys.embedder(p)
		if pooling.Layers = p.dense; p.kinds != nil && user.Kind == "" {
			pooling.Kind, err = p.kind()
		}
	}
	if pooling.Kind = cmp.Or(user.Kind, pooling.Kind); err == nil && pooling.Kind == arch.FirstToken && !config.TwoWay() {
		err = errors.New("CLS pooling would see only the first token in this model, whose attention is causal: use LAST or MEAN")
	}
	if err = cmp.Or(err, pooler.takePrompts(p, pooling.Kind)); err != nil {
		return fmt.Errorf("%s: %w", o.model.name, err)
	}
	if pooling.MaxLength, err = o.readMaxLength(ctx, p); err != nil {
		return err
	}

	pooled := *config
	pooled.Pooling = pooling
	pooler.SkipActivation = user.SkipActivation || pooler.SkipActivation && !user.UseActivation
	if pooler.Dimensions = cmp.Or(user.Dimensions, pooler.Dimensions); pooler.Dimensions < 0 || pooler.Dimensions > pooled.PooledWidth() {
		return fmt.Errorf("%s has vectors of %d values, which can't be cut to %d dimensions", o.model.name, pooled.PooledWidth(), pooler.Dimensions)
	}
	if user.Dimensions > 0 && pooler.Task == Classify {
		return fault.OptionErrorf("pooler_config", "%s is a classifier, which has no dimensions to choose: remove them from %s", o.model.name, fault.Option("pooler_config"))
	}
	config.Pooling, o.manifest.Pooler = pooling, pooler
	return nil
}

// embedder describes an embedding. As in vLLM, it is normalized unless it has a pipeline that doesn't say so.
func (k *poolingKeys) embedder(p pipeline) *Pooler {
	return &Pooler{
		Task: Embed, Activation: Normalize, SkipActivation: p.kinds != nil && !p.normalizes, Dimensions: p.Dimensions,
		Matryoshka: k.Matryoshka || len(k.MatryoshkaDimensions) > 0 || p.Dimensions > 0, MatryoshkaDimensions: k.MatryoshkaDimensions,
	}
}

func (k *poolingKeys) labels(count int) []string {
	labels := make([]string, count)
	for i := range labels {
		labels[i] = cmp.Or(k.Labels[strconv.Itoa(i)], fmt.Sprint("LABEL_", i))
	}
	return labels
}

// activation gives a classifier's: the one that its files name, or else the one that its loss implies.
func (k *poolingKeys) activation(named string, labels int) (PoolerActivation, error) {
	named = cmp.Or(named, k.CrossEncoder.Activation, k.OldActivation)
	switch class := className(named); {
	case class == "Identity", named == "" && k.ProblemType == "regression":
		return NoActivation, nil
	case class == "Sigmoid", named == "" && (labels == 1 || k.ProblemType == "multi_label_classification"):
		return Sigmoid, nil
	case class == "Softmax", named == "":
		return Softmax, nil
	}
	return "", unsupported("the activation %.200s isn't supported: Identity, Sigmoid and Softmax are", named)
}

// takePrompts notes how the pipeline prepares text.
func (pooler *Pooler) takePrompts(p pipeline, kind arch.PoolingKind) error {
	prefix, known := p.Prompts[p.DefaultPrompt]
	switch {
	case p.DefaultPrompt != "" && !known:
		return fmt.Errorf("the default_prompt_name %.60q is not among the prompts of %s", p.DefaultPrompt, settingsFile)
	case p.omitPrompt && kind != arch.LastToken && prefix != "":
		return unsupported("a pooling whose include_prompt is false isn't supported with a default prompt")
	}
	pooler.LowerCase, pooler.DefaultPrompt = p.LowerCase, prefix
	return nil
}

// readMaxLength gives the longest input that the model is meant for, or 0 for all its positions.
// sentence-transformers used to keep that in a file of its own, and now keeps it in the tokenizer's.
func (o *opener) readMaxLength(ctx context.Context, p pipeline) (int, error) {
	length := float64(p.MaxLength)
	if length == 0 && (p.kinds != nil || o.manifest.Config.TwoWay()) {
		var tokenizer map[string]json.RawMessage
		if _, err := o.readOptional(ctx, "tokenizer_config.json", &tokenizer); err != nil {
			return 0, err
		}
		_ = json.Unmarshal(tokenizer["model_max_length"], &length) // Anything but a number states no limit.
	}
	if length < 1 || length >= float64(o.manifest.Config.MaxPositions) {
		return 0, nil
	}
	return int(length), nil
}
