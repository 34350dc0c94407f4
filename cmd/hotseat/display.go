package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/logqueue"
	"github.com/hotseat/hotseat/internal/progress"
)

const (
	eraseLine = "\r\x1b[K"
	barWidth  = 20

	// A stage that ends within its first interval shows nothing at all.
	barInterval  = 100 * time.Millisecond
	lineInterval = 3 * time.Second
)

// display shows progress: one bar that erases itself on a terminal, and a
// plain line every few seconds elsewhere. It draws only when it is told
// something, so it has no goroutine and needs no closing. mu guards all of it.
type display struct {
	out      io.Writer
	terminal bool

	mu      sync.Mutex
	said    map[string]bool // Notes recur whenever a model is planned again.
	first   progress.Event  // The first of the current stage.
	began   time.Time
	updated time.Time
	drawn   bool // A bar is on the screen.
}

func newDisplay(stderr io.Writer) progress.Func {
	return (&display{out: stderr, terminal: isTerminal(stderr), said: map[string]bool{}}).show
}

func isTerminal(stream any) bool {
	if queue, ok := stream.(*logqueue.Writer); ok {
		stream = queue.Unwrap()
	}
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func (d *display) show(e progress.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e.Stage == progress.Note || e.Stage == progress.Warning {
		d.say(e)
		return
	}
	now := time.Now()
	fresh := e.Stage != d.first.Stage || e.Total != d.first.Total
	if fresh {
		d.erase()
		d.first, d.began, d.updated = e, now, now
	}
	interval := lineInterval
	if d.terminal && e.Total > 0 {
		interval = barInterval
	}
	switch {
	case e.Total > 0 && e.Done >= e.Total:
		d.erase()
		d.first = progress.Event{}
	case now.Sub(d.updated) >= interval, fresh && e.Stage == progress.Waiting:
		d.updated = now
		d.draw(e, now.Sub(d.began))
	}
}

func (d *display) say(e progress.Event) {
	if d.said[e.Text] {
		return
	}
	d.said[e.Text] = true
	d.erase()
	label := string(e.Stage)
	if d.terminal && e.Stage == progress.Warning {
		label = "\x1b[1;33m" + label + "\x1b[0m"
	}
	fmt.Fprintf(d.out, "%s: %s\n", label, e.Text)
}

func (d *display) draw(e progress.Event, elapsed time.Duration) {
	if e.Total == 0 {
		fmt.Fprintln(d.out, strings.TrimSuffix(fmt.Sprintf("%s: %s", e.Stage, e.Text), ": "))
		return
	}
	status := fmt.Sprintf("%s of %s", bytesize.Format(e.Done), bytesize.Format(e.Total))
	if rate := float64(e.Done-d.first.Done) / elapsed.Seconds(); rate > 0 {
		left := time.Duration(float64(e.Total-e.Done)/rate+0.5) * time.Second
		status += fmt.Sprintf(", %s/s, %s left", bytesize.Format(int64(rate)), left)
	}
	if e.Text != "" {
		status += " (" + e.Text + ")"
	}
	if !d.terminal {
		fmt.Fprintf(d.out, "%s: %s\n", e.Stage, status)
		return
	}
	// Wrapping is off while the bar is written, so that it stays one line at any width.
	full := int(e.Done * barWidth / e.Total)
	fmt.Fprintf(d.out, "%s\x1b[?7l%s %s%s %s\x1b[?7h",
		eraseLine, e.Stage, strings.Repeat("█", full), strings.Repeat("░", barWidth-full), status)
	d.drawn = true
}

func (d *display) erase() {
	if d.drawn {
		fmt.Fprint(d.out, eraseLine)
		d.drawn = false
	}
}
