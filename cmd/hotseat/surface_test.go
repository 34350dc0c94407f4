package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/surface"
)

func TestSurfaceOfCommands(t *testing.T) {
	var names []string
	var walk func(path string, cmd *cobra.Command)
	walk = func(path string, cmd *cobra.Command) {
		names = append(names, path)
		cmd.InitDefaultVersionFlag()
		flag := func(f *pflag.Flag) {
			takes := "value"
			if f.NoOptDefVal != "" {
				takes = "switch"
			}
			names = append(names, fmt.Sprintf("%s --%s: %s", path, f.Name, takes))
			if f.Shorthand != "" {
				names = append(names, fmt.Sprintf("%s -%s: --%s", path, f.Shorthand, f.Name))
			}
		}
		cmd.InheritedFlags().VisitAll(flag)
		cmd.LocalFlags().VisitAll(flag)
		for _, sub := range cmd.Commands() {
			for _, name := range append([]string{sub.Name()}, sub.Aliases...) {
				walk(path+" "+name, sub)
			}
		}
	}
	root := newRoot()
	root.InitDefaultCompletionCmd()
	walk("hotseat", root)

	// vLLM's short flags are rewritten before they are parsed, so each possible one is tried.
	letters := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
	for _, first := range letters {
		for _, second := range append(letters, "") {
			short := "-" + first + second
			if long := spellOut([]string{short})[0]; long != short {
				names = append(names, short+": "+long)
			}
		}
	}
	surface.Check(t, "commands", names)
}
