package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool/child"
	"github.com/hotseat/hotseat/internal/pool/lease"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

const (
	visibleDevices = "CUDA_VISIBLE_DEVICES"

	// surveyTimeout allows for a driver that has to wake eight cards first.
	surveyTimeout = time.Minute
)

// Devices implements pool.Pool.
func (p *Pool) Devices(ctx context.Context, opts options.Options, env environ.Env, report progress.Func) ([]plan.Device, error) {
	folder := lease.In(env)
	before, err := folder.ListFiles(ctx)
	if err != nil {
		return nil, err
	}
	items, inventory, err := p.choose(ctx, opts, env, report)
	if err != nil {
		return nil, err
	}
	var devices []plan.Device
	inUse := map[string]int64{}
	for _, c := range items {
		whole, free, err := p.find(c, inventory, env)
		if err != nil {
			return nil, err
		}
		parts, err := c.cut(whole)
		if err != nil {
			return nil, err
		}
		devices, inUse[whole.Card] = append(devices, parts...), whole.Usable-free
	}
	leases, err := folder.List(ctx)
	if err != nil {
		return nil, err
	}
	byOthers := map[string]int64{}
	for card, bytes := range inUse {
		byOthers[card] = max(bytes-max(usedByReplicas(before, card), usedByReplicas(leases, card)), 0)
	}
	for i, d := range devices {
		// A replica that came or went while the memory was measured mustn't be counted as another program.
		foreign := inUse[d.Card] - max(lease.Booked(before, d.Card), lease.Booked(leases, d.Card))
		if slices.ContainsFunc(inventory.Cards, func(c nvidia.Card) bool { return c.Unified && c.UUID == d.Card }) {
			// Models on the cpu have booked these same bytes, and touch them only as they need them.
			foreign = max(foreign-usedByReplicas(leases, ""), 0) + lease.Booked(leases, "")
		}
		devices[i].Holders = lease.Holders(d, leases, max(foreign, 0))
		for _, h := range lease.Holders(d, leases, byOthers[d.Card]) {
			if h.Foreign {
				devices[i].ForeignUse = h.Bytes
			}
		}
	}
	return devices, nil
}

// usedByReplicas is how much of a card, or of the host if card is empty, the leases' replicas
// really use. A card's memory is allocated as planned, but the host's only as it is touched.
func usedByReplicas(leases []lease.Record, card string) (total int64) {
	for _, r := range leases {
		var bytes int64
		for _, b := range r.Devices {
			if b.Card == card {
				bytes += cmp.Or(b.Planned, b.Bytes)
			}
		}
		if card == "" && bytes > 0 {
			if resident, ok := residentBytes(r.PID); ok {
				bytes = min(resident, lease.Booked([]lease.Record{r}, card))
			}
		}
		total += bytes
	}
	return total
}

// residentBytes is the memory that a process holds besides file cache. It is known only on Linux.
func residentBytes(pid int) (bytes int64, ok bool) {
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	var size, resident, shared int64
	_, err := fmt.Sscan(string(statm), &size, &resident, &shared)
	return (resident - shared) * int64(os.Getpagesize()), err == nil
}

// choose turns the devices option into a list, and surveys the GPUs only if it may need them.
func (p *Pool) choose(ctx context.Context, opts options.Options, env environ.Env, report progress.Func) (items []deviceItem, found nvidia.Inventory, err error) {
	list := strings.TrimSpace(cmp.Or(opts.Devices, env.Get("HOTSEAT_DEVICES"), "auto"))
	listed := list != "auto" && list != "cuda"
	if listed {
		if items, err = parseDeviceList(list); err != nil || items[0].kind == plan.CPU {
			return items, found, err
		}
	}
	if found, err = p.Survey(ctx, opts, env); err != nil || listed {
		return items, found, err
	}
	warn := func(text string) { report.Report(progress.Event{Stage: progress.Warning, Text: text}) }
	for i, card := range found.Cards {
		if card.Problem != "" {
			warn(fmt.Sprintf("cuda:%d (%s) is left out: %s", i, card.Name, card.Problem))
		} else if found.Problem == "" {
			items = append(items, deviceItem{kind: plan.CUDA, index: i})
		}
	}
	switch {
	case len(items) > 0:
		return items, found, nil
	case list == "cuda":
		return []deviceItem{{kind: plan.CUDA}}, found, nil // find then says what is wrong with cuda:0.
	case found.Problem != "" || len(found.Cards) > 0:
		warn("running on the CPU, which is far slower, because no GPU here can be used: " + cmp.Or(found.Problem, "each was left out"))
	}
	return []deviceItem{{kind: plan.CPU}}, found, nil
}

// find gives the whole card or host that a list item names, and the bytes that no process is using on it.
func (p *Pool) find(c deviceItem, found nvidia.Inventory, env environ.Env) (whole plan.Device, free int64, err error) {
	if c.kind == plan.CPU {
		memory, err := p.Memory()
		return plan.Device{Name: "cpu", Kind: plan.CPU, Usable: memory.Usable}, memory.Available, err
	}
	name := fmt.Sprintf("cuda:%d", c.index)
	var card nvidia.Card
	if c.index < len(found.Cards) {
		card = found.Cards[c.index]
	}
	if problem := cmp.Or(card.Problem, found.Problem); problem != "" {
		return whole, 0, errors.New(name + " can't be used: " + problem)
	}
	if c.index >= len(found.Cards) {
		reason := fmt.Sprintf("there is no %s: the number of NVIDIA GPUs found is %d", name, len(found.Cards))
		if visible, set := env.Lookup(visibleDevices); set {
			reason += fmt.Sprintf(", with %s=%q", visibleDevices, visible)
		}
		return whole, 0, fault.NeverFits.Errorf("%s. hotseat doctor lists the devices, and %s needs none", reason, fault.Setting("devices", "cpu"))
	}
	return plan.Device{Name: name, Kind: plan.CUDA, Card: card.UUID, Usable: card.Usable, Fixed: card.Fixed}, card.Free, nil
}

// survey asks a short-lived child, so that the caller never loads the driver.
// A failed survey is reported in the inventory's Problem, so the only error is that of ctx.
func survey(ctx context.Context, opts options.Options, env environ.Env) (nvidia.Inventory, error) {
	if visible, set := env.Lookup(visibleDevices); set && visible == "" || !mayHaveDriver(env) {
		return nvidia.Inventory{}, nil
	}
	var ready wire.Ready
	process, err := child.Start(child.Config{
		Role: wire.Survey, Label: "the survey of the GPUs", Executable: opts.Executable, Env: env,
		StartTimeout: surveyTimeout, RunTimeout: surveyTimeout,
	})
	if err == nil {
		defer process.Stop()
		ready, err = process.Ready(ctx)
	}
	if err != nil {
		return nvidia.Inventory{Problem: err.Error()}, ctx.Err()
	}
	for i, card := range ready.Inventory.Cards {
		if card.Unified {
			host, err := hostMemory()
			if ready.Inventory.Cards[i] = withinHost(card, host); err != nil {
				ready.Inventory.Cards[i].Problem = err.Error()
			}
		}
	}
	return ready.Inventory, nil
}

// withinHost gives a card with unified memory what the host has, less room for the system.
// The card's memory can't be paged out, so a model that took it all would freeze the machine.
func withinHost(card nvidia.Card, host Memory) nvidia.Card {
	room := min(host.Usable/8, 8<<30)
	card.Usable = min(card.Usable, host.Usable) - room
	card.Free = min(max(host.Available-room, 0), card.Usable)
	return card
}

// mayHaveDriver spares most machines without a GPU the survey. A driver that LD_LIBRARY_PATH names may need no device file.
func mayHaveDriver(env environ.Env) bool {
	signs := []string{"/dev/nvidiactl", "/dev/dxg"}
	for _, folder := range filepath.SplitList(env.Get("LD_LIBRARY_PATH")) {
		signs = append(signs, filepath.Join(folder, "libcuda.so.1"))
	}
	return slices.ContainsFunc(signs, func(path string) bool { _, err := os.Stat(path); return err == nil })
}
