package main

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/logqueue"
	"github.com/hotseat/hotseat/internal/progress"
)

// newServerLog gives a server's log, and where each app's progress goes: to a bar
// under the log on a terminal, and otherwise into the log.
func newServerLog(stderr io.Writer, format, level string) (*slog.Logger, func(app string) progress.Func, error) {
	least, ok := map[string]slog.Level{ // With uvicorn's names.
		"trace": slog.LevelDebug, "debug": slog.LevelDebug, "info": slog.LevelInfo,
		"warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError, "critical": slog.LevelError,
	}[strings.ToLower(level)]
	if !ok {
		return nil, nil, fmt.Errorf("--log-level is %q: use debug, info, warning or error", level)
	}
	settings := &slog.HandlerOptions{Level: least}
	var log *slog.Logger
	switch {
	case format == "text" && isTerminal(stderr):
		return slog.New(slog.NewTextHandler(overBar{stderr}, settings)), func(string) progress.Func { return newDisplay(stderr) }, nil
	case format == "text":
		log = slog.New(slog.NewTextHandler(stderr, settings))
	case format == "json":
		log = slog.New(slog.NewJSONHandler(stderr, settings))
	default:
		return nil, nil, fmt.Errorf("--log-format is %q: use text or json", format)
	}
	return log, func(app string) progress.Func { return logProgress(log.With("app", app)) }, nil
}

// watchDrops has the log speak of its lost lines in its own format, and gives their count so far.
func watchDrops(stderr io.Writer, log *slog.Logger) func() int64 {
	queue, ok := stderr.(*logqueue.Writer)
	if !ok {
		return nil
	}
	queue.ReportDrops(func(dropped int64) { log.Warn("log lines dropped", "lines", dropped) })
	return queue.Dropped
}

// overBar writes lines in place of any bar, which is then drawn again below them.
type overBar struct{ terminal io.Writer }

func (o overBar) Write(line []byte) (int, error) {
	_, err := o.terminal.Write(append([]byte(eraseLine), line...))
	return len(line), err
}

// logProgress logs notes, and every few seconds how far a slow stage has got.
func logProgress(log *slog.Logger) progress.Func {
	var (
		mu     sync.Mutex
		stage  progress.Stage
		logged time.Time
	)
	return func(e progress.Event) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case e.Stage == progress.Note:
			log.Info("note", "text", e.Text)
		case e.Stage == progress.Warning:
			log.Warn("warning", "text", e.Text)
		case e.Stage != stage && e.Stage != progress.Waiting:
			stage, logged = e.Stage, time.Now()
		case e.Stage != stage || time.Since(logged) >= lineInterval:
			stage, logged = e.Stage, time.Now()
			log.Info(string(e.Stage), "text", e.Text, "done_bytes", e.Done, "total_bytes", e.Total)
		}
	}
}
