package options

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

const structuredConfig = "structured_outputs_config"

// setStructuredConfig reads vLLM's mapping, or its JSON.
func setStructuredConfig(o *Options, value any) error {
	var config map[string]any
	text, err := readObject(value)
	if err != nil {
		return err
	}
	_ = json.Unmarshal([]byte(text), &config) // readObject has parsed it.
	var ignored error
	for _, name := range slices.Sorted(maps.Keys(config)) {
		switch value := config[name]; {
		case value == nil || value == "":
		case name == "backend" || name == "disable_fallback":
			ignored = noEffect(name)
		case name == "disable_any_whitespace":
			o.DisableAnyWhitespace, err = readBool(value)
		case name == "disable_additional_properties":
			o.DisableAdditionalProperties, err = readBool(value)
		case name == "reasoning_parser":
			_, err = o.Set(name, value)
		case name == "enable_in_reasoning":
			err = refused(name, "false").set(o, value)
		default:
			err = errors.New("there is no such setting: remove it")
		}
		if err != nil {
			return fmt.Errorf("%.40s: %w", name, err)
		}
	}
	return ignored
}
