// Package surface keeps the names that releases have promised: a list of each
// kind under released/, with a name to a line. Tests find what the product has
// today, and Check fails for each listed name that is gone. With -record, it
// also adds the names that are new. Only tests import this package.
package surface

import (
	"embed"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var (
	//go:embed released
	lists embed.FS

	record = flag.Bool("record", false, "add today's names to the lists of the released surface")
)

// Recording reports whether Check adds new names to the lists.
func Recording() bool { return *record }

// Released gives the list of one kind of name.
func Released(t testing.TB, kind string) []string {
	t.Helper()
	text, err := lists.ReadFile("released/" + kind + ".txt")
	if err != nil && !*record {
		t.Fatal(err)
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// Check fails the test for each released name of this kind that is not among those present.
func Check(t testing.TB, kind string, present []string) {
	t.Helper()
	released := Released(t, kind)
	for _, name := range missing(released, present) {
		t.Errorf("%s.txt lists this as released, but it is gone or has changed: %s", kind, name)
	}
	if !*record {
		return
	}
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		t.Fatal(err)
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(released, present))))
	path := filepath.Join(strings.TrimSpace(string(root)), "internal/surface/released", kind+".txt")
	if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

// missing gives the released names that are not present. A name may be followed
// by ": " and a detail, such as a type. One that was released with none may gain one.
func missing(released, present []string) []string {
	kept := map[string]bool{}
	for _, name := range present {
		bare, _, _ := strings.Cut(name, ": ")
		kept[name], kept[bare] = true, true
	}
	return slices.DeleteFunc(slices.Clone(released), func(name string) bool { return kept[name] })
}
