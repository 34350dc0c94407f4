package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

func TestStatusPageInChromium(t *testing.T) {
	for screen, width := range map[string]int{"desktop": 1180, "phone": 390} {
		t.Run(screen, func(t *testing.T) {
			t.Parallel()
			page := openTab(t, width)
			defer func() { page.t = t }()
			for name, test := range map[string]func(*testing.T, *tab){
				"tour": pageTour, "eviction": pageNamesAnEvictor, "parking": pageShowsParking, "keys": pageExplainsAWrongKey, "drawing": pageBlamesItself,
				"layout": pageKeepsAnAppTogether, "devices": pageAddsUpDevices, "errors": pageClearsErrors,
				"focus": pageKeepsFocus, "choice": pageKeepsTheChosenApp, "prompt": pageSaysHowAReplyEnded, "embedding": pageShowsAnEmbedding,
				"adapters": pageTriesAnAdapter,
			} {
				t.Run(name, func(t *testing.T) {
					page.t = t
					test(t, page)
				})
			}
		})
	}
}

// in selects a part of an app's row.
func in(app, part string) string { return fmt.Sprintf("#apps [data-key=%q] %s", app, part) }

// sized is an app that books this many devices.
func (f *fixture) sized(name string, devices float64) config.App {
	app := f.app(name, "")
	app.Options.NumGPUs = devices
	return app
}

// talk makes the replicas stream a word, and then whatever is sent on the channel. It counts their prompts.
func (f *fixture) talk() (endings chan<- string, prompts *atomic.Int32) {
	end := make(chan string, 1)
	prompts = new(atomic.Int32)
	f.answer = func(app string, w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stats" {
			openai.WriteJSON(w, http.StatusOK, openai.Stats{Blocks: 1})
			return
		}
		prompts.Add(1)
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: {\"choices\": [{\"delta\": {\"content\": \"I am %s\"}}]}\n\n", app)
		w.(http.Flusher).Flush()
		select {
		case ending := <-end:
			fmt.Fprintf(w, "data: %s\n\ndata: [DONE]\n\n", ending)
		case <-r.Context().Done():
		}
	}
	return end, prompts
}

func pageTour(t *testing.T, page *tab) {
	const markup = `<b>org/a</b> & <img src=x>`
	f := newFixture(t, Config{APIKeys: []string{"key"}, RootPath: "/root"})
	finish := f.holdLoads()
	var tokens atomic.Int64
	f.answer = func(_ string, w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/stats":
			openai.WriteJSON(w, http.StatusOK, openai.Stats{UsedBlocks: 1, Blocks: 4, GeneratedTokens: tokens.Add(1000)})
		case "/tokenizer_info":
			openai.WriteJSON(w, http.StatusOK, openai.TokenizerInfo{ChatTemplate: false})
		case "/v1/chat/completions":
			openai.WriteError(w, openai.Invalid("messages", "this model has no chat template"))
		default:
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprintf(w, "data: {\"choices\": [{\"text\": %q}]}\n\n", markup)
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	}
	page.visit(f.apply(f.sized(markup, 3), f.sized("second", 2)), "/root/")
	const row, otherRow = "#apps tr:first-child ", "#apps tr:last-child "

	page.write("#key", "key")
	page.click("#login button")
	page.shows("#summary", "0 of 2 apps ready · 0 of 4 devices in use")
	page.shows(row+".name", markup)

	page.click(row + ".load")
	page.shows(row+".reason", "loading 1 GiB of 4 GiB")
	page.until(row+"progress", "e.value == 0.25")
	finish <- nil
	page.shows(row+".replicas", "1 × 3 ranks")
	page.shows(row+".cache", "25%")
	page.until(row+".output-rate", "parseInt(e.textContent) > 0")
	page.until(".device .holder", fmt.Sprintf("e.textContent == %q && e.offsetWidth == e.parentNode.offsetWidth", markup))

	page.write("#prompt", "Hello")
	page.click("#send")
	page.shows("#reply", markup)
	page.shows(row+".ongoing", "1")
	if made := page.eval(`document.querySelectorAll("main b, main img").length`); made != 0.0 {
		t.Errorf("names and replies made %v elements", made)
	}

	page.click(otherRow + ".load")
	page.shows(otherRow+".state", "waiting")
	page.shows(otherRow+".reason", markup)
	page.shows(row+".state", "draining")
	finish <- errors.New("the disk is on fire")
	page.click("#stop")
	page.shows(otherRow+".refusal", "Couldn't load second: the disk is on fire")
	page.shows(otherRow+".state", "failed")

	finish <- nil
	page.click(row + ".load")
	page.shows(row+".state", "ready")
	page.click(row + ".unload")
	page.shows(row+".state", "unloaded")
}

func pageNamesAnEvictor(t *testing.T, page *tab) {
	f := newFixture(t, Config{})
	page.visit(f.apply(f.sized("first", 4), f.sized("second", 4), f.sized("never", 4)), "/")
	for _, app := range []string{"first", "second"} {
		f.expect(f.call("POST /admin/apps/"+app+"/load", ""), 200)
	}
	page.shows(in("first", ".reason"), "second took its devices")
	page.shows(in("never", ".reason"), "loads on its next request")
}

func pageTriesAnAdapter(t *testing.T, page *tab) {
	f := newFixture(t, Config{})
	f.answer = func(_ string, w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stats" {
			openai.WriteJSON(w, http.StatusOK, openai.Stats{Blocks: 1})
			return
		}
		ref, _ := openai.ParseAdapterRef(r.Header.Get(openai.AdapterHeader))
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: {\"choices\": [{\"text\": \"I am %s\"}]}\n\ndata: [DONE]\n\n", ref.Name)
	}
	page.visit(f.apply(f.base("base", "", options.LoRAModule{Name: "sql", Path: f.adapter(hftest.LoRA{})})), "/")
	page.shows(in("base", ".adapters"), "1 adapter")
	page.eval(`document.getElementById("try").elements.model.value = "sql"`)
	page.write("#prompt", "Hello")
	page.click("#send")
	page.shows("#reply", "I am sql")
}

func pageShowsParking(t *testing.T, page *tab) {
	f := newFixture(t, Config{})
	first, second := f.app("first", ""), f.app("second", "")
	first.Model, first.Options.TensorParallelSize = hftest.Write(t, hftest.Model{MaxPositions: 1 << 20}), 4 // Its cache fills the devices.
	second.Model, second.Options = first.Model, first.Options
	page.visit(f.apply(first, second), "/")
	for _, app := range []string{"first", "second"} {
		f.expect(f.call("POST /admin/apps/"+app+"/load", ""), 200)
	}
	page.shows(in("first", ".state"), "parked")
	page.shows(in("second", ".cache-size"), "GiB")
	page.shows("#summary", "1 of 2 apps ready, 1 parked")
}

func pageExplainsAWrongKey(t *testing.T, page *tab) {
	f := newFixture(t, Config{APIKeys: []string{"key", "ключ"}})
	page.visit(f.apply(f.app("a", "")), "/")
	try := func(key string) {
		page.write("#key", key)
		page.press("#key", "Enter")
	}
	signOut := func() {
		page.shows("#summary", "0 of 1 app ready")
		page.lacks("#login")
		page.eval("sessionStorage.clear(), location.reload()")
	}
	try("  key\u00a0")
	signOut()
	try("ключ")
	signOut()
	for _, c := range [][2]string{{"wrong", "not one of the server's keys"}, {"k\x01ey", "U+0001"}, {"“key”", "“ (U+201C)"}, {"k\u0435y", "\u0435 (U+0435)"}} {
		try(c[0])
		page.shows("#login #key-problem", c[1])
		page.hasFocus("#key")
		page.lacks("#offline")
	}
	page.call("Page.reload", nil)
	page.lacks("#key-problem")
	try("“key”")
	page.shows("#key-problem", "U+201C")
	page.lacks("#offline")
}

func pageBlamesItself(t *testing.T, page *tab) {
	f := newFixture(t, Config{})
	names := []string{"constructor", "__proto__", "toString", "length"}
	for _, name := range names {
		if err := f.Put(t.Context(), f.app(name, "")); err != nil {
			t.Fatal(err)
		}
	}
	var garbled atomic.Bool
	page.visit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if garbled.Load() && r.URL.Path == "/admin/status" {
			fmt.Fprint(w, `{"apps": [{"name": "a"}], "devices": []}`)
			return
		}
		f.ServeHTTP(w, r)
	}), "/")
	for _, name := range names {
		page.shows(in(name, ".state"), "unloaded")
	}
	page.lacks("#offline")
	garbled.Store(true)
	page.shows("#offline", "This page couldn't show the server's status: TypeError")
}

func pageKeepsAnAppTogether(t *testing.T, page *tab) {
	f, long := newFixture(t, Config{}), "an-organization/"+strings.Repeat("LongName", 8)
	f.talk()
	finish := f.holdLoads()
	page.visit(f.apply(f.sized("chat", 2), f.sized(long, 1)), "/")
	finish <- nil
	f.expect(f.call("POST /admin/apps/chat/load", ""), 200)
	finish <- errors.New("can't read /" + strings.Repeat("folder/", 20))
	f.expect(f.call("POST /admin/apps/"+long+"/load", ""), 409)
	page.shows(in(long, ".state"), "failed")
	page.until("html", "e.scrollWidth <= e.clientWidth")
	for _, app := range []string{"chat", long} {
		page.until(in(app, ""), `(e.scrollIntoView(), [...e.querySelectorAll(".name, .state, .reason, .actions button")].every(part => {
			const { left, right, top, bottom, width } = part.getBoundingClientRect();
			return width > 0 && left >= 0 && right <= e.getBoundingClientRect().right + 1 && right <= innerWidth && top >= 0 && bottom <= innerHeight;
		}))`)
	}
}

func pageAddsUpDevices(t *testing.T, page *tab) {
	f := newFixture(t, Config{})
	f.others = []plan.Holder{{App: "programs other than hotseat", Bytes: 128 << 20, Foreign: true}}
	page.visit(f.apply(f.sized("half", 0.5)), "/")
	page.click(in("half", ".load"))
	page.shows(".device:first-child .bytes", "640 MiB used · 384 MiB free")
	page.shows(".device:last-child .bytes", "128 MiB used · 896 MiB free")
	page.until(".device:last-child .holder.foreign", "Math.abs(8 * e.offsetWidth - e.parentNode.offsetWidth) <= 8")
	for _, entry := range []string{"half: 512 MiB", "programs other than hotseat: 512 MiB", "free"} {
		page.shows(".legend", entry)
	}
}

func pageClearsErrors(t *testing.T, page *tab) {
	f := newFixture(t, Config{})
	finish := f.holdLoads()
	page.visit(f.apply(f.sized("a", 1), f.sized("b", 1)), "/")
	fail := func() {
		finish <- errors.New("the disk is on fire")
		page.click(in("a", ".load"))
		page.shows(in("a", ".refusal"), "Couldn't load a: the disk is on fire")
	}
	fail()
	page.until("main", `[...e.querySelectorAll("button, select, input, textarea")].filter(control => control.checkVisibility()).every(control => {
		control.scrollIntoView();
		const { x, y, width, height } = control.getBoundingClientRect();
		return document.elementFromPoint(x + width / 2, y + height / 2) == control;
	})`)
	page.press(in("a", ".dismiss"), "Escape")
	page.lacks(".refusal")
	page.hasFocus(in("a", ".load"))

	fail()
	finish <- nil
	f.expect(f.call("POST /admin/apps/a/load", ""), 200) // Not by the page.
	page.lacks(".refusal")

	finish <- nil
	page.click(in("a", ".reload"))
	f.eventually("the reload", func() bool { return f.status("a").Loads == 2 })
	breakFiles := func() {
		if err := os.WriteFile(filepath.Join(f.model, "config.json"), []byte("{"), 0o600); err != nil {
			t.Fatal(err)
		}
		page.click(in("a", ".reload"))
		page.shows(in("a", ".refusal"), "config.json")
		page.shows(in("a", ".state"), "ready")
	}
	breakFiles()
	page.click(in("a", ".dismiss"))
	page.lacks(".refusal")
	breakFiles()
}

func pageKeepsFocus(t *testing.T, page *tab) {
	f := newFixture(t, Config{})
	f.talk()
	page.visit(f.apply(f.sized("above", 1), f.sized("a", 1)), "/")
	for class, name := range map[string]string{".load": "Load a", ".reload": "Reload a", ".unload": "Unload a"} {
		page.until(in("a", class), fmt.Sprintf("e.ariaLabel == %q", name))
	}
	page.press(in("a", ".load"), "Enter")
	page.shows(in("a", ".state"), "ready")
	f.expect(f.call("DELETE /admin/apps/above", ""), 200)
	page.lacks(in("above", ""))
	page.hasFocus(in("a", ".load"))

	page.eval(`document.getElementById("model").value = "a"`)
	page.write("#prompt", "Hello")
	page.press("#send", "Enter")
	page.shows("#reply", "I am a")
	page.hasFocus("#send")
	page.press("#stop", "Enter")
	page.shows("#timing", "Stopped")
	page.hasFocus("#stop")
}

func pageKeepsTheChosenApp(t *testing.T, page *tab) {
	f := newFixture(t, Config{})
	f.talk()
	page.visit(f.apply(f.sized("a", 1), f.sized("b", 1), f.sized("c", 1)), "/")
	page.until("#model", `(e.value = "b") == e.value`)
	f.expect(f.call("DELETE /admin/apps/a", ""), 200)
	page.until("#model", "e.length == 2")
	page.write("#prompt", "Hello")
	page.click("#send")
	page.shows("#reply", "I am b")
	page.click("#stop")

	f.expect(f.call("DELETE /admin/apps/b", ""), 200)
	page.until("#model", `e.selectedOptions[0].text == "b (removed)"`)
	page.click("#send")
	page.shows("#timing", "`b` does not exist")
}

func pageSaysHowAReplyEnded(t *testing.T, page *tab) {
	f := newFixture(t, Config{})
	endings, prompts := f.talk()
	stop := page.visit(f.apply(f.sized("a", 1)), "/")
	page.write("#prompt", "Hello")
	page.clickTimes("#send", 2)
	page.shows("#reply", "I am a")
	endings <- `{"choices": [{"delta": {}, "finish_reason": "length"}], "usage": {"completion_tokens": 64}}`
	page.shows("#timing", "Cut off at the limit of 64 tokens")
	if prompts.Load() != 1 {
		t.Errorf("a double click sent %d prompts", prompts.Load())
	}

	endings <- `{"error": {"message": "the replica was killed", "code": 503}}`
	page.click("#send")
	page.shows("#timing", "the replica was killed")

	page.click("#send")
	page.shows("#timing", "First token")
	stop()
	page.shows("#timing", "The connection to the server was lost")
	page.shows("#offline", "The server isn't answering")
	page.until("main", `[...e.querySelectorAll(".actions button, #try button")].every(button => button.ariaDisabled == "true")`)
	page.press("#send", "Enter")
	page.shows("#timing", "Nothing can be sent until the server answers")
}

func pageShowsAnEmbedding(t *testing.T, page *tab) {
	f := newFixture(t, Config{})
	f.answer = func(_ string, w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/stats":
			openai.WriteJSON(w, http.StatusOK, openai.Stats{Blocks: 1})
		case "/tokenizer_info":
			openai.WriteJSON(w, http.StatusOK, openai.TokenizerInfo{Tasks: []string{"embed", "score"}})
		case openai.EmbeddingsRoute:
			openai.WriteJSON(w, http.StatusOK, openai.Pooled[openai.Embedding[[]float32]]{
				Data: []openai.Embedding[[]float32]{{Embedding: []float32{0.6, -0.8}}}, Usage: openai.Usage{PromptTokens: 3},
			})
		default:
			openai.WriteError(w, openai.Invalid("model", "the model can't generate text"))
		}
	}
	page.visit(f.apply(f.sized("a", 1)), "/")
	page.write("#prompt", "Hello")
	page.click("#send")
	page.shows("#reply", "0.6000, -0.8000")
	page.shows("#timing", "An embedding of 2 values, from 3 tokens")
}
