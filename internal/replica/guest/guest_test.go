package guest

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

func TestVLLMGetsItsCardsByNumber(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte("#!/bin/sh\necho GPU-a; echo GPU-b; echo GPU-c\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	for _, test := range []struct{ program, visible, want string }{
		{"vllm", "GPU-c,GPU-a", "2,0"},
		{"vllm", "GPU-c,MIG-x", "GPU-c,MIG-x"},
		{"vllm", "", ""},
		{"llama-server", "GPU-c", "GPU-c"},
	} {
		t.Setenv(visibleDevices, test.visible)
		guest := &options.Guest{Command: []string{test.program}, Vars: []string{visibleDevices + "=0,1,2"}}
		env := environ.Env{Vars: environment(&wire.Model{Options: options.Options{Guest: guest}}, "key")}
		if got := env.Get(visibleDevices); got != test.want {
			t.Errorf("%s on %q sees %q, want %q", test.program, test.visible, got, test.want)
		}
	}
}

func TestOutput(t *testing.T) {
	var kept strings.Builder
	var reported []string
	o := outputTo([]io.Writer{&kept}, func(e progress.Event) { reported = append(reported, e.Text) })
	o.relay(strings.NewReader("10%\r20%\r\n\n127.0.0.1 \"GET /health HTTP/1.1\" 503\nbad \xff\nno end"))
	if want := []string{"10%", "20%", "bad ?", "no end"}; !slices.Equal(reported, want) || kept.String() != strings.Join(want, "\n")+"\n" {
		t.Errorf("it kept %q and reported %q", kept.String(), reported)
	}

	reported = nil
	if o.relay(iotest.OneByteReader(strings.NewReader(".....\n"))); len(reported) < 3 {
		t.Errorf("a growing row of dots was reported as %q", reported)
	}

	kept.Reset()
	const endless = 512 << 10 // The log's queue holds it all, however late the log takes it.
	o.relay(strings.NewReader(strings.Repeat("x", endless)))
	if n := strings.Count(kept.String(), "x"); n != endless {
		t.Errorf("%d bytes of an endless line were kept", n)
	}
	if end := o.end(); strings.Count(end, "\n") != tailLines+1 || len(end) > (tailLines+1)*(tailWidth+3) {
		t.Errorf("its end is %d bytes in %d lines", len(end), strings.Count(end, "\n"))
	}
}

func TestALogThatNobodyReadsDoesNotStopTheGuest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unread, log := io.Pipe()
		defer unread.Close()
		o := outputTo([]io.Writer{log}, func(progress.Event) {})
		o.relay(strings.NewReader(strings.Repeat("a line of the guest's\n", 1000) + "the last"))
		if end := o.end(); !strings.HasSuffix(end, "the last") {
			t.Errorf("the output ends with %q", end)
		}
	})

	pipe := filepath.Join(t.TempDir(), "log")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := newOutput(pipe, nil); err != nil {
		t.Errorf("a named pipe with no reader gives %v", err)
	}
}
