// Package ray is the pool of a Ray cluster that is already running. Each replica
// is one job, submitted through the dashboard's REST API, whose placement group
// is its only booking. The job is shim.py, which runs this binary on each of the
// group's nodes; package remote takes over from there.
package ray

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/remote"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/mesh"
)

const (
	// placeTimeout is how long Ray gets to place a replica on devices that seemed free. It needs under a second.
	placeTimeout = 5 * time.Second

	// suspicion is how long a node is avoided after it has failed to answer or to give what
	// seemed free. Ray's tables don't show running tasks, and list a frozen node as alive for
	// about a minute. Ray places one group at a time, so one sent there holds up all others.
	suspicion = 2 * time.Minute
)

// Pool is a pool.Pool, for whichever cluster the options and the environment name. Its zero value is ready.
type Pool struct {
	running sync.Map // The plan.Plan of each replica that has a job, by ID.
	failed  sync.Map // When each node last came under suspicion, by id.
	uploads uploads
}

// Holdings lists who holds what on a cluster.
func Holdings(ctx context.Context, address string, env environ.Env) ([]Holding, error) {
	d, err := locate(address, env)
	if err != nil {
		return nil, err
	}
	c, err := d.look(ctx)
	return c.holdings, err
}

// Start implements pool.Pool.
func (p *Pool) Start(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	d, err := locate(spec.Options.RayAddress, spec.Env)
	if err != nil {
		return nil, err
	}
	c, err := d.look(ctx)
	if err != nil {
		return nil, err
	}
	b, err := book(spec.Plan, c)
	if err != nil {
		return nil, err
	}
	report.Report(progress.Event{Stage: progress.Starting, Text: "sending hotseat to the Ray cluster"})
	program, err := p.uploads.send(ctx, d, spec.Options.Executable, spec.Env)
	if err != nil {
		return nil, err
	}

	wait := placeTimeout
	event := progress.Event{Stage: progress.Starting, Text: fmt.Sprintf("Ray job %s is taking %s", jobName(spec.ID), b)}
	if b.queued {
		wait = max(wait, spec.Options.Wait)
		event = progress.Event{Stage: progress.Waiting, Text: fmt.Sprintf("for up to %s, until the Ray cluster has %s free. %s", wait, b, c.describe())}
	}
	report.Report(event)
	p.running.Store(spec.ID, spec.Plan)
	j := &job{dashboard: d, spec: spec, key: mesh.NewKey()}
	release := func() {
		p.suspect(j.release())
		p.running.Delete(spec.ID)
	}
	defer j.renewLease(ctx)()
	granted, err := j.run(ctx, program, b.bundles, wait)
	if err != nil {
		if _, ok := errors.AsType[setback](err); ok {
			p.suspect(b.nodes)
		}
		release()
		return nil, explain(ctx, err, d, b, wait)
	}
	launch := remote.Launch{Key: j.key, Exit: j.fate, Release: release}
	launch.Members, spec.Plan = b.seat(spec.Plan, granted, c)
	return remote.Start(ctx, spec, launch, report)
}

func (p *Pool) suspect(nodes []string) {
	for _, id := range nodes {
		p.failed.Store(id, time.Now())
	}
}

// setback is a failure to get devices that another try, on a new plan, might not meet.
type setback struct{ text string }

func (s setback) Error() string { return s.text }
func (s setback) Unwrap() error { return &plan.BusyError{Need: s.text} }

// explain adds the holders to a setback. One that has had its wait is final.
func explain(ctx context.Context, err error, d *dashboard, b booking, wait time.Duration) error {
	s, ok := errors.AsType[setback](err)
	if !ok {
		return err
	}
	s.text = fmt.Sprintf("the Ray cluster didn't provide %s within %s: %s.", b, wait, s.text)
	if c, err := d.look(ctx); err == nil {
		s.text += " " + c.describe()
	}
	if b.queued {
		return errors.New(s.text)
	}
	s.text += ". Running tasks may hold more, as ray status shows"
	return s
}

// describe gives the cluster's shape and its holders, as two sentences less the last full stop.
func (c *cluster) describe() string {
	var nodes, holders []string
	for _, n := range c.nodes {
		nodes = append(nodes, fmt.Sprintf("%s (%g GPUs, %g CPUs)", n.name, n.Total[gpu], n.Total[cpu]))
	}
	for _, h := range c.holdings {
		holders = append(holders, fmt.Sprintf("%g GPUs and %g CPUs of %s by %s", h.GPUs, h.CPUs, h.Node, h.holder()))
	}
	if len(holders) == 0 {
		holders = []string{"nothing"}
	}
	return fmt.Sprintf("Its nodes: %s. Held: %s", strings.Join(nodes, ", "), strings.Join(holders, ", "))
}

// booking is a plan as a placement group.
type booking struct {
	bundles []resources
	ranks   []int    // How many each bundle is for, in the plan's order.
	nodes   []string // The ids of those that it must go on.
	queued  bool     // It may go on any node, and waits for one.
}

// book makes a bundle for each of a plan's nodes, or for each rank where Ray could not otherwise tell them apart.
func book(p plan.Plan, c cluster) (b booking, _ error) {
	var share float64 // Of a GPU. It is the same for all ranks, so that any can go on any bundle.
	for _, r := range p.Ranks {
		b.queued = b.queued || strings.HasPrefix(r.Device.Node, futurePrefix)
		share = max(share, float64((r.Booked*grains+r.Device.Usable-1)/r.Device.Usable)/grains)
	}
	for i, r := range p.Ranks {
		_, name, future := strings.Cut(r.Device.Node, futureInfix)
		if !future {
			name = r.Device.Node
		}
		at := slices.IndexFunc(c.nodes, func(n node) bool { return n.name == name })
		if at < 0 {
			return b, setback{fmt.Sprintf("node %s has left the Ray cluster", name)}
		}
		n := c.nodes[at]
		if i == 0 || b.queued || isGPU(r.Device) && share < 1 || r.Device.Node != p.Ranks[i-1].Device.Node {
			b.bundles, b.ranks = append(b.bundles, resources{}), append(b.ranks, 0)
		}
		bundle := b.bundles[len(b.bundles)-1]
		b.ranks[len(b.ranks)-1]++
		if isGPU(r.Device) {
			bundle[gpu] += share
		} else {
			bundle[memory] += float64(r.Booked)
			bundle[cpu] = float64(int64(bundle[memory]/n.Total[memory]*n.Total[cpu]*grains)) / grains
		}
		if !b.queued {
			bundle[nodePrefix+n.IP] = 1.0 / grains
			b.nodes = append(b.nodes, n.ID)
		} else if kind := n.accelerator(); kind != "" {
			bundle[kind] = 1.0 / grains
		}
	}
	return b, nil
}

func (b booking) String() string {
	total := resources{}
	for _, bundle := range b.bundles {
		total[gpu], total[cpu] = total[gpu]+bundle[gpu], total[cpu]+bundle[cpu]
	}
	if total[gpu] > 0 {
		return fmt.Sprintf("%.5g GPUs", total[gpu])
	}
	return fmt.Sprintf("%.5g CPUs", total[cpu])
}

// seat moves a plan's ranks to where Ray has put its bundles.
func (b booking) seat(p plan.Plan, granted []grant, c cluster) (members []mesh.Member, _ plan.Plan) {
	p.Ranks = slices.Clone(p.Ranks)
	next := 0
	for _, g := range granted {
		member := mesh.Member{Contact: g.Contact, Node: g.IP, Ranks: plan.Span{Start: next}}
		if n, ok := c.node(g.Node); ok {
			member.Node = n.name
		}
		for _, bundle := range g.Bundles {
			member.Ranks.Len += b.ranks[bundle]
		}
		for i := range member.Ranks.Len {
			d := &p.Ranks[next+i].Device
			d.Node, d.Name = member.Node, member.Node+"/"+path.Base(d.Name)
			if i < len(g.GPUs) {
				d.Name = member.Node + gpuInfix + g.GPUs[i]
			}
		}
		members, next = append(members, member), next+member.Ranks.Len
	}
	return members, p
}
