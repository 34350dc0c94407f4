package hotseat

import (
	"bufio"
	"io"
	"log"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hotseat/hotseat/internal/progress"
)

func TestNotesDoNotWaitOnAStuckLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unread, pipe := io.Pipe()
		log.SetOutput(pipe) // The default slog logger writes here.
		defer log.SetOutput(os.Stderr)
		note := func(text string) { reportTo(nil)(progress.Event{Stage: progress.Note, Text: text}) }
		note("held")
		note("dropped")

		lines := bufio.NewScanner(unread)
		for _, want := range []string{"hotseat: held", "hotseat: later"} {
			if !lines.Scan() || !strings.HasSuffix(lines.Text(), want) {
				t.Fatalf("got %q, want %q", lines.Text(), want)
			}
			synctest.Wait()
			if want == "hotseat: held" {
				note("later")
			}
		}
	})
}
