package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

// A result is final, so --resume would skip these lines once the fault was put right.
func TestAFaultThatIsNotALinesGivesItNoResult(t *testing.T) {
	t.Setenv("HOTSEAT_RUNTIME_DIR", t.TempDir())
	in := filepath.Join(t.TempDir(), "in.jsonl")
	line := fmt.Appendf(nil, `{"custom_id": "a", "url": "/v1/completions", "body": {"model": %q, "prompt": "x"}}`, hftest.Write(t, hftest.Model{}))
	if err := os.WriteFile(in, line, 0o666); err != nil {
		t.Fatal(err)
	}
	for want, opts := range map[string]options.Options{
		"load_format": {Devices: "cpu", LoadFormat: "gguf"},
		"tpu":         {Devices: "tpu"},
		"64":          {Devices: "cpu", TensorParallelSize: 64},
	} {
		b := batchRunner{input: in, output: in + ".out", options: opts}
		hftest.Refused(t, b.run(t.Context(), io.Discard), want)
		if results, _ := os.ReadFile(b.output); len(results) > 0 {
			t.Errorf("%+v: got %s", opts, results)
		}
	}
}

func TestOnlyTheHubsDenialOfAModelIsAResult(t *testing.T) {
	t.Setenv("HOTSEAT_RUNTIME_DIR", t.TempDir())
	server := hftest.NewHub(t, hftest.Write(t, hftest.Model{}))
	useHub(t, server)
	in := filepath.Join(t.TempDir(), "in.jsonl")
	if err := os.WriteFile(in, []byte(`{"custom_id": "a", "url": "/v1/completions", "body": {"model": "test/model", "prompt": "x"}}`), 0o666); err != nil {
		t.Fatal(err)
	}
	for code, status := range map[string]int{"RepoNotFound": 404, "GatedRepo": 403, "Overloaded": 503} {
		server.Intercept(refuse(code, status))
		b := batchRunner{input: in, output: in + code, options: options.Options{Devices: "cpu"}}
		err := b.run(t.Context(), io.Discard)
		if results, _ := os.ReadFile(b.output); err == nil || (len(results) > 0) != (code == "RepoNotFound") {
			t.Errorf("%s: got %v, and the results %q", code, err, results)
		}
	}
}

func TestAFaultOfTheHubIsNoResultEvenAfterAnotherFault(t *testing.T) {
	server := hftest.NewHub(t, hftest.Write(t, hftest.Model{}))
	useHub(t, server)
	server.Intercept(refuse("Overloaded", 503))
	b := batchRunner{options: options.Options{Devices: "tpu"}}
	b.session = newSession(b.options, nil)
	defer b.session.Close()
	_, err := b.clientOf(t.Context(), "test/model")
	if _, result := errors.AsType[*openai.Error](err); err == nil || result {
		t.Errorf("got %v, want an error that stops the run", err)
	}
}

func useHub(t *testing.T, server *hftest.Hub) {
	for _, setting := range server.Env(t).Vars {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}

func refuse(code string, status int) func(http.ResponseWriter, *http.Request, http.Handler) {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("X-Error-Code", code)
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(status)
	}
}
