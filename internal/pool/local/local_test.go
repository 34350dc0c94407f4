package local

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/lease"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// TestMain also plays a replica, which gives what it can see in place of its devices.
func TestMain(m *testing.M) {
	if os.Getenv(wire.RoleVariable) == "" {
		os.Exit(m.Run())
	}
	wire.Serve(func(owner *wire.Owner) error {
		if err := owner.AwaitModel(func() error { return playWarming(owner.Order.Spare) }); err != nil {
			return err
		}
		if model := owner.Order.Model; model.Name != "broken" {
			owner.Ready(wire.Ready{Devices: []string{os.Getenv(visibleDevices), model.Options.HFToken}})
			return nil
		}
		return errors.New("it is broken")
	})
}

func TestStart(t *testing.T) {
	spec := pool.Spec{ID: "one", App: "opt", Env: private(t, "CUDA_VISIBLE_DEVICES=1,0")}
	spec.Options.HFToken = "secret"
	for i, uuid := range []string{"GPU-b", "GPU-a"} {
		spec.Plan.Ranks = append(spec.Plan.Ranks, plan.Rank{Device: plan.Device{Name: fmt.Sprint("cuda:", i), Card: uuid, Usable: 10}, Booked: 9})
	}
	wantNothingLeft := func() {
		t.Helper()
		if left, _ := os.ReadDir(string(lease.In(spec.Env))); len(left) > 0 {
			t.Fatalf("left behind: %v", left)
		}
	}

	r, err := New().Start(t.Context(), spec, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Stop()
	if seen := fmt.Sprintf("%q", r.Info().Devices); seen != `["GPU-b,GPU-a" ""]` {
		t.Errorf("the replica's cards and token are %s", seen)
	}
	_, err = New().Start(t.Context(), spec, nil)
	if _, busy := errors.AsType[*plan.BusyError](err); !busy || !strings.Contains(err.Error(), fmt.Sprintf("opt (pid %d)", r.Info().PID)) {
		t.Errorf("a second start gave %v", err)
	}
	r.Stop()
	wantNothingLeft()

	spec.Model = "broken"
	if _, err := New().Start(t.Context(), spec, nil); err == nil || err.Error() != "it is broken" {
		t.Errorf("a broken model gave %v", err)
	}
	wantNothingLeft()

	spec.Options.Executable = "/no/such/hotseat"
	if _, err := New().Start(t.Context(), spec, nil); err == nil || !strings.Contains(err.Error(), "rank 0 on cuda:0, rank 1 on cuda:1") {
		t.Errorf("a missing executable gave %v", err)
	}
	wantNothingLeft()
}
