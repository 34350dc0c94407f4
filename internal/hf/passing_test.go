package hf

import (
	"context"
	"fmt"
	"io/fs"
	"syscall"
	"testing"
	"time"
)

func TestOnlyLastingFaultsAreTheModels(t *testing.T) {
	for errno, want := range map[syscall.Errno]bool{syscall.EMFILE: true, syscall.EIO: true, syscall.ESTALE: true, syscall.ENOENT: false} {
		if err := fmt.Errorf("reading: %w", &fs.PathError{Err: errno}); mayPass(err) != want {
			t.Errorf("%v: got %t", errno, !want)
		}
	}
	ctx, cancel := context.WithCancelCause(t.Context())
	defer watchdog{time.Millisecond, cancel}.reading("config.json")()
	if <-ctx.Done(); !mayPass(context.Cause(ctx)) {
		t.Errorf("%v blames the model", context.Cause(ctx))
	}
}
