package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/options"
)

// spellOut rewrites vLLM's short flags, most of which POSIX would read as several flags each.
func spellOut(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if arg == "--" {
			break
		}
		end := strings.IndexAny(arg+"=", "=.0123456789") // As in -tp=2, -cc.mode and -tp2.
		switch name, rest := options.ShortFlags[arg[:end]], arg[end:]; {
		case name == "":
		case name == "optimization-level" && strings.HasPrefix(rest, "."): // Older releases had -O in place of -cc.
			args[i] = "--compilation-config" + rest
		case rest == "" || rest[0] == '.' || rest[0] == '=':
			args[i] = "--" + name + rest
		default:
			args[i] = "--" + name + "=" + rest
		}
	}
	return args
}

// takes checks the number of arguments, and says what is wanted if it is wrong. A most of -1 is no limit.
func takes(least, most int, wanted string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case most >= 0 && len(args) > most:
			return fmt.Errorf("%q is an argument too many: %s takes %s", args[most], cmd.Name(), wanted)
		case len(args) < least || least > 0 && args[0] == "": // As from an unset variable.
			return fmt.Errorf("%s takes %s (see %s --help)", cmd.Name(), wanted, cmd.CommandPath())
		}
		return nil
	}
}

func explainFlag(cmd *cobra.Command, err error) error {
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if fault.Of(err).Option != "" { // The options table already names the key and quotes the value.
			return bad.Unwrap()
		}
		if number, ok := errors.AsType[*strconv.NumError](err); ok {
			return fmt.Errorf("--%s: %q is not a value that it takes (see %s --help)", bad.GetFlag().Name, number.Num, cmd.CommandPath())
		}
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if advice := adviseFlag(cmd, unknown.GetSpecifiedName()); advice != "" {
			return fmt.Errorf("%w: %s", err, advice)
		}
	}
	return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
}

// unknownFlag makes the error for a flag that the command lacks, which is spelled with its dashes.
func unknownFlag(cmd *cobra.Command, spelled string) error {
	if advice := adviseFlag(cmd, strings.ReplaceAll(strings.TrimLeft(spelled, "-"), "_", "-")); advice != "" {
		return fmt.Errorf("unknown flag: %.100s: %s", spelled, advice)
	}
	return fmt.Errorf("unknown flag: %.100s (see %s --help)", spelled, cmd.CommandPath())
}

// adviseFlag says what to write in place of an unknown flag, if that can be guessed.
func adviseFlag(cmd *cobra.Command, name string) string {
	if name == "model" && strings.Contains(cmd.Use, " MODEL") {
		return fmt.Sprintf("give it as an argument, as in %s %s", cmd.Root().Name(), cmd.Use)
	}
	if (name == "host" || name == "port") && cmd.Flags().Lookup("url") != nil {
		return "give the server's address as --url, such as http://127.0.0.1:8000"
	}
	if cmd.Flags().Lookup(name) != nil { // It had one dash too few.
		return fmt.Sprintf("did you mean --%s?", name)
	}
	name = cmp.Or(options.ShortFlags["-"+name], name)
	var known []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { known = append(known, f.Name) })
	if near := options.Nearest(name, known); near != "" {
		return fmt.Sprintf("did you mean --%s?", near)
	}
	return ""
}
