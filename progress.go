package hotseat

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

// Progress is one report on getting a model ready.
type Progress struct {
	// Stage is "downloading", "waiting" (for devices), "starting" or "loading". It is
	// "note" for a choice made for the user, and "warning" for something to fix.
	Stage string
	// Text is the file being read, or a sentence.
	Text string
	// Done and Total count bytes over the whole stage. Total is 0 if the stage has no size.
	Done, Total int64
}

func reportTo(callback func(Progress)) progress.Func {
	return func(e progress.Event) {
		switch {
		case callback != nil:
			callback(Progress{Stage: string(e.Stage), Text: e.Text, Done: e.Done, Total: e.Total})
		case e.Stage == progress.Note:
			logBriefly(slog.LevelInfo, e.Text)
		case e.Stage == progress.Warning:
			logBriefly(slog.LevelWarn, e.Text)
		}
	}
}

// logTimeout is how long a model waits for the program's logger, which may write to a pipe that nobody reads.
const logTimeout = time.Second

// overdueLines counts the lines that the logger has held for longer than logTimeout, and still holds.
var overdueLines atomic.Int32

// logBriefly gives a line to the default logger, or drops it if the logger is stuck on an earlier one.
func logBriefly(level slog.Level, text string) {
	if overdueLines.Load() > 0 {
		return
	}
	logged := make(chan struct{})
	go func() {
		defer close(logged)
		slog.Log(context.Background(), level, "hotseat: "+text)
	}()
	if !stall.Wait(logged, logTimeout) {
		overdueLines.Add(1)
		go func() {
			<-logged
			overdueLines.Add(-1)
		}()
	}
}
