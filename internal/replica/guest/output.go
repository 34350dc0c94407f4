package guest

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"io/fs"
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
	logs    []*logqueue.Writer // Each has a queue, or a log that stopped would stop the guest.
	report  progress.Func
	started atomic.Bool

	mu   sync.Mutex
	tail []string
}

func newOutput(logFile string, report progress.Func) (*output, error) {
	logs := []io.Writer{os.Stderr}
	if logFile != "" {
		access := os.O_WRONLY
		if info, err := os.Stat(logFile); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
			access = os.O_RDWR // Opening a named pipe only for writing would wait for a reader.
		}
		file, err := os.OpenFile(logFile, access|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return nil, fmt.Errorf("log_file: %w", err)
		}
		logs = append(logs, file)
	}
	return outputTo(logs, report), nil
}

func outputTo(logs []io.Writer, report progress.Func) *output {
	o := &output{report: report}
	for _, log := range logs {
		o.logs = append(o.logs, logqueue.New(log))
	}
	return o
}

// relay passes on what the guest prints, and returns at end of file.
func (o *output) relay(from io.Reader) {
	for _, log := range o.logs {
		defer log.Flush()
	}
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
	for _, log := range o.logs {
		fmt.Fprintln(log, line)
	}
	line = fmt.Sprintf("%.*s", tailWidth, line)
	o.mu.Lock()
	o.tail = append(o.tail[max(len(o.tail)-tailLines+1, 0):], line)
	o.mu.Unlock()
	o.progressed(line)
}

func (o *output) progressed(text string) {
	if !o.started.Load() {
		o.report(progress.Event{Stage: progress.Starting, Text: text})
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
