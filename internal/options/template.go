package options

import (
	"encoding/json"
	"strings"

	"github.com/hotseat/hotseat/internal/environ"
)

// ChatTemplateFile gives the file that ChatTemplate names. It is "" if the option is unset or is a template itself.
func (o Options) ChatTemplateFile(env environ.Env) string {
	if o.ChatTemplate == "" || strings.Contains(o.ChatTemplate, "{{") || strings.Contains(o.ChatTemplate, "{%") {
		return ""
	}
	return env.Abs(o.ChatTemplate)
}

// addTemplateKwargs reads a mapping, or the JSON of one. It keeps the variables that are already set, since a flag may set one at a time.
func addTemplateKwargs(o *Options, value any) error {
	added, err := readObject(value)
	if err != nil {
		return err
	}
	var variables map[string]json.RawMessage
	for _, object := range []string{o.DefaultChatTemplateKwargs, added} {
		_ = json.Unmarshal([]byte(object), &variables) // Each is empty, or has been checked.
	}
	data, err := json.Marshal(variables)
	o.DefaultChatTemplateKwargs = string(data)
	return err
}
