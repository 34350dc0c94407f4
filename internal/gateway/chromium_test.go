package gateway

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

// tab is a page in a headless Chromium, driven over its DevTools pipe. The few
// calls that the tests need don't justify a library that takes a minute to compile.
type tab struct {
	t       *testing.T
	in      *os.File
	out     *os.File
	replies *bufio.Reader
	session string
	calls   int
	faults  []string // Uncaught exceptions, and what the security policy blocked.
}

var screenshots = flag.String("screenshots", "", "a `folder` for a picture of the status page at the end of each of its tests")

// openTab starts a browser whose window has this width. Below 500 pixels it acts as a phone's.
func openTab(t *testing.T, width int) *tab {
	hftest.Full(t)
	program, err := exec.LookPath(cmp.Or(os.Getenv("HOTSEAT_TEST_CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("%v: install Chromium, or name it in HOTSEAT_TEST_CHROMIUM", err)
	}
	cmd := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+t.TempDir(),
		"--disable-gpu", "--hide-scrollbars", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1") // So the page must work offline.
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // It won't start as root otherwise.
	}
	b := &tab{t: t}
	commands, in, errIn := os.Pipe()
	out, replies, errOut := os.Pipe()
	cmd.ExtraFiles, b.in, b.out, b.replies = []*os.File{commands, replies}, in, out, bufio.NewReader(out)
	if err := cmp.Or(errIn, errOut, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	commands.Close()
	replies.Close()
	t.Cleanup(func() {
		in.Close() // Which ends the browser.
		_ = cmd.Wait()
		out.Close()
		for _, fault := range b.faults {
			t.Error("in the page:", fault)
		}
	})

	target := b.call("Target.createTarget", map[string]any{"url": "about:blank"}).TargetID
	b.session = b.call("Target.attachToTarget", map[string]any{"targetId": target, "flatten": true}).SessionID
	b.call("Runtime.enable", nil)
	b.call("Log.enable", nil)
	b.call("Emulation.setDeviceMetricsOverride", map[string]any{"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500})
	b.call("Emulation.setFocusEmulationEnabled", map[string]any{"enabled": true})
	return b
}

// visit serves a handler, and shows one of its paths until the test ends.
func (b *tab) visit(handler http.Handler, path string) (stop func()) {
	server := httptest.NewServer(handler)
	stop = func() {
		_ = server.Config.Close() // Unlike the test server's own Close, this cuts off streams.
		server.Close()
	}
	b.t.Cleanup(func() {
		defer stop()
		b.screenshot()
		b.call("Page.navigate", map[string]any{"url": "about:blank"})
	})
	b.call("Page.navigate", map[string]any{"url": server.URL + path})
	return stop
}

func (b *tab) screenshot() {
	if *screenshots == "" {
		return
	}
	picture, err := base64.StdEncoding.DecodeString(b.call("Page.captureScreenshot", map[string]any{"captureBeyondViewport": true}).Data)
	if err := cmp.Or(err, os.WriteFile(filepath.Join(*screenshots, strings.ReplaceAll(b.t.Name(), "/", "-")+".png"), picture, 0o644)); err != nil {
		b.t.Error(err)
	}
}

// outcome has the fields of every result that the tests read.
type outcome struct {
	TargetID, SessionID, Data string
	Result                    struct{ Value any }
}

func (b *tab) call(method string, params map[string]any) outcome {
	b.t.Helper()
	b.calls++
	command, _ := json.Marshal(struct {
		ID      int            `json:"id"`
		Session string         `json:"sessionId,omitempty"`
		Method  string         `json:"method"`
		Params  map[string]any `json:"params,omitempty"`
	}{b.calls, b.session, method, params})
	_, _ = b.in.Write(append(command, 0)) // If this fails, so does the read.
	_ = b.out.SetReadDeadline(time.Now().Add(2 * time.Minute))
	for {
		var message struct {
			ID     int
			Method string
			Params struct{ Entry struct{ Source string } }
			Result outcome
			Error  any
		}
		text, err := b.replies.ReadBytes(0)
		if err == nil {
			err = json.Unmarshal(text[:len(text)-1], &message)
		}
		switch {
		case err != nil || message.Error != nil:
			b.t.Fatalf("%s: %v %s", method, err, text)
		case message.ID == b.calls:
			return message.Result
		case message.Method == "Runtime.exceptionThrown" || message.Params.Entry.Source == "security":
			b.faults = append(b.faults, string(text))
		}
	}
}

// eval gives an expression's value, or nil if it throws.
func (b *tab) eval(format string, args ...any) any {
	b.t.Helper()
	return b.call("Runtime.evaluate", map[string]any{"expression": fmt.Sprintf(format, args...), "returnByValue": true}).Result.Value
}

// until waits for an expression to be true of e, a visible element.
func (b *tab) until(selector, expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if b.eval(`(e => e.checkVisibility() && (%s))(document.querySelector(%q))`, expression, selector) == true {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("waited a minute for %s of %s. The page says:\n%v", expression, selector, b.eval("document.body.innerText"))
		}
	}
}

func (b *tab) shows(selector, text string) {
	b.t.Helper()
	b.until(selector, fmt.Sprintf("e.textContent.includes(%q)", text))
}

// click uses the mouse, so it fails as a person would if something is in the way.
func (b *tab) click(selector string) {
	b.t.Helper()
	b.clickTimes(selector, 1)
}

func (b *tab) clickTimes(selector string, times int) {
	b.t.Helper()
	b.until(selector, `e.ariaDisabled != "true"`)
	at := b.eval(`(e => (e.scrollIntoView(), e.getBoundingClientRect().toJSON()))(document.querySelector(%q))`, selector).(map[string]any)
	for i := range times {
		for _, kind := range []string{"mousePressed", "mouseReleased"} {
			b.call("Input.dispatchMouseEvent", map[string]any{"type": kind, "x": at["x"].(float64) + 6, "y": at["y"].(float64) + 6, "button": "left", "clickCount": i + 1})
		}
	}
}

// write types over what a field has.
func (b *tab) write(selector, text string) {
	b.t.Helper()
	b.click(selector)
	b.eval("document.activeElement.select()")
	b.call("Input.insertText", map[string]any{"text": text})
}

// press presses Enter or Escape on an element.
func (b *tab) press(selector, key string) {
	b.t.Helper()
	b.until(selector, "(e.focus(), e == document.activeElement)")
	text := map[string]string{"Enter": "\r"}[key]
	b.call("Input.dispatchKeyEvent", map[string]any{"type": "keyDown", "key": key, "text": text})
	b.call("Input.dispatchKeyEvent", map[string]any{"type": "keyUp", "key": key})
}

func (b *tab) hasFocus(selector string) {
	b.t.Helper()
	b.until(selector, "e == document.activeElement")
}

func (b *tab) lacks(selector string) {
	b.t.Helper()
	b.until("body", fmt.Sprintf("![...e.querySelectorAll(%q)].some(e => e.checkVisibility())", selector))
}
