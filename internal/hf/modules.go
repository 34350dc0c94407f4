package hf

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/hf/folder"
)

// This file reads what sentence-transformers saves beside a model: a list of modules, each with a folder, and two files of settings.
const (
	modulesFile     = "modules.json"
	transformerFile = "sentence_bert_config.json"
	settingsFile    = "config_sentence_transformers.json"

	maxModules    = 16
	maxDenseWidth = 1 << 16
)

// pipeline is those files' account of how text becomes a vector.
type pipeline struct {
	kinds      []string // Of the Pooling module, as sentence-transformers spells them. Nil if there is none.
	omitPrompt bool     // The pooling leaves out a prompt's tokens.
	dense      []arch.PooledLayer
	normalizes bool

	MaxLength int  `json:"max_seq_length"`
	LowerCase bool `json:"do_lower_case"`

	Prompts       map[string]string `json:"prompts"`
	DefaultPrompt string            `json:"default_prompt_name"`
	Activation    string            `json:"activation_fn"`
	Dimensions    int               `json:"truncate_dim"`
}

// readOptional reads a small file of the model's, which may be in a subfolder. It leaves v alone if there is no such file.
func (o *opener) readOptional(ctx context.Context, name string, v any) (found bool, err error) {
	if err := o.need(ctx, o.model, name); err != nil || !o.hasNested(name) {
		return false, err
	}
	return true, o.readJSON(o.model.path(name), v)
}

// hasNested is repo.has for a file that may be in a subfolder, which only the Hub lists.
func (o *opener) hasNested(name string) bool {
	defer o.watch.reading(o.model.path(name))()
	return o.model.has(name) || o.model.snapshot == nil && folder.Exists(o.model.path(name))
}

// readPipeline gives the zero pipeline for a model that has none of the files.
func (o *opener) readPipeline(ctx context.Context) (p pipeline, err error) {
	var modules []struct{ Type, Path string }
	if found, err := o.readOptional(ctx, modulesFile, &modules); err != nil || !found {
		return p, err
	}
	if len(modules) > maxModules {
		return p, fmt.Errorf("%s has %d modules: the limit is %d", o.model.path(modulesFile), len(modules), maxModules)
	}
	for i, m := range modules {
		class := ""
		if strings.HasPrefix(m.Type, "sentence_transformers.") {
			class = path.Ext(m.Type)[1:]
		}
		pooled := p.kinds != nil
		switch {
		case m.Path != "" && !filepath.IsLocal(m.Path):
			err = fmt.Errorf("%s: the path %.200q is outside the model's folder", o.model.path(modulesFile), m.Path)
		case class == "Transformer" && i == 0 && path.Clean(m.Path) == ".", class == "Dropout":
		case class == "Pooling" && i > 0 && !pooled:
			err = o.readPoolingModule(ctx, m.Path, &p)
		case class == "Dense" && pooled && !p.normalizes:
			err = o.readDenseModule(ctx, m.Path, &p)
		case class == "Normalize" && pooled:
			p.normalizes = true
		default:
			err = unsupported("%s: module %d, %.200s, isn't supported there: a Transformer in the model's own folder, a Pooling, any Dense and a Normalize are, in that order",
				o.model.path(modulesFile), i, m.Type)
		}
		if err != nil {
			return p, err
		}
	}
	for _, name := range []string{transformerFile, settingsFile} {
		if _, err := o.readOptional(ctx, name, &p); err != nil {
			return p, err
		}
	}
	return p, nil
}

// readModule reads the config of a module, and gives its path.
func (o *opener) readModule(ctx context.Context, dir string, v any) (where string, err error) {
	name := path.Join(dir, configFile)
	found, err := o.readOptional(ctx, name, v)
	if err == nil && !found {
		err = fmt.Errorf("%s has no %s, which its %s calls for", o.model.name, name, modulesFile)
	}
	return o.model.path(name), err
}

// poolingSwitches gives the kind that each key of the older format turns on.
var poolingSwitches = map[string]string{
	"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean", "pooling_mode_lasttoken": "lasttoken",
	"pooling_mode_max_tokens": "max", "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens", "pooling_mode_weightedmean_tokens": "weightedmean",
}

func (o *opener) readPoolingModule(ctx context.Context, dir string, p *pipeline) error {
	var config map[string]json.RawMessage
	where, err := o.readModule(ctx, dir, &config)
	if err != nil {
		return err
	}
	p.omitPrompt = string(config["include_prompt"]) == "false"
	if raw := config["pooling_mode"]; raw != nil && json.Unmarshal(raw, &p.kinds) != nil {
		if p.kinds = make([]string, 1); json.Unmarshal(raw, &p.kinds[0]) != nil {
			return fmt.Errorf("%s: pooling_mode is %.60s: expected a name or a list of names", where, raw)
		}
	} else if p.kinds == nil {
		for key, kind := range poolingSwitches {
			if string(config[key]) == "true" {
				p.kinds = append(p.kinds, kind)
			}
		}
		slices.Sort(p.kinds)
	}
	if len(p.kinds) == 0 {
		p.kinds = []string{"mean"}
	}
	return nil
}

// kind gives the pipeline's kind of pooling, or says that it isn't supported.
func (p *pipeline) kind() (arch.PoolingKind, error) {
	kind := map[string]arch.PoolingKind{"cls": arch.FirstToken, "mean": arch.MeanTokens, "lasttoken": arch.LastToken}[p.kinds[0]]
	if kind == "" || len(p.kinds) > 1 {
		return "", unsupported("pooling by %.200s isn't supported: one of cls, mean and lasttoken is", strings.Join(p.kinds, " and "))
	}
	return kind, nil
}

func (o *opener) readDenseModule(ctx context.Context, dir string, p *pipeline) error {
	const vector = "sentence_embedding"
	config := struct {
		Width      int    `json:"out_features"`
		Bias       bool   `json:"bias"`
		Activation string `json:"activation_function"`
		Residual   bool   `json:"use_residual"`
		Input      string `json:"module_input_name"`
		Output     string `json:"module_output_name"`
	}{Bias: true, Activation: "Tanh", Input: vector}
	where, err := o.readModule(ctx, dir, &config)
	activation := className(config.Activation)
	switch {
	case err != nil:
		return err
	case config.Width < 1 || config.Width > maxDenseWidth:
		return fmt.Errorf("%s: out_features is %d: it must be from 1 to %d", where, config.Width, maxDenseWidth)
	case activation != "Tanh" && activation != "Identity":
		return unsupported("%s: activation_function is %.200s, which isn't supported: Tanh and Identity are", where, config.Activation)
	case config.Residual || config.Input != vector || cmp.Or(config.Output, vector) != vector:
		return unsupported("%s: only a Dense that replaces the %s, with no residual, is supported", where, vector)
	}
	p.dense = append(p.dense, arch.PooledLayer{
		Role: arch.PooledDense, Width: config.Width, Tanh: activation == "Tanh", Linear: arch.Linear{Bias: config.Bias}, Module: path.Clean(dir),
	})
	// A cache that is offline may have only what a plan has fetched.
	if o.model.snapshot == nil && o.source.LoadFormat != "dummy" {
		_, err = o.moduleWeights(dir)
	}
	return err
}

// moduleWeights gives the name of a module's weights file.
func (o *opener) moduleWeights(dir string) (string, error) {
	names := []string{path.Join(dir, "model.safetensors"), path.Join(dir, "pytorch_model.bin")}
	if i := slices.IndexFunc(names, o.hasNested); i >= 0 {
		return names[i], nil
	}
	return "", fmt.Errorf("%s has no %s, which its %s calls for", o.model.name, names[0], modulesFile)
}

func unsupported(format string, args ...any) error {
	return arch.Unsupported(fmt.Sprintf(format, args...))
}

// className gives the last word of a Python class's full name.
func className(name string) string { return name[strings.LastIndex(name, ".")+1:] }

// addModules files the tensors of the Dense modules, each of which has a weights file of its own, under their folders' names.
func (b *binder) addModules(ctx context.Context) error {
	if b.manifest.Config.Pooling == nil {
		return nil
	}
	for _, layer := range b.manifest.Config.Pooling.Layers {
		if layer.Module == "" {
			continue
		}
		name, err := b.moduleWeights(layer.Module)
		if err != nil {
			return err
		}
		if err := b.model.fetch(ctx, []string{name}); err != nil {
			return err
		}
		headers, err := b.readHeaders(ctx, []string{name})
		if err != nil {
			return err
		}
		for _, tensor := range headers[0] {
			tensor.Name = layer.Module + "." + tensor.Name
			if err := b.add(&stored{Tensor: &tensor, file: len(b.manifest.Files) - 1}); err != nil {
				return err
			}
		}
	}
	return nil
}
