package local

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/lease"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

const brokenCard = "GPU-broken"

func playWarming(spare *wire.Spare) error {
	if spare.Cards[0] == brokenCard {
		return errors.New("no context can be made")
	}
	return nil
}

// onCard gives a model that books so many of a card's 100 bytes, of which 10 are its overhead.
func onCard(env environ.Env, card string, bytes int64) pool.Spec {
	rank := plan.Rank{Device: plan.Device{Name: "cuda:0", Card: card, Usable: 100}, Overhead: 10, Booked: bytes}
	return pool.Spec{ID: fmt.Sprint("model", bytes), App: "opt", Env: env, Plan: plan.Plan{Ranks: []plan.Rank{rank}}}
}

// warm starts a spare for a model's cards. Nothing may be left in the folder when the test ends.
func warm(t *testing.T, model pool.Spec) pool.Spare {
	t.Helper()
	s, err := New().Warm(t.Context(), pool.Spec{ID: "spare", Env: model.Env, Plan: model.Plan.Bare()}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		s.Stop()
		if left, _ := os.ReadDir(string(lease.In(model.Env))); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	return s
}

func wantLeases(t *testing.T, env environ.Env, want string) {
	t.Helper()
	records, err := lease.In(env).List(t.Context())
	var got []string
	for _, r := range records {
		got = append(got, fmt.Sprint(r.App, " ", r.Devices[0].Bytes, " ", r.Spare))
	}
	if err != nil || strings.Join(got, ", ") != want {
		t.Errorf("the leases are %q, want %q: %v", got, want, err)
	}
}

func TestSpareBecomesTheReplica(t *testing.T) {
	model := onCard(private(t), "GPU-a", 100)
	model.Names = []string{strings.Repeat("An order may be larger than a socket's buffer. ", 10_000)}
	s := warm(t, model)
	wantLeases(t, model.Env, "(spare) 10 true")
	r, err := s.Assign(t.Context(), model, nil)
	if err != nil {
		t.Fatal(err)
	}
	if info := r.Info(); info.PID != s.PID() || info.Devices[0] != "GPU-a" {
		t.Errorf("the replica is %+v, and the spare was process %d", info, s.PID())
	}
	wantLeases(t, model.Env, "opt 100 false")
	if r.Stop(); r.Err() != nil {
		t.Errorf("a stop gives %v", r.Err())
	}
}

func TestSpareThatCannotBeUsed(t *testing.T) {
	for name, spoil := range map[string]func(pool.Spare, *pool.Spec){
		"other cards":         func(_ pool.Spare, m *pool.Spec) { *m = onCard(m.Env, "GPU-b", 50) },
		"another environment": func(_ pool.Spare, m *pool.Spec) { m.Env = m.Env.With("NCCL_P2P_DISABLE=1") },
		"a guest":             func(_ pool.Spare, m *pool.Spec) { m.Engine = wire.Guest },
		"ended":               func(s pool.Spare, _ *pool.Spec) { s.Stop() },
		"dying":               func(s pool.Spare, _ *pool.Spec) { _ = syscall.Kill(s.PID(), syscall.SIGKILL) },
	} {
		t.Run(name, func(t *testing.T) {
			model := onCard(private(t), "GPU-a", 50)
			s := warm(t, model)
			spoil(s, &model)
			if _, err := s.Assign(t.Context(), model, nil); !errors.Is(err, pool.ErrNoSpare) {
				t.Errorf("Assign gives %v", err)
			}
			wantLeases(t, model.Env, "")
		})
	}
}

func TestSpareBlamesOnlyWhatIsAtFault(t *testing.T) {
	model := onCard(private(t), brokenCard, 50)
	<-warm(t, model).Done()

	model = onCard(private(t), "GPU-a", 50)
	model.Model = "broken"
	if _, err := warm(t, model).Assign(t.Context(), model, nil); err == nil || err.Error() != "it is broken" {
		t.Errorf("a broken model gives %v", err)
	}
}

func TestSpareYields(t *testing.T) {
	env := private(t)
	s := warm(t, onCard(env, "GPU-a", 50))
	for _, step := range []struct {
		bytes  int64
		leases string
	}{{90, "(spare) 10 true, opt 90 false"}, {5, "opt 90 false, opt 5 false"}} {
		r, err := New().Start(t.Context(), onCard(env, "GPU-a", step.bytes), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer r.Stop()
		wantLeases(t, env, step.leases)
	}
	<-s.Done()

	_, err := New().Warm(t.Context(), pool.Spec{ID: "next", Env: env, Plan: onCard(env, "GPU-a", 50).Plan.Bare()}, nil)
	if _, busy := errors.AsType[*plan.BusyError](err); !busy {
		t.Errorf("a spare with no room gives %v", err)
	}
}
