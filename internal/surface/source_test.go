package surface

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/anthropic"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/openai/responses"
)

const module = "github.com/hotseat/hotseat"

// The Go names come from the compiler's own account of the root package.
func TestSurfaceOfGo(t *testing.T) {
	pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(file)))
	}).Import(module)
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			names = append(names, fmt.Sprintf("%s: %s = %s", name, spell(object.Type()), object.Val()))
		case *types.TypeName:
			names = append(names, members(name, object.Type())...)
		default:
			names = append(names, name+": "+spell(object.Type()))
		}
	}
	Check(t, "go", names)
}

// members lists a type with its fields and methods.
func members(name string, t types.Type) []string {
	names := []string{name}
	if types.Comparable(t) {
		names[0] += ": comparable"
	}
	if fields, ok := t.Underlying().(*types.Struct); ok {
		for field := range fields.Fields() {
			if field.Exported() {
				names = append(names, name+"."+field.Name()+": "+spell(field.Type()))
			}
		}
	}
	for receiver, of := range map[string]types.Type{name: t, "(*" + name + ")": types.NewPointer(t)} {
		for method := range types.NewMethodSet(of).Methods() {
			if method.Obj().Exported() {
				names = append(names, receiver+"."+method.Obj().Name()+": "+spell(method.Type()))
			}
		}
	}
	return names
}

// spell writes a type as its callers see it, without the names of parameters.
func spell(t types.Type) string {
	if f, ok := t.(*types.Signature); ok {
		unnamed := func(tuple *types.Tuple) *types.Tuple {
			var vars []*types.Var
			for v := range tuple.Variables() {
				vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
			}
			return types.NewTuple(vars...)
		}
		t = types.NewSignatureType(nil, nil, nil, unnamed(f.Params()), unnamed(f.Results()), f.Variadic())
	}
	return types.TypeString(t, func(pkg *types.Package) string {
		if strings.HasPrefix(pkg.Path(), module) {
			return ""
		}
		return pkg.Name()
	})
}

// A request's unknown fields are ignored, so no reply would show that one had gone.
func TestSurfaceOfRequests(t *testing.T) {
	var names []string
	var walk func(path string, t reflect.Type)
	walk = func(path string, t reflect.Type) {
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			return
		}
		for _, field := range reflect.VisibleFields(t) {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
				names = append(names, path+"."+key)
				walk(path+"."+key, field.Type)
			}
		}
	}
	walk("/v1/completions ", reflect.TypeFor[openai.CompletionRequest]())
	walk("/v1/chat/completions ", reflect.TypeFor[openai.ChatRequest]())
	walk("/v1/responses ", reflect.TypeFor[responses.Request]())
	walk("/v1/messages ", reflect.TypeFor[anthropic.Request]())
	walk("/tokenize ", reflect.TypeFor[openai.TokenizeRequest]())
	walk("/detokenize ", reflect.TypeFor[openai.DetokenizeRequest]())
	walk("/generate ", reflect.TypeFor[openai.GenerateRequest]())
	walk("/v1/embeddings ", reflect.TypeFor[openai.EmbeddingRequest]())
	walk("/classify ", reflect.TypeFor[openai.ClassifyRequest]())
	walk("/score ", reflect.TypeFor[openai.ScoreRequest]())
	walk("/rerank ", reflect.TypeFor[openai.RerankRequest]())
	walk("/v1/load_lora_adapter ", reflect.TypeFor[openai.AdapterRequest]())
	Check(t, "requests", names)
}

// Each key is tried in a file of its own. To find new ones, every word that the source quotes is tried at every level.
func TestSurfaceOfConfigs(t *testing.T) {
	const app, deployment, llm = "applications[].", "applications[].deployments[].", "applications[].args.llm_configs[]."
	candidates := Released(t, "config")
	if Recording() {
		for _, word := range find(t, `"([a-z_][a-z0-9_]*)"`, "internal/gateway/config", "internal/options") {
			for _, level := range []string{
				"", "http_options.", app, app + "args.", app + "runtime_env.",
				deployment, deployment + "autoscaling_config.", deployment + "ray_actor_options.",
				llm, llm + "model_loading_config.", llm + "placement_group_config.",
			} {
				candidates = append(candidates, level+word)
			}
		}
	}
	path := filepath.Join(t.TempDir(), "apps.yaml")
	unknown := func(key string) bool {
		steps, text := strings.Split(key, "."), "null"
		for _, step := range slices.Backward(steps) {
			if name, isList := strings.CutSuffix(step, "[]"); isList {
				step, text = name, "["+text+"]"
			}
			text = fmt.Sprintf("{%q: %s}", step, text)
		}
		if strings.HasPrefix(key, deployment) { // An app's deployments are read only if it has args.
			text = strings.Replace(text, `"deployments"`, `"args": {"model": "m"}, "deployments"`, 1)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := config.Read(path, fleet.App{})
		return err != nil && strings.Contains(err.Error(), "unknown key")
	}
	levels := map[string]bool{}
	for _, key := range candidates {
		levels[key[:strings.LastIndex(key, ".")+1]] = true
	}
	for level := range levels {
		if !unknown(level + "no_such_key") {
			t.Errorf("this test can't tell which keys are known under %q", level)
		}
	}
	Check(t, "config", slices.DeleteFunc(candidates, unknown))
}

// A variable counts if the source quotes it and the docs name it.
func TestSurfaceOfVariables(t *testing.T) {
	const variable = `([A-Z]+_[A-Z_]+[A-Z])`
	quoted := find(t, `"`+variable+`"`, "cmd", "internal", "python/hotseat")
	documented := append(find(t, variable, "docs"), Released(t, "variables")...)
	Check(t, "variables", slices.DeleteFunc(quoted, func(name string) bool { return !slices.Contains(documented, name) }))
}

// find gives what a pattern's group matches in the source and docs under the module's folders, leaving out tests.
func find(t *testing.T, pattern string, folders ...string) (found []string) {
	root, matcher := os.DirFS("../.."), regexp.MustCompile(pattern)
	for _, folder := range folders {
		err := fs.WalkDir(root, folder, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !slices.Contains([]string{".go", ".py", ".md"}, filepath.Ext(path)) || strings.Contains(path, "test") {
				return err
			}
			text, err := fs.ReadFile(root, path)
			for _, match := range matcher.FindAllSubmatch(text, -1) {
				found = append(found, string(match[1]))
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
