package fleet

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/openai"
)

func TestAppsThatShareANameNeverShareSerials(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 1)
		put := func(name string, names ...string) {
			must(t, f.Put(t.Context(), App{Name: name, Model: model, Names: names}))
		}
		next := func(app, path string) string {
			return transport{f, app}.numbered(httptest.NewRequest(http.MethodPost, path, nil)).Header.Get(openai.SerialHeader)
		}
		put("a", "chat")
		put("other", "judge")
		put("twin", "alias", "chat")
		if a, other, tokenize := next("a", "/generate"), next("other", "/generate"), next("a", "/tokenize"); a != "0" || other != "0" || tokenize != "" {
			t.Errorf("the first serials are %q and %q, and tokenizing takes %q", a, other, tokenize)
		}
		serials := []string{"0", next("a", "/generate"), next("twin", "/generate")}
		must(t, f.Remove(t.Context(), "a"))
		put("a", "chat")
		serials = append(serials, next("a", "/generate"))
		if distinct := slices.Compact(slices.Sorted(slices.Values(serials))); len(distinct) != len(serials) {
			t.Errorf("the serials of one name are %v", serials)
		}
	})
}
