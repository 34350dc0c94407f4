package scenarios

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const internal = "github.com/hotseat/hotseat/internal/"

// under reports whether a package is one of the roots, or below one.
func under(pkg string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return pkg == root || strings.HasPrefix(pkg, root+"/") })
}

// The rules are those of docs/architecture.md. They hold through any chain of our own packages.
func TestImportRules(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs Go and the source")
	}
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, internal+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	imports := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(listing), internal, "./")) {
		fields := strings.Fields(line)
		imports[fields[0]] = fields[1:]
	}
	var chainTo func(pkg string, banned []string) []string
	chainTo = func(pkg string, banned []string) []string {
		if under(pkg, banned...) {
			return []string{pkg}
		}
		for _, next := range imports[pkg] {
			if chain := chainTo(next, banned); chain != nil {
				return append([]string{pkg}, chain...)
			}
		}
		return nil
	}
	check := func(rule string, packages []string, banned ...string) {
		matched := false
		for _, pkg := range slices.Sorted(maps.Keys(imports)) {
			if under(pkg, packages...) && !strings.HasSuffix(pkg, "test") { // Such as hftest, which only tests import.
				matched = true
				if chain := chainTo(pkg, banned); chain != nil {
					t.Errorf("%s, but %s", rule, strings.Join(chain, " imports "))
				}
			}
		}
		if !matched {
			t.Errorf("%s: no such packages", rule)
		}
	}

	check("callers never link the engine", []string{"./gateway", "./fleet", "./pool", "./plan"}, "./engine")
	check("the engine knows no HTTP, text or process", []string{"./engine"},
		"./openai", "./client", "./replica", "./pool", "os/exec", "os/signal")
	check("the scheduler knows no device", []string{"./engine/sched"}, "./engine/device", "./nvidia")
	check("hf, layout and plan know no device and start nothing", []string{"./hf", "./layout", "./plan"}, "./engine", "./nvidia", "./pool", "./replica", "os/exec")

	// The engine is handed an hf.Manifest, so what hf needs to make one is only banned from it directly.
	for pkg, direct := range imports {
		for _, next := range direct {
			if under(pkg, "./engine") && under(next, "net/http", "./hf/hub", "./hf/tokenizer", "./hf/chat") {
				t.Errorf("the engine knows no HTTP or text, but %s imports %s", pkg, next)
			}
		}
	}

	layers := []string{"./gateway", "./fleet", "./pool", "./replica", "./engine", "./plan", "./layout", "./openai", "./hf"}
	for i := 1; i < len(layers); i++ {
		check("imports point down the layout", layers[i:i+1], layers[:i]...)
	}
}
