package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hotseat/hotseat/internal/gateway/config"
)

// engineFlag is --engine, with the part of the command line that is a guest's to read.
type engineFlag struct {
	program  string    // It is "" for the built-in engine.
	settings []setting // The flags that hotseat knows, and leaves to the guest.
	extra    []string  // The words after --.
}

func (e *engineFlag) Type() string   { return "NAME" }
func (e *engineFlag) String() string { return e.program }

func (e *engineFlag) Set(text string) error {
	switch name := filepath.Base(text); {
	case text == "hotseat":
		e.program = ""
	case name == "vllm" || name == "llama-server":
		e.program = text
	default:
		return errors.New("use hotseat, vllm, llama-server or the path of one of the last two; any other server needs a config file")
	}
	return nil
}

// setAsideForGuest takes a guest's flags out of the line, so that the built-in engine neither reads nor refuses them.
func (l *commandLine) setAsideForGuest() {
	var engine *engineFlag
	for _, s := range l.settings {
		if value, ok := s.flag.Value.(*engineFlag); ok && value.Set(s.values[0]) == nil {
			engine = value
		}
	}
	if engine == nil || engine.program == "" {
		return
	}
	isGuests := func(s setting) bool { key, _ := s.option(); return config.GoesToGuest(key) }
	for _, s := range l.settings {
		if isGuests(s) {
			engine.settings = append(engine.settings, s)
		}
	}
	l.settings = slices.DeleteFunc(l.settings, isGuests)
	if named := len(l.arguments) - l.afterDashes; named > 0 || l.has("model") {
		l.arguments, engine.extra = l.arguments[:named], l.arguments[named:]
	}
}

// option gives a setting as a key and a value of an app's args.
func (s setting) option() (key string, value any) {
	key = strings.ReplaceAll(s.flag.Name, "-", "_")
	if on, err := strconv.ParseBool(s.values[0]); err == nil && s.flag.NoOptDefVal != "" {
		plain, negated := strings.CutPrefix(key, "no_")
		return plain, on != negated
	}
	if len(s.values) > 1 {
		return key, s.values
	}
	return key, s.values[0]
}

// words spells a setting for vLLM. A value is always a word of its own, or the end of one, so none can become a flag.
func (s setting) words() []string {
	key, value := s.option()
	name := strings.ReplaceAll(key, "_", "-")
	switch {
	case value == true:
		return []string{"--" + name}
	case value == false && strings.HasPrefix(name, "disable-"): // That is the default, and some have no such form.
		return nil
	case value == false:
		return []string{"--no-" + name}
	case len(s.values) == 1 && strings.HasPrefix(s.values[0], "-"):
		return []string{"--" + name + "=" + s.values[0]}
	}
	return append([]string{"--" + name}, s.values...)
}

// host makes the guest, if there is one, the engine of an app.
func (e *engineFlag) host(app *config.App) error {
	if e.program == "" {
		return nil
	}
	args, extra := map[string]any{"engine": e.program}, []string{}
	for _, s := range e.settings {
		// llama-server has other names, to which a config's keys are translated. hotseat itself reports the context.
		if key, value := s.option(); filepath.Base(e.program) != "vllm" || key == "max_model_len" {
			args[key] = value
		} else {
			extra = append(extra, s.words()...)
		}
	}
	args["extra_args"] = append(extra, e.extra...)
	if err := app.SetGuest(args); err != nil {
		return fmt.Errorf("--engine %s: %w", e.program, err)
	}
	return nil
}
