package fleet

import (
	"io"
	"strings"
	"testing"
)

func TestRequestsWaitForASocketButNeverForAPausedReader(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 1)
		f.sockets = make(sockets, 4)
		must(t, f.Put(t.Context(), App{Name: "a", Model: model}))
		var paused []io.ReadCloser
		for range 20 {
			stream, err := open(t.Context(), f, "a", 100)
			must(t, err)
			defer stream.Close()
			paused = append(paused, stream)
		}
		for _, stream := range paused {
			if rest, err := io.ReadAll(stream); err != nil || string(rest) != strings.Repeat("a/1\n", 100) {
				t.Errorf("a stream has %d bytes, and ends with %v", len(rest), err)
			}
		}
		if len(f.sockets) > 0 {
			t.Errorf("%d sockets were never given back", len(f.sockets))
		}
	})
}
