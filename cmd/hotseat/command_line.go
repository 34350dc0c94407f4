package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/options"
)

// A command that runs a model takes vLLM's command lines, which pflag can't read: lists of words,
// dotted keys and short flags of several letters. pflag also stops at the first fault. So this file
// reads such a line in three steps, and leaves cobra only the arguments:
//
//  1. The words become settings and arguments.
//  2. The settings of a --config file go under those.
//  3. Each setting goes to its flag, and the options are checked together.

// setting is one use of a flag, however it was spelled.
type setting struct {
	flag   *pflag.Flag
	values []string // Only a list has more than one.
	place  string   // For a setting from a file, its FILE:LINE.
}

// commandLine is one command's words, sorted out.
type commandLine struct {
	cmd         *cobra.Command
	settings    []setting
	arguments   []string
	afterDashes int // So many of the arguments came after --.
	faults      []error

	file *commandLine // What --config's file says, once that flag has been read.
}

// readCommandLine sets the flags of the command that args name, and gives what is left for cobra.
// Its error has every fault of the line.
func readCommandLine(ctx context.Context, root *cobra.Command, args []string) (context.Context, []string, error) {
	cmd, words := findCommand(root, args)
	if options.OfFlags(cmd.Flags()) == nil {
		return ctx, spellOut(args), nil
	}
	cmd.InitDefaultHelpFlag()
	cmd.Flags().SetOutput(cmd.ErrOrStderr()) // The flags' notes go there.
	line := &commandLine{cmd: cmd}
	line.read(words)
	if line.has("help") {
		return ctx, []string{cmd.Name(), "--help"}, errors.Join(line.faults...)
	}
	line.addConfigFile()
	line.setAsideForGuest()
	line.apply()
	return context.WithValue(ctx, settingsKey{}, line.settings), append([]string{cmd.Name(), "--"}, line.arguments...), errors.Join(line.faults...)
}

// findCommand gives the command that cobra would run, or else the root, and the other words. Flags may come before its name.
func findCommand(root *cobra.Command, args []string) (_ *cobra.Command, words []string) {
	if len(args) > 0 && isFlag(args[0]) {
		args = spellOut(args) // Or cobra would take the 2 of -tp 2 for the name.
	}
	cmd, words, err := root.Find(args)
	if err != nil {
		return root, args
	}
	return cmd, words
}

type settingsKey struct{}

// givenSettings lists the flags that the running command was given, in order.
func givenSettings(cmd *cobra.Command) []setting {
	settings, _ := cmd.Context().Value(settingsKey{}).([]setting)
	return settings
}

func (l *commandLine) has(name string) bool {
	return slices.ContainsFunc(l.settings, func(s setting) bool { return s.flag.Name == name })
}

func (l *commandLine) fail(err error) { l.faults = append(l.faults, err) }

// isFlag tells a flag from a value, which may be a negative number or a lone dash.
func isFlag(word string) bool {
	_, notNumber := strconv.ParseFloat(word, 64)
	return len(word) > 1 && word[0] == '-' && notNumber != nil
}

func (l *commandLine) read(words []string) {
	for len(words) > 0 {
		word, rest := words[0], words[1:]
		switch {
		case word == "--":
			l.arguments, l.afterDashes, rest = append(l.arguments, rest...), len(rest), nil
		case isFlag(word):
			rest = l.readFlag(word, rest)
		default:
			l.arguments = append(l.arguments, word)
		}
		words = rest
	}
}

// readFlag reads one flag, and gives the words that are left after its values.
func (l *commandLine) readFlag(word string, rest []string) []string {
	spelled, value, joined := strings.Cut(l.longForm(word), "=")
	name, path, dotted := strings.Cut(strings.TrimPrefix(spelled, "--"), ".")
	flag, negated := l.lookUp(name)
	if flag == nil {
		l.fail(unknownFlag(l.cmd, strings.TrimSuffix(spelled, "."+path)))
		return rest
	}
	free := slices.IndexFunc(rest, isFlag) // So many words come before the next flag.
	if free < 0 {
		free = len(rest)
	}

	values := []string{value}
	switch {
	case joined:
	case flag.NoOptDefVal != "", dotted && free == 0:
		values[0] = "true"
	case flag.Name == "hf-token" && free == 0: // Alone, it asks for the saved login, which is the default.
		return rest
	case len(rest) == 0 || l.namesFlag(rest[0]):
		l.fail(fmt.Errorf("--%s needs a value (see %s --help)", flag.Name, l.cmd.CommandPath()))
		return rest
	case takesList(flag) && l.modelIsNamed():
		values, rest = rest[:max(free, 1)], rest[max(free, 1):]
	default:
		values, rest = rest[:1], rest[1:]
	}

	if l.add(setting{flag: flag, values: values}, path, dotted, negated); flag.Name == "config" {
		l.readConfigFile(values[0])
	}
	return rest
}

// add records a setting, which may be of one key in its flag's object, or of the opposite of a switch.
func (l *commandLine) add(s setting, path string, dotted, negated bool) {
	if dotted {
		l.setKey(s, path)
		return
	}
	if on, err := strconv.ParseBool(s.values[0]); negated && err == nil {
		s.values = []string{strconv.FormatBool(!on)}
	} else if negated {
		l.fail(fmt.Errorf("the opposite of --%s takes true or false, not %.40q", s.flag.Name, s.values[0]))
	}
	l.settings = append(l.settings, s)
}

// longForm spells out a short flag. The command's own come before vLLM's.
func (l *commandLine) longForm(word string) string {
	flags, letter := l.cmd.Flags(), word[1:2]
	switch own := flags.ShorthandLookup(letter); {
	case own != nil && len(word) == 2:
		return "--" + own.Name
	case own != nil:
		return "--" + own.Name + "=" + strings.TrimPrefix(word[2:], "=")
	case flags.Lookup(letter) != nil: // In run, -n is a slip for --n, and isn't vLLM's number of nodes.
		return word
	}
	return spellOut([]string{word})[0]
}

// lookUp finds a flag by any name that vLLM would know it by. As there, --disable-X is --enable-X negated, and the reverse.
func (l *commandLine) lookUp(name string) (_ *pflag.Flag, negated bool) {
	name, flags := strings.ReplaceAll(name, "_", "-"), l.cmd.Flags()
	if flag := flags.Lookup(name); flag != nil {
		return flag, false
	}
	for _, verbs := range [][2]string{{"no-", ""}, {"enable-", "disable-"}, {"disable-", "enable-"}} {
		object, ok := strings.CutPrefix(name, verbs[0])
		if flag := flags.Lookup(verbs[1] + object); ok && flag != nil && flag.NoOptDefVal != "" {
			return flag, true
		}
	}
	// vLLM takes any unique beginning of a name. Here that must be two whole words or more, so that a slip stays an error.
	var longer []*pflag.Flag
	flags.VisitAll(func(flag *pflag.Flag) {
		if strings.HasPrefix(flag.Name, name+"-") {
			longer = append(longer, flag)
		}
	})
	if len(longer) == 1 && strings.Contains(name, "-") {
		return longer[0], false
	}
	return nil, false
}

// namesFlag reports whether a word is one of the command's flags. Any other may be a value, as in --stop ---.
func (l *commandLine) namesFlag(word string) bool {
	name, _, _ := strings.Cut(word, "=")
	return strings.HasPrefix(name, "--") && l.cmd.Flags().Lookup(name[2:]) != nil
}

func takesList(flag *pflag.Flag) bool {
	return options.TakesList(flag) || flag.Name == "api-key" || flag.Name == "served-model-name"
}

// modelIsNamed reports whether no model is still to come. Until then a list takes one word, or it would swallow the model.
func (l *commandLine) modelIsNamed() bool {
	return len(l.arguments) > 0 || l.has("model") || l.file != nil && l.file.has("model") || l.cmd.Name() == "run-batch"
}

// apply gives each setting to its flag.
func (l *commandLine) apply() {
	flags := l.cmd.Flags()
	for _, s := range l.settings {
		for _, value := range s.values {
			if err := flags.Set(s.flag.Name, value); err != nil {
				l.fail(s.blame(explainFlag(l.cmd, err)))
				break
			}
		}
	}
	if err := options.OfFlags(flags).Validate(); err != nil {
		l.fail(err)
	}
	if check := l.cmd.PreRunE; check != nil && l.faults != nil { // Cobra won't get to the command's own checks.
		l.fail(check(l.cmd, l.arguments))
	}
}

// blame puts the setting's place in its file, if it has one, before an error.
func (s setting) blame(err error) error {
	if s.place == "" {
		return err
	}
	return fmt.Errorf("%s: %w", s.place, err)
}
