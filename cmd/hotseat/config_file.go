package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/gateway/config"
)

// addConfigFile puts the settings of --config's file before the command line's own.
// The file's value of a flag counts only if the command line gives it none.
func (l *commandLine) addConfigFile() {
	var paths []string
	for _, s := range l.settings {
		if s.flag.Name == "config" {
			paths = append(paths, s.values...)
		}
	}
	if len(paths) > 1 {
		l.fail(errors.New("--config is given twice: merge the files"))
	}
	if len(paths) != 1 {
		return
	}
	entries, err := config.ReadFlags(paths[0], environ.Current())
	if err != nil {
		l.fail(err)
	}
	file := commandLine{cmd: l.cmd}
	for _, entry := range entries {
		earlier := len(file.faults)
		if file.readEntry(entry); len(file.faults) > earlier {
			l.fail(fmt.Errorf("%s: %w", entry.Place, file.faults[earlier]))
		}
	}
	l.settings = slices.Concat(slices.DeleteFunc(file.settings, l.overrides), l.settings)
}

// readEntry reads one key of the file as the flag of that name.
func (l *commandLine) readEntry(entry config.Flag) {
	name, path, dotted := strings.Cut(entry.Name, ".")
	flag, negated := l.lookUp(name)
	s := setting{flag: flag, values: entry.Values, place: entry.Place}
	if flag != nil && flag.Value.Type() == "LIST" { // Such a flag takes one word, with commas.
		s.values = []string{strings.Join(s.values, ",")}
	}
	switch {
	case flag == nil:
		l.fail(unknownFlag(l.cmd, "--"+name))
	case flag.Name == "config" || flag.Name == "help":
		l.fail(fmt.Errorf("%s can be given only on the command line", flag.Name))
	case len(s.values) > 1 && !takesList(flag):
		l.fail(fmt.Errorf("%s takes a single value, not a list", entry.Name))
	case flag.Name == "hf-token" && strings.EqualFold(s.values[0], "true"): // That asks for the saved login, which is the default.
	default:
		l.add(s, path, dotted, negated)
	}
}

// overrides reports whether the command line has its own value for a setting of the file.
func (l *commandLine) overrides(s setting) bool {
	name := strings.TrimPrefix(s.flag.Name, "no-")
	return l.has(name) || l.has("no-"+name) || name == "model" && len(l.arguments) > 0
}
