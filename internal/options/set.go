package options

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/progress"
)

// Keys lists every name that Set knows, the ignored and the refused included.
func Keys() []string {
	var names []string
	for _, k := range keys() {
		names = append(names, k.name)
	}
	return names
}

// Set stores one option under vLLM's name for it. The value is a flag's text,
// or whatever a JSON or YAML decoder made; nil leaves the option as it is. An
// option that has no effect here gives a note to show the user.
func (o *Options) Set(name string, value any) (note string, err error) {
	name = strings.ReplaceAll(name, "-", "_")
	table := keys()
	i := slices.IndexFunc(table, func(k key) bool { return k.name == name })
	switch {
	case i < 0:
		if near := Nearest(name, Keys()); near != "" {
			return "", fault.OptionErrorf(name, "unknown option %q: did you mean %s?", name, near)
		}
		return "", fault.OptionErrorf(name, "unknown option %q", name)
	case value == nil:
		return "", nil
	}
	err = table[i].set(o, value)
	if part, ok := errors.AsType[noEffect](err); ok {
		return name + part.Error(), nil
	}
	if err != nil {
		return "", fault.OptionErrorf(name, "%s: %w", name, err)
	}
	return "", nil
}

// SetAll is Set for several options. It reports their notes, and its error has all their faults.
func (o *Options) SetAll(values map[string]any, report progress.Func) error {
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(values)) {
		note, err := o.Set(name, values[name])
		if faults = append(faults, err); note != "" {
			report.Report(progress.Event{Stage: progress.Note, Text: note})
		}
	}
	return errors.Join(faults...)
}

// noEffect names the part of an option that was ignored, such as .backend, when all the rest was stored. If empty, it is the whole.
type noEffect string

func (part noEffect) Error() string { return string(part) + " has no effect in hotseat" }

// Flags adds a flag for each key, and a --no- form of each switch. Notes go to the set's output.
func (o *Options) Flags(flags *pflag.FlagSet) {
	noted := map[string]bool{}
	for _, k := range keys() {
		name := strings.ReplaceAll(k.name, "_", "-")
		flag := flags.VarPF(&flagValue{options: o, key: k, flags: flags, noted: noted}, name, "", k.help)
		flag.Hidden = k.help == ""
		if k.kind == toggle {
			negation := flags.VarPF(&flagValue{options: o, key: k, flags: flags, noted: noted, negated: true}, "no-"+name, "", "")
			flag.NoOptDefVal, negation.NoOptDefVal, negation.Hidden = "true", "true", true
		}
	}
}

// OfFlags gives the Options that a set of flags fills, or nil if it fills none.
func OfFlags(flags *pflag.FlagSet) *Options {
	if flag := flags.Lookup("dtype"); flag != nil {
		if value, ok := flag.Value.(*flagValue); ok {
			return value.options
		}
	}
	return nil
}

// TakesObject reports whether a flag's value is a JSON object, which a command line may give a key at a time.
func TakesObject(flag *pflag.Flag) bool { return kind(flag.Value.Type()) == object }

// TakesList reports whether a key's flag takes every word up to the next flag.
func TakesList(flag *pflag.Flag) bool { return kind(flag.Value.Type()) == list }

// flagValue is a key as a pflag.Value.
type flagValue struct {
	options *Options
	key     key
	flags   *pflag.FlagSet
	noted   map[string]bool // The notes that the set has written, so that none comes twice.
	negated bool
}

func (f *flagValue) Type() string   { return string(f.key.kind) }
func (f *flagValue) String() string { return "" }

func (f *flagValue) Set(text string) (err error) {
	var value any = text
	if f.negated {
		if value, err = readNegated(text); err != nil {
			return err
		}
	}
	note, err := f.options.Set(f.key.name, value)
	if note != "" && !f.noted[note] {
		f.noted[note] = true
		fmt.Fprintln(f.flags.Output(), "note:", note)
	}
	return err
}

// Nearest gives the known word that word is likeliest a slip for, or "" if none is close.
func Nearest(word string, known []string) string {
	word = strings.ToLower(word)
	nearest, least := "", min(max(len(word)/3, 2)+1, len(word))
	for _, candidate := range known {
		d := distance(word, strings.ToLower(candidate))
		if len(word) >= 4 && strings.HasPrefix(candidate, word) { // Such as tensor_parallel.
			d = min(d, 1)
		} else if len(word) >= 4 && strings.Contains(candidate, word) {
			d = min(d, 2)
		}
		if d < least {
			nearest, least = candidate, d
		}
	}
	return nearest
}

// distance is the fewest bytes to insert, delete or replace to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
