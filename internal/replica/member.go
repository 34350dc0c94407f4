package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/replica/mesh"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// peerErrorDelay is far longer than an owner needs to learn why a member has gone.
const peerErrorDelay = 20 * time.Second

// runMember runs this machine's ranks of a replica, and returns only when they have failed.
func runMember(owner *wire.Owner) error {
	gang := owner.Order.Model.Gang
	if gang.Self > 0 {
		owner.Ready(wire.Ready{}) // Ready starts the heartbeat. Only the first member's Ready means that all have loaded.
	}
	return fmt.Errorf("on node %s: %w", gang.Members[gang.Self].Node, runRanks(owner, gang))
}

func runRanks(owner *wire.Owner, gang *wire.Gang) (err error) {
	for _, setting := range gang.Vars {
		name, value, _ := strings.Cut(setting, "=")
		os.Setenv(name, value) // NCCL reads its settings from the process's environment.
	}
	defer showNCCLDebug(owner.Report)()
	ctx, config := context.Background(), engineConfig(owner, environ.Current())
	config.Local = gang.Members[gang.Self].Ranks

	var peers *mesh.Peers
	if len(gang.Members) > 1 {
		if peers, err = mesh.Join(ctx, owner.Port, gang.Key, gang.Members, gang.Self); err != nil {
			return err
		}
		config.Peers, peers.ErrorDelay = peers, peerErrorDelay
	}
	if err := assignCards(config.Plan.Ranks[config.Local.Start:][:config.Local.Len], config.Env); err != nil {
		return err
	}
	if config.Manifest, err = reopen(ctx, owner, config.Manifest); err != nil {
		return err
	}
	if gang.Self > 0 {
		return cmp.Or(engine.Follow(ctx, config, peers.Leader()), errors.New("the first node stopped sending steps"))
	}
	if peers != nil {
		config.Followers = peers.Followers()
	}
	return serve(owner, config)
}

// assignCards puts the ranks on the GPUs that this process was granted, one each, in order.
func assignCards(ranks []plan.Rank, env environ.Env) error {
	if ranks[0].Device.Kind != plan.CUDA {
		return nil
	}
	found := nvidia.Survey(env)
	if found.Problem != "" {
		return errors.New(found.Problem)
	}
	if len(found.Cards) < len(ranks) {
		return fmt.Errorf("%d ranks need a GPU each, but the driver shows %d with CUDA_VISIBLE_DEVICES=%q",
			len(ranks), len(found.Cards), env.Get("CUDA_VISIBLE_DEVICES"))
	}
	for i, card := range found.Cards[:len(ranks)] {
		if card.Problem != "" {
			return errors.New(card.Problem)
		}
		ranks[i].Device.Card = card.UUID
	}
	return nil
}

// reopen finds the owner's model on this machine, downloading it if it is the Hub's.
func reopen(ctx context.Context, owner *wire.Owner, planned *hf.Manifest) (*hf.Manifest, error) {
	source := owner.Order.Model.Gang.Source
	source.Env.Vars = os.Environ()
	found, err := hf.Open(ctx, source, owner.Report)
	switch {
	case err != nil && planned.Revision == "":
		return nil, fmt.Errorf("%w. A model's folder must be at the same path on every node", err)
	case err != nil:
		return nil, err
	case planned.Weights != nil && !reflect.DeepEqual(found.Weights, planned.Weights):
		return nil, fmt.Errorf("the weights in %s are not laid out like those at that path on the machine that asked for the model: copy the folder again", found.Dir)
	}
	return found, nil
}
