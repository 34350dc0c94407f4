package main

import (
	"encoding/json"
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

// spellOut rewrites vLLM's short flags, most of which POSIX would read as two flags each.
func spellOut(args []string) []string {
	long := map[string]string{
		"-tp": "--tensor-parallel-size",
		"-pp": "--pipeline-parallel-size",
		"-dp": "--data-parallel-size",
		"-q":  "--quantization",
	}
	args = joinDotted(args)
	for i, arg := range args {
		if arg == "--" {
			break
		}
		short := strings.TrimRight(arg, "0123456789") // As in -tp2.
		short, _, _ = strings.Cut(short, "=")
		if name, ok := long[short]; ok && short == arg {
			args[i] = name
		} else if ok {
			args[i] = name + "=" + strings.TrimPrefix(arg[len(short):], "=")
		}
	}
	return args
}

// joinDotted rewrites vLLM's --FLAG.KEY VALUE as that flag with a JSON object. Without a value, KEY is true.
func joinDotted(args []string) (joined []string) {
	for i := 0; i < len(args); i++ {
		name, setting, dotted := strings.Cut(args[i], ".")
		flag := strings.ReplaceAll(name, "_", "-")
		if args[i] == "--" {
			return append(joined, args[i:]...)
		} else if !dotted || flag != "--structured-outputs-config" && flag != "--default-chat-template-kwargs" {
			joined = append(joined, args[i])
			continue
		}
		key, value, given := strings.Cut(setting, "=")
		if !given && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			i, value = i+1, args[i+1]
		} else if !given {
			value = "true"
		}
		var typed any = value
		if json.Valid([]byte(value)) {
			typed = json.RawMessage(value)
		}
		object, _ := json.Marshal(map[string]any{strings.ReplaceAll(key, "-", "_"): typed}) // A string or valid JSON always encodes.
		joined = append(joined, flag+"="+string(object))
	}
	return joined
}

// repeatLists rewrites vLLM's "serve MODEL --api-key A B" to repeat the flag, or
// B would be taken for a second model. Before the model, a flag takes one word.
func repeatLists(root *cobra.Command, args []string) (rewritten []string) {
	cmd, _, err := root.Find(args[:min(len(args), 1)])
	if err != nil || cmd.Flags().Lookup("served-model-name") == nil {
		return args
	}
	afterModel := cmd.Name() != "serve" || slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg+"=", "--model=") })
	list, isValue := "", false
	for i, arg := range args {
		switch {
		case isValue:
			isValue = false
		case strings.HasPrefix(arg, "-"):
			flag := cmd.Flags().Lookup(strings.TrimPrefix(arg, "--"))
			list, isValue = "", flag != nil && flag.NoOptDefVal == ""
			if isValue && afterModel && (flag.Name == "api-key" || flag.Name == "served-model-name") {
				list = arg
			}
		case list != "":
			rewritten = append(rewritten, list)
		case i > 0:
			afterModel = true
		}
		rewritten = append(rewritten, arg)
	}
	return rewritten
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
		// The options table already names the key and quotes the value.
		if fault.Of(err).Option == strings.ReplaceAll(bad.GetFlag().Name, "-", "_") {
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

// adviseFlag says what to write in place of an unknown flag, if that can be guessed.
func adviseFlag(cmd *cobra.Command, name string) string {
	if (name == "model" || name == "config") && strings.Contains(cmd.Use, " "+strings.ToUpper(name)) {
		return fmt.Sprintf("give it as an argument, as in %s %s", cmd.Root().Name(), cmd.Use)
	}
	if name == "tp" {
		name = "tensor-parallel-size"
	}
	var known []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { known = append(known, f.Name) })
	if near := options.Nearest(name, known); near != "" {
		return fmt.Sprintf("did you mean --%s?", near)
	}
	return ""
}
