package scenarios

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func TestBenchTimesEveryWayInAndLeavesNothing(t *testing.T) {
	s, model := newSandbox(t), hftest.Write(t, hftest.Model{MaxPositions: 2048})
	var figures []struct {
		Measure string
		Value   float64
	}
	out := s.run("bench", model, "--devices", "cpu", "-tp", "2", "--runs", "1", "--loads", "1x8/2000,3x8/4",
		"--request-rate", "100", "--num-prompts", "3", "--json").succeeded().stdout
	if err := json.Unmarshal([]byte(out), &figures); err != nil {
		t.Fatal(err)
	}
	var measured []string
	for _, f := range figures {
		if f.Value > 0 {
			measured = append(measured, f.Measure)
		}
	}
	for _, want := range []string{
		"decode, 8 in, 2000 out", "decode with top-p, 8 in, 2000 out", "offline, 3 x 8 in, 4 out",
		"streaming HTTP, 3 x 8 in, 4 out", "close", "start to first token",
		"100 arrivals a second, first token, p99", "100 arrivals a second, gap between tokens, p99",
	} {
		if !slices.Contains(measured, want) {
			t.Errorf("%q is not among %q", want, measured)
		}
	}
	s.awaitEmpty()

	if refusal := s.run("bench", model, "--loads", "1x3000/8").stderr; !strings.Contains(refusal, "3008 tokens, and the model's is 2048") {
		t.Errorf("a load that is too long gave %q", refusal)
	}
	if refusal := s.run("bench", model, "--request-rate", "10,0").stderr; !strings.Contains(refusal, "--request-rate has 0") {
		t.Errorf("a rate of 0 gave %q", refusal)
	}
}

func TestBenchComparesStructuredOutputWithFreeText(t *testing.T) {
	newSandbox(t).run("bench", hftest.Write(t, hftest.Model{}), "--devices", "cpu", "--structured", "--runs", "1", "--loads", "1x8/1000,3x8/40").
		succeeded("free text, 1 x 8 in, 1000 out", "JSON Schema, 3 x 8 in, 40 out", "rate kept")
}
