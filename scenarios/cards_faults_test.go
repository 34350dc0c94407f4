//go:build linux

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/nvidia/nvidiatest"
)

// A fault in one card fails the request with that card's name, ends the replica, and leaves room for a new one.
func TestCardsThatFailAreNamed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		fault       nvidiatest.Fault
		stepTimeout string // One of an hour outlasts the test's patience, so the fault must be noticed without it.
		words       string
	}{
		{nvidiatest.Hangs, "2s", "didn't finish a step"},
		{nvidiatest.Dies, "1h", "unspecified launch failure"},
		{nvidiatest.LosesLink, "1h", "unhandled system error"},
	} {
		t.Run(string(c.fault), func(t *testing.T) {
			t.Parallel()
			eachCardCount(t, func(t *testing.T, r rig) {
				v := r.serveModel("--step-timeout", c.stepTimeout).ready()
				v.answer("m", 4)
				replica, faulty := v.app("m").Replicas[0].PID, r.cards-1
				finish := v.stream("m", endless)
				r.Inject(c.fault, faulty)
				_, err := finish()
				if err == nil {
					t.Fatal("the request succeeded")
				}
				result{t: t}.contains(err.Error(), []string{c.words})
				for card := range r.cards {
					if named := strings.Contains(err.Error(), fmt.Sprintf("(cuda:%d)", card)); named != (card == faulty) {
						t.Errorf("the error should name cuda:%d alone: %v", faulty, err)
					}
				}
				r.eventually("the release of the replica's memory", func() bool {
					return !r.owns(replica) && !slices.ContainsFunc(r.ps(), func(b booking) bool { return b.PID == replica })
				})
				r.eventually("a new replica", func() bool { return v.app("m").Loads == 2 })
				v.answer("m", 4)
			})
		})
	}
}

func TestCardsWhoseSelfTestHangsStartAgain(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		links       nvidiatest.Links
		said        []string
		throughNCCL bool
	}{
		{nvidiatest.HangWithPeerAccess, []string{"NCCL_P2P_DISABLE=1"}, true},
		{nvidiatest.Hang, []string{"NCCL_P2P_DISABLE=1", "host memory"}, false},
	} {
		t.Run(string(c.links), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, nvidiatest.Config{Cards: 2, Links: c.links})
			v := r.serveModel("--step-timeout", "2s").ready()
			v.answer("m", 4)
			result{t: t}.contains(v.stderr.String(), c.said)
			if n := r.Connections(); n != 2 {
				t.Errorf("NCCL was tried %d times, want once with peer access and once without", n)
			}
			if used := len(r.Steps()) > 0; used != c.throughNCCL {
				t.Errorf("whether the steps used NCCL is %t, want %t", used, c.throughNCCL)
			}
		})
	}
}

func TestCardsShowNCCLsDebugOutput(t *testing.T) {
	t.Parallel()
	r := newRig(t, nvidiatest.Config{Cards: 2})
	r.env = append(r.env, "NCCL_DEBUG=INFO")
	const line = "NCCL INFO rank 1 of 2 joins"
	ran := r.runModel().succeeded()
	if !strings.Contains(ran.stderr, line) || strings.Contains(ran.stdout, line) {
		t.Errorf("%q should be on standard error alone, which is:\n%s", line, ran.stderr)
	}
	if v := r.serveModel().ready(); !strings.Contains(v.stderr.String(), line) {
		t.Errorf("%q is missing from the server's log", line)
	}
}
