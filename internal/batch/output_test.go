package batch

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// resume runs an input against an output that has these contents, and gives the new contents.
func resume(t *testing.T, path, input string, output []byte) ([]byte, error) {
	t.Helper()
	if err := os.WriteFile(path, output, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	answered, runErr := Resume(file)
	if runErr == nil {
		defer answered.Close()
		_, runErr = Run(t.Context(), strings.NewReader(input), file, Config{Post: echo, Window: 1, Answered: answered})
	}
	if output, err = os.ReadFile(path); err != nil {
		t.Fatal(err)
	}
	return output, runErr
}

func TestResumingFromACutLineRepeatsAndLosesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	input := requestLines("a", "twice", "refuse", "twice") + "not JSON\n"
	whole, err := resume(t, path, input, nil)
	if err != nil || len(results(t, whole)) != 5 {
		t.Fatalf("got %s, %v", whole, err)
	}
	third := bytes.Index(whole, []byte(`"refuse"`))
	for cut := third; cut <= third+bytes.IndexByte(whole[third:], '\n')+len(resultStart)+2; cut++ {
		if got, err := resume(t, path, input, whole[:cut]); err != nil || !bytes.Equal(got, whole) {
			t.Fatalf("from byte %d: got %s, %v", cut, got, err)
		}
	}
}

func TestAFailureOfTheModelLeavesItsRequestForTheNextRun(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	output, err := resume(t, path, requestLines("a", "die", "c"), nil)
	if got := results(t, output); !errors.Is(err, errDied) || got[0] != `"a" 200 [a]` || bytes.Contains(output, []byte("die")) {
		t.Fatalf("got %q, %v", got, err)
	}
	output, err = resume(t, path, "\r\n"+requestLines("c", "b", "a"), output)
	if got := results(t, output); err != nil || !slices.Equal(got, []string{`"a" 200 [a]`, `"b" 200 [b]`, `"c" 200 [c]`}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestResumeLeavesAnotherFileAlone(t *testing.T) {
	for _, other := range []string{"notes", requestLines("a"), `{"id":"batch_req_123","custom_id":"a"}` + "\n"} {
		got, err := resume(t, filepath.Join(t.TempDir(), "out.jsonl"), requestLines("a"), []byte(other))
		if err == nil || !strings.Contains(err.Error(), "line 1 of") || string(got) != other {
			t.Errorf("%q became %q, %v", other, got, err)
		}
	}
}

func TestAnsweredCountsHashesThatCollide(t *testing.T) {
	a, err := newAnswered(4)
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	last := a.counts.slots - 1 // From here a search wraps round.
	for i, step := range []struct {
		hash   uint64
		change int
		ok     bool
	}{
		{last, 1, true},
		{last + a.counts.slots, 1, true},
		{0, 1, true},
		{0, 1, true},
		{last, -1, true},
		{last, -1, false},
		{last + 2*a.counts.slots, -1, false},
		{last + a.counts.slots, -1, true},
		{0, -1, true},
	} {
		if ok, err := a.add(step.hash, step.change); ok != step.ok || err != nil {
			t.Errorf("step %d: got %t, %v", i, ok, err)
		}
	}
	if a.Left() != 1 {
		t.Errorf("%d are left, want 1", a.Left())
	}
}

func TestReplacingAnOutputLosesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	for _, text := range []string{"first, and long", "", "second", "third"} {
		file, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "another run") {
			t.Errorf("a second run got %v", err)
		}
		_, replaceErr := Replace(file)
		_, err = file.WriteString(text)
		if err := errors.Join(replaceErr, err, file.Close()); err != nil {
			t.Fatal(err)
		}
	}
	for suffix, want := range map[string]string{".~1~": "first, and long", ".~2~": "second", "": "third"} {
		if got, err := os.ReadFile(path + suffix); string(got) != want {
			t.Errorf("out.jsonl%s has %q, %v", suffix, got, err)
		}
	}
}
