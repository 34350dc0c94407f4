package local

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool/lease"
	"github.com/hotseat/hotseat/internal/progress"
)

const gib = bytesize.GiB

func card(uuid string, size int64) nvidia.Card {
	return nvidia.Card{UUID: uuid, Name: "card " + uuid, Usable: size, Free: size}
}

func machine(found nvidia.Inventory) *Pool {
	return &Pool{
		Survey: func(context.Context, options.Options, environ.Env) (nvidia.Inventory, error) { return found, nil },
		Memory: func() (Memory, error) { return Memory{16 * gib, 16 * gib}, nil },
	}
}

func private(t *testing.T, settings ...string) environ.Env {
	return environ.Current().With("HOTSEAT_DEVICES=", "HOTSEAT_RUNTIME_DIR="+t.TempDir()).With(settings...)
}

// describe gives the warnings, then the devices as "name card free-GiB", or the error.
func describe(t *testing.T, p *Pool, list string, env environ.Env) string {
	var lines []string
	devices, err := p.Devices(t.Context(), options.Options{Devices: list}, env, func(e progress.Event) {
		lines = append(lines, fmt.Sprintf("%s: %s", e.Stage, e.Text))
	})
	if err != nil {
		return err.Error()
	}
	for _, d := range devices {
		lines = append(lines, fmt.Sprintf("%s %s %g", d.Name, d.Card, float64(d.Free())/float64(gib)))
	}
	return strings.Join(lines, "; ")
}

func TestDevices(t *testing.T) {
	old := card("GPU-old", 16*gib)
	old.Problem = "too old"
	used := card("GPU-a", 80*gib)
	used.Free = 60 * gib
	machines := map[string]nvidia.Inventory{
		"laptop":     {},
		"mixed":      {Cards: []nvidia.Card{card("GPU-a", 80*gib), old, card("MIG-c", 10*gib)}},
		"old":        {Cards: []nvidia.Card{old}},
		"no library": {Cards: []nvidia.Card{card("GPU-a", 80*gib)}, Problem: "pip install it"},
		"used":       {Cards: []nvidia.Card{used}},
	}
	for _, test := range []struct{ machine, list, want string }{
		{"laptop", "", "cpu  16"},
		{"laptop", "cpu/2", "cpu.0  8; cpu.1  8"},
		{"laptop", "cpu/2@512MiB", "cpu.0  0.5; cpu.1  0.5"},
		{"mixed", "cpu", "cpu  16"},
		{"mixed", "auto", "warning: cuda:1 (card GPU-old) is left out: too old; cuda:0 GPU-a 80; cuda:2 MIG-c 10"},
		{"mixed", "cuda:2, cuda:0", "cuda:2 MIG-c 10; cuda:0 GPU-a 80"},
		{"mixed", "cuda:0/2,cuda:2", "cuda:0.0 GPU-a 40; cuda:0.1 GPU-a 40; cuda:2 MIG-c 10"},
		{"used", "cuda", "cuda:0 GPU-a 60"},
		{"used", "cuda:0/2", "cuda:0.0 GPU-a 30; cuda:0.1 GPU-a 30"},
		{"no library", "auto", "warning: running on the CPU, which is far slower, because no GPU here can be used: pip install it; cpu  16"},
	} {
		if got := describe(t, machine(machines[test.machine]), test.list, private(t)); got != test.want {
			t.Errorf("%q on %s gives\n%s, want\n%s", test.list, test.machine, got, test.want)
		}
	}
	for _, test := range []struct{ machine, list, want string }{
		{"old", "auto", "running on the CPU"},
		{"old", "cuda", "cuda:0 can't be used: too old"},
		{"mixed", "cuda:1", "cuda:1 can't be used: too old"},
		{"no library", "cuda:0", "cuda:0 can't be used: pip install it"},
		{"mixed", "cuda:3", "there is no cuda:3: the number of NVIDIA GPUs found is 3"},
		{"laptop", "cuda", "there is no cuda:0"},
		{"laptop", "cpu/8@4GiB", "8 slices can be up to 2.00 GiB each"},
		{"mixed", "cpu,cuda:0", "mixes"},
		{"mixed", "cuda:0,cuda:0/2", "twice"},
	} {
		if got := describe(t, machine(machines[test.machine]), test.list, private(t)); !strings.Contains(got, test.want) {
			t.Errorf("%q on %s gives %q, want %q in it", test.list, test.machine, got, test.want)
		}
	}
	for _, list := range []string{"gpu", "0,1", "cpu/", "cpu/0", "cpu/-1", "cpu/99999", "cpu/2@", "cpu/2@0", "cpu/2@big", "cpu@1GiB", "cuda:-1", "cuda:0,"} {
		if got := describe(t, machine(machines["mixed"]), list, private(t)); !strings.Contains(got, "can't read") {
			t.Errorf("%q gives %q", list, got)
		}
	}
}

func TestTheOptionBeatsTheVariable(t *testing.T) {
	p, env := machine(nvidia.Inventory{}), private(t, "HOTSEAT_DEVICES=cpu/1")
	if unset, set := describe(t, p, "", env), describe(t, p, "cpu", env); unset != "cpu.0  16" || set != "cpu  16" {
		t.Errorf("without the option %q, and with it %q", unset, set)
	}
}

func TestNoVisibleDevicesMeansNone(t *testing.T) {
	if got := describe(t, New(), "cuda:0", private(t, "CUDA_VISIBLE_DEVICES=")); !strings.Contains(got, `found is 0, with CUDA_VISIBLE_DEVICES=""`) {
		t.Error(got)
	}
}

func TestBookingsFollowTheCardNotItsNumber(t *testing.T) {
	env := private(t)
	held, err := lease.In(env).Take(t.Context(), lease.Record{}, plan.Plan{Ranks: []plan.Rank{
		{Device: plan.Device{Name: "cuda:0", Card: "GPU-a", Usable: 80 * gib}, Booked: 30 * gib},
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer held.Release()
	a := card("GPU-a", 80*gib)
	a.Free = 55 * gib // The replica's own memory is not counted a second time.
	p := machine(nvidia.Inventory{Cards: []nvidia.Card{card("GPU-b", 80*gib), a}})
	if got := describe(t, p, "", env); got != "cuda:0 GPU-b 80; cuda:1 GPU-a 50" {
		t.Error(got)
	}

	survey := p.Survey
	p.Survey = func(ctx context.Context, opts options.Options, env environ.Env) (nvidia.Inventory, error) {
		defer held.Release()
		return survey(ctx, opts, env)
	}
	if got := describe(t, p, "cuda:1", env); got != "cuda:1 GPU-a 80" {
		t.Errorf("a replica that left during the survey leaves %s", got)
	}
}

// A replica books half of a card's first slice and uses a quarter of that. Other programs use 6 GiB of the card.
func TestAnUnusedBookingDoesNotHideOtherPrograms(t *testing.T) {
	env := private(t)
	slice := plan.Device{Name: "cuda:0.0", Card: "GPU-a", Usable: 40 * gib, Slice: plan.Slice{Count: 2, Whole: 80 * gib}}
	held, err := lease.In(env).Take(t.Context(), lease.Record{}, plan.Plan{Ranks: []plan.Rank{{Device: slice, Weights: 5 * gib, Booked: 20 * gib}}})
	if err != nil {
		t.Fatal(err)
	}
	defer held.Release()
	a := card("GPU-a", 80*gib)
	a.Free = (80 - 5 - 6) * gib
	devices, err := machine(nvidia.Inventory{Cards: []nvidia.Card{a}}).Devices(t.Context(), options.Options{Devices: "cuda:0/2"}, env, nil)
	if err != nil || devices[0].ForeignUse != 2*gib || devices[1].ForeignUse != 4*gib {
		t.Errorf("the devices are %+v, %v; want 2 and 4 GiB of other programs', in proportion to the slices' room", devices, err)
	}
}

func TestUnifiedMemoryIsWhatTheHostCanSpare(t *testing.T) {
	for _, c := range []struct {
		name         string
		host         Memory
		usable, free int64
	}{
		{"an idle machine", Memory{Usable: 120 * gib, Available: 116 * gib}, 112 * gib, 108 * gib},
		{"a busy one", Memory{Usable: 120 * gib, Available: 30 * gib}, 112 * gib, 22 * gib},
		{"a full one", Memory{Usable: 120 * gib, Available: 5 * gib}, 112 * gib, 0},
		{"a container", Memory{Usable: 16 * gib, Available: 15 * gib}, 14 * gib, 13 * gib},
	} {
		if got := withinHost(card("GPU-a", 120*gib), c.host); got.Usable != c.usable || got.Free != c.free {
			t.Errorf("%s has %d usable and %d free, want %d and %d", c.name, got.Usable, got.Free, c.usable, c.free)
		}
	}
}

// A model on the cpu has booked 30 GiB and touched only the few MiB that this test uses. Other programs use 10.
func TestUnifiedMemoryCountsTheCPUsBookings(t *testing.T) {
	env := private(t)
	held, err := lease.In(env).Take(t.Context(), lease.Record{}, plan.Plan{Ranks: []plan.Rank{
		{Device: plan.Device{Name: "cpu", Usable: 120 * gib}, Booked: 30 * gib},
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer held.Release()
	for unified, want := range map[bool]int64{true: 72, false: 102} {
		a := card("GPU-a", 112*gib)
		a.Free, a.Unified = 102*gib, unified
		devices, err := machine(nvidia.Inventory{Cards: []nvidia.Card{a}}).Devices(t.Context(), options.Options{}, env, nil)
		if err != nil || devices[0].Free()/gib != want {
			t.Errorf("the devices are %+v, %v; want %d whole GiB free", devices, err, want)
		}
	}
}
