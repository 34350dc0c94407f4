package options

import (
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
