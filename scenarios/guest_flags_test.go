//go:build linux

package scenarios

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func init() { programs["mirror"] = mirror }

// mirror stands in for vllm. It tells its arguments, and what any other request looked like.
func mirror(args []string) error {
	http.HandleFunc("/args", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(args) })
	http.HandleFunc("/moved", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://"+r.Host+"/there", http.StatusTemporaryRedirect)
	})
	http.HandleFunc("/v1/audio/transcriptions", func(w http.ResponseWriter, r *http.Request) {
		if file, _, err := r.FormFile("file"); err == nil {
			sound, _ := io.ReadAll(file)
			fmt.Fprintf(w, "%s heard %q", r.FormValue("model"), sound)
		}
	})
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "<%s %s %s>", r.Method, r.RequestURI, body)
	})
	return http.ListenAndServe("127.0.0.1:"+args[slices.Index(args, "--port")+1], nil)
}

// withMirror gives a sandbox whose PATH has a mirror as vllm.
func withMirror(t *testing.T) *sandbox {
	s, dir := newSandbox(t), t.TempDir()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, filepath.Join(dir, "vllm"), fmt.Sprintf("#!/bin/sh\n%s=mirror exec %q \"$@\"\n", programVariable, self))
	s.env = append(s.env, "PATH="+dir+":"+os.Getenv("PATH"), "HF_HUB_OFFLINE=1")
	return s
}

func (v *server) guestArguments() (args []string) {
	v.t.Helper()
	if err := json.Unmarshal([]byte(v.expect("GET /args", "", 200)), &args); err != nil {
		v.t.Fatal(err)
	}
	args[slices.Index(args, "--port")+1] = "PORT"
	return args
}

func TestAGuestGetsTheLinesOtherFlagsAndEveryOtherRoute(t *testing.T) {
	t.Parallel()
	const awkward = `it's "$(a)" ; *`
	s := withMirror(t)
	v := listening(s.start("serve", "org/other", "--engine", "vllm", "--port", "0", "--devices", sliced(2), "-tp", "2", "--api-key", "secret",
		"--served-model-name", "first", "second", "--max-model-len", "8K", "--chat-template", awkward, "--enable-lora", "--lora-modules", "a=x", "b=y",
		"--no-async-scheduling", "-cc.mode", "3", "--seed", "-1", "--", "--newer-flag", "1")).ready()
	v.key = "secret"
	want := []string{"serve", "org/other", "--served-model-name", "first", "second", "--host", "127.0.0.1", "--port", "PORT",
		"--tensor-parallel-size", "2", "--gpu-memory-utilization", "SHARE", "--max-model-len", "8K", "--chat-template", awkward,
		"--enable-lora", "--lora-modules", "a=x", "b=y", "--no-async-scheduling", "--compilation-config", `{"mode":3}`, "--seed=-1", "--newer-flag", "1"}
	got := v.guestArguments()
	if got[slices.Index(got, "--gpu-memory-utilization")+1] = "SHARE"; !slices.Equal(got, want) {
		t.Errorf("the guest got\n%q, want\n%q", got, want)
	}

	v.expect("GET /v1/models", "", 200, `"max_model_len":8192`)
	v.expect("POST /v1/embeddings", `{"input": "a", "model": "second"}`, 200, `<POST /v1/embeddings {"input":"a","model":"first"}>`)
	v.expect("DELETE /v1/responses/a%2Fb?model=second", "", 200, "<DELETE /v1/responses/a%2Fb?model=first >")
	v.expect("PUT /settings", `{"b": 1,  "a": 2}`, 200, `<PUT /settings {"b": 1,  "a": 2}>`)

	var upload bytes.Buffer
	form := multipart.NewWriter(&upload)
	file, _ := form.CreateFormFile("file", "a.wav")
	_, _ = file.Write([]byte("\x00\r\n\xff"))
	_ = form.WriteField("model", "second")
	form.Close()
	for path, want := range map[string]string{"/v1/audio/transcriptions": `first heard "\x00\r\n\xff"`, "/moved": "<POST /there"} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, v.url.String()+path, bytes.NewReader(upload.Bytes()))
		request.Header.Set("Content-Type", form.FormDataContentType())
		response, err := (&http.Client{Transport: v}).Do(request)
		if err != nil {
			t.Fatal(err)
		}
		reply, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if !strings.HasPrefix(string(reply), want) || response.Request.URL.Host != v.url.Host {
			t.Errorf("%s gave %q, from %s", path, reply, response.Request.URL)
		}
	}
}

func TestTheCommandInAnUnsupportedModelsErrorServesIt(t *testing.T) {
	t.Parallel()
	s, model := withMirror(t), filepath.Join(t.TempDir(), `Bob's $model`)
	if err := os.Mkdir(model, 0o700); err != nil {
		t.Fatal(err)
	}
	writeFile(t, filepath.Join(model, "config.json"), `{"model_type": "mpt"}`)
	_, advised, _ := strings.Cut(s.run("serve", model, "--port", "0").failed("mpt isn't supported").stderr, "): hotseat ")
	v := listening(s.launch(exec.Command("/bin/sh", "-c", `exec "$0" `+strings.TrimSpace(advised)+" --port 0", binary))).ready()
	if got := v.guestArguments(); got[1] != model {
		t.Errorf("%s gave the guest %q", advised, got)
	}
}

func TestMistakesBesideEngine(t *testing.T) {
	t.Parallel()
	s := withMirror(t)
	s.run("plan", "m.gguf", "--engine", "llama-server", "--max-model-len", "4K", "--no-enable-prefix-caching", "--", "--threads", "2").
		succeeded("llama-server --model m.gguf", "--no-cache-prompt --ctx-size 4096 --threads 2")
	for line, want := range map[string]string{
		"m --engine sglang":                   "use hotseat, vllm, llama-server",
		"--engine vllm":                       "need a model",
		"apps.yaml --engine vllm":             "args.engine",
		"m --engine vllm --max-model-ln 8":    "did you mean --max-model-len?",
		"m --engine vllm -pp 2":               "pipeline_parallel_size: 2 is not supported",
		"m --engine vllm --ssl-cert-reqs 2":   "ssl_cert_reqs: 2 is not supported",
		"m --engine llama-server --dtype f16": "dtype has no counterpart in llama-server",
		"m --engine hotseat --tokens-only":    "tokens_only",
		"m --engine ./absent/vllm":            "couldn't be started",
	} {
		s.run(append([]string{"serve", "--port", "0"}, strings.Fields(line)...)...).failed(want)
	}
}
