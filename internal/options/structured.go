package options

import "errors"

const structuredConfig = "structured_outputs_config"

// setStructuredConfig reads vLLM's mapping, or its JSON.
func setStructuredConfig(o *Options, value any) error {
	return eachSetting(value, func(name string, value any) (err error) {
		switch name {
		case "backend", "disable_fallback", "reasoning_parser_plugin":
			err = noEffect("")
		case "disable_any_whitespace":
			o.DisableAnyWhitespace, err = readBool(value)
		case "disable_additional_properties":
			o.DisableAdditionalProperties, err = readBool(value)
		case "reasoning_parser":
			o.ReasoningParser, err = readString(value)
		case "enable_in_reasoning":
			err = refused(name, toggle, "a format holds only after the reasoning, so remove it").set(o, value)
		default:
			err = errors.New("there is no such setting: remove it")
		}
		return err
	})
}
