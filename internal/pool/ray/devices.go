package ray

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool/local"
	"github.com/hotseat/hotseat/internal/progress"
)

const (
	// driverReserve is the part of a card's reported size that the driver may keep for itself.
	driverReserve = bytesize.GiB

	// grains is how finely Ray divides a resource.
	grains = 10000

	gpuInfix = "/gpu:"

	// A node that doesn't exist yet is named after one that does, as in awaited-1-like-10.0.0.3.
	futurePrefix = "awaited-"
	futureInfix  = "-like-"
)

// Devices implements pool.Pool. Ray chooses which of a node's GPUs a replica
// gets, so the ones listed here are places to count with: a replica's Info has
// the real numbers.
func (p *Pool) Devices(ctx context.Context, opts options.Options, env environ.Env, report progress.Func) ([]plan.Device, error) {
	d, err := locate(opts.RayAddress, env)
	if err != nil {
		return nil, err
	}
	c, err := d.look(ctx)
	if err != nil {
		return nil, err
	}
	var devices []plan.Device
	switch choice := strings.TrimSpace(cmp.Or(opts.Devices, env.Get("HOTSEAT_DEVICES"), "auto")); {
	case choice == "auto" || choice == "cuda":
		devices, err = c.cards(ctx, d, choice == "cuda", report)
	case choice == "cpu" || strings.HasPrefix(choice, "cpu/"):
		devices, err = c.hosts(choice)
	default:
		err = fault.OptionErrorf("devices", "devices is %q, but on a Ray cluster it is Ray that picks the GPUs: use auto, cuda, cpu, or slices of each node such as cpu/2", choice)
	}
	if err == nil && len(devices) == 0 {
		err = fault.NeverFits.Errorf("none of the %d live nodes of the Ray cluster at %s has a CPU or a GPU to book", len(c.nodes), d.url.Redacted())
	}
	if err != nil {
		return nil, err
	}
	p.seatHolders(devices, c)
	p.markSuspects(devices, c)
	if opts.Wait > 0 {
		devices = append(devices, p.awaited(devices, opts)...)
	}
	return devices, nil
}

// cards lists the real GPUs or, if there are none and they aren't required, what hosts does.
func (c *cluster) cards(ctx context.Context, d *dashboard, required bool, report progress.Func) (devices []plan.Device, _ error) {
	listed, err := d.cards(ctx)
	if err != nil {
		return nil, err
	}
	var unknown []string
	for _, n := range c.nodes {
		if count, size := n.computeCards(listed[n.ID]); size > driverReserve {
			devices = append(devices, n.gpus(plan.CUDA, size-driverReserve)[:count]...)
		} else if n.Total[gpu] >= 1 {
			unknown, required = append(unknown, n.name), required || n.accelerator() != ""
		}
	}
	lack := "the Ray cluster has no GPUs"
	if len(unknown) > 0 {
		lack = "Ray reports no NVIDIA card behind the GPUs of " + strings.Join(unknown, ", ")
	}
	switch {
	case len(devices) > 0:
		return devices, nil
	case required:
		return nil, fault.NeverFits.Errorf("%s. A node's cards show some seconds after it joins, and %s needs none", lack, fault.Setting("devices", "cpu"))
	case len(unknown) > 0:
		report.Report(progress.Event{Stage: progress.Warning, Text: "running on the CPU, which is far slower, because " + lack})
	}
	return c.hosts("cpu")
}

// hosts lists devices that compute on the CPU. Plain cpu still books the
// cluster's GPUs if it has any, each with an equal part of its node's memory.
func (c *cluster) hosts(choice string) (devices []plan.Device, _ error) {
	booksGPUs := choice == "cpu" && slices.ContainsFunc(c.nodes, func(n node) bool { return n.Total[gpu] >= 1 })
	for _, n := range c.nodes {
		switch {
		case booksGPUs:
			devices = append(devices, n.gpus(plan.CPU, int64(n.Total[memory]/max(n.Total[gpu], 1)))...)
		case n.Total[cpu] > 0:
			parts, err := local.Cut(choice, plan.Device{Name: n.name + "/cpu", Kind: plan.CPU, Node: n.name, Usable: int64(n.Total[memory])})
			if err != nil {
				return nil, err
			}
			devices = append(devices, parts...)
		}
	}
	return devices, nil
}

func (n node) gpus(kind plan.Kind, size int64) (devices []plan.Device) {
	for i := range int(n.Total[gpu]) {
		// Ray would put two halves on one card, so ranks that must be apart each book a grain more.
		d := plan.Device{Name: fmt.Sprint(n.name, gpuInfix, i), Kind: kind, Node: n.name, Usable: size, Apart: size * (grains/2 + 1) / grains}
		if kind == plan.CUDA {
			d.Card = d.Name
		}
		devices = append(devices, d)
	}
	return devices
}

func isGPU(d plan.Device) bool { return strings.Contains(d.Name, gpuInfix) }

// markSuspects steers the next plan away from the nodes that are under suspicion.
func (p *Pool) markSuspects(devices []plan.Device, c cluster) {
	for _, n := range c.nodes {
		if at, ok := p.failed.Load(n.ID); ok && time.Since(at.(time.Time)) < suspicion {
			for i, d := range devices {
				devices[i].Suspect = d.Suspect || d.Node == n.name
			}
		}
	}
}

// seatHolders spreads each node's holdings over its devices. This program's
// replicas go where they were planned, so that the fleet recognises them, and the
// rest wherever they fit most tightly, as in Ray.
func (p *Pool) seatHolders(devices []plan.Device, c cluster) {
	var others []Holding
	for _, h := range c.holdings {
		if !p.seatOwn(devices, h) {
			others = append(others, h)
		}
	}
	for _, n := range c.nodes {
		first := slices.IndexFunc(devices, func(d plan.Device) bool { return d.Node == n.name })
		if first < 0 {
			continue
		}
		end := first
		for end < len(devices) && devices[end].Node == n.name {
			end++
		}
		for _, h := range others {
			if h.Node == n.name {
				for _, bytes := range n.pieces(h, devices[first]) {
					pack(devices[first:end], plan.Holder{ID: h.ID, App: h.holder(), Bytes: bytes})
				}
			}
		}
	}
}

// seatOwn reports whether a holding is this program's, with a place among the devices.
func (p *Pool) seatOwn(devices []plan.Device, h Holding) (seated bool) {
	if planned, ok := p.running.Load(h.ID); ok {
		for i, d := range devices {
			if bytes := planned.(plan.Plan).Booked(d.Name); bytes > 0 && d.Node == h.Node {
				devices[i].Holders, seated = append(d.Holders, plan.Holder{ID: h.ID, App: h.App, Bytes: bytes}), true
			}
		}
	}
	return seated
}

// pieces gives a holding in bytes of devices like d.
func (n node) pieces(h Holding, d plan.Device) (bytes []int64) {
	if !isGPU(d) {
		return []int64{max(h.Memory, int64(h.CPUs/n.Total[cpu]*n.Total[memory]))}
	}
	for _, share := range h.shares {
		bytes = append(bytes, int64(share*float64(d.Usable)))
	}
	return bytes
}

// pack puts a holder on the fullest device that has room for it. One that fits nowhere fills the emptiest, and goes on.
func pack(devices []plan.Device, h plan.Holder) {
	for left := h.Bytes; left > 0; left -= h.Bytes {
		best := 0
		for i, d := range devices {
			free, was := d.Unbooked(), devices[best].Unbooked()
			if was < left && free > was || left <= free && free < was {
				best = i
			}
		}
		if h.Bytes = min(left, devices[best].Unbooked()); h.Bytes == 0 {
			return
		}
		devices[best].Holders = append(devices[best].Holders, h)
	}
}

// awaited makes up for GPUs that other programs hold or that the cluster lacks,
// with nodes like its largest. A replica that is planned on those waits in Ray's
// own queue, for any GPUs of that kind, which is what an autoscaler acts on.
func (p *Pool) awaited(devices []plan.Device, opts options.Options) (more []plan.Device) {
	usable, counts, largest := 0, map[string]int{}, devices[0]
	for _, d := range devices {
		if counts[d.Node]++; counts[d.Node] > counts[largest.Node] {
			largest = d
		}
		d.Holders = slices.DeleteFunc(slices.Clone(d.Holders), func(h plan.Holder) bool { _, own := p.running.Load(h.ID); return own })
		if free := d.Unbooked(); free > 0 && float64(free) >= math.Floor(opts.Share()*float64(d.Usable)) {
			usable++
		}
	}
	for i := 1; isGPU(largest) && usable < opts.Ranks() && len(more) < min(opts.Ranks(), maxAwaited); i++ {
		future := node{name: fmt.Sprint(futurePrefix, i, futureInfix, largest.Node), Total: resources{gpu: float64(counts[largest.Node])}}
		more = append(more, future.gpus(largest.Kind, largest.Usable)...)
	}
	return more
}

// maxAwaited is more GPUs than any model has heads for.
const maxAwaited = 1024
