package scenarios

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func TestAVLLMCommandLineIsRehearsedAndServed(t *testing.T) {
	s, shape := newSandbox(t), hftest.Model{Layers: 1, Heads: 4}
	plain := hftest.Write(t, shape)
	shape.Config = map[string]any{"rope_theta": 2}
	edited := hftest.Write(t, shape)
	file := writeFile(t, t.TempDir()+"/flags.yaml", "model: "+plain+`
served-model-name: [m, other]
data-parallel-size: 2
hf-overrides: {rope_parameters: {rope_type: default, rope_theta: 2}}
override-generation-config: {max_new_tokens: 24}
max-model-len: 64
`)
	line := []string{"--config", file, "--devices", sliced(2), "--max-model-len", "128", "-O3", "-sc.method", "mtp", "--enable-expert-parallel"}

	rehearsal := s.run(append([]string{"plan", "--port", "1"}, line...)...).succeeded("replica 2 of 2", "context of 128 tokens")
	if strings.Count(rehearsal.stderr, "has no effect") != 3 {
		t.Errorf("the notes are:\n%s", rehearsal.stderr)
	}

	references := s.serve(plain, edited, "--max-model-len", "128").ready()
	unchanged, want := references.answer(plain, 24), references.answer(edited, 24)
	if slices.Equal(unchanged, want) {
		t.Fatal("the override is too small to show")
	}
	v := newSandbox(t).serve(line...).ready()
	for _, when := range []string{"at first", "after a reload"} {
		if got, err := v.complete(t.Context(), "other", 100); !slices.Equal(got, want) || err != nil {
			t.Errorf("%s the model gives %v, %v, but with its config edited it gives %v", when, got, err, want)
		}
		v.admin("reload", "m").succeeded()
	}
	v.sandbox.eventually("two replicas and no others", func() bool { return len(v.app("m").Replicas) == 2 })
	v.expect("POST /v1/completions", `{"model": "m", "prompt": "x", "priority": -1}`, http.StatusOK)
}
