package hf

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/hub"
	"github.com/hotseat/hotseat/internal/hf/quant"
	"github.com/hotseat/hotseat/internal/hf/tokenizer"
	"github.com/hotseat/hotseat/internal/progress"
)

// Source is a model as a user names it.
type Source struct {
	Model             string // A folder or a Hub id.
	Revision          string // A Hub branch, tag or commit.
	Commit            string // The Manifest.Revision that Describe gave, if any: a branch may have moved since.
	Tokenizer         string // A folder or a Hub id, if not Model.
	TokenizerRevision string
	DownloadDir       string        // A Hub cache in place of the standard one.
	Token             string        // A Hub token in place of the environment's.
	LoadFormat        string        // auto (or empty), safetensors, pt or dummy.
	Quantization      string        // The checkpoint's own method, or fp8 to quantize a plain one as it loads, or empty.
	StallTimeout      time.Duration // How long storage or the Hub may make no progress; a minute if zero.
	Env               environ.Env

	Runner       string // generate or pooling, or empty for whatever the model can do.
	Convert      string // embed or classify, or empty for whichever the model is for.
	PoolerConfig PoolerConfig

	HFOverrides         string // A JSON object of keys to change in config.json, or empty.
	GenerationConfig    string // auto (or empty), vllm to decline the model's sampling defaults, or a folder with others.
	GenerationOverrides string // A JSON object of defaults to put over those, or empty.
	SkipTokenizer       bool   // The manifest gets no TokenizerDir.
	MTP                 bool   // The model gets the head that drafts its next tokens, if its checkpoint has one.
}

const configFile = "config.json"

// Describe gives enough of a manifest to plan with, or to refuse: Dir,
// Revision and Config. It downloads no weights. Open may correct Config's
// TiedHead, Headless, MTP and formats, and its DType where config.json states none.
//
// Its error is a fault.BadModel, unless an option contradicts the model, the Hub or the machine failed, or ctx ended.
func Describe(ctx context.Context, source Source, report progress.Func) (*Manifest, error) {
	m, err := run(ctx, source, report, (*opener).describe)
	if ctx.Err() == nil && !mayPass(err) && !errors.Is(err, fault.BadOption) {
		err = fault.BadModel.Mark(err)
	}
	return m, err
}

// Open fetches what is missing of a model and validates all of it.
func Open(ctx context.Context, source Source, report progress.Func) (*Manifest, error) {
	m, err := run(ctx, source, report, (*opener).open)
	if _, failed := errors.AsType[fetchError](err); failed {
		// Another program may have cached a different choice of files, such as the .bin weights.
		source.Env = source.Env.With("HF_HUB_OFFLINE=1")
		if cached, cacheErr := run(ctx, source, report, (*opener).open); cacheErr == nil {
			report.Report(progress.Event{Stage: progress.Warning, Text: fmt.Sprintf("using only the cached files of %s: %v", source.Model, err)})
			return cached, nil
		}
	}
	return m, err
}

// opener is one call of Describe or Open.
type opener struct {
	source   Source
	report   progress.Func
	watch    watchdog
	hub      *hub.Client // Nil until a name turns out not to be a folder.
	model    *repo
	weights  string // The file or index that the config names as the model's, if it names one.
	manifest Manifest

	quantization quant.Config
	onLoad       bool                        // The loader quantizes the weights.
	schemes      map[arch.Param]quant.Scheme // Of the quantized matrices.

	naming
	skipped      []string       // What the config says that the checkpoint has besides the language model.
	extraLayers  int            // So many layers after the model's own predict further tokens, as in GLM.
	aboutPooling progress.Event // What Describe should say of it, if anything.
	planning     bool           // Only the manifest's Config is wanted.
}

func (o *opener) say(stage progress.Stage, format string, args ...any) {
	o.report.Report(progress.Event{Stage: stage, Text: fmt.Sprintf(format, args...)})
}

func (o *opener) describe(ctx context.Context) error {
	if err := o.readConfig(ctx, func(files []string) bool {
		return slices.Contains(files, configFile) || slices.Contains(files, adapterConfigFile)
	}); err != nil {
		return err
	}
	if o.sayTextOnly(o.skipped); o.aboutPooling.Text != "" {
		o.report.Report(o.aboutPooling)
	}
	config := &o.manifest.Config
	if (config.DType == 0 || config.MTP != nil || o.quantization.Method != "" && !o.onLoad) && o.source.LoadFormat != "dummy" {
		// Only weights that are already here can say more.
		quiet := *o
		quiet.report, quiet.model, quiet.planning = nil, o.model.present(), true
		if quiet.readWeights(ctx) == nil {
			*config = quiet.manifest.Config
		}
	}
	config.DType = cmp.Or(config.DType, o.likelyDType())
	return ctx.Err()
}

// likelyDType is for a model whose config states none, and whose weights haven't been seen. gpt-oss is one.
func (o *opener) likelyDType() dtype.Type {
	if o.quantization.Method == "mxfp4" {
		return dtype.BFloat16
	}
	return dtype.Float32
}

func (o *opener) open(ctx context.Context) error {
	hasWeights := func(files []string) bool {
		index, shards := findShards(files, o.source.LoadFormat)
		return index != "" || shards != nil || o.source.LoadFormat == "dummy" && (o.source.SkipTokenizer || hasTokenizer(files))
	}
	if err := o.readConfig(ctx, hasWeights); err != nil {
		return err
	}
	// Small files come first: their faults show before a long download, and a
	// cache that has the weights has the rest.
	if err := o.readGeneration(ctx); err != nil {
		return err
	}
	if !o.source.SkipTokenizer {
		if err := o.findTokenizer(ctx); err != nil {
			return err
		}
	}
	if o.source.LoadFormat != "dummy" {
		if err := o.readWeights(ctx); err != nil {
			return err
		}
		// Whether it has been merged already can't be told.
		if o.model.has("adapter_config.json") {
			o.say(progress.Warning, "ignoring the PEFT adapter beside the weights of %s: if they don't include it, merge it first (merge_and_unload, then save_pretrained)", o.model.name)
		}
	}
	o.manifest.Config.DType = cmp.Or(o.manifest.Config.DType, o.likelyDType())
	o.model.keep()
	o.manifest.Fingerprint = fingerprint(o.manifest.Stamps, o.source.HFOverrides)
	return nil
}

func (o *opener) readConfig(ctx context.Context, enough func([]string) bool) (err error) {
	if _, ok := formats[o.source.LoadFormat]; !ok {
		return fmt.Errorf("unknown load format %q: use auto, safetensors, pt or dummy", o.source.LoadFormat)
	}
	if o.model, err = o.locate(ctx, hub.Ref{ID: o.source.Model, Revision: o.source.Revision, Commit: o.source.Commit}, enough); err != nil {
		return err
	}
	if o.manifest.Dir = o.model.dir; o.model.snapshot != nil {
		o.manifest.Revision = o.model.snapshot.Commit
	}
	if o.model.isAdapter() {
		return fmt.Errorf("%s %w", o.model.name, ErrIsAdapter)
	}
	if !o.model.has(configFile) {
		return fmt.Errorf("%s has no %s%s", o.model.name, configFile, o.model.hint())
	}
	if err := o.need(ctx, o.model, configFile); err != nil {
		return err
	}
	path := o.model.path(configFile)
	var values map[string]json.RawMessage
	if err := o.readJSON(path, &values); err != nil {
		return err
	}
	if o.source.HFOverrides != "" && values != nil {
		if err := applyOverrides(values, o.source.HFOverrides); err != nil {
			return fault.OptionErrorf("hf_overrides", "hf_overrides: %w", err)
		}
		path += " with hf_overrides"
	}
	if o.manifest.Config, err = arch.Parse(values); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	o.prefix, o.nested = o.manifest.Config.Prefix(), values["text_config"] != nil
	if err := o.readPooling(ctx, values); err != nil {
		return err
	}
	if o.source.MTP {
		o.manifest.Config.AddMTP(values)
	}
	values = arch.TextConfig(values)
	o.readSkipped(values)
	if err := o.readQuantization(ctx, values); err != nil {
		return err
	}
	if raw := values["transformers_weights"]; raw != nil && (json.Unmarshal(raw, &o.weights) != nil || o.weights != "" && !filepath.IsLocal(o.weights)) {
		return fmt.Errorf("%s: transformers_weights is %.60s: expected the name of a file in the model's folder", path, raw)
	}
	if o.manifest.Generation.EOS, err = configEndIDs(values, o.manifest.Config.Vocab); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return o.readUsersGeneration()
}

// need makes sure of those of the named small files that a repository has, and stamps them.
func (o *opener) need(ctx context.Context, r *repo, names ...string) error {
	if err := r.fetch(ctx, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !r.has(name) })); err != nil {
		return err
	}
	for _, name := range names {
		// A file that appears in a folder changes the model. A commit can't gain one.
		if r.has(name) || r.snapshot == nil {
			done := o.watch.reading(r.path(name))
			o.manifest.Stamps = append(o.manifest.Stamps, stampOf(r.path(name)))
			done()
		}
	}
	return nil
}

func (o *opener) readJSON(path string, v any) error {
	defer o.watch.reading(path)()
	return folder.ReadJSON(path, v)
}

func hasTokenizer(files []string) bool {
	return slices.ContainsFunc([]string{"tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt"}, func(name string) bool { return slices.Contains(files, name) })
}

func (o *opener) findTokenizer(ctx context.Context) (err error) {
	r := o.model
	name, revision := cmp.Or(o.source.Tokenizer, o.source.Model), o.source.TokenizerRevision
	if name != o.source.Model || revision != "" && revision != o.source.Revision {
		if r, err = o.locate(ctx, hub.Ref{ID: name, Revision: revision}, hasTokenizer); err != nil {
			return err
		}
	}
	names := []string{"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"}
	if !r.has("chat_template.jinja") { // A processor's files may have the only template.
		names = append(names, "chat_template.json", "processor_config.json")
	}
	if !r.has("tokenizer.json") {
		names = append(names, "tokenizer.model", "vocab.json", "merges.txt", "vocab.txt")
	}
	if r != o.model {
		names = append(names, configFile) // It may be all that names the tokenizer's class.
	}
	for _, name := range r.files {
		if filepath.Dir(name) == "additional_chat_templates" {
			names = append(names, name)
		}
	}
	if err := o.need(ctx, r, names...); err != nil {
		return err
	}
	defer o.watch.reading(r.dir)()
	if err := tokenizer.Check(r.dir); err != nil {
		return err
	}
	if o.manifest.TokenizerDir = r.dir; r != o.model {
		r.keep()
	}
	return nil
}
