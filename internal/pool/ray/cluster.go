package ray

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// The names of Ray's resources.
const (
	gpu    = "GPU"
	cpu    = "CPU"
	memory = "memory"
	head   = "node:__internal_head__" // Only the head node has it.

	nodePrefix        = "node:"             // With an address, a resource that only that node has.
	acceleratorPrefix = "accelerator_type:" // With a model, one that only nodes with real cards have.
)

// resources is amounts of them, by name.
type resources map[string]float64

// node is a live machine.
type node struct {
	ID    string    `json:"node_id"`
	IP    string    `json:"node_ip"`
	Total resources `json:"resources_total"`

	name string // Its address, and the start of its id too if another has the same.
}

// accelerator gives the resource that names the node's kind of GPU, or "".
func (n node) accelerator() string {
	for name := range n.Total {
		if strings.HasPrefix(name, acceleratorPrefix) {
			return name
		}
	}
	return ""
}

// Holding is what one placement group or actor has of one node.
type Holding struct {
	Node   string  `json:"node"`
	GPUs   float64 `json:"gpus"`
	CPUs   float64 `json:"cpus"`
	Memory int64   `json:"memory"`

	ID  string `json:"id"`
	App string `json:"app"` // A replica's app, or else a description of the holder.
	Job string `json:"job"`

	shares []float64 // GPUs, by bundle: Ray doesn't join the fractions of two.
}

// cluster is one look at the live nodes, and at who holds them.
type cluster struct {
	nodes    []node
	holdings []Holding
}

type placementGroup struct {
	ID      string `json:"placement_group_id"`
	Name    string `json:"name"`
	Job     string `json:"creator_job_id"`
	Bundles []struct {
		Node      string    `json:"node_id"`
		Resources resources `json:"unit_resources"`
	} `json:"bundles"`
}

type actor struct {
	ID        string    `json:"actor_id"`
	Class     string    `json:"class_name"`
	Job       string    `json:"job_id"`
	Node      string    `json:"node_id"`
	Group     string    `json:"placement_group_id"`
	Resources resources `json:"required_resources"`
}

// groupName is how a replica's placement group tells other programs whose it is.
func groupName(id, app string) string { return jobName(id) + " " + app }

const jobPrefix = "hotseat-"

func jobName(id string) string { return jobPrefix + id }

func (d *dashboard) groups(ctx context.Context) ([]placementGroup, error) {
	return list[placementGroup](ctx, d, "placement_groups", "!=", "REMOVED")
}

// look reads the state tables, which are current. The cluster's summary of what
// is free would also count tasks, but it is seconds old, so a model that had
// just been closed would seem to be in its own way.
func (d *dashboard) look(ctx context.Context) (c cluster, err error) {
	var groups []placementGroup
	var actors []actor
	reads, ctx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) { c.nodes, err = list[node](ctx, d, "nodes", "=", "ALIVE"); return err })
	reads.Go(func() (err error) { groups, err = d.groups(ctx); return err })
	reads.Go(func() (err error) { actors, err = list[actor](ctx, d, "actors", "=", "ALIVE"); return err })
	if err := reads.Wait(); err != nil {
		return c, err
	}

	slices.SortFunc(c.nodes, func(a, b node) int {
		return cmp.Or(len(a.IP)-len(b.IP), cmp.Compare(a.IP, b.IP), cmp.Compare(a.ID, b.ID))
	})
	for i, n := range c.nodes {
		c.nodes[i].name = n.IP
		if slices.ContainsFunc(c.nodes, func(other node) bool { return other.IP == n.IP && other.ID != n.ID }) {
			c.nodes[i].name = fmt.Sprintf("%s#%.6s", n.IP, n.ID)
		}
	}
	for _, g := range groups {
		h := Holding{ID: g.ID, Job: g.Job, App: "placement group " + cmp.Or(g.Name, g.ID)}
		if job, app, ok := strings.Cut(g.Name, " "); ok && strings.HasPrefix(job, jobPrefix) {
			h = Holding{ID: strings.TrimPrefix(job, jobPrefix), Job: job, App: app}
		}
		for _, b := range g.Bundles {
			c.hold(h, b.Node, b.Resources)
		}
	}
	for _, a := range actors {
		if a.Group == "" {
			c.hold(Holding{ID: a.ID, Job: a.Job, App: "actor " + a.Class}, a.Node, a.Resources)
		}
	}
	return c, nil
}

// hold adds to what a holder has of a node.
func (c *cluster) hold(holder Holding, nodeID string, r resources) {
	n, ok := c.node(nodeID)
	if !ok || r[gpu]+r[cpu]+r[memory] == 0 {
		return
	}
	holder.Node = n.name
	i := slices.IndexFunc(c.holdings, func(h Holding) bool { return h.ID == holder.ID && h.Node == holder.Node })
	if i < 0 {
		i, c.holdings = len(c.holdings), append(c.holdings, holder)
	}
	h := &c.holdings[i]
	h.GPUs, h.CPUs, h.Memory, h.shares = h.GPUs+r[gpu], h.CPUs+r[cpu], h.Memory+int64(r[memory]), append(h.shares, r[gpu])
}

func (c *cluster) node(id string) (node, bool) {
	if i := slices.IndexFunc(c.nodes, func(n node) bool { return n.ID == id }); i >= 0 {
		return c.nodes[i], true
	}
	return node{}, false
}

// holder is what errors call a holding's holder.
func (h Holding) holder() string { return fmt.Sprintf("%s (Ray job %s)", h.App, h.Job) }

// A card is one that a node's driver lists, whether or not Ray hands it out.
type card struct {
	Name        string
	MemoryTotal float64 // In MiB.
}

// cards gives the cards of each node that has reported any, by node id.
func (d *dashboard) cards(ctx context.Context) (map[string][]card, error) {
	var reply struct {
		Data struct {
			Summary []struct {
				Raylet struct{ NodeID string }
				GPUs   []card
			}
		}
	}
	err := d.call(ctx, http.MethodGet, "/nodes?view=summary", nil, &reply)
	cards := map[string][]card{}
	for _, n := range reply.Data.Summary {
		cards[n.Raylet.NodeID] = append(cards[n.Raylet.NodeID], n.GPUs...)
	}
	return cards, err
}

// computeCards says how many of the node's GPUs a model can run on, and the bytes of the smallest.
//
// Ray doesn't say which cards its GPUs stand for. Where it has fewer GPUs than the node has cards, they
// are taken to be those of the kind that it names, or else the largest. A card for a display never counts.
func (n node) computeCards(cards []card) (count int, size int64) {
	const mostForDisplay = 8 << 10
	count = int(n.Total[gpu])
	if len(cards) == 0 || count == 0 {
		return 0, 0
	}
	cards = slices.SortedFunc(slices.Values(cards), func(a, b card) int { return cmp.Compare(b.MemoryTotal, a.MemoryTotal) })
	if i := slices.IndexFunc(cards, func(c card) bool { return c.MemoryTotal <= min(mostForDisplay, cards[0].MemoryTotal/4) }); i > 0 {
		cards, count = cards[:i], min(count, i)
	}
	kind := strings.TrimPrefix(n.accelerator(), acceleratorPrefix)
	named := slices.DeleteFunc(slices.Clone(cards), func(c card) bool { return !strings.Contains(strings.ReplaceAll(c.Name, " ", "-"), kind) })
	if len(named) >= count {
		cards = named
	}
	return count, int64(cards[min(count, len(cards))-1].MemoryTotal) << 20
}
