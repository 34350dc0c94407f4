package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/gateway/config"
)

// readConfigFile reads the file that --config names.
func (l *commandLine) readConfigFile(path string) {
	if l.file != nil {
		l.fail(errors.New("--config is given twice: merge the files"))
		return
	}
	entries, err := config.ReadFlags(path, environ.Current())
	if err != nil {
		l.fail(err)
	}
	l.file = &commandLine{cmd: l.cmd}
	for _, entry := range entries {
		earlier := len(l.file.faults)
		if l.file.readEntry(entry); len(l.file.faults) > earlier {
			l.fail(fmt.Errorf("%s: %w", entry.Place, l.file.faults[earlier]))
		}
	}
}

// addConfigFile puts the file's settings before the command line's own.
// The file's value of a flag counts only if the command line gives it none.
func (l *commandLine) addConfigFile() {
	if l.file != nil {
		l.settings = slices.Concat(slices.DeleteFunc(slices.Clone(l.file.settings), l.overrides), l.settings)
	}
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
	name, models := strings.TrimPrefix(s.flag.Name, "no-"), len(l.arguments)
	if l.has("engine") || l.file.has("engine") { // The words after -- are then the guest's.
		models -= l.afterDashes
	}
	return l.has(name) || l.has("no-"+name) || name == "model" && models > 0
}
