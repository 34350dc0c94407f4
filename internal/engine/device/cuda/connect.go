package cuda

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/collective"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/progress"
)

// introduction is what each of a model's processes tells the others before they connect.
type introduction struct {
	Cards  []layout.Span // The ranks on each of its cards.
	Limits []taskLimits
	// Invitation is the first process's. Trouble says why this process can't use NCCL.
	Invitation *nvidia.Invitation
	Trouble    string
}

// member gives the card's place among all of the model's.
func (c *card) member() int { return c.group.firstMember + c.index }

// connect gives each card an allReducer if it needs one: NCCL if every process has it, and
// otherwise host memory. All loading must be over, since none is safe once NCCL has begun.
func (g *group) connect(ctx context.Context) error {
	forced := g.settings.collective
	if len(g.cards) == 1 && g.config.Peers == nil && forced != throughNCCL {
		return nil
	}
	nccl, mine := g.introduce()
	all, err := exchange(g, mine)
	if err != nil {
		return err
	}
	for _, other := range all {
		if other.Cards[0] == mine.Cards[0] {
			g.firstMember = len(g.members)
		}
		g.members = append(g.members, other.Cards...)
		for group, limits := range other.Limits {
			g.limits[group].tighten(limits)
		}
	}
	switch troubled := slices.IndexFunc(all, func(i introduction) bool { return i.Trouble != "" }); {
	case troubled < 0:
		return g.connectByNCCL(ctx, nccl, all[0].Invitation)
	case forced == throughNCCL:
		return errors.New(all[troubled].Trouble)
	case forced != throughHost:
		g.config.Report.Report(progress.Event{Stage: progress.Warning, Text: "the GPUs will sum through host memory, which is slow: " + all[troubled].Trouble})
	}
	return g.connectByHost()
}

// introduce opens NCCL, if it can, and describes this process.
func (g *group) introduce() (nccl *nvidia.NCCL, mine introduction) {
	mine.Limits = g.limits
	for _, c := range g.cards {
		mine.Cards = append(mine.Cards, layout.Span{Start: g.config.Local.Start + c.ranks[0].index, Len: len(c.ranks)})
	}
	var trouble error
	if g.settings.collective == throughHost {
		trouble = errors.New("HOTSEAT_CUDA_COLLECTIVE is host")
	} else if nccl, trouble = nvidia.OpenNCCL(g.nccl); trouble == nil && g.config.Local.Start == 0 {
		mine.Invitation, trouble = nccl.Invite()
	}
	if trouble != nil {
		mine.Trouble = trouble.Error()
	}
	return nccl, mine
}

// exchange gives every process's value, in rank order, also where there is only this one.
func exchange[T any](g *group, mine T) ([]T, error) {
	if g.config.Peers == nil {
		return []T{mine}, nil
	}
	message, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	messages, err := g.config.Peers.Exchange(message)
	all := make([]T, len(messages))
	for i, message := range messages {
		err = errors.Join(err, json.Unmarshal(message, &all[i]))
	}
	return all, err
}

// connectByNCCL fails with a fault.LinkFailed in every process if NCCL fails in any. A kernel
// of NCCL's may then be spinning for good, so only a new process can try another way.
func (g *group) connectByNCCL(ctx context.Context, nccl *nvidia.NCCL, invitation *nvidia.Invitation) error {
	tests, err := g.newSelfTests()
	if err != nil {
		return err
	}
	var mine string
	if trouble := g.joinAndTest(ctx, tests, nccl, invitation); trouble != nil {
		mine = trouble.Error()
	}
	troubles, err := exchange(g, mine)
	if first := slices.IndexFunc(troubles, func(trouble string) bool { return trouble != "" }); err == nil && first >= 0 {
		err = fault.LinkFailed.Errorf("NCCL failed its self-test (NCCL_DEBUG=INFO may show why): %s", troubles[first])
	}
	if err != nil {
		g.failed = true
		return err
	}
	g.config.Report.Report(progress.Event{Stage: progress.Note, Text: "the GPUs sum over NCCL"})
	return nil
}

func (g *group) connectByHost() error {
	g.config.Report.Report(progress.Event{Stage: progress.Note, Text: "the GPUs sum through host memory"})
	g.host = collective.New(layout.Span{Start: g.firstMember, Len: len(g.cards)}, len(g.members), g.config.Peers)
	return g.eachCard(func(c *card) error {
		return c.context.Do(func() error {
			reducer, err := newHostReducer(c)
			if err == nil {
				c.allReducer = reducer
			}
			return err
		})
	})
}
