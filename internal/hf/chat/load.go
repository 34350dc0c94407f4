package chat

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/folder"
)

// A Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	plain, toolUse *program // Either may be nil.
	names          []string // of all the model's templates
	source         string   // of plain and toolUse
	special        map[string]string
	now            func() time.Time
}

// A source is a template's text, and where it is from.
type source struct {
	text   string
	origin any // A path, or the mention of an option.
}

// Load compiles override or, if that is empty, the template in dir. It gives
// nil if there is none. special has the variables bos_token and the like.
func Load(dir, override string, special map[string]string) (*Template, error) {
	sources := map[string]source{"default": {override, fault.Option("chat_template")}}
	if override == "" {
		var err error
		if sources, err = find(dir); err != nil || len(sources) == 0 {
			return nil, err
		}
	}
	t := &Template{names: slices.Sorted(maps.Keys(sources)), special: special, now: time.Now}
	for name, place := range map[string]**program{"default": &t.plain, "tool_use": &t.toolUse} {
		if s, ok := sources[name]; ok {
			t.source += s.text
			var err error
			if *place, err = t.compile(s.text); err != nil {
				return nil, fault.Errorf("the chat template in %s can't be used: %w; give another with %s", s.origin, err, fault.Option("chat_template"))
			}
		}
	}
	return t, nil
}

// Source gives the template's Jinja. If the model has another for tools, it gives both.
func (t *Template) Source() string { return t.source }

func (t *Template) choose(hasTools bool) (*program, error) {
	if hasTools && t.toolUse != nil {
		return t.toolUse, nil
	}
	if t.plain == nil {
		return nil, refuse("the model's chat templates are %s, and none is the default: choose one with %s", strings.Join(t.names, ", "), fault.Option("chat_template"))
	}
	return t.plain, nil
}

// find gives dir's templates by name. Template files replace those in the config.
func find(dir string) (map[string]source, error) {
	sources := map[string]source{}
	for name, file := range map[string]string{"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"} {
		path := filepath.Join(dir, file)
		if text, err := folder.Read(path); err == nil {
			sources[name] = source{string(text), path}
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	// Some multimodal checkpoints have a template only among their processor's files.
	for _, file := range []string{"tokenizer_config.json", "chat_template.json", "processor_config.json"} {
		if len(sources) > 0 {
			break
		}
		var config struct {
			Templates namedTemplates `json:"chat_template"`
		}
		path := filepath.Join(dir, file)
		if err := folder.ReadJSON(path, &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, named := range config.Templates {
			if named.Template != "" {
				sources[named.Name] = source{named.Template, path}
			}
		}
	}
	return sources, nil
}

type namedTemplate struct{ Name, Template string }

// namedTemplates is written as a list, or as just the default's text.
type namedTemplates []namedTemplate

func (n *namedTemplates) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]namedTemplate)(n))
	}
	*n = namedTemplates{{Name: "default"}}
	return json.Unmarshal(data, &(*n)[0].Template)
}
