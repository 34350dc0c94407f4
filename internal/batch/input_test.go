package batch

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/openai"
)

func warnings(t *testing.T, input string, requests int) (all []string) {
	t.Helper()
	tally, err := Run(t.Context(), strings.NewReader(input), io.Discard, Config{Post: echo, Window: 4, Warn: func(text string) { all = append(all, text) }})
	if err != nil || tally.Succeeded != requests {
		t.Fatalf("got %+v, %v", tally, err)
	}
	return all
}

func TestARepeatedIDIsAWarningWithBothLines(t *testing.T) {
	ids := []string{"é"}
	for i := range 5000 { // So that the table grows between the two.
		ids = append(ids, fmt.Sprint(i))
	}
	got := warnings(t, requestLines(ids...)+"\n"+strings.ReplaceAll(requestLines("é"), "é", `\u00e9`), 5002)
	if len(got) != 1 || !strings.HasPrefix(got[0], `line 5003 has the same custom_id as line 1, "é"`) {
		t.Errorf("got %q", got)
	}
	if got = warnings(t, strings.Repeat(requestLines("a"), 100), 100); len(got) != 11 || got[10] != "89 more lines repeat a custom_id" {
		t.Errorf("got %q", got)
	}
	t.Setenv("TMPDIR", "/nowhere")
	if got = warnings(t, requestLines("a", "a"), 2); len(got) != 1 || !strings.Contains(got[0], "TMPDIR") {
		t.Errorf("got %q", got)
	}
}

func TestJSONThatIsNotLinesIsRefusedWhole(t *testing.T) {
	indented := func(text string) string {
		var out bytes.Buffer
		if err := json.Indent(&out, []byte(text), "", "  "); err != nil {
			t.Fatal(err)
		}
		return out.String() + "\n"
	}
	array := "[" + requestLine("a") + "," + requestLine("b") + "]"
	for name, input := range map[string]string{
		"an array":        array,
		"a pretty array":  "\ufeff\n" + indented(array),
		"pretty requests": indented(requestLine("a")) + indented(requestLine("b")),
		"a long one":      indented(requestLine(strings.Repeat("x", 1<<20))),
		"wrapped by hand": strings.Replace(requestLine("a"), ` "body"`, "\n\"body\"", 1),
	} {
		var out bytes.Buffer
		_, err := Run(t.Context(), strings.NewReader(input), &out, Config{Post: echo, Window: 4})
		if err == nil || !strings.Contains(err.Error(), "one request per line") || out.Len() > 0 || CheckLayout(strings.NewReader(input)) == nil {
			t.Errorf("%s: got %v, and the results %.100q", name, err, &out)
		}
	}
	// A first line that is merely broken or long costs no other.
	for _, first := range []string{"{", `{"custom_id": "x", "body":`, "[1]", requestLine("x") + requestLine("y"), requestLine(strings.Repeat("x", 1<<20))[1:]} {
		got, tally := answer(t, first+"\n"+requestLines("a", "b"))
		if tally.Succeeded != 2 || !slices.ContainsFunc(got, func(r string) bool { return strings.Contains(r, "one request per line") }) {
			t.Errorf("%.50s: got %.200q", first, got)
		}
	}
}

func TestAPassingFaultIsNoResult(t *testing.T) {
	for _, status := range []int{http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		var out bytes.Buffer
		post := func(context.Context, string, string, json.RawMessage) (json.RawMessage, error) {
			return nil, openai.Errorf(status, "later")
		}
		if _, err := Run(t.Context(), strings.NewReader(requestLines("a")), &out, Config{Post: post, Window: 4}); err == nil || out.Len() > 0 {
			t.Errorf("%d: got %v, and the results %q", status, err, &out)
		}
	}
}
