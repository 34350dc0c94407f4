package stall

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestTimerRunsFromItsLatestReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, expired := time.Now(), make(chan time.Duration, 2)
		timer := AfterFunc(time.Minute, func() { expired <- time.Since(start) })
		time.Sleep(50 * time.Second)
		timer.Reset()
		if took := <-expired; took != 110*time.Second || timer.Stop() {
			t.Errorf("it expired after %s, or runs on", took)
		}
		timer.Reset()
		if !timer.Stop() {
			t.Error("Reset didn't start it again")
		}
		if time.Sleep(time.Hour); len(expired) > 0 {
			t.Error("it expired after Stop")
		}
	})
}

func TestContextEndsWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := errors.New("late")
		ctx, cancel := WithTimeoutCause(t.Context(), time.Minute, late)
		defer cancel()
		if Wait(ctx.Done(), 59*time.Second) || !Wait(ctx.Done(), 2*time.Second) || !errors.Is(context.Cause(ctx), late) {
			t.Errorf("it didn't end after a minute, or its cause is %v", context.Cause(ctx))
		}
	})
}

// The child starts a timer, is stopped for longer than the limit, and says how long the timer ran on after the thaw.
func TestFrozenTimeIsNotCounted(t *testing.T) {
	const limit = 500 * time.Millisecond
	if os.Getenv("STALL_TEST_CHILD") != "" {
		expired := make(chan struct{})
		AfterFunc(limit, func() { close(expired) })
		fmt.Println("started")
		_, _ = bufio.NewReader(os.Stdin).ReadString('\n')
		thawed := time.Now()
		<-expired
		fmt.Println(time.Since(thawed).Nanoseconds())
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "STALL_TEST_CHILD=1")
	in, _ := child.StdinPipe()
	out, _ := child.StdoutPipe()
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	var started string
	var ranOn time.Duration
	_, err := fmt.Fscanln(out, &started)
	err = errors.Join(err, child.Process.Signal(syscall.SIGSTOP), in.Close())
	time.Sleep(2 * limit)
	err = errors.Join(err, child.Process.Signal(syscall.SIGCONT))
	_, scanErr := fmt.Fscanln(out, &ranOn)
	if err := errors.Join(err, scanErr, child.Wait()); err != nil {
		t.Fatal(err)
	}
	if ranOn < limit/laps {
		t.Errorf("the timer expired %s after the thaw", ranOn)
	}
}
