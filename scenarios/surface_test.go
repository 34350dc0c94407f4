//go:build linux

package scenarios

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/surface"
)

func TestSurfaceOfPython(t *testing.T) {
	python := cmp.Or(os.Getenv("HOTSEAT_TEST_PYTHON"), "python3")
	if exec.Command(python, "-c", "import sys; sys.exit(sys.version_info < (3, 10))").Run() != nil {
		t.Skip("needs Python 3.10 or later")
	}
	script := exec.Command(python, "-B", "testdata/surface.py", smallModel(t, 1))
	names := newSandbox(t).launch(script, "PYTHONPATH=../python", "HOTSEAT_EXECUTABLE="+binary).wait().succeeded().stdout
	surface.Check(t, "python", strings.Split(strings.TrimSpace(names), "\n"))
}

// This test calls every route, and the commands that print JSON, and lists the fields that come back.
func TestSurfaceOfReplies(t *testing.T) {
	const (
		template = "{% for m in messages %}{{ m.content }}{% endfor %}"
		short    = `"model": "m", "max_tokens": 2, "temperature": 0, "ignore_eos": true`
		scores   = short + `, "return_token_ids": true, "prompt_logprobs": 1, "output_logprobs": 1`
		stream   = `"stream": true, "stream_options": {"include_usage": true}`
		prompt   = `"prompt": "Who are you?", "logprobs": 1, ` + scores
		chat     = `"messages": [{"role": "user", "content": "Who are you?"}], "logprobs": true, "top_logprobs": 1, "return_prompt_text": true, ` + scores
	)
	s, model := newSandbox(t), smallModel(t, 1)
	v := s.serve(writeFile(t, filepath.Join(t.TempDir(), "apps.yaml"), fmt.Sprintf(
		"applications: [{name: m, route_prefix: /prefix, args: {model: %q, chat_template: %q, max_model_len: 64}}]", model, template))).ready()
	var names []string
	call := func(request, note, body string, status int) {
		names = append(names, fields(t, strings.TrimSpace(request+" "+note), v.expect(request, body, status))...)
	}
	for _, route := range []string{"/health", "/ping", "/version", "/v1/models", "/v1/models/m", "/tokenizer_info", "/prefix/health", "/prefix/v1/models", "/ui"} {
		call("GET "+route, "", "", 200)
	}
	call("POST /v1/completions", "", "{"+prompt+"}", 200)
	call("POST /v1/completions", "(stream)", "{"+prompt+","+stream+"}", 200)
	call("POST /v1/completions", "(refused)", `{"prompt": "a", "top_p": 7}`, 400)
	call("POST /v1/chat/completions", "", "{"+chat+"}", 200)
	call("POST /v1/chat/completions", "(stream)", "{"+chat+","+stream+"}", 200)
	const input, messages = `"input": "a", "max_output_tokens": 2`, `"messages": [{"role": "user", "content": "a"}], "max_tokens": 2`
	call("POST /v1/responses", "", "{"+input+`, "temperature": 0}`, 200)
	call("POST /v1/messages", "", "{"+messages+`, "temperature": 0}`, 200)
	call("POST /v1/messages", "(refused)", "{}", 400)
	call("POST /v1/messages/count_tokens", "", "{"+messages+"}", 200)
	call("POST /generate", "", `{"prompt": "a", `+short+"}", 200)
	call("POST /generate", "(stream)", `{"prompt": "a", "stream": true, `+short+"}", 200)
	call("POST /generate", "(refused)", "{}", 400)
	call("POST /tokenize", "", `{"messages": [{"role": "user", "content": "a"}], "return_token_strs": true, "return_prompt_text": true}`, 200)
	call("POST /detokenize", "", `{"tokens": [5]}`, 200)
	call("GET /admin/status", "", "", 200)
	call("GET /admin/stats", "", "", 200)
	metrics := series(v.expect("GET /metrics", "", 200))
	names = append(names, fields(t, "hotseat status --json", v.admin("status", "--json").succeeded().stdout)...)
	names = append(names, fields(t, "hotseat ps --json", s.run("ps", "--json").succeeded().stdout)...)

	call("PUT /admin/apps/other", "", fmt.Sprintf(`{"args": {"model": %q, "max_model_len": 64, "swap_space": 1}}`, model), 200)
	call("POST /admin/apps/other/load", "", "", 200)
	call("POST /admin/apps/other/resize", "", `{"tensor_parallel_size": 1, "num_replicas": 1}`, 200)
	call("POST /admin/apps/other/reload", "", "", 200)
	call("POST /admin/apps/other/unload", "", "", 200)
	call("DELETE /admin/apps/other", "", "", 200)
	call("POST /reset_prefix_cache", "", "", 200)

	// These models join the server, since the first neither pools nor takes adapters or drafts.
	const added = `{"served_model_name": %q, "model": %q, %s}`
	call("POST /admin/load", "", fmt.Sprintf(added, "embedder", smallEmbedder(t), `"max_model_len": 64`), 200)
	call("POST /admin/load", "", fmt.Sprintf(added, "reranker", hftest.Write(t, hftest.CrossEncoder()), `"max_model_len": 64`), 200)
	call("POST /admin/load", "", fmt.Sprintf(added, "base", model, `"max_model_len": 2048, "enable_lora": true, "speculative_config": {"method": "ngram"}`), 200)
	call("POST /v1/embeddings", "", `{"model": "embedder", "input": "a", "return_token_ids": true}`, 200)
	call("POST /classify", "", `{"model": "reranker", "input": "a"}`, 200)
	for _, route := range []string{"/score", "/v1/score"} {
		call("POST "+route, "", `{"model": "reranker", "queries": "a", "documents": "b"}`, 200)
	}
	for _, route := range []string{"/rerank", "/v1/rerank", "/v2/rerank"} {
		call("POST "+route, "", `{"model": "reranker", "query": "a", "documents": "b"}`, 200)
	}
	call("POST /v1/load_lora_adapter", "", loadAdapter("a", hftest.WriteAdapter(t, model, hftest.LoRA{})), 200)
	call("POST /v1/chat/completions", "(tools)", `{"model": "a", `+userSays+`, "tool_choice": "required", "parallel_tool_calls": false,
		"tools": [{"type": "function", "function": {"name": "count", "strict": true, "parameters": `+countSchema+`}}]}`, 200)
	surface.Check(t, "metrics", append(metrics, series(v.expect("GET /metrics", "", 200))...))
	call("POST /v1/unload_lora_adapter", "", `{"lora_name": "a"}`, 200)

	cached, _ := withHub(t, model)
	cached.run("pull", hftest.HubModel).succeeded()
	names = append(names, fields(t, "hotseat ls --json", cached.run("ls", "--json").succeeded().stdout)...)

	batch := writeFile(t, filepath.Join(t.TempDir(), "in.jsonl"),
		`{"custom_id": "a", "method": "POST", "url": "/detokenize", "body": {"tokens": [5]}}`+"\nnot a request\n")
	for name, args := range map[string][]string{
		"hotseat run --json": {"run", model, "Who are you?", "--json", "--max-tokens", "2", "--logprobs", "1", "--prompt-logprobs", "1"},
		"hotseat run-batch":  {"run-batch", "--model", model, "-i", batch, "-o", "-"},
	} {
		names = append(names, fields(t, name, s.run(args...).succeeded().stdout)...)
	}
	surface.Check(t, "replies", names)
}

// fields lists a reply's source, and the path and type of each value in it. The reply is JSON, a stream of it, or neither.
func fields(t *testing.T, source, reply string) []string {
	names := []string{source}
	keyedByData := regexp.MustCompile(`(logprobs\[\]|special_tokens|/admin/stats )$`)
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				if keyedByData.MatchString(path) && value["token"] == nil {
					key = "*"
				}
				walk(path+"."+key, inner)
			}
		case []any:
			names = append(names, strings.TrimSpace(path))
			for _, inner := range value {
				walk(path+"[]", inner)
			}
		case nil:
			names = append(names, path)
		case float64:
			names = append(names, path+": number")
		default:
			names = append(names, fmt.Sprintf("%s: %T", path, value))
		}
	}
	reply = strings.NewReplacer("data: [DONE]", "", "data: {", "{").Replace(reply)
	isJSON := strings.HasPrefix(reply, "{") || strings.HasPrefix(reply, "[")
	for decoder := json.NewDecoder(strings.NewReader(reply)); isJSON && decoder.More(); {
		var value any
		if err := decoder.Decode(&value); err != nil {
			t.Fatalf("%s: %v: %s", source, err, reply)
		}
		walk(source+" ", value)
	}
	return names
}

// series lists each metric with its type, and with each of its labels.
func series(exposition string) (names []string) {
	for _, m := range regexp.MustCompile(`(?m)^# TYPE (\S+) (\w+)\n[^{\n]*(.*)`).FindAllStringSubmatch(exposition, -1) {
		names = append(names, m[1]+": "+m[2])
		for _, label := range regexp.MustCompile(`[{,](\w+)="`).FindAllStringSubmatch(m[3], -1) {
			names = append(names, m[1]+"{"+label[1]+"}")
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "{le}") })
}
