// Package remote makes one replica of processes that a cluster has started on
// its machines. It knows nothing of how they were placed or launched.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hub"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/child"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica/mesh"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// Launch is processes in the role of wire.Member that are waiting for their owner.
type Launch struct {
	Key     mesh.Key      // The owner's key, which the processes trust.
	Members []mesh.Member // In rank order.

	// Exit says why the launch ended, after a process has been lost.
	Exit func() child.Exit
	// Release ends whatever is left of the launch, and returns once its devices are free.
	Release func()
}

// Start loads a model in a launch's processes, and returns once it can answer.
// The launch is released when the replica ends, or before an error is returned.
//
// The first member represents the replica. It is aborted if any other member
// ends, and all the others are stopped when it ends.
func Start(ctx context.Context, spec pool.Spec, launch Launch, report progress.Func) (pool.Replica, error) {
	lifelines, err := connect(ctx, launch)
	if err != nil {
		launch.Release()
		return nil, err
	}
	g := &gang{spec: spec, launch: launch, exit: sync.OnceValue(launch.Exit), progress: newGangProgress(launch.Members, report)}
	followers := make([]*child.Process, 0, len(lifelines))
	for i := 1; i < len(lifelines); i++ {
		followers = append(followers, g.adopt(i, lifelines[i], func() {}))
	}
	first := g.adopt(0, lifelines[0], func() {
		for _, follower := range followers {
			follower.Stop()
		}
		launch.Release()
	})
	for _, follower := range followers {
		go func() {
			if <-follower.Done(); follower.Err() != nil {
				first.Abort(follower.Err())
			}
		}()
	}

	defer g.progress.watch(cmp.Or(spec.Options.LoadStallTimeout, options.DefaultTimeout), first.Abort)()
	ready, err := first.Ready(ctx)
	if err != nil {
		return nil, err
	}
	return replica{first, pool.Info{PID: ready.PID, Node: launch.Members[0].Node, Devices: ready.Devices}}, nil
}

type replica struct {
	*child.Process
	info pool.Info
}

func (r replica) Info() pool.Info { return r.info }

// Resize refuses, since a cluster's bookings are fixed. No plan for one has Sizes.
func (replica) Resize(context.Context, int) error { return errors.ErrUnsupported }

func connect(ctx context.Context, launch Launch) (lifelines []net.Conn, err error) {
	for _, member := range launch.Members {
		lifeline, err := launch.Key.Dial(ctx, member.Contact, mesh.Lifeline)
		if err != nil {
			for _, opened := range lifelines {
				opened.Close()
			}
			return nil, cmp.Or(ctx.Err(), fmt.Errorf("the replica on node %s can't be reached from here: %w. "+
				"hotseat needs a route to the nodes' own addresses, so run it inside the cluster's network", member.Node, err))
		}
		lifelines = append(lifelines, lifeline)
	}
	return lifelines, nil
}

// gang is the members of one replica, as their owner sees them.
type gang struct {
	spec     pool.Spec
	launch   Launch
	exit     func() child.Exit
	progress *gangProgress
}

// adopt supervises one member, and calls then after closing that member's lifeline.
func (g *gang) adopt(i int, lifeline net.Conn, then func()) *child.Process {
	spec, member := g.spec, g.launch.Members[i]
	model := spec.Order()
	model.Options = forOtherMachines(model.Options, spec.Env)
	model.Gang = &wire.Gang{Key: g.launch.Key, Members: g.launch.Members, Self: i, Vars: forwardedVars(spec.Env)}
	if spec.Engine == wire.Builtin {
		model.Gang.Source = source(spec)
	}
	config := child.Config{
		Label:        fmt.Sprintf("the replica of %s on node %s", spec.App, member.Node),
		Model:        model,
		Report:       func(e progress.Event) { g.progress.add(i, e) },
		StartTimeout: math.MaxInt64, // A member that waits for the others is silent, so gangProgress watches them together.
		RunTimeout:   cmp.Or(spec.Options.StepTimeout, options.DefaultTimeout),
	}
	ended, end := context.WithCancel(context.Background())
	return child.Adopt(config, child.Link{
		Lifeline: lifeline,
		Dial:     func(context.Context) (net.Conn, error) { return g.launch.Key.Dial(ended, member.Contact, mesh.HTTP) },
		End: func(lost bool) (exit child.Exit) {
			end()
			if lost {
				exit = g.exit() // This comes first, since closing the lifeline would give the launch another reason to end.
			}
			lifeline.Close()
			then()
			return exit
		},
	})
}

// forOtherMachines replaces the path of a chat template, which only this machine can read, with its text.
func forOtherMachines(opts options.Options, env environ.Env) options.Options {
	if text, err := os.ReadFile(opts.ChatTemplateFile(env)); err == nil {
		opts.ChatTemplate = string(text)
	}
	return opts
}

// forwardedPrefixes lists the beginnings of the variables that reach the members. The
// rest of an environment describes the owner's machine, not theirs.
var forwardedPrefixes = []string{"NCCL_", "HOTSEAT_CUDA_", "HOTSEAT_CPU_", "HF_ENDPOINT=", "HF_HUB_OFFLINE=", "TRANSFORMERS_OFFLINE="}

func forwardedVars(env environ.Env) []string {
	return slices.DeleteFunc(slices.Clone(env.Vars), func(setting string) bool {
		return !slices.ContainsFunc(forwardedPrefixes, func(prefix string) bool { return strings.HasPrefix(setting, prefix) })
	})
}

// source names the model so that another machine finds the same one: a Hub id
// with its commit, and a folder by a path that can't be taken for an id.
func source(spec pool.Spec) hf.Source {
	s := spec.Options.Source(spec.Model, environ.Env{Dir: spec.Env.Dir})
	s, _ = s.InlineGeneration() // If the folder has gone since the model was described, the node reports that.
	if s.Commit = spec.Manifest.Revision; s.Commit == "" {
		s.Model = spec.Manifest.Dir
	}
	if _, err := os.Stat(spec.Env.Abs(s.Tokenizer)); s.Tokenizer != "" && err == nil {
		s.Tokenizer = spec.Env.Abs(s.Tokenizer)
	}
	if s.Commit != "" || s.Tokenizer != "" {
		s.Token, _ = hub.Token(s.Token, spec.Env) // Any fault in the token was reported when the model was described.
	}
	return s
}
