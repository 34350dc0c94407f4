package hf

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/folder"
)

const generationFile = "generation_config.json"

// SamplingDefaults are the values of a generation_config.json that stand for what a request leaves out. Nil means unstated.
type SamplingDefaults struct {
	Temperature       *float64 `json:"temperature"`
	TopP              *float64 `json:"top_p"`
	TopK              *int     `json:"top_k"`
	MinP              *float64 `json:"min_p"`
	RepetitionPenalty *float64 `json:"repetition_penalty"`
	MaxNewTokens      *int     `json:"max_new_tokens"`

	// These count only where the user has chosen them, and not in a model's own file.
	PresencePenalty   *float64 `json:"presence_penalty"`
	FrequencyPenalty  *float64 `json:"frequency_penalty"`
	SkipSpecialTokens *bool    `json:"skip_special_tokens"`
}

// generationConfig is what hotseat reads of a generation_config.json.
type generationConfig struct {
	EOS json.RawMessage `json:"eos_token_id"`
	SamplingDefaults
}

// GenerationKeys lists the keys of a generation_config.json that have an effect.
func GenerationKeys() (names []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[generationConfig]()) {
		if !field.Anonymous {
			names = append(names, field.Tag.Get("json"))
		}
	}
	return names
}

// CheckGeneration checks a user's sampling defaults, given as JSON, against the limits of a request.
func CheckGeneration(text string) error {
	var c generationConfig
	if err := json.Unmarshal([]byte(cmp.Or(text, "{}")), &c); err != nil {
		if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && e.Field != "" {
			return fmt.Errorf("%s can't be a JSON %s: expected %s", filepath.Ext("." + e.Field)[1:], e.Value, e.Type)
		}
		return err
	}
	_, err := endIDs(c.EOS, 0)
	return cmp.Or(err,
		within("temperature", c.Temperature, 0, 2),
		within("top_p", c.TopP, 1e-9, 1),
		within("top_k", c.TopK, -1, math.MaxInt32),
		within("min_p", c.MinP, 0, 1),
		within("repetition_penalty", c.RepetitionPenalty, 1e-6, 1e6),
		within("max_new_tokens", c.MaxNewTokens, 1, math.MaxInt32),
		within("presence_penalty", c.PresencePenalty, -2, 2),
		within("frequency_penalty", c.FrequencyPenalty, -2, 2),
	)
}

func within[T int | float64](name string, value *T, low, high T) error {
	if value == nil || *value >= low && *value <= high {
		return nil
	}
	return fmt.Errorf("%s must be from %v to %v, not %v", name, low, high, *value)
}

// generationPath gives the file in the folder that GenerationConfig names, or "" if it names none.
func (s Source) generationPath() string {
	if s.GenerationConfig == "" || s.GenerationConfig == "auto" || s.GenerationConfig == "vllm" {
		return ""
	}
	return filepath.Join(s.Env.Abs(s.GenerationConfig), generationFile)
}

// InlineGeneration gives a source that means the same without a folder in GenerationConfig, so that
// another machine can open it. That folder's values go under those of GenerationOverrides.
func (s Source) InlineGeneration() (Source, error) {
	path := s.generationPath()
	if path == "" {
		return s, nil
	}
	values := object{}
	if err := folder.ReadJSON(path, &values); err != nil {
		return s, fault.OptionErrorf("generation_config", "generation_config must be auto, vllm or a folder with a %s: %w", generationFile, err)
	}
	merged := object{}
	maps.Copy(merged, values)
	maps.Copy(merged, asObject([]byte(s.GenerationOverrides)))
	s.GenerationConfig, s.GenerationOverrides = "vllm", string(encode(merged))
	if err := CheckGeneration(s.GenerationOverrides); err != nil {
		return s, fault.OptionErrorf("generation_config", "generation_config: %s: %w", path, err)
	}
	return s, nil
}

// readUsersGeneration reads and stamps the user's own generation_config.json, if there is one.
func (o *opener) readUsersGeneration() (err error) {
	if path := o.source.generationPath(); path != "" {
		defer o.watch.reading(path)()
		o.manifest.Watch(path)
		o.source, err = o.source.InlineGeneration()
	}
	return err
}

// readGeneration reads the authors' sampling defaults, and puts the user's over them. The end ids of each,
// if it has any, replace those before it. The authors' hold even where the user declines their defaults.
func (o *opener) readGeneration(ctx context.Context) error {
	if err := o.need(ctx, o.model, generationFile); err != nil {
		return err
	}
	g := &o.manifest.Generation
	var authors, users generationConfig
	if path := o.model.path(generationFile); o.model.has(generationFile) {
		// The defaults go first, by themselves, so that an error names a key without the Go type that is embedded.
		if err := cmp.Or(o.readJSON(path, &authors.SamplingDefaults), o.readJSON(path, &authors)); err != nil {
			return err
		}
		if err := o.takeEndIDs(authors.EOS); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if o.source.GenerationConfig != "vllm" {
		g.SamplingDefaults = authors.SamplingDefaults
		g.PresencePenalty, g.FrequencyPenalty, g.SkipSpecialTokens = nil, nil, nil
	}
	overrides := []byte(cmp.Or(o.source.GenerationOverrides, "{}"))
	if err := cmp.Or(json.Unmarshal(overrides, &users), json.Unmarshal(overrides, &g.SamplingDefaults), o.takeEndIDs(users.EOS)); err != nil {
		return fault.OptionErrorf("override_generation_config", "override_generation_config: %w", err)
	}
	g.TokenCap = users.MaxNewTokens
	return nil
}

// takeEndIDs makes these the model's end ids, unless there are none.
func (o *opener) takeEndIDs(raw json.RawMessage) error {
	ids, err := endIDs(raw, o.manifest.Config.Vocab)
	if len(ids) > 0 {
		o.manifest.Generation.EOS = ids
	}
	return err
}

// configEndIDs reads the end ids of config.json. A multimodal model may have them only in its text_config.
func configEndIDs(config map[string]json.RawMessage, vocab int) ([]int, error) {
	ids, err := endIDs(config["eos_token_id"], vocab)
	var text map[string]json.RawMessage
	if err != nil || len(ids) > 0 || json.Unmarshal(config["text_config"], &text) != nil {
		return ids, err
	}
	return endIDs(text["eos_token_id"], vocab)
}

// endIDs reads an id or a list of them, and drops any that the model can't produce.
func endIDs(raw json.RawMessage, vocab int) ([]int, error) {
	if raw == nil {
		return nil, nil
	}
	var ids []int
	if json.Unmarshal(raw, &ids) != nil {
		if ids = make([]int, 1); json.Unmarshal(raw, &ids[0]) != nil {
			return nil, fmt.Errorf("eos_token_id is %.60s: expected an id or a list of ids", raw)
		}
	}
	return slices.DeleteFunc(ids, func(id int) bool { return id < 0 || id >= vocab }), nil
}
