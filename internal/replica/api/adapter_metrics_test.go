package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/openai"
)

func TestTheMetricNamesTheAdaptersInUse(t *testing.T) {
	m := newMetrics("base", 2, func() engine.Stats { return engine.Stats{} })
	shows := func(running, waiting string) {
		t.Helper()
		page := httptest.NewRecorder()
		m.handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		want := `vllm:lora_requests_info{engine="0",max_lora="2",model_name="base",running_lora_adapters="` + running + `",waiting_lora_adapters="` + waiting + `"}`
		if !strings.Contains(page.Body.String(), want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
	begin := func(adapter *hf.Adapter) *watch { return m.watch(time.Now(), prompt{}, 1, adapter) }
	a, b := &hf.Adapter{Name: "a"}, &hf.Adapter{Name: "b"}
	first, second, other := begin(a), begin(a), begin(b)
	begin(nil).advance(1, "")
	shows("", "a,b")
	first.advance(1, "")
	shows("a", "a,b")
	second.advance(1, "")
	first.advance(1, openai.FinishStop)
	shows("a", "b")
	second.fail(true)
	other.fail(true)
	shows("", "")
}
