package replica

import (
	"bufio"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/progress"
)

// maxDebugLines bounds what one replica passes on. The start of 8 GPUs prints a few thousand at NCCL_DEBUG=INFO.
const maxDebugLines = 10_000

// showNCCLDebug passes NCCL's debug output on as notes, if the user has asked for it and named no
// file. NCCL prints to standard output, which nobody sees otherwise. flush passes on the last lines.
func showNCCLDebug(report progress.Func) (flush func()) {
	if os.Getenv("NCCL_DEBUG") == "" || os.Getenv("NCCL_DEBUG_FILE") != "" {
		return func() {}
	}
	output, input, err := os.Pipe()
	if err == nil {
		defer input.Close()
		err = unix.Dup2(int(input.Fd()), unix.Stdout)
	}
	if err != nil {
		report.Report(progress.Event{Stage: progress.Warning, Text: "NCCL's debug output can't be shown: " + err.Error()})
		return func() {}
	}
	os.Setenv("NCCL_DEBUG_FILE", "/dev/stdout") // NCCL writes to a file that it opened itself without buffering.

	done := make(chan struct{})
	go func() {
		defer close(done)
		lines := bufio.NewScanner(output)
		for n := 1; lines.Scan(); n++ {
			report.Report(progress.Event{Stage: progress.Note, Text: lines.Text()})
			if n == maxDebugLines {
				report.Report(progress.Event{Stage: progress.Note, Text: "the rest of NCCL's debug output is dropped: set NCCL_DEBUG_FILE to keep it all"})
				break
			}
		}
		_, _ = io.Copy(io.Discard, output) // NCCL must never wait for a reader.
	}()
	return func() {
		_ = output.SetReadDeadline(time.Now().Add(100 * time.Millisecond)) // A pipe always takes one.
		<-done
	}
}
