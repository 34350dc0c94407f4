// Package logqueue keeps work from waiting on its log. A log may be a pipe that
// nobody reads, a paused terminal or a hung disk. A Writer queues lines for it in
// a fixed amount of memory, and drops and counts the oldest when that is full.
package logqueue

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/stall"
)

const (
	// capacity is how many bytes may wait, which is several thousand lines.
	capacity = 1 << 20
	// batchSize is the most that a pipe takes whole, so lines don't mix with other programs'.
	batchSize = 4 << 10
	// flushTimeout is how long Flush waits.
	flushTimeout = 2 * time.Second
)

// Writer is an io.Writer that never blocks or fails. Each Write is a line, and is
// passed on or dropped whole. One goroutine writes to the log, and runs only while
// lines wait. Nothing can interrupt a write to an inherited pipe, so a goroutine
// that outlasts Flush is left for the process's exit.
type Writer struct {
	log io.Writer

	mu       sync.Mutex // Guards the rest. It is never held while the log is written.
	lines    [][]byte
	size     int           // The bytes in lines.
	drained  chan struct{} // Closed when the goroutine ends, and nil if there is none.
	dropped  int64
	reported int64 // How many of the dropped lines report has been told of.
	report   func(dropped int64)
}

// New gives a Writer to a log.
func New(log io.Writer) *Writer {
	w := &Writer{log: log}
	w.report = func(dropped int64) {
		fmt.Fprintf(w, "hotseat: dropped %d lines that this log didn't take in time\n", dropped)
	}
	return w
}

// ReportDrops sets what tells the log of its lost lines, once it has caught up. By default that is a plain line.
func (w *Writer) ReportDrops(report func(dropped int64)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.report = report
}

// Unwrap gives the log.
func (w *Writer) Unwrap() io.Writer { return w.log }

// Dropped counts the lines that found the queue full, or that the log refused.
func (w *Writer) Dropped() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.dropped
}

func (w *Writer) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines, w.size = append(w.lines, bytes.Clone(line)), w.size+len(line)
	for w.size > capacity && len(w.lines) > 1 {
		w.pop()
		w.dropped++
	}
	if w.drained == nil {
		w.drained = make(chan struct{})
		go w.drain()
	}
	return len(line), nil
}

// Flush gives the lines that wait a short time to be written. Call it before the process exits.
func (w *Writer) Flush() {
	w.mu.Lock()
	drained := w.drained
	w.mu.Unlock()
	if drained != nil {
		stall.Wait(drained, flushTimeout)
	}
}

// pop takes the oldest line. It needs mu held.
func (w *Writer) pop() []byte {
	line := w.lines[0]
	w.lines[0], w.lines, w.size = nil, w.lines[1:], w.size-len(line)
	return line
}

func (w *Writer) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.lines) > 0 {
		batch, count := w.pop(), int64(1)
		for ; len(w.lines) > 0 && len(batch)+len(w.lines[0]) <= batchSize; count++ {
			batch = append(batch, w.pop()...)
		}
		w.mu.Unlock()
		_, err := w.log.Write(batch)
		w.mu.Lock()

		if err != nil {
			w.dropped += count
		} else if lost, report := w.dropped-w.reported, w.report; lost > 0 && len(w.lines) == 0 {
			w.reported = w.dropped
			w.mu.Unlock()
			report(lost)
			w.mu.Lock()
		}
	}
	close(w.drained)
	w.drained = nil
}
