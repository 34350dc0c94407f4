package logqueue

import (
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// disk is a log that takes a write only while it is open, and fails while it is full.
type disk struct {
	open chan struct{}
	full bool
	text strings.Builder
}

func (d *disk) Write(b []byte) (int, error) {
	if <-d.open; d.full {
		return 0, syscall.ENOSPC
	}
	return d.text.Write(b)
}

func TestAStuckLogLosesItsOldestLinesAndHearsHowMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const width, kept, lost = 128, capacity / 128, 1000
		line := func(i int) string { return fmt.Sprintf("%0*d\n", width-1, i) }
		log, began := &disk{open: make(chan struct{})}, time.Now()
		w := New(log)
		for i := range 1 + lost + kept {
			_, _ = io.WriteString(w, line(i))
			synctest.Wait() // The first line is then on its way, and out of the queue.
		}
		if w.Flush(); time.Since(began) != flushTimeout || w.Dropped() != lost {
			t.Errorf("writing and flushing took %v and dropped %d lines, want %v and %d", time.Since(began), w.Dropped(), flushTimeout, lost)
		}

		close(log.open)
		w.Flush()
		var want strings.Builder
		want.WriteString(line(0))
		for i := range kept {
			want.WriteString(line(1 + lost + i))
		}
		want.WriteString("hotseat: dropped 1000 lines that this log didn't take in time\n")
		if got := log.text.String(); got != want.String() {
			t.Errorf("the log has %d bytes, want %d. It ends with %q", len(got), want.Len(), got[max(len(got)-200, 0):])
		}
	})
}

func TestLinesThatTheLogRefusesAreCounted(t *testing.T) {
	log := &disk{open: make(chan struct{}), full: true}
	close(log.open)
	w := New(log)
	w.ReportDrops(func(dropped int64) { fmt.Fprintln(w, "lost", dropped) })
	for range 3 {
		fmt.Fprintln(w, "refused")
	}
	w.Flush()
	log.full = false
	fmt.Fprintln(w, "taken")
	w.Flush()
	if got, want := log.text.String(), "taken\nlost 3\n"; got != want || w.Dropped() != 3 {
		t.Errorf("the log is %q with %d dropped, want %q with 3", got, w.Dropped(), want)
	}
}
