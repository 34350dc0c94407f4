package hf_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/progress"
)

// A pooledCase is a model, changes to its files, and the options that it is opened with.
type pooledCase struct {
	model  hftest.Model
	mode   string // Of its pipeline, if it has one.
	config object
	files  map[string]string
	source hf.Source
}

// describe gives the model's ending in a few words, with all that was said of it.
func (c pooledCase) describe(t *testing.T) (string, error) {
	c.model.Layers, c.model.Heads = 1, 1
	dir := hftest.Write(t, c.model)
	if c.mode != "" {
		hftest.WritePipeline(t, dir, c.mode)
	}
	editConfig(t, dir, c.config)
	for name, content := range c.files {
		write(t, dir, name, content)
	}
	said := ""
	report := func(e progress.Event) { said += "; " + strings.ReplaceAll(e.Text, dir, "M") }
	c.source.Model = dir
	if _, err := hf.Describe(t.Context(), c.source, report); err != nil {
		return "", err
	}
	m, err := hf.Open(t.Context(), c.source, report)
	if err != nil {
		return "", err
	}
	var words []string
	if !m.Config.Headless {
		words = append(words, "generate")
	}
	if p, pooling := m.Pooler, m.Config.Pooling; p != nil {
		words = append(words, string(p.Task), string(pooling.Kind), string(p.Activation), strings.Join(p.Labels, "|"), p.DefaultPrompt)
		for word, applies := range map[string]bool{
			"skipped": p.SkipActivation, "lower": p.LowerCase, fmt.Sprint("length=", pooling.MaxLength): pooling.MaxLength > 0,
			fmt.Sprint("dimensions=", p.Dimensions, p.MatryoshkaDimensions): p.Matryoshka || p.Dimensions > 0,
		} {
			if applies {
				words = append(words, "+"+word)
			}
		}
		slices.Sort(words[slices.Index(words, string(p.Task))+5:])
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ") + said, nil
}

const (
	poolingConfig = "1_Pooling/config.json"
	twoModules    = `[{"path": "", "type": "sentence_transformers.models.Transformer"}, {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}`
)

func withModule(class, path string) map[string]string {
	return map[string]string{"modules.json": fmt.Sprintf(`%s, {"path": %q, "type": %q}]`, twoModules, path, class)}
}

func TestWhatAModelEndsIn(t *testing.T) {
	encoder, scorer, pair := hftest.Encoder(), hftest.CrossEncoder(), hftest.CrossEncoder("no", "yes")
	headless := hftest.Model{Edit: func(tensors []hftest.Tensor) []hftest.Tensor { return tensors[:len(tensors)-1] }}
	const unstated = "; M has no modules.json to say how it pools, so it takes the %s token and normalizes: see pooler_config"
	for _, test := range []struct {
		pooledCase
		want string
	}{
		{pooledCase{}, "generate"},
		{pooledCase{mode: "lasttoken"}, "generate embed LAST normalize"},
		{pooledCase{mode: "lasttoken", model: headless}, "embed LAST normalize"},
		{pooledCase{mode: "lasttoken", source: hf.Source{Runner: "generate"}}, "generate"},
		{pooledCase{mode: "mean", source: hf.Source{Runner: "pooling"}}, "embed MEAN normalize"},
		{pooledCase{source: hf.Source{Convert: "embed"}}, "embed LAST normalize" + fmt.Sprintf(unstated, "LAST")},
		{pooledCase{config: object{"architectures": []string{"LlamaModel"}}, mode: "lasttoken"}, "embed LAST normalize"},
		{pooledCase{mode: "max"}, "generate; M will generate text, but not embed any: M: pooling by max isn't supported: one of cls, mean and lasttoken is"},
		{pooledCase{mode: "mean", files: withModule("mine.Layer", "")}, "generate; M will generate text, but not embed any: M/modules.json: module 2, mine.Layer, isn't"},

		{pooledCase{model: encoder}, "embed CLS normalize" + fmt.Sprintf(unstated, "CLS")},
		{pooledCase{model: encoder, mode: "mean", files: map[string]string{
			"modules.json": twoModules + "]", poolingConfig: `{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}`,
			"sentence_bert_config.json":         `{"max_seq_length": 100, "do_lower_case": true}`,
			"config_sentence_transformers.json": `{"prompts": {"query": "Q:"}, "default_prompt_name": "query", "truncate_dim": 8}`,
		}}, "embed CLS normalize Q: +dimensions=8 [] +length=100 +lower +skipped"},
		{pooledCase{model: encoder, mode: "mean", config: object{"matryoshka_dimensions": []int{4, 8}}, files: map[string]string{
			"tokenizer_config.json": `{"model_max_length": 64}`,
		}}, "embed MEAN normalize +dimensions=0 [4 8] +length=64"},
		{pooledCase{model: encoder, mode: "max", files: map[string]string{"tokenizer_config.json": `{"model_max_length": 1e30}`},
			source: hf.Source{PoolerConfig: hf.PoolerConfig{Kind: arch.MeanTokens, SkipActivation: true}}}, "embed MEAN normalize +skipped"},

		{pooledCase{model: scorer}, "classify CLS sigmoid LABEL_0"},
		{pooledCase{model: pair}, "classify CLS softmax no|yes"},
		{pooledCase{model: pair, config: object{"problem_type": "multi_label_classification"}}, "classify CLS sigmoid no|yes"},
		{pooledCase{model: scorer, config: object{"problem_type": "regression"}}, "classify CLS LABEL_0"},
		{pooledCase{model: scorer, config: object{"sentence_transformers": object{"activation_fn": "torch.nn.modules.linear.Identity"}}}, "classify CLS LABEL_0"},
		{pooledCase{model: scorer, mode: "mean"}, "embed MEAN normalize; ignoring 2 stored tensors"},
	} {
		got, err := test.describe(t)
		if strings.Contains(test.want, ";") { // A message may go on.
			got = got[:min(len(got), len(test.want))]
		}
		if err != nil || got != test.want {
			t.Errorf("got %q and %v, want %q", got, err, test.want)
		}
	}
}

func TestPoolingRefusals(t *testing.T) {
	const dense = "sentence_transformers.models.Dense"
	encoder := hftest.Encoder()
	edited := func(files map[string]string) pooledCase {
		return pooledCase{model: encoder, mode: "mean", files: files}
	}
	denseWith := func(config string) pooledCase {
		files := withModule(dense, "1_Pooling") // One folder serves both modules.
		files[poolingConfig] = config
		return edited(files)
	}
	for want, c := range map[string]pooledCase{
		"no head to generate":              {model: encoder, source: hf.Source{Runner: "generate"}},
		"isn't a classifier":               {source: hf.Source{Convert: "classify"}},
		"only the first token":             {mode: "cls", source: hf.Source{Runner: "pooling"}},
		"can't be cut to 17 dimensions":    {model: encoder, source: hf.Source{PoolerConfig: hf.PoolerConfig{Dimensions: 17}}},
		"no dimensions to choose":          {model: hftest.CrossEncoder(), source: hf.Source{PoolerConfig: hf.PoolerConfig{Dimensions: 1}}},
		"BertForTokenClassification isn't": {model: encoder, config: object{"architectures": []string{"BertForTokenClassification"}}},
		`is "relative_key"`:                {model: encoder, config: object{"position_embedding_type": "relative_key"}},
		"is_decoder is true":               {model: encoder, config: object{"is_decoder": true}},
		"must be above 128":                {model: encoder, config: object{"model_type": "roberta", "pad_token_id": 127}},
		"is_matryoshka can't be a JSON":    {model: encoder, config: object{"is_matryoshka": "yes"}},
		"activation torch.nn.ReLU isn't":   {model: hftest.CrossEncoder(), config: object{"sbert_ce_default_activation_function": "torch.nn.ReLU"}},
		"no tensor score.weight":           {config: object{"architectures": []string{"LlamaForSequenceClassification"}}},
		"classifier_from_token is set":     {config: object{"architectures": []string{"LlamaForSequenceClassification"}, "classifier_from_token": []string{"no"}}},

		"pooling by cls and mean isn't":   edited(map[string]string{poolingConfig: `{"pooling_mode": ["cls", "mean"]}`}),
		"pooling_mode is 3":               edited(map[string]string{poolingConfig: `{"pooling_mode": 3}`}),
		"has 17 modules: the limit is 16": edited(map[string]string{"modules.json": "[{}" + strings.Repeat(", {}", 16) + "]"}),
		"outside the model's folder":      edited(withModule(dense, "../other")),
		"has no 2_Dense/config.json":      edited(withModule(dense, "2_Dense")),
		"out_features is 0":               denseWith(`{}`),
		"with no residual":                denseWith(`{"out_features": 4, "use_residual": true}`),
		"no 1_Pooling/model.safetensors":  denseWith(`{"out_features": 4}`),
		`"query" is not among`:            edited(map[string]string{"config_sentence_transformers.json": `{"default_prompt_name": "query"}`}),
		"include_prompt is false": edited(map[string]string{
			poolingConfig: `{"include_prompt": false}`, "config_sentence_transformers.json": `{"default_prompt_name": "q", "prompts": {"q": "Q:"}}`,
		}),
	} {
		_, err := c.describe(t)
		hftest.Refused(t, err, want)
	}
}

func TestAPipelineIsFetchedAndWatched(t *testing.T) {
	references := hftest.PooledReferences(t)
	dir := references[slices.IndexFunc(references, func(r hftest.PooledReference) bool { return r.Name == "bert-dense" })].Dir
	hub := hftest.NewHub(t, dir)
	source := hf.Source{Model: hftest.HubModel, Env: hub.Env(t)}
	described, err := hf.Describe(t.Context(), source, nil)
	must(t, err)
	if names := downloaded(hub); slices.Contains(names, "model.safetensors") {
		t.Errorf("a plan downloaded %v", names)
	}
	open(t, source)
	source.Env = source.Env.With("HF_HUB_OFFLINE=1")
	cached := open(t, source)
	local, said := listen(t, dir)
	same(t, []any{cached.Config, cached.Pooler, len(cached.Files), said}, []any{described.Config, local.Pooler, 3, ""})
	same(t, values(t, cached), values(t, local))

	must(t, os.Remove(filepath.Join(dir, poolingConfig)))
	hftest.Refused(t, local.Verify(), "1_Pooling/config.json has disappeared")
}

func TestAnEncodersOtherHeadsNeedNoWarning(t *testing.T) {
	for _, r := range hftest.PooledReferences(t) {
		if _, said := listen(t, r.Dir); said != "" {
			t.Errorf("%s: %s", r.Name, said)
		}
	}
}
