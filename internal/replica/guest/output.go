package guest

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hotseat/hotseat/internal/logqueue"
	"github.com/hotseat/hotseat/internal/progress"
)

const (
	longestLine = 4 << 10 // A line with no end is cut here.

	// An error shows this much of the output, which is enough for a Python traceback.
	tailLines, tailWidth = 50, 300
)

// output keeps the end of what a guest prints, and passes it all on: to a log
// file, and to the owner, in case this process is killed. Until the guest has
// started, each line is progress.
type output struct {
	sinks   []io.Writer
	flush   func() // Lets the log file catch up.
	report  progress.Func
	started atomic.Bool
	printed chan struct{} // Signalled by progress.

	mu   sync.Mutex
	tail []string
}

func newOutput(logFile string, report progress.Func) (*output, error) {
	o := &output{sinks: []io.Writer{os.Stderr}, flush: func() {}, report: report, printed: make(chan struct{}, 1)}
	if logFile != "" {
		file, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return nil, fmt.Errorf("log_file: %w", err)
		}
		queue := logqueue.New(file) // The guest would stop with a log that did.
		o.sinks, o.flush = append(o.sinks, queue), queue.Flush
	}
	return o, nil
}

// relay returns at end of file.
func (o *output) relay(from io.Reader) {
	defer o.flush()
	// The log of our own checks would bury the rest, and make a stuck start look like progress.
	echo := regexp.MustCompile(`GET\W+` + healthPath)
	lines := bufio.NewScanner(from)
	lines.Split(func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		if i := bytes.IndexAny(data, "\r\n"); i >= 0 { // A progress bar ends its lines with a carriage return.
			return i + 1, data[:i], nil
		}
		if len(data) >= longestLine || atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		if bytes.HasSuffix(data, []byte("...")) { // llama-server's bar is a row of dots that grows.
			o.progressed(string(data))
		}
		return 0, nil, nil
	})
	for lines.Scan() {
		line := strings.ToValidUTF8(lines.Text(), "?")
		if strings.TrimSpace(line) == "" || echo.MatchString(line) {
			continue
		}
		o.add(line)
	}
}

func (o *output) add(line string) {
	for _, sink := range o.sinks {
		fmt.Fprintln(sink, line) // A full disk mustn't stop the guest.
	}
	line = fmt.Sprintf("%.*s", tailWidth, line)
	o.mu.Lock()
	o.tail = append(o.tail[max(len(o.tail)-tailLines+1, 0):], line)
	o.mu.Unlock()
	o.progressed(line)
}

func (o *output) progressed(text string) {
	if o.started.Load() {
		return
	}
	o.report(progress.Event{Stage: progress.Starting, Text: text})
	select {
	case o.printed <- struct{}{}:
	default:
	}
}

// end gives the last lines, to follow an error.
func (o *output) end() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.tail) == 0 {
		return ""
	}
	return "\nIts last output:\n  " + strings.Join(o.tail, "\n  ")
}
