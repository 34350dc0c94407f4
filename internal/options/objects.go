package options

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/hf"
)

// This file reads the options whose value is an object. Options holds each as JSON
// with sorted keys, so that two equal settings compare equal however they were written.

// maxObjectBytes is far above the largest real config.json.
const maxObjectBytes = 1 << 20

// readObject reads a mapping, or the JSON of one. Its numbers keep their digits.
func readObject(value any) (map[string]any, error) { return readObjectOf[any](value) }

func readObjectOf[Value any](value any) (object map[string]Value, _ error) {
	text := asJSON(value)
	if len(text) > maxObjectBytes {
		return nil, fmt.Errorf("its JSON has %d bytes, and the limit is %d MiB", len(text), maxObjectBytes>>20)
	}
	if !decodeJSON(text, &object) {
		return nil, fmt.Errorf(`%.60s is not a JSON object, such as {"key": true}`, fmt.Sprint(value))
	}
	return object, nil
}

// asJSON gives text as it is, and encodes any other value. One that JSON can't hold gives "".
func asJSON(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	data, _ := json.Marshal(value)
	return string(data)
}

// decodeJSON reports whether text is JSON of the shape of into.
func decodeJSON(text string, into any) bool {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return json.Valid([]byte(text)) && decoder.Decode(into) == nil
}

// readNested is readObject for one key's value, where an empty object stands for none.
func readNested(value any) (any, error) {
	object, err := readObject(value)
	if len(object) == 0 {
		return nil, err
	}
	return object, nil
}

// addKeys adds an object's keys to those that place holds.
func addKeys[Value any](place *string, added map[string]Value) {
	if len(added) == 0 {
		return
	}
	object := map[string]Value{}
	earlier, _ := readObjectOf[Value](*place) // It is empty, or this function wrote it.
	maps.Copy(object, earlier)
	maps.Copy(object, added)
	data, _ := json.Marshal(object) // Every value was decoded from JSON.
	*place = string(data)
}

// eachSetting calls set for each key of an object that has a value, and gathers the keys that had no effect.
func eachSetting(value any, set func(name string, value any) error) error {
	settings, err := readObject(value)
	var ignored []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if settings[name] == nil || settings[name] == "" {
			continue
		}
		if err := set(name, settings[name]); errors.Is(err, noEffect("")) {
			ignored = append(ignored, name)
		} else if err != nil {
			return fmt.Errorf("%.40s: %w", name, err)
		}
	}
	if ignored != nil {
		return noEffect(fmt.Sprintf(".%.200s", strings.Join(ignored, ", .")))
	}
	return err
}

// addTemplateKwargs leaves each variable as it was written, since a template prints a mapping in the order of its keys.
func addTemplateKwargs(o *Options, value any) error {
	variables, err := readObjectOf[json.RawMessage](value)
	addKeys(&o.DefaultChatTemplateKwargs, variables)
	return err
}

func setHFOverrides(o *Options, value any) error {
	overrides, err := readObject(value)
	addKeys(&o.HFOverrides, overrides)
	return err
}

// overrideKey reads one of vLLM's older options, each of which is one key of hf_overrides.
func overrideKey[T any](name string, read func(any) (T, error)) func(*Options, any) error {
	return func(o *Options, value any) error {
		v, err := read(value)
		if err == nil && any(v) != nil {
			addKeys(&o.HFOverrides, map[string]any{name: v})
		}
		return err
	}
}

// setGenerationOverrides keeps the keys that set a default. vLLM ignores the others too.
func setGenerationOverrides(o *Options, value any) error {
	return eachSetting(value, func(name string, value any) error {
		if !slices.Contains(hf.GenerationKeys(), name) {
			return noEffect("")
		}
		addKeys(&o.OverrideGenerationConfig, map[string]any{name: value})
		return nil
	})
}
