//go:build linux

package scenarios

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// reader is someone who tries a page's examples, in a folder of their own.
type reader struct {
	*sandbox
	dir    string
	server *server // The last that they started.
}

// newReader puts a tiny model under each Hub id of a page, and an adapter in each folder of ./adapters.
// A folder wins over an id, so examples run as written.
func newReader(t *testing.T, p page) *reader {
	r := &reader{sandbox: withMirror(t), dir: t.TempDir()}
	r.env = append(r.env, "HOTSEAT_DEVICES=cpu/8", "HF_HUB_OFFLINE=1", "HF_HOME="+t.TempDir(), "HOTSEAT_API_KEY=", "VLLM_API_KEY=")
	generator := hftest.Write(t, hftest.Model{Layers: 1, MaxPositions: 1024})
	poolers := map[string]string{"sentence-transformers": smallEmbedder(t), "cross-encoder": hftest.Write(t, hftest.CrossEncoder())}
	id := regexp.MustCompile(`\b(Qwen|HuggingFaceTB|ibm-granite|facebook|openai-community|sentence-transformers|cross-encoder)/[\w.-]+`)
	for _, b := range p.blocks {
		for _, name := range regexp.MustCompile(`\./adapters/\w+`).FindAllString(b.code, -1) {
			path := filepath.Join(r.dir, name)
			if err := os.MkdirAll(path, 0o700); err != nil {
				t.Fatal(err)
			}
			hftest.WriteAdapter(t, generator, hftest.LoRA{Dir: path})
		}
		for _, name := range id.FindAllString(b.code, -1) {
			path, model := filepath.Join(r.dir, name), cmp.Or(poolers[filepath.Dir(name)], generator)
			if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.Symlink(model, path)); err != nil && !errors.Is(err, os.ErrExist) {
				t.Fatal(err)
			}
		}
	}
	return r
}

// needsCluster says whether an example would look for Ray, which has tests of its own.
var needsCluster = regexp.MustCompile(`(?i)\bray\b`).MatchString

// commands cuts a block of shell into commands, less any prompts, comments and output.
func commands(script string) (commands []string) {
	script = regexp.MustCompile(`\\\n| +# .*`).ReplaceAllString(script, "")
	for _, command := range regexp.MustCompile(`(?m)^.*<<'END'\n(?s:.*?)^END$|^.+$`).FindAllString(script, -1) {
		if command, prompted := strings.CutPrefix(command, "$ "); prompted || !strings.HasPrefix(script, "$ ") {
			commands = append(commands, strings.TrimSuffix(command, " &"))
		}
	}
	return commands
}

// shell starts a command, with the reader's server in place of the default one.
func (r *reader) shell(command string) *process {
	var env []string
	if r.server != nil {
		env = append(env, "HOTSEAT_URL="+r.server.url.String())
		command = strings.ReplaceAll(command, "localhost:8000", r.server.url.Host)
	}
	if args, ok := strings.CutPrefix(command, "hotseat "); ok {
		command = fmt.Sprintf("exec %q %s", binary, args)
	}
	return r.launch(in(r.dir, "sh", "-c", command), env...)
}

// try runs a command of hotseat's, or one that feeds it. Those that build, test or install are left out.
func (r *reader) try(command string) {
	command = strings.Replace(command, "go run ./cmd/hotseat", "hotseat", 1)
	is := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(command, prefix) })
	}
	switch {
	case !is("hotseat ", "cat ", "curl localhost:8000"):
	case needsCluster(command) || is("hotseat bench", "hotseat completion") || strings.Contains(command, "$"):
		if is("hotseat ") { // At least its flags must exist.
			r.shell(command + " --help").wait().succeeded()
		}
	case is("hotseat serve"):
		if r.server != nil {
			r.server.signal(syscall.SIGTERM)
			r.server.wait().succeeded()
		}
		r.server = listening(r.shell(command + " --host 127.0.0.1 --port 0")).ready()
	case r.server == nil && is("curl ", "hotseat load", "hotseat unload", "hotseat resize"):
		r.t.Errorf("the page has started no server for: %s", command)
	case is("curl "):
		if _, err := exec.LookPath("curl"); err == nil {
			r.shell(command + " --fail").wait().succeeded()
		}
	default:
		r.shell(command).wait().succeeded()
	}
}

func TestDocsShellAndYAML(t *testing.T) {
	root := inClone(t)
	serving := readPage(t, root, "docs/serving.md")
	for _, p := range readPages(t, root) {
		if len(p.code("sh", "console", "yaml")) == 0 {
			continue
		}
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			configs := p.code("yaml")
			if len(configs) == 0 { // Then its apps.yaml is the serving page's.
				p.blocks = append(p.blocks, block{"yaml", serving.code("yaml")[0]})
			}
			r := newReader(t, p)
			for _, config := range slices.Backward(p.code("yaml")) { // The first stays, for the commands.
				writeFile(t, filepath.Join(r.dir, "apps.yaml"), config)
				if len(configs) > 0 && !needsCluster(config) {
					r.try("hotseat plan apps.yaml")
				}
			}
			for _, script := range p.code("sh", "console") {
				for _, command := range commands(script) {
					r.try(command)
				}
			}
		})
	}
}

func TestDocsPython(t *testing.T) {
	hftest.Full(t)
	root, python := inClone(t), os.Getenv("HOTSEAT_TEST_PYTHON")
	if python == "" {
		t.Skip("set HOTSEAT_TEST_PYTHON to a Python that has tqdm")
	}
	for _, p := range readPages(t, root) {
		blocks := slices.DeleteFunc(p.code("python"), func(code string) bool { return needsCluster(code) || p.name == "docs/agents.md" }) // Its recipes need a real model.
		if len(blocks) == 0 {
			continue
		}
		t.Run(p.name, func(t *testing.T) {
			r := newReader(t, p)
			script := fmt.Sprintf("a, b = %q, %q\n%s", smallModel(t, 1), smallModel(t, 2), strings.Join(blocks, "\n"))
			if strings.Contains(script, "async def answer(") {
				script += "\nimport asyncio\nasyncio.run(answer('Hello', 'first'))"
			}
			r.launch(in(r.dir, python, "-c", script), "PYTHONPATH="+root+"/python", "HOTSEAT_EXECUTABLE="+binary).wait().succeeded()
		})
	}
}

// TestDocsGoInAnotherModule builds the Go examples as a user's program would be: in a module of its own, against a clone.
func TestDocsGoInAnotherModule(t *testing.T) {
	const module = "github.com/hotseat/hotseat"
	root := inClone(t)
	var all page
	var calls strings.Builder
	for _, p := range readPages(t, root) {
		// A page's blocks follow on from each other. One that doesn't use the library quotes the source.
		blocks := slices.DeleteFunc(p.code("go"), func(code string) bool { return !strings.Contains(code, "hotseat.") })
		if len(blocks) > 0 {
			body := strings.ReplaceAll(strings.Join(blocks, ""), fmt.Sprintf("import %q", module), "")
			fmt.Fprintf(&calls, "try(func(ctx context.Context) error {\n%s\nfmt.Println(%q, len(outputs[0].TokenIDs))\nreturn err\n})\n", body, p.name)
			all.blocks = append(all.blocks, p.blocks...)
		}
	}
	r := newReader(t, all)
	writeFile(t, filepath.Join(r.dir, "go.mod"), fmt.Sprintf("module example.com/user\ngo 1.26.0\nreplace %s => %q\n", module, root))
	writeFile(t, filepath.Join(r.dir, "go.sum"), readFile(t, root, "go.sum"))
	writeFile(t, filepath.Join(r.dir, "main.go"), fmt.Sprintf(`package main
import ("context"; "fmt"; "log"; %q)
func try(example func(context.Context) error) {
	if err := example(context.Background()); err != nil {
		log.Fatal(err)
	}
}
func main() {
%s}`, module, &calls))
	build := in(r.dir, "go", "build", "-mod=mod", "-ldflags=-s -w", "-o", "user")
	build.Env = append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	r.launch(in(r.dir, "./user")).wait().succeeded("README.md 64", "docs/go.md 64")
}
